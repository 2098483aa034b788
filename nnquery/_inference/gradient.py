"""Derivatives of the expression around an output's aggregates."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nnquery._arrays import BOTH_WAYS, Bools, Floats, ratio
from nnquery._findings.intervals import DenominatorNearZero, Remark
from nnquery._inference.formula import Formula
from nnquery._planning.plan import PlannedOutput
from nnquery._thresholds import ERRORS_OF_TOTAL_TO_ZERO, ERRORS_TO_ZERO

_STEPS = (1e-3, 1e-5, 1e-7, 1e-9, 1e-11)
# In standard errors. They have no common measure that a rounding could fall in with.
_CHORDS = np.sqrt([1, 0.7, 0.4, 0.2, 0.05])[:, None]
# A change below this share of the result keeps too few digits to give a slope.
_FAINT = 1e-7
# A change above this share of it shows in a 64-bit float.
_DIGITS = 1e-14
# The share within which the slopes over two steps agree, if the expression is smooth.
_SMOOTH = 1e-4


class Gradient(NamedTuple):
    """The derivative by each aggregate, in each result row.

    Attributes:
        is_rough: whether the expression has small jumps, as a rounded one has. Its slopes are then
            those of chords, from which it strays by up to `roughness`. That is infinite if it only
            jumps.
    """

    slopes: list[Floats]
    is_rough: Bools
    roughness: Floats


@np.errstate(all="ignore")
def gradient(
    formula: Formula,
    values: Sequence[Floats],
    standard_error: Callable[[int], Floats],
) -> Gradient:
    """Differentiate numerically. An aggregate's standard error is asked for by its position.

    Steps are in proportion to the aggregate. Where that is all but 0, as the mean of a centred
    column is, they are in proportion to its standard error.
    """
    size = len(values[0])

    def probe(position: int, steps: Floats) -> tuple[Floats, Floats]:
        """An aggregate moved by each step, then by each the other way; and the results."""
        moved = values[position] + np.concatenate([steps, -steps])
        results = formula.moving(values, position, moved)
        return moved.reshape(2, -1, size), results.reshape(2, -1, size)

    def steps(scale: Floats) -> Floats:
        return np.array([*(step * scale for step in _STEPS), scale / 10, scale / 2 + 1, 0 * scale])

    slopes, roughness = [], np.zeros(size)
    is_rough, moves_at_all, is_flat = *np.zeros((2, size), np.bool_), np.ones(size, np.bool_)
    for position, value in enumerate(values):
        scale = np.where(value == 0, 1, np.abs(value))
        moved, results = probe(position, steps(scale))
        faint = np.abs(results[0, 0] - results[0, -1]) <= _FAINT * np.abs(results[0, -1])
        if faint.any():
            wider = np.fmax(scale, standard_error(position))
            moved, results = probe(position, steps(np.where(faint, wider, scale)))
        slope, has_jumps, least_change = _tangent(moved, results)
        if has_jumps.any():
            se = standard_error(position)
            chord, stray = _chord(*probe(position, _CHORDS * se))
            # Where no chord reaches a jump, one may still lie just beyond.
            stray = np.where((chord == 0) & (stray == 0) & (se != 0), least_change, stray)
            slope = np.where(has_jumps, chord, slope)
            roughness += np.where(has_jumps, np.nan_to_num(stray, nan=np.inf), 0)
        is_rough |= has_jumps
        is_flat &= (slope == 0) & ~has_jumps
        moves_at_all |= np.isfinite(least_change)
        slopes.append(slope)
    return Gradient(slopes, is_rough, np.where(is_flat & moves_at_all, np.inf, roughness))


@np.errstate(all="ignore")
def denominator_near_zero(
    formula: Formula,
    output: PlannedOutput,
    values: Sequence[Floats],
    standard_error: Callable[[int], Floats],
    slopes: Sequence[Floats],
) -> Remark:
    """Where a likely error of one aggregate takes the result through infinity."""
    found = np.zeros(len(values[0]), dtype=np.bool_)
    for position, (call, value, slope) in enumerate(zip(output.calls, values, slopes, strict=True)):
        far = 2 * np.abs(value) + 1
        low, high = formula.moving(values, position, value + far * BOTH_WAYS)
        if np.allclose(high - low, 2 * far * slope, rtol=_SMOOTH, atol=0, equal_nan=True):
            continue  # The result is linear in it, which spares a pass for its error.
        errors = ERRORS_OF_TOTAL_TO_ZERO if call.call.is_total else ERRORS_TO_ZERO
        reach = errors * standard_error(position)
        low, high = formula.moving(values, position, value + reach * BOTH_WAYS)
        found |= (high - low) * slope < 0
    return Remark(found, DenominatorNearZero)


def _tangent(moved: Floats, results: Floats) -> tuple[Floats, Bools, Floats]:
    """The slope; whether jumps spoil it; and the least change that any step made."""
    count, size = len(_STEPS), np.abs(results[0, -1])
    rises, runs = (each[0, :count] - each[1, :count] for each in (results, moved))
    quotients, rises = rises / runs, np.abs(rises)
    # Large steps err by curvature and small ones by rounding: trust where two agree best.
    gaps = np.abs(np.diff(quotients, axis=0))
    errors = np.nan_to_num(gaps + 1e-16 * size / runs[1:], nan=np.inf)
    slope = quotients[errors.argmin(axis=0) + 1, np.arange(len(size))]
    changes = np.abs(results - results[0, -1])
    has_changed, is_still = changes > _DIGITS * size, changes <= _DIGITS * size
    # A rounded result loses the small steps, or gives each a slope of its own.
    is_lost = (rises[-1] == 0) & (rises > _DIGITS * size * runs / runs[-1]).any(axis=0)
    is_lost |= (rises[2] == 0) & (rises[0] > _FAINT * size)
    is_ragged = ~(gaps < _SMOOTH * np.abs(quotients[1:])).any(axis=0)
    is_lost |= is_ragged & (rises[1:] > _FAINT * size).any(axis=0)
    # Beside a bound they are lost too, but there a large step one way changes nothing.
    is_free = ~is_still[:, count].any(axis=0)
    moves_far = is_free & has_changed[:, count].any(axis=0) | has_changed[:, count + 1].all(axis=0)
    has_jumps = is_lost & is_free | (quotients[2] == 0) & (slope == 0) & moves_far
    # Right on a jump, the change does not shrink with the step.
    has_jumps |= (rises[-1] > rises[-2] / 2) & (rises[-1] > _FAINT * size)
    return slope, has_jumps, np.where(has_changed, changes, np.inf).min(axis=(0, 1))


def _chord(moved: Floats, results: Floats) -> tuple[Floats, Floats]:
    """The slope that fits some chords best, and the most by which one's rise differs from it."""
    rises, runs = (each[0] - each[1] for each in (results, moved))
    slope = ratio((rises * runs).sum(axis=0), (runs**2).sum(axis=0))
    return np.nan_to_num(slope, posinf=0, neginf=0), np.abs(rises - slope * runs).max(axis=0)
