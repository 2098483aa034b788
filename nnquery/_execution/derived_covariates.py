"""Covariates that were computed from the missing column, such as a flag or a band of it.

Such a column has its default wherever the value is missing, so every recipient would borrow from
that one band. The signs are that it follows the donors' values in order, and that all the
recipients agree in it.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress

import numpy as np
import polars as pl

from nnquery._arrays import Floats
from nnquery._execution.distances import TableInHand
from nnquery._findings.contents import DerivedCovariate
from nnquery._matching.columns import is_measurable
from nnquery._planning.plan import Plan, scan_name
from nnquery._table.batches import PATTERN, Batch, keep_rows
from nnquery._table.columns import nan_as_null
from nnquery._table.patterns import Patterns
from nnquery._thresholds import CHANCE, DERIVED_DONORS, DERIVED_ORDER

_SCATTERED = 64


def derived_covariates(plan: Plan, table: TableInHand) -> Iterator[DerivedCovariate]:
    """Those of each column that is borrowed. Only a suspect costs a pass over the table."""
    matched = [*plan.options.on, *plan.options.exact]
    # A lone covariate was chosen knowingly.
    if (donors := table.donors) is None or len(matched) < 2:
        return
    for column in dict.fromkeys(name for match in plan.matches for name in match.columns):
        suspects = matched
        if table.batches.is_single:  # A pass is then free, and clears most columns at once.
            suspects = table.batches.total(partial(_alike_in_some, column, suspects))
        suspects = [name for name in suspects if is_measurable(donors[scan_name(name)].dtype)]
        if not suspects or not is_measurable(donors[scan_name(column)].dtype):
            continue
        usable = np.flatnonzero(Patterns(plan).is_donor(donors[PATTERN].to_numpy(), (column,)))
        drawn = np.random.default_rng(0).choice(usable, min(len(usable), DERIVED_DONORS), False)
        sample = donors[drawn]
        values = sample[scan_name(column)]
        if not (suspects := _in_order_of(values, sample, suspects)):
            continue
        task = partial(_of_recipients, column, suspects)
        recipients, found = table.batches.total(task, _merged, "reading")
        for name, held in zip(suspects, found, strict=True):
            if len(held) == 1 and _is_default(held, recipients, sample[scan_name(name)], values):
                yield DerivedCovariate(name, column, held.item())


def _alike_in_some(column: str, names: Sequence[str], batch: Batch) -> list[str]:
    """The columns in which a few scattered recipients agree."""
    rows = np.flatnonzero(~Patterns(batch.plan).is_complete(batch.pattern, [column]))
    some = batch.frame[rows[:: len(rows) // _SCATTERED + 1]]
    return [name for name in names if some[scan_name(name)].n_unique() == 1]


def _in_order_of(values: pl.Series, donors: pl.DataFrame, names: Sequence[str]) -> list[str]:
    """The columns that seldom turn back once some shuffled donors are sorted by their values."""
    codes = np.array([_codes(donors[scan_name(name)]) for name in names])
    shuffled, ordered = _turns(codes), _turns(codes[:, np.argsort(_codes(values))])
    is_ordered = shuffled >= DERIVED_ORDER * np.maximum(ordered, 1)
    return list(compress(names, is_ordered))


def _codes(column: pl.Series) -> Floats:
    is_plain = column.dtype.is_numeric() or column.dtype == pl.Boolean
    return (column if is_plain else column.to_physical().rank("dense")).cast(pl.Float64).to_numpy()


def _turns(codes: Floats) -> Floats:
    """For each row, its steps up or its steps down, whichever are fewer."""
    before, after = codes[:, :-1], codes[:, 1:]
    return np.asarray(np.minimum((before < after).sum(axis=1), (before > after).sum(axis=1)))


def _of_recipients(column: str, names: Sequence[str], batch: Batch) -> tuple[int, list[pl.Series]]:
    """Their number before any filter, and up to two of their values of each of some columns."""
    lacks = ~Patterns(batch.plan).is_complete(batch.pattern, [column])
    rows = keep_rows(batch.frame[[*map(scan_name, names)]], lacks)
    return rows.height, [nan_as_null(each).unique().head(2) for each in rows]


def _merged(
    ours: tuple[int, list[pl.Series]], theirs: tuple[int, list[pl.Series]]
) -> tuple[int, list[pl.Series]]:
    pairs = zip(ours[1], theirs[1], strict=True)
    return ours[0] + theirs[0], [pl.concat(pair).unique().head(2) for pair in pairs]


def _is_default(held: pl.Series, recipients: int, covariate: pl.Series, values: pl.Series) -> bool:
    """Whether so many recipients' one value of a covariate picks a band, and is not chance."""
    has_it = covariate.eq_missing(held)
    # A flag of those who have any pay is no fault, and a constant answer would deceive nobody.
    varies = all(values.filter(side).n_unique() > 1 for side in (has_it, ~has_it))
    return varies and (has_it.sum() / len(has_it)) ** (recipients - 1) < CHANCE
