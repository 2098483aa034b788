"""A regression, fitted again under each replicate.

A replicate's score at the estimate comes from the influences, which allow for the borrowing. How it
changes from there comes from the weighted rows, of which those that are read for themselves take
the replicate's weights. With nothing missing, that is the fit under those weights.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery._aggregates.weighted_rows import WeightedRows, check_values
from nnquery._arrays import Floats, Ints, Members
from nnquery._execution.groups import Grouping
from nnquery._execution.own import OwnRows, RealRows
from nnquery._execution.run import Run
from nnquery._execution.shard import Shard
from nnquery._execution.weighted import Weighting
from nnquery._inference.influence import read_own
from nnquery._inference.linearised import Linearisation
from nnquery._inference.score import Score
from nnquery._table.batches import weights_of
from nnquery._table.samples import Samples, replicate_weights
from nnquery._thresholds import CANCELLED


class _Reweighted(NamedTuple):
    """Real rows: each one's result row, its model's columns, and what each replicate adds to it."""

    rows: Ints
    columns: Floats
    changes: Floats


def refitted(
    run: Run,
    weighting: Weighting | None,
    grouping: Grouping,
    score: Score,
    rows: WeightedRows,
    inverses: Floats,
    linear: Mapping[int, Floats],
) -> Floats:
    """How far each replicate moves each coefficient, by result row, term and replicate.

    A replicate under which there is no solution keeps its `linear` deviations.
    """
    model, samples, shape = score.model, run.samples, next(iter(linear.values())).shape
    moves = np.stack(
        [linear.get(term, np.zeros(shape)) for term in range(len(model.terms))], axis=1
    )
    assert samples is not None
    if samples.designs[0].method is None:
        return moves  # Only the donors of `onto` have replicates, and none is read for itself.
    check_values(len(rows.group) * shape[1])
    if weighting is None or score.part.is_own:
        own = OwnRows.beside(run, weighting)
        pieces = own.total(partial(_of_real_rows, samples, grouping, score))
    else:
        linearisation = Linearisation(weighting, grouping, [score])
        pieces = run.runner.over_shards(partial(_of_complete_rows, samples, linearisation))
    real = _Reweighted(*(np.concatenate(each, axis=-1) for each in zip(*pieces, strict=True)))
    weighted = np.array(model.read(rows.values))
    ours, theirs = Members(rows.group, rows.size), Members(real.rows, rows.size)
    for group in np.flatnonzero(inverses[:, 0, 0]):
        first, second = (members[group] for members in (ours, theirs))
        kept, start = np.flatnonzero(np.diag(inverses[group])), score.coefficients[group]
        steps = np.linalg.solve(model.to_own_units[np.ix_(kept, kept)], moves[group, kept])
        scores = np.linalg.solve(inverses[group][np.ix_(kept, kept)], steps)
        columns = np.hstack([weighted[:, first], real.columns[:, second]])
        x = model.matrix(list(columns))[:, kept]
        for replicate, changes in enumerate(real.changes):
            weights = np.append(rows.weight[first], changes[second])
            if abs(weights.sum()) <= CANCELLED * np.abs(weights).sum():
                continue  # It leaves the group no row, and a fit would follow rounding.
            solution = model.refit(x, columns[0], weights, start[kept], scores[:, replicate])
            if solution is not None:
                moves[group, :, replicate] = model.to_own_units[:, kept] @ (solution - start[kept])
    return moves


def _of_real_rows(
    samples: Samples, grouping: Grouping, score: Score, real: RealRows
) -> list[_Reweighted]:
    counts, values = read_own(real.batch.plan, score.part, real.frame)
    positions = np.flatnonzero(counts & real.cells.selected_by([score.part])[real.cell])
    columns = score.read([each[positions] for each in values])
    rows = grouping.row_of[real.group[positions]]
    return [_reweighted(samples, real.frame, positions, rows, columns)]


def _of_complete_rows(
    samples: Samples, linearisation: Linearisation, shard: Shard
) -> list[_Reweighted]:
    linearised, found = linearisation.on(shard), []
    classes, donors = (
        linearised.class_of_cell[linearised.complete.cells],
        linearised.complete.donors,
    )
    for layer in linearised.layers():
        kept = (layer[classes] >= 0) & linearised.counts([0], layer, classes, donors)
        columns = linearised.values(0, classes[kept], donors[kept])
        found.append(
            _reweighted(samples, shard.donors, donors[kept], layer[classes[kept]], columns)
        )
    return found


def _reweighted(
    samples: Samples, frame: pl.DataFrame, positions: Ints, rows: Ints, columns: list[Floats]
) -> _Reweighted:
    weights = weights_of(samples.plan.options, frame)
    own = 1 if weights is None else weights[positions]
    frame, positions = samples.locate(frame, positions)
    changes = [each[positions] - own for each in replicate_weights(samples.designs[0], frame)]
    return _Reweighted(rows, np.array(columns), np.array(changes))
