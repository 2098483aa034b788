"""Finds the groups in which it misleads to keep a row's own factor.

In `gdp / population` a row keeps its population and borrows a GDP. That is sound if its donors have
a like population, and then their own ratios give a like result. If a small country must borrow from
larger ones, the two part. Where the ratio varies less than the GDP, the donors' is the nearer.
So it is in `(value - guess)²`, to which the distance between the two rows' guesses would be added.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from nnquery._aggregates import AGGREGATES
from nnquery._aggregates.moments import Moments
from nnquery._aggregates.summary import Sample, Summary
from nnquery._arrays import Bools
from nnquery._execution.donor_values import read_part
from nnquery._execution.groups import Grouping
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._execution.weighted import Weighting
from nnquery._findings import Finding
from nnquery._findings.matching import UnlikeFactor
from nnquery._planning.plan import Field, Part, PlannedCall
from nnquery._table.batches import add_each
from nnquery._thresholds import (
    FACTOR_DONORS,
    FACTOR_ERRORS,
    FACTOR_SHARE,
    FACTOR_SPREADS,
    FACTOR_VARIATION,
)


def unlike_factors(
    run: Run, weighting: Weighting, call: PlannedCall, summaries: Mapping[Part, Summary]
) -> Iterator[Finding]:
    """The finding about one aggregate in each grouping set. `summaries` are those of its parts."""
    products = [
        (summaries[part], *found, part.factor.reads)
        for part in call.parts
        if part.factor and (found := _steadier_product(run, weighting, part, part.factor))
    ]
    on_donors_rows = _on_donors_rows(run, weighting, call)
    for grouping in run.groups.sets:
        is_unlike, columns = np.zeros(grouping.size, dtype=np.bool_), set[str]()
        if on_donors_rows:
            own = [summaries[part] for part in call.parts]
            if (is_unlike := _is_inflated(grouping, call, own, on_donors_rows)).any():
                columns = set[str]().union(*(p.factor.reads for p in call.parts if p.factor))
        for ours, theirs, of_all, reads in products:
            if (differs := _differs(grouping.gather(ours), grouping.gather(theirs), of_all)).any():
                is_unlike, columns = is_unlike | differs, columns | reads
        if columns:
            yield UnlikeFactor(call.call.text, tuple(sorted(columns)), grouping.named(is_unlike))


def _on_donors_rows(run: Run, weighting: Weighting, call: PlannedCall) -> list[Summary]:
    """The terms of a product of sums, with every own value the donor's; if all are matched."""
    if not call.may_cancel:
        return []
    options = run.plan.options
    fields = [f for part in call.parts for f in (*part.values(), part.factor) if f is not None]
    if any(
        f.tests or not f.reads <= {*options.on, *options.exact, *options.columns} for f in fields
    ):
        return []
    parts = (replace(p, is_own=False, factor=None, donors_factor=p.factor) for p in call.parts)
    return [run.runner.over_shards(partial(_of_own_donors, weighting, part)) for part in parts]


@np.errstate(all="ignore")
def _is_inflated(
    grouping: Grouping, call: PlannedCall, ours: Sequence[Summary], theirs: Sequence[Summary]
) -> Bools:
    """Where the terms' total is above the donors' by more than a mean of squares errs."""
    own, donors = ([cast(Moments, grouping.gather(s)) for s in side] for side in (ours, theirs))
    rows = sum(each.rows for each, part in zip(own, call.parts, strict=True) if part.counts_rows)
    total, expected = (np.sum([each.total() for each in side], axis=0) for side in (own, donors))
    margin = FACTOR_SHARE + FACTOR_ERRORS * 2 / np.sqrt(rows)
    return np.asarray((expected > 0) & (total > expected * (1 + margin)) & (rows >= FACTOR_DONORS))


def _steadier_product(
    run: Run, weighting: Weighting, part: Part, factor: Field
) -> tuple[Summary, Moments] | None:
    """The donors' own product, by group and over all donors, if it varies less than their value."""
    if not AGGREGATES[part.call.function].order or not factor.reads or factor.tests or part.blends:
        return None
    bare = replace(part, call=replace(part.call, function="var"), factor=None)
    product = replace(bare, donors_factor=factor)
    values, products = run.runner.over_shards(partial(_of_all_donors, [bare, product]), add_each)
    is_steadier = _variation(products) < FACTOR_VARIATION * _variation(values)
    if not is_steadier or products.rows[0] < FACTOR_DONORS:
        return None
    return run.runner.over_shards(partial(_of_own_donors, weighting, product)), products


def _of_all_donors(parts: Sequence[Part], shard: Shard) -> list[Moments]:
    """Those that recipients use may all lie at one edge, and not show how a value varies."""
    donors, found = shard.values, []
    for part in parts:
        counts, (values,) = read_part(part, donors.height, donors.column, donors.passing)
        values = values.filter(counts & donors.passes)
        found.append(
            Moments.of(part.call, Sample(np.zeros(len(values), np.int64), [values], None, None), 1)
        )
    return found


def _of_own_donors(weighting: Weighting, part: Part, shard: Shard) -> Summary:
    """Uncorrected, so that no variance is negative."""
    return weighting._replace(corrected=None).on(shard).summarise(part, {})


@np.errstate(all="ignore")
def _variation(moments: Moments) -> float:
    return float((np.sqrt(moments.central(2)) / np.abs(moments.mean()))[0])


@np.errstate(all="ignore")
def _differs(ours: Summary, theirs: Summary, of_all: Moments) -> Bools:
    assert isinstance(ours, Moments)
    assert isinstance(theirs, Moments)
    spread = np.sqrt(np.fmax(theirs.central(2), of_all.central(2)))
    least = spread * np.maximum(FACTOR_ERRORS * np.sqrt(2 / theirs.rows), FACTOR_SPREADS)
    least = np.maximum(least, FACTOR_SHARE * np.abs(theirs.mean()))
    # Where many donors have no factor, the two are not of the same rows.
    is_comparable = theirs.rows >= 0.9 * ours.rows
    return np.asarray(
        is_comparable & (np.abs(ours.total() - theirs.total()) > least * theirs.weight)
    )
