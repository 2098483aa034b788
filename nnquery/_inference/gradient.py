"""Derivatives of the expression around an output's aggregates, which only its engine can run."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from nnquery._arrays import Bools, Floats

_STEPS = (1e-3, 1e-5, 1e-7, 1e-9, 1e-11)
# A change below this share of the result keeps too few digits to give a slope.
_FAINT = 1e-7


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
    # An aggregate moves both ways by each step and by a large one, in one call of the engine.
    moves = np.array([*_STEPS, *(-step for step in _STEPS), 0.5, -0.5, 0])[:, None]
    repeated = np.tile(np.arange(size), len(moves))
    slopes, jumps, flat, moves_at_all = [], *np.zeros((3, size), dtype=np.bool_)
    flat[:] = True

    def probe(position: int, scale: Floats) -> tuple[Floats, Floats]:
        value = values[position]
        moved = value + moves * np.where(np.abs(moves) == 0.5, scale + 2, scale)
        inputs = [moved.ravel() if n == position else v[repeated] for n, v in enumerate(values)]
        series = [
            *(key.gather(repeated) for key in keys),
            *(pl.Series(v, nan_to_null=True) for v in inputs),
        ]
        return moved, evaluate(formula, series, len(moves), size)

    up, down = slice(len(_STEPS)), slice(len(_STEPS), 2 * len(_STEPS))
    for position, value in enumerate(values):
        scale = np.where(value == 0, 1, np.abs(value))
        moved, results = probe(position, scale)
        with np.errstate(invalid="ignore"):
            faint = np.abs(results[0] - results[-1]) <= _FAINT * np.abs(results[-1])
        if faint.any():
            wider = np.fmax(scale, standard_error(position))
            moved, results = probe(position, np.where(faint, wider, scale))
        with np.errstate(all="ignore"):
            quotients = (results[up] - results[down]) / (moved[up] - moved[down])
            # Large steps err by curvature and small ones by rounding: trust where two agree best.
            rounding = 1e-16 * np.abs(results[-1]) / (moved[up] - moved[down])[1:]
            errors = np.nan_to_num(np.abs(np.diff(quotients, axis=0)) + rounding, nan=np.inf)
            # Right on a jump, the change does not shrink with the step.
            rises = np.abs(results[up] - results[down])
            jumps |= (rises[-1] > rises[-2] / 2) & (rises[-1] > _FAINT * np.abs(results[-1]))
        slope = quotients[errors.argmin(axis=0) + 1, np.arange(size)]
        # A cast to 32 bits swallows the small steps, though the large ones agree on a slope.
        widest = quotients[0]
        is_coarse = (quotients[-1] == 0) & (widest != 0) & np.isclose(quotients[1], widest, 0.05, 0)
        slope = np.where(is_coarse & ~np.isclose(slope, widest, 1e-4, 0), widest, slope)
        is_still = (quotients[2] == 0) & (slope == 0)
        is_level = (is_still | ((quotients[2] == 0) | (slope == 0)) & (widest != 0)) & ~is_coarse
        changes = (results[-3:-1] != results[-1]) & ~np.isnan(results[-3:-1])
        jumps |= is_level & changes.all(axis=0)
        flat &= is_level
        moves_at_all |= changes.any(axis=0)
        slopes.append(slope)
    return slopes, jumps | (flat & moves_at_all)


def evaluate(
    formula: Callable[[Sequence[pl.Series]], pl.Series],
    inputs: list[pl.Series],
    moves: int,
    size: int,
) -> Floats:
    """The expression for so many moves of so many result rows."""
    return pl.Series(formula(inputs)).cast(pl.Float64).to_numpy().reshape(moves, size)
