"""Finds the groups in which it misleads to keep a row's own value beside a borrowed one.

In `gdp / population` a row keeps its population and borrows a GDP. That is sound if its donors have
a like population, and then their own ratios give a like result. If a small country must borrow from
larger ones, the two part. Where the ratio varies less than the GDP, the donors' is the nearer.
So it is with `after - before` and its square, which take in how far the two rows' `before` differ.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from nnquery._aggregates import AGGREGATES
from nnquery._aggregates.moments import Moments
from nnquery._aggregates.summary import Sample, Summary
from nnquery._arrays import Bools
from nnquery._execution.donor_values import read_part
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._execution.weighted import Weighting
from nnquery._findings import Finding
from nnquery._findings.matching import UnlikeFactor
from nnquery._planning.plan import Part, PlannedCall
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
    terms = [part for part in call.parts if not part.counts_rows]
    found = [_steadier_product(run, weighting, part) for part in call.parts]
    found.append(_steadier_sum(run, weighting, call, terms))
    for grouping in run.groups.sets:
        is_unlike, columns = np.zeros(grouping.size, dtype=np.bool_), set[str]()
        for each in filter(None, found):
            ours = [cast(Moments, grouping.gather(summaries[part])) for part in each.parts]
            if (differs := _differs(ours, grouping.gather(each.theirs), each.of_all)).any():
                is_unlike, columns = is_unlike | differs, columns | each.columns
        if columns:
            yield UnlikeFactor(call.call.text, tuple(sorted(columns)), grouping.named(is_unlike))


class _Steadier(NamedTuple):
    """What the donors' own rows give for some `parts`, by group and over all donors."""

    parts: Sequence[Part]
    columns: frozenset[str]
    theirs: Summary
    of_all: Moments


def _steadier_product(run: Run, weighting: Weighting, part: Part) -> _Steadier | None:
    """The donors' own product, if it varies less than their value, each for its size."""
    factor, has_order = part.factor, AGGREGATES[part.call.function].order
    if not has_order or factor is None or not factor.reads or factor.tests or part.blends:
        return None
    both = [part.on_donors_rows(replace(part, factor=None)), part.on_donors_rows(part)]
    values, products = run.runner.over_shards(partial(_of_all_donors, both), add_each)
    is_steadier = _variation(products) < FACTOR_VARIATION * _variation(values)
    if not is_steadier or products.rows[0] < FACTOR_DONORS:
        return None
    # Uncorrected, so that no variance is negative.
    task = partial(_of_own_donors, weighting._replace(corrected=None), both[1])
    return _Steadier([part], factor.reads, run.runner.over_shards(task), products)


@np.errstate(all="ignore")
def _steadier_sum(
    run: Run, weighting: Weighting, call: PlannedCall, terms: Sequence[Part]
) -> _Steadier | None:
    """The donors' own sum of an aggregate's terms, if it varies less than a borrowed one does."""
    own = [field for each in terms for field in (each.values() if each.is_own else [each.factor])]
    columns = frozenset[str]().union(*(field.reads for field in own if field))
    has_branches = len(call.parts) > len(terms) + 1 or any(each and each.tests for each in own)
    # Those that hold where a row has a missing column repeat those where it lacks it.
    terms = [each for each in terms if not each.presence.has]
    if has_branches or not columns or not (borrowed := [t for t in terms if not t.is_own]):
        return None
    rows = call.parts[0]
    parts = [rows.on_donors_rows(*terms), *map(rows.on_donors_rows, borrowed)]
    whole, *each = run.runner.over_shards(partial(_of_all_donors, parts), add_each)
    widest = np.max([term.central(2) for term in each])
    if whole.rows[0] < FACTOR_DONORS or not whole.central(2)[0] < FACTOR_VARIATION**2 * widest:
        return None
    theirs = run.runner.over_shards(partial(_of_own_donors, weighting, parts[0]))
    return _Steadier(call.parts, columns, theirs, whole)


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
    return weighting.on(shard).summarise(part, {})


@np.errstate(all="ignore")
def _variation(moments: Moments) -> float:
    return float((np.sqrt(moments.central(2)) / np.abs(moments.mean()))[0])


@np.errstate(all="ignore")
def _differs(ours: Sequence[Moments], theirs: Summary, of_all: Moments) -> Bools:
    """The first of `ours` counts the rows, and all add to the total."""
    assert isinstance(theirs, Moments)
    spread = np.sqrt(np.fmax(theirs.central(2), of_all.central(2)))
    least = spread * np.maximum(FACTOR_ERRORS * np.sqrt(2 / theirs.rows), FACTOR_SPREADS)
    least = np.maximum(least, FACTOR_SHARE * np.abs(theirs.mean()))
    # Where many donors have no factor, the two are not of the same rows.
    is_comparable = theirs.rows >= 0.9 * ours[0].rows
    total = np.sum([each.total() for each in ours], axis=0)
    return np.asarray(is_comparable & (np.abs(total - theirs.total()) > least * theirs.weight))
