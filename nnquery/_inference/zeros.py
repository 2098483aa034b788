"""The doubt about a value that is nearly always 0, such as an insurance claim.

However many rows there are, the few others decide its interval. Where fewer than usual were drawn,
the estimate and its error are both too small.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from nnquery._aggregates.summary import as_floats
from nnquery._arrays import Floats
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._findings.intervals import Remark
from nnquery._findings.reliability import MostlyZero
from nnquery._inference.influence import Polynomial
from nnquery._inference.linearised import Linearisation
from nnquery._inference.totals import borrowed_total, observed_sums
from nnquery._planning.options import Options
from nnquery._planning.plan import Part
from nnquery._planning.query import Term
from nnquery._thresholds import NONZERO_GATE, NONZERO_ROWS, NONZERO_SHARE, NONZERO_UNEVENNESS


@dataclass(frozen=True)
class _NonZero(Polynomial):
    """A polynomial in whether one `argument` is other than 0."""

    argument: int

    def read(self, values: Sequence[pl.Series]) -> list[Floats]:
        return [1.0 * (as_floats(self.part.call, values[self.argument]) != 0)]


@np.errstate(all="ignore")
def mostly_zero(run: Run, linearisation: Linearisation, effective: Floats) -> Remark:
    """The result rows in which too few of the `effective` rows have a value other than 0."""
    assert run.plan.query.intervals is not None
    target, ones = run.plan.query.intervals.target, np.ones(len(effective))
    fewest = np.inf * ones

    def total(influences: Sequence[Polynomial]) -> Floats:
        of = Linearisation(linearisation.weighting, linearisation.grouping, influences)
        found = run.runner.over_shards(partial(borrowed_total, of))
        if target == "population":
            found = found + run.runner.over_shards(partial(observed_sums, of))[1]
        return found

    for parts, argument in _arguments(linearisation, run.plan.options, target):
        zeros, others, sums, sizes, squares = run.runner.over_shards(
            partial(_sizes, parts, argument)
        )
        # The limits of a share allow for few events, also in a formula.
        is_share = others == sums == squares and parts[0].call.function == "mean"
        if is_share or not 0 < others * NONZERO_GATE < zeros:
            continue
        weight = total([Polynomial(part, {(0, 0): ones}, []) for part in parts if part.counts_rows])
        powers = {(0, 0): 0 * ones, (1, 0): ones}
        share = total([_NonZero(part, powers, [], argument) for part in parts]) / weight
        events = np.maximum(share, 0) * effective
        needed = NONZERO_ROWS[target] * np.fmin(others * squares / sizes**2, NONZERO_UNEVENNESS)
        are_few = (share < NONZERO_SHARE) & (events < needed)
        fewest = np.fmin(fewest, np.where(are_few, events, np.inf))
    return Remark(np.isfinite(fewest), MostlyZero, (fewest,))


def _arguments(
    linearisation: Linearisation, options: Options, target: str
) -> Iterator[tuple[list[Part], int]]:
    """The borrowed parts of each function of moments, with each argument to be judged."""
    matched = {*options.on, *options.exact}
    by_call: dict[object, list[Part]] = {}
    for each in linearisation.influences:
        if isinstance(each, Polynomial) and len(each.coefficients) > 1:
            by_call.setdefault(each.part.call, []).append(replace(each.part, factor=None))
    for parts in by_call.values():
        borrowed = [part for part in parts if not part.is_own]
        # For the population, an own term of a sum has an error too.
        has_own_term = any(part.is_own and not part.counts_rows for part in parts)
        if any(part.counts_rows for part in borrowed) and not (has_own_term and target != "table"):
            for position, argument in enumerate(parts[0].call.arguments):
                is_known = isinstance(argument, Term) and argument.reads <= matched
                if not (is_known and target == "table"):
                    yield borrowed, position


@np.errstate(all="ignore")
def _sizes(parts: Sequence[Part], argument: int, shard: Shard) -> Floats:
    """How many values are 0, how many are not, and the sums of those, their sizes and squares."""
    found = np.zeros(5)
    for part in parts:
        counts, values = shard.values.read(part)
        numbers = as_floats(part.call, values[argument])[counts]
        others = numbers[numbers != 0]
        sums = others.sum(), np.abs(others).sum(), others @ others
        found += len(numbers) - len(others), len(others), *sums
    return found
