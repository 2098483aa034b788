"""Aggregates that are functions of weighted power sums."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from nnquery import _limits
from nnquery._aggregates import AGGREGATES, Call
from nnquery._aggregates.summary import (
    Moves,
    Sample,
    Summary,
    as_floats,
    in_units_of,
    snap_to_whole,
    with_nulls,
)
from nnquery._arrays import Bools, Floats, Ints, ratio, sum_by, times

Power = tuple[int, int]
_WEIGHT: Power = (0, 0)
_FIRST: tuple[Power, Power] = ((1, 0), (0, 1))
SQUARES: tuple[Power, Power] = ((2, 0), (0, 2))
_STEP = 1e-20
# Numbers from this size may be instants, whose totals are subtracted from each other.
_EPOCH_TICKS = 1e9


@dataclass(frozen=True)
class Moments(Summary):
    """Weighted sums of powers of up to two arguments.

    Raw squares cancel far from zero, so from order 2 the powers are taken about a centre near each
    group's mean. The centres average by the size of the weights, as corrected ones can be negative.
    """

    counts: Floats
    centres: Sequence[Floats]
    sums: dict[Power, Any]

    @classmethod
    def of(cls, call: Call, sample: Sample, size: int) -> Self:
        values = arguments_of(call, sample.values)
        counts = sum_by(sample.group, sample.headcount, size)
        centres = []
        with np.errstate(all="ignore"):
            if AGGREGATES[call.function].order > 1:
                sizes = None if sample.weight is None else np.abs(sample.weight)
                centres = means_by(sample.group, values, sizes, size)
                values = [
                    v - centre[sample.group] for v, centre in zip(values, centres, strict=True)
                ]
            sums = {
                power: _total_by(sample.group, times(monomial(values, power), sample.weight), size)
                for power in powers_of(call)[1:]
            }
        same = sample.weight is sample.headcount
        sums[_WEIGHT] = counts if same else sum_by(sample.group, sample.weight, size)
        dtype = sample.values[0].dtype if sample.values else pl.Null()
        return cls(call, size, dtype, counts, centres, sums)

    def regroup(self, moves: Moves, size: int) -> Self:
        source, target = moves.source, moves.target
        _limits.check_memory(
            len(source),
            16 + len(self.sums) * (16 if self.centres else 8),
            "rows in the weighted table",
            "Use fewer groups, or add their key to `exact`.",
        )
        counts = sum_by(target, times(self.counts[source], moves.headcount), size)
        centres = []
        with np.errstate(all="ignore"):
            if self.centres:
                sizes = np.abs(times(self.weight[source], moves.weight))
                centres = means_by(target, [c[source] for c in self.centres], sizes, size)
            steps = [
                old[source] - new[target] for old, new in zip(self.centres, centres, strict=True)
            ]
            shifted = shift({power: sums[source] for power, sums in self.sums.items()}, steps)
            sums = {p: _total_by(target, times(s, moves.weight), size) for p, s in shifted.items()}
        return replace(self, size=size, counts=counts, centres=centres, sums=sums)

    def __add__(self, other: Self) -> Self:
        stacked = replace(
            self,
            counts=np.append(self.counts, other.counts),
            centres=[np.append(*pair) for pair in zip(self.centres, other.centres, strict=True)],
            sums={power: np.append(sums, other.sums[power]) for power, sums in self.sums.items()},
        )
        source = np.arange(2 * self.size)
        return stacked.regroup(Moves(source, source % max(self.size, 1)), self.size)

    def corrected(self, additions: dict[Power, Floats]) -> Self:
        """With more added to the sums. The rows represented change as the weight does."""
        sums = {power: sums + additions[power] for power, sums in self.sums.items()}
        counts = self.counts * np.abs(ratio(sums[_WEIGHT], self.sums[_WEIGHT]))
        return replace(self, counts=counts, sums=sums)

    def without_rows(self) -> Self:
        """Its total alone, to be added to a summary that counts the same rows."""
        nothing = np.zeros(self.size)
        return replace(self, counts=nothing, sums=self.sums | {_WEIGHT: nothing})

    @property
    def weight(self) -> Any:
        """The total weight."""
        return self.sums[_WEIGHT]

    @cached_property
    def rows(self) -> Floats:
        """The number of rows represented."""
        return snap_to_whole(self.counts)

    def total(self) -> Any:
        """The weighted sum of the first argument."""
        return self.sums[_FIRST[0]] + (self.centres[0] * self.weight if self.centres else 0)

    def mean(self, argument: int = 0) -> Any:
        """The weighted mean of an argument."""
        return self._drift(argument) + (self.centres[argument] if self.centres else 0)

    def central(self, first: int, second: int = 0) -> Any:
        """The weighted mean of a product of powers of the centred arguments."""
        moment = self._central_sums[first, second] / self.weight
        for argument, power in enumerate((first, second)):
            if power:
                moment = np.where(self._is_constant(argument), 0, moment)
        return moment

    def value(self) -> pl.Series:
        declaration = self.declaration
        values = self._formula()
        if declaration.result == "count":
            return pl.Series(snap_to_whole(values))
        null = self.rows <= declaration.rows_above(**self.parameters)
        if self.call.when_empty is not None:
            values, null = (
                np.where(self.rows == 0, self.call.when_empty, values),
                null & (self.rows > 0),
            )
        series = with_nulls(values, null | self.is_impossible())
        return series if declaration.result == "number" else in_units_of(self.dtype, series)

    def is_impossible(self) -> Bools:
        """Where negative weights, which a correction can give, leave the aggregate meaningless."""
        impossible = np.zeros(self.size, dtype=np.bool_)
        if self.call.function not in ("count", "sum"):
            impossible |= (self.weight <= 0) & (self.rows > 0)
        with np.errstate(all="ignore"):
            for squares in SQUARES[: len(self.centres)]:
                impossible |= self.central(*squares) < 0
        return impossible

    def gradient(self) -> dict[Power, Floats]:
        """The aggregate's derivative by each sum. An imaginary step gives it with no rounding."""
        squares = SQUARES[: len(self.centres)]
        gradient = {}
        with np.errstate(all="ignore"):
            units = [np.abs(self.sums[power] / self.weight) ** 0.5 for power in squares]
            for power, sums in self.sums.items():
                # The step must be small beside the sum, whatever the units of weights and values.
                size = np.abs(self.weight) * monomial(units, power)
                step = _STEP * np.where(size > 0, size, 1)
                moved = replace(self, sums=self.sums | {power: sums + step * 1j})
                gradient[power] = moved._formula().imag / step
        return gradient

    def _formula(self) -> Any:
        assert self.declaration.formula is not None
        with np.errstate(all="ignore"):
            return self.declaration.formula(self, **self.parameters)

    def _drift(self, argument: int) -> Any:
        return self.sums[_FIRST[argument]] / self.weight

    @cached_property
    def _central_sums(self) -> dict[Power, Any]:
        return shift(self.sums, [-self._drift(i) for i in range(len(self.centres))])

    def _is_constant(self, argument: int) -> Any:
        """Whether the spread is no more than the rounding of the centre."""
        variance = (self._central_sums[SQUARES[argument]] / self.weight).real
        rounding = 1e-9 * self._drift(argument).real ** 2 + (1e-16 * self.centres[argument]) ** 2
        return np.abs(variance) <= rounding


def _total_by(group: Ints, values: Floats, size: int) -> Floats:
    """`sum_by`, but huge values lose a last digit only once, and not at each addition."""
    if np.abs(values[:: len(values) // 64 + 1]).max(initial=0) < _EPOCH_TICKS:
        return sum_by(group, values, size)
    # Rump's extraction: the leading parts lie on a grid so coarse that their sums are exact.
    coarse = 2 * np.exp2(np.ceil(np.log2(np.abs(values).sum())))
    leading = (values + coarse) - coarse if np.isfinite(coarse) else np.zeros(len(values))
    return sum_by(group, leading, size) + sum_by(group, values - leading, size)


def arguments_of(call: Call, values: Sequence[pl.Series]) -> list[Floats]:
    """The arguments as numbers. A count reads none, so they may be of any type."""
    return [as_floats(call, v) for v in values] if AGGREGATES[call.function].order else []


def powers_of(call: Call) -> list[Power]:
    """The sums that an aggregate needs, the weight first."""
    order = AGGREGATES[call.function].order
    seconds = range(order + 1 if len(call.arguments) > 1 else 1)
    return [(i, j) for j in seconds for i in range(order + 1 - j)]


def monomial(values: Sequence[Floats], power: Power) -> Any:
    """A product of powers of the arguments."""
    factors = [v for v, exponent in zip(values, power, strict=False) for _ in range(exponent)]
    return math.prod(factors[1:], start=factors[0]) if factors else 1.0


def shift(sums: dict[Power, Any], steps: Sequence[Floats]) -> dict[Power, Any]:
    """Power sums of arguments to which `steps` are added."""
    if not steps:
        return sums
    return {
        (i, j): sum(
            math.comb(i, a) * math.comb(j, b) * monomial(steps, (i - a, j - b)) * sums[a, b]
            for a, b in itertools.product(range(i + 1), range(j + 1))
        )
        for i, j in sums
    }


def means_by(
    group: Ints, columns: Sequence[Floats], weights: Floats | None, size: int
) -> list[Floats]:
    """Each column's weighted mean in each group."""
    totals = sum_by(group, weights, size)
    return [ratio(sum_by(group, times(values, weights), size), totals) for values in columns]
