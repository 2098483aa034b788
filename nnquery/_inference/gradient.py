"""Derivatives of the expression around an output's aggregates, which only its engine can run."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery._arrays import Bools, Floats

_STEPS = (1e-3, 1e-5, 1e-7, 1e-9, 1e-11)
# A change below this share of the result keeps too few digits to give a slope.
_FAINT = 1e-7
# A change above this share of it shows in a 64-bit float.
_DIGITS = 1e-14
# The share within which two steps' slopes agree: for a rounded result, and for any other.
_AGREE, _SMOOTH = 0.05, 1e-4


def gradient(
    formula: Callable[[Sequence[pl.Series]], pl.Series],
    keys: Sequence[pl.Series],
    values: Sequence[Floats],
    standard_error: Callable[[int], Floats],
) -> tuple[list[Floats], Bools]:
    """The derivative by each aggregate, and the rows where the expression only jumps.

    Steps are in proportion to the aggregate. Where that is all but 0, as the mean of a centred
    column is, they are in proportion to its standard error, which is asked for by its position.
    """
    size = len(values[0])
    # An aggregate moves both ways by each step and by two large ones, in one call of the engine.
    moves = np.array([*_STEPS, *(-step for step in _STEPS), 0.1, -0.1, 0.5, -0.5, 0])[:, None]
    repeated = np.tile(np.arange(size), len(moves))

    def probe(position: int, scale: Floats) -> tuple[Floats, Floats]:
        value = values[position]
        moved = value + moves * np.where(np.abs(moves) == 0.5, scale + 2, scale)
        inputs = [moved.ravel() if n == position else v[repeated] for n, v in enumerate(values)]
        series = [
            *(key.gather(repeated) for key in keys),
            *(pl.Series(v, nan_to_null=True) for v in inputs),
        ]
        return moved, evaluate(formula, series, len(moves), size)

    found = []
    for position, value in enumerate(values):
        scale = np.where(value == 0, 1, np.abs(value))
        moved, results = probe(position, scale)
        with np.errstate(invalid="ignore"):
            faint = np.abs(results[0] - results[-1]) <= _FAINT * np.abs(results[-1])
        if faint.any():
            wider = np.fmax(scale, standard_error(position))
            moved, results = probe(position, np.where(faint, wider, scale))
        found.append(_response(moved, results))
    slopes, jumps, is_level, is_rounded, moves_far = map(np.array, zip(*found, strict=True))
    # Rounding can hide the whole of one aggregate's slope, and leave another's.
    is_hidden = is_rounded.any(axis=0) & (is_level & moves_far).any(axis=0)
    is_flat = is_level.all(axis=0) & moves_far.any(axis=0)
    return list(slopes), jumps.any(axis=0) | is_hidden | is_flat


class _Response(NamedTuple):
    """How an expression answers the moves of one aggregate, in each result row.

    Attributes:
        is_level: whether small steps leave it as it is; `moves_far`, whether a large one does not.
        is_rounded: whether it has a slope, but fewer digits than a 64-bit float.
    """

    slope: Floats
    jumps: Bools
    is_level: Bools
    is_rounded: Bools
    moves_far: Bools


@np.errstate(all="ignore")
def _response(moved: Floats, results: Floats) -> _Response:
    count, rows, size = len(_STEPS), np.arange(results.shape[1]), np.abs(results[-1])
    rises, runs = (each[:count] - each[count : 2 * count] for each in (results, moved))
    quotients, rises = rises / runs, np.abs(rises)
    # Large steps err by curvature and small ones by rounding: trust where two agree best.
    gaps = np.abs(np.diff(quotients, axis=0))
    errors = np.nan_to_num(gaps + 1e-16 * size / runs[1:], nan=np.inf)
    slope = quotients[errors.argmin(axis=0) + 1, rows]
    far = np.abs(results[2 * count : -1] - results[-1])
    # Beside a bound, small steps are lost too. But there it stays however far it goes one way.
    is_free = (far[:2] != 0).all(axis=0)
    # If the result is rounded or cast, the small steps are lost, and the two largest must agree.
    is_lost = (rises[-1] == 0) & (rises > _DIGITS * size * runs / runs[-1]).any(axis=0)
    is_lost |= (rises[2] == 0) & (rises[0] > _FAINT * size)
    disagreements = np.nan_to_num(gaps / np.abs(quotients[1:]), nan=np.inf, posinf=np.inf)
    is_rounded = is_free & is_lost & (disagreements[0] < _AGREE)
    slope = np.where(is_rounded, quotients[disagreements.argmin(axis=0), rows], slope)
    is_ragged = (disagreements.min(axis=0) > _SMOOTH) & (rises[1:] > _FAINT * size).any(axis=0)
    jumps = is_free & (is_lost | is_ragged) & ~is_rounded
    # Right on a jump, the change does not shrink with the step.
    jumps |= (rises[-1] > rises[-2] / 2) & (rises[-1] > _FAINT * size)
    is_level = (quotients[2] == 0) & (slope == 0)
    changes = far > _DIGITS * size
    jumps |= is_level & (changes[:2].all(axis=0) | changes[2:].all(axis=0))
    return _Response(slope, jumps, is_level, is_rounded, changes.any(axis=0))


def evaluate(
    formula: Callable[[Sequence[pl.Series]], pl.Series],
    inputs: list[pl.Series],
    moves: int,
    size: int,
) -> Floats:
    """The expression for so many moves of so many result rows. NaN in a move that it refuses."""
    try:
        return pl.Series(formula(inputs)).cast(pl.Float64).to_numpy().reshape(moves, size)
    except pl.exceptions.InvalidOperationError:
        # The real values passed, but a move may take a root below 0, which a cast then refuses.
        if moves == 1:
            return np.full((1, size), np.nan)
        apart = ([each.slice(move * size, size) for each in inputs] for move in range(moves))
        return np.concatenate([evaluate(formula, each, 1, size) for each in apart])
