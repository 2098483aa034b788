"""Covariates that were computed from the missing column, such as a flag or a band of it.

Such a column has its default wherever the value is missing, so every recipient would borrow from
that one band. The signs are that it follows the donors' values in order, and that nearly all the
recipients agree in it.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import polars as pl
from scipy.special import bdtr

from nnquery._arrays import Bools, Floats, Ints
from nnquery._distinct import factorize
from nnquery._execution.distances import TableInHand
from nnquery._findings.contents import DerivedCovariate
from nnquery._frames import is_text
from nnquery._matching.columns import is_measurable
from nnquery._planning.plan import Plan, scan_name
from nnquery._table.batches import PATTERN, Batch, Batches, add_each, keep_rows
from nnquery._table.columns import nan_as_null
from nnquery._table.patterns import Patterns
from nnquery._thresholds import (
    CHANCE,
    DERIVED_AGREEMENT,
    DERIVED_DONORS,
    DERIVED_ORDER,
    DERIVED_STRETCH,
    DERIVED_TURNS,
)

# A first look takes so many recipients from so many rows. A band's edge is so many values deep.
_SCATTERED, _SEARCHED, _EDGE = 64, 20_000, 5


def derived_covariates(plan: Plan, table: TableInHand) -> Iterator[DerivedCovariate]:
    """Those of each column that is borrowed. Only a suspect costs a pass over the table."""
    matched = [*plan.options.on, *plan.options.exact]
    # A lone covariate was chosen knowingly, and the second table of `onto` never had the column.
    if (donors := table.donors) is None or len(matched) < 2 or plan.options.source == "onto":
        return
    matched = [name for name in matched if is_measurable(donors[scan_name(name)].dtype)]
    for column in dict.fromkeys(name for match in plan.matches for name in match.columns):
        if matched and is_measurable(donors[scan_name(column)].dtype):
            yield from _derived_from(column, matched, Patterns(plan), donors, table.batches)


def _derived_from(
    column: str, matched: list[str], patterns: Patterns, donors: pl.DataFrame, batches: Batches
) -> Iterator[DerivedCovariate]:
    # A pass over one batch is free, and clears most columns at once.
    names = (
        batches.total(partial(_alike_in_some, column, matched)) if batches.is_single else matched
    )
    if not names:
        return
    usable = np.flatnonzero(patterns.is_donor(donors[PATTERN].to_numpy(), (column,)))
    sample = donors[
        np.random.default_rng(0).choice(usable, min(len(usable), DERIVED_DONORS), False)
    ]
    values = sample[scan_name(column)]
    if not (names := _in_order_of(values, sample, names)):
        return
    recipients, held = _held_by_most(column, names, batches)
    others = [sample[scan_name(name)] for name in matched if name not in held]
    for name, mode in held.items():
        own = sample[scan_name(name)]
        if _is_default(mode, recipients, own, values) and not _follows_any(own, others, values):
            yield DerivedCovariate(name, column, mode["value"].item())


def _alike_in_some(column: str, names: Sequence[str], batch: Batch) -> list[str]:
    """The columns in which most of a few scattered recipients agree."""
    step = len(batch.pattern) // _SEARCHED + 1
    rows = step * np.flatnonzero(~Patterns(batch.plan).is_complete(batch.pattern[::step], [column]))
    some = batch.frame[rows[:: len(rows) // _SCATTERED + 1]]
    counts = (some[scan_name(name)].unique_counts().to_numpy() for name in names)
    return list(compress(names, (4 * each.max(initial=0) >= 3 * some.height for each in counts)))


def _in_order_of(values: pl.Series, donors: pl.DataFrame, names: Sequence[str]) -> list[str]:
    """The columns that seldom turn back once some shuffled donors are sorted by their values."""
    orders = [np.arange(donors.height), np.argsort(_codes(values))]
    shuffled, ordered = np.transpose([_turns(donors[scan_name(name)], orders) for name in names])
    # One turn is that of a band in the middle. Even a strong true cause leaves many more.
    is_ordered = (shuffled >= DERIVED_TURNS) & (ordered <= 1 + shuffled / DERIVED_ORDER)
    return list(compress(names, is_ordered))


def _codes(column: pl.Series) -> Floats:
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return factorize(column)[1].astype(np.float64)
    return np.asarray(np.nan_to_num(column.cast(pl.Float64).to_numpy(), nan=-np.inf))


def _turns(column: pl.Series, orders: Sequence[Ints]) -> Ints:
    """In each order of its rows, a column's steps up or its steps down, whichever are fewer."""
    codes = _codes(column)[np.array(orders)]
    if is_text(column.dtype):
        # "high", "low" and "middle" are in no order, so levels rank by where they first come.
        for row in codes:
            _, first, level = np.unique(row, return_index=True, return_inverse=True)
            row[:] = first[level]
    before, after = codes[:, :-1], codes[:, 1:]
    return np.asarray(np.minimum((before < after).sum(axis=1), (before > after).sum(axis=1)))


def _held_by_most(
    column: str, names: Sequence[str], batches: Batches
) -> tuple[int, dict[str, pl.DataFrame]]:
    """The number of recipients; and by column, any `value` that most have, with its `count`."""
    recipients, *counted = batches.total(partial(_commonest, column, names), add_each, "reading")
    totals = (pl.concat(parts).group_by("value").sum() for parts in counted)
    modes = (each.filter(pl.col("count") > recipients / 2) for each in totals)
    return recipients, {n: mode for n, mode in zip(names, modes, strict=True) if mode.height}


def _commonest(column: str, names: Sequence[str], batch: Batch) -> list[Any]:
    """The number of recipients before any filter, then each column's commonest value in a list."""
    lacks = ~Patterns(batch.plan).is_complete(batch.pattern, [column])
    rows = keep_rows(batch.frame[[*map(scan_name, names)]], lacks)
    counts = (nan_as_null(each).alias("value").value_counts(sort=True) for each in rows)
    return [rows.height, *([each.head(1)] for each in counts)]


def _follows_any(covariate: pl.Series, others: Sequence[pl.Series], values: pl.Series) -> bool:
    """Whether it is as well in the order of another covariate, as a period is in that of time."""
    turns = _turns(covariate, [np.argsort(_codes(each)) for each in (values, *others)])
    return bool((turns[1:] <= turns[0]).any())


def _is_default(held: pl.DataFrame, rows: int, covariate: pl.Series, values: pl.Series) -> bool:
    """Whether the `value` that a `count` of so many recipients have is no chance, and a band."""
    has_it = nan_as_null(covariate).eq_missing(held["value"]).to_numpy()
    others, of_donors = rows - held["count"].item(), 1 - has_it.mean()
    if DERIVED_AGREEMENT * others > of_donors * rows or not has_it.any():
        return False
    return bool(bdtr(others, rows - 1, of_donors) < CHANCE) and _is_band(_codes(values), has_it)


@np.errstate(invalid="ignore")
def _is_band(values: Floats, is_inside: Bools) -> bool:
    """Whether what parts some donors' values from the rest is a mere cut, and no true cause."""
    inside, outside = np.unique(values[is_inside]), np.unique(values[~is_inside])
    if len(inside) == len(outside) == 1:  # One of two codes, such as a Boolean's.
        return bool(abs(inside[0] - outside[0]) == 1)
    # Where only those in work can lack their pay, all the others have a pay of 0. But a flag of
    # having any pay would give every recipient none.
    if not (outside.any() and inside.any()):
        return bool(outside.any())
    # True groups thin out towards each other, where a cut goes through the thick of the values.
    depth = min(len(inside), len(outside), _EDGE)
    stretch = max(inside[depth - 1] - outside[-depth], outside[depth - 1] - inside[-depth]) / depth
    spacing = max(np.median(np.diff(side)) for side in (inside, outside) if len(side) > 1)
    return bool(stretch < DERIVED_STRETCH * spacing)
