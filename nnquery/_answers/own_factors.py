"""Finds the groups in which it misleads to keep a row's own value beside a borrowed one.

In `gdp / population` a row keeps its population and borrows a GDP. That is sound if its donors have
a like population, and then their own ratios give a like result. If a small country must borrow from
larger ones, the two part. Where the ratio varies less than the GDP, the donors' is the nearer.
So it is with `after - before` and its square, which take in how far the two rows' `before` differ.
A factor such as a tariff by the hour of a matched time may not be matched at all.
And a correction can charge a huge row's own amount to a group that it has no chance of being in.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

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
from nnquery._planning.algebra import is_arithmetic
from nnquery._planning.plan import Part, PlannedCall
from nnquery._table.batches import add_each
from nnquery._thresholds import (
    COMPUTED_ERRORS,
    COMPUTED_SHARE,
    FACTOR_DONORS,
    FACTOR_ERRORS,
    FACTOR_KNOWN,
    FACTOR_SHARE,
    FACTOR_SPREADS,
    FACTOR_VARIATION,
)


def unlike_factors(
    run: Run,
    weighting: Weighting,
    call: PlannedCall,
    summaries: Mapping[Part, Summary],
    is_unknown: Callable[[Grouping], Bools],
) -> Iterator[Finding]:
    """The finding about one aggregate in each grouping set. `summaries` are those of its parts."""
    found = [_of_product(run, weighting, part) for part in call.parts]
    found.append(_of_sum(run, weighting, call))
    for grouping in run.groups.sets:
        is_unlike, columns = np.zeros(grouping.size, dtype=np.bool_), set[str]()
        is_computed = True
        for each in filter(None, found):
            if (differs := _differs(grouping, summaries, each) & ~is_unknown(grouping)).any():
                is_unlike, columns = is_unlike | differs, columns | each.columns
                is_computed &= each.apart is not None
        if columns:
            groups = grouping.named(is_unlike)
            yield UnlikeFactor(call.call.text, tuple(sorted(columns)), groups, is_computed)


class _OnDonorsRows(NamedTuple):
    """What the donors' own rows give for some `parts`: by group, and over all donors.

    Attributes:
        uncorrected: the parts' own result, if only a departure from that too is doubted.
        apart: if the doubt is that near rows do not share the factor: the donors' value, their
            factor, and the value plus the product.
    """

    parts: Sequence[Part]
    columns: frozenset[str]
    theirs: Summary
    of_all: Moments
    uncorrected: Summary | None = None
    apart: tuple[Summary, Summary, Summary] | None = None


def _of_product(run: Run, weighting: Weighting, part: Part) -> _OnDonorsRows | None:
    """The donors' own product, if for its size it varies less than their value; or if that value
    is a flag, on which a correction can run far; or if near rows may differ in the factor."""
    factor, has_order = part.factor, AGGREGATES[part.call.function].order
    if not has_order or factor is None or not factor.reads or factor.tests or part.blends:
        return None

    def summary(weights: Weighting, of: Part) -> Summary:
        return run.runner.over_shards(partial(_of_own_donors, weights, of))

    bare, product = part.on_donors_rows(replace(part, factor=None)), part.on_donors_rows(part)
    values, products = run.runner.over_shards(partial(_of_all_donors, [bare, product]), add_each)
    plain, found = weighting._replace(corrected=None), partial(_OnDonorsRows, [part], factor.reads)
    if products.rows[0] < FACTOR_DONORS:
        return None
    if _variation(products) < FACTOR_VARIATION * _variation(values):
        return found(summary(plain, product), products)
    if run.plan.options.debias and _is_flag_or_constant(values):
        return found(summary(weighting, product), products, summary(plain, part))
    if not is_arithmetic(run.plan.query.algebra, factor.source, run.plan.options.exact):
        alone = part.on_donors_rows(replace(part, arguments=(factor,), factor=None))
        both = part.on_donors_rows(replace(part, factor=None), part)
        apart = summary(weighting, bare), summary(weighting, alone), summary(weighting, both)
        return found(summary(weighting, product), products, apart=apart)
    return None


def _is_flag_or_constant(values: Moments) -> bool:
    """By their spread, which for zeros and ones follows from their mean."""
    mean, variance = values.mean()[0], values.central(2)[0]
    return bool(np.isclose(variance, [0, mean * (1 - mean)], atol=1e-12).any())


@np.errstate(all="ignore")
def _of_sum(run: Run, weighting: Weighting, call: PlannedCall) -> _OnDonorsRows | None:
    """The donors' own sum of an aggregate's terms, if it varies less than a borrowed one does."""
    terms = [part for part in call.parts if not part.counts_rows]
    own = [field for each in terms for field in (each.values() if each.is_own else [each.factor])]
    columns = frozenset[str]().union(*(field.reads for field in own if field))
    has_branches = len(call.parts) > len(terms) + 1 or any(each and each.tests for each in own)
    # Those that hold where a row has a missing column repeat those where it lacks it.
    terms = [each for each in terms if not each.presence.has]
    borrowed = [each for each in terms if not each.is_own]
    if has_branches or len(terms) < 2 or not columns or not borrowed:
        return None
    rows = call.parts[0]
    parts = [rows.on_donors_rows(*terms), *map(rows.on_donors_rows, borrowed)]
    whole, *each = run.runner.over_shards(partial(_of_all_donors, parts), add_each)
    widest = np.max([term.central(2) for term in each])
    if whole.rows[0] < FACTOR_DONORS or not whole.central(2)[0] < FACTOR_VARIATION**2 * widest:
        return None
    theirs = run.runner.over_shards(partial(_of_own_donors, weighting, parts[0]))
    return _OnDonorsRows(call.parts, columns, theirs, whole)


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
def _differs(grouping: Grouping, summaries: Mapping[Part, Summary], other: _OnDonorsRows) -> Bools:
    def gathered(summary: Summary) -> Moments:
        return cast(Moments, grouping.gather(summary))

    ours, theirs = [gathered(summaries[part]) for part in other.parts], gathered(other.theirs)
    total, rows = np.sum([each.total() for each in ours], axis=0), ours[0].rows
    if len(ours) > 1:
        total *= theirs.weight / ours[0].weight  # Some donors may lack the own value.
    gap, spreads = np.abs(total - theirs.total()), FACTOR_SPREADS
    if other.uncorrected is not None:
        plain = gathered(other.uncorrected)
        # A skewed amount's spread is so wide that no part of it can be waived.
        gap, rows, spreads = np.minimum(gap, np.abs(total - plain.total())), plain.rows, 0
    spread = np.sqrt(np.fmax(theirs.central(2), other.of_all.central(2)))
    errors, share = FACTOR_ERRORS, FACTOR_SHARE
    if other.apart is not None:
        # That the donors' factors are smaller or larger on the whole does no harm.
        value, factor, both = map(gathered, other.apart)
        # A donor that fails the aggregate's filter may have no factor, and so no product.
        is_rounding = np.isclose(both.mean(), theirs.mean() + value.mean(), rtol=1e-9, atol=0)
        with_factor = np.where(is_rounding, value.mean(), both.mean() - theirs.mean())
        by_donors = theirs.total() - with_factor * factor.total()
        gap = np.abs(total - value.mean() * ours[0].weight - by_donors)
        errors, share, spreads = COMPUTED_ERRORS, COMPUTED_SHARE, 0
        # The gap is a covariance, so the product's spread, mostly the factor's own, is no measure.
        # A tenth of it stays, since a group's donors may all have one factor.
        spread = np.fmax(np.sqrt(value.central(2) * factor.central(2)), spread / 10)
    least = spread * np.maximum(errors * np.sqrt(2 / theirs.rows), spreads)
    least = np.maximum(least, share * np.abs(theirs.mean()))
    is_comparable = (theirs.weight > 0) & (ours[0].weight != 0)
    is_comparable &= theirs.rows >= FACTOR_KNOWN * rows
    return np.asarray(is_comparable & (gap > least * theirs.weight))
