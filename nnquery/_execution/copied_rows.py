"""Rows that are copies of others, as a join or a second load makes them.

Copies go missing together, and a donor's copy hides its noise, so intervals are too narrow. Equal
rows are no sign of that where the covariates have few values, but then recipients equal donors too.
The sign is equal rows on one side only, where donors with equal covariates also have equal values.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from nnquery._arrays import scattered
from nnquery._findings.reliability import CopiedRows
from nnquery._planning.plan import Plan, scan_name
from nnquery._table.batches import PATTERN, keep_rows, leading_rows
from nnquery._table.columns import is_absent
from nnquery._table.patterns import Patterns
from nnquery._thresholds import (
    ALL_COPIED,
    COPIED_SETS,
    COPIES_AGREEMENT,
    COPIES_APART,
    COPIES_EXCESS,
)


def copied_rows(plan: Plan, leading: pl.DataFrame, donors: pl.DataFrame) -> Iterator[CopiedRows]:
    """The finding, if it holds for the `leading` recipients of some match."""
    matched, patterns = tuple(dict.fromkeys(plan.options.on + plan.options.exact)), Patterns(plan)
    if leading.is_empty() or not matched:
        return
    for columns in dict.fromkeys(match.columns for match in plan.matches if match.columns):
        lacking = keep_rows(leading, ~patterns.is_complete(leading[PATTERN].to_numpy(), columns))
        usable = patterns.is_donor(donors[PATTERN].to_numpy(), columns)
        # A second load puts each copy far from its row, so the first donors would show none.
        rows = np.flatnonzero(usable)
        some = donors[[*map(scan_name, matched)]][rows[scattered(len(rows), leading_rows(plan))]]
        share = some.height / max(len(rows), 1)
        if not _may_be_copied(_hashes(lacking, matched), some.hash_rows(), share):
            continue
        # What only donors have would part them from every recipient, and give their values away.
        known = tuple(name for name in matched if _tells_apart(lacking[scan_name(name)]))
        own = keep_rows(donors, usable)
        if known and _are_copied(_hashes(lacking, known), _hashes(own, known), own, columns):
            yield CopiedRows(known)
            return


def _may_be_copied(recipients: pl.Series, points: pl.Series, share: float) -> bool:
    """A `share` of the donors clears most tables: few rows are equal, or both sides share them."""
    apart = _apart(recipients, points)
    if points.is_empty() or len(apart) < max(COPIED_SETS, len(recipients) // 10):
        return False
    return max(_equals(apart), _equals(points) / share) >= COPIES_EXCESS


def _are_copied(
    recipients: pl.Series, points: pl.Series, donors: pl.DataFrame, columns: tuple[str, ...]
) -> bool:
    apart = _apart(recipients, points)
    share, tied = len(apart) / len(recipients), points.is_duplicated().to_numpy().mean()
    # The donors alone may be copies, as those of `onto` can.
    excess = max(share * _equals(apart), tied - (1 - share))
    # Where recipients often equal donors, rows are equal by chance too. But not all of them.
    if excess < COPIES_EXCESS or (share < COPIES_APART and tied < ALL_COPIED):
        return False
    agreement = _agreement(points, _hashes(donors, columns))
    is_great = tied >= ALL_COPIED or agreement * excess >= COPIES_EXCESS
    return bool(agreement >= COPIES_AGREEMENT and is_great)


def _apart(recipients: pl.Series, points: pl.Series) -> pl.Series:
    """The recipients that equal no donor."""
    return recipients.filter(~recipients.is_in(points.implode()))


def _tells_apart(column: pl.Series) -> bool:
    return 2 * is_absent(column).sum() < len(column) and column.n_unique() > 1


def _hashes(rows: pl.DataFrame, columns: tuple[str, ...]) -> pl.Series:
    return rows[[*map(scan_name, columns)]].hash_rows()


def _equals(hashes: pl.Series) -> float:
    """How many others the average row equals; 0 if too few sets of rows are equal to tell."""
    sizes = np.unique(hashes.to_numpy(), return_counts=True)[1].astype(np.float64)
    are_enough = np.count_nonzero(sizes > 1) >= COPIED_SETS
    return float(sizes @ (sizes - 1)) / len(hashes) if are_enough else 0


def _agreement(points: pl.Series, values: pl.Series) -> float:
    """Cohen's kappa for the values of donors at one point, each such donor counting once."""
    count = pl.col("len").cast(pl.Float64)
    others = (count * (count - 1)).sum() / (count.sum() - 1)
    counts = pl.DataFrame({"point": points, "value": values}).group_by("point", "value").len()
    tied = counts.group_by("point").agg(size=count.sum(), same=others).filter(pl.col("size") > 1)
    if tied.height < COPIED_SETS:
        return 0
    by_value = counts.join(tied, on="point").group_by("value").agg(count.sum())
    if (chance := by_value.select(others / count.sum()).item()) > ALL_COPIED:
        return 0  # They are of one class, and would agree anyway.
    return float((tied.select(pl.sum("same") / pl.sum("size")).item() - chance) / (1 - chance))
