"""Rows that are copies of others, as a join or a second load makes them.

Copies go missing together, and a donor's copy hides its noise, so intervals are too narrow. Equal
rows are no sign of that where the covariates have few values. But recipients that equal each other
and no donor are, if donors with equal covariates also have equal values.
"""

from collections.abc import Iterator

import polars as pl

from nnquery._findings.reliability import CopiedRows
from nnquery._planning.plan import Plan, scan_name
from nnquery._table.batches import PATTERN, keep_rows
from nnquery._table.columns import is_absent
from nnquery._table.patterns import Patterns
from nnquery._thresholds import COPIED_SETS, COPIES_PER_RECIPIENT, COPIES_SHARE


def copied_rows(plan: Plan, leading: pl.DataFrame, donors: pl.DataFrame) -> Iterator[CopiedRows]:
    """The finding, if it holds for the `leading` recipients of some match."""
    matched, patterns = (*plan.options.on, *plan.options.exact), Patterns(plan)
    if leading.is_empty() or not matched:
        return
    for columns in dict.fromkeys(match.columns for match in plan.matches if match.columns):
        lacking = keep_rows(leading, ~patterns.is_complete(leading[PATTERN].to_numpy(), columns))
        if not _are_many(_sets(lacking, matched), lacking.height):
            continue
        # What only donors have would part them from every recipient, and give their values away.
        known = tuple(name for name in matched if _tells_apart(lacking[scan_name(name)]))
        if not known:
            continue
        usable = keep_rows(donors, patterns.is_donor(donors[PATTERN].to_numpy(), columns))
        points = _hashes(usable, known)
        sets = _sets(lacking, known).join(points.to_frame(), on="hash", how="anti")
        if _are_many(sets, lacking.height):
            share = _agreement(points, _hashes(usable, columns))
            if share >= COPIES_SHARE and _are_many(sets, lacking.height / share):
                yield CopiedRows(known)
                return


def _tells_apart(column: pl.Series) -> bool:
    return 2 * is_absent(column).sum() < len(column) and column.n_unique() > 1


def _sets(rows: pl.DataFrame, columns: tuple[str, ...]) -> pl.DataFrame:
    return _hashes(rows, columns).value_counts().filter(pl.col("count") > 1)


def _hashes(rows: pl.DataFrame, columns: tuple[str, ...]) -> pl.Series:
    return rows[[*map(scan_name, columns)]].hash_rows().alias("hash")


def _are_many(sets: pl.DataFrame, recipients: float) -> bool:
    """Whether some sets of equal recipients give the average one enough equals."""
    sizes = sets["count"].cast(pl.Float64).to_numpy()
    return len(sizes) >= COPIED_SETS and sizes @ (sizes - 1) >= COPIES_PER_RECIPIENT * recipients


def _agreement(points: pl.Series, values: pl.Series) -> float:
    """Cohen's kappa for the values of donors at one point, each such donor counting once."""
    count = pl.col("len").cast(pl.Float64)
    others = (count * (count - 1)).sum() / (count.sum() - 1)
    counts = pl.DataFrame({"point": points, "value": values}).group_by("point", "value").len()
    tied = counts.group_by("point").agg(size=count.sum(), same=others).filter(pl.col("size") > 1)
    chance = counts.group_by("value").agg(count.sum()).select(others / count.sum()).item()
    if tied.height < COPIED_SETS or chance == 1:
        return 0
    return float((tied.select(pl.sum("same") / pl.sum("size")).item() - chance) / (1 - chance))
