"""A scikit-learn regressor in place of the built-in model.

It may fit its training rows exactly, and recipients would then pick donors by their outcomes. So
the rows fall into folds by a hash of their covariates, and each row, donor or recipient, is scored
by the copy that saw none of its fold. Equal covariates thus still give equal scores.
"""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnquery._arrays import Floats, Ints
from nnquery._errors import InputError
from nnquery._learning.basis import Factor, Rows
from nnquery._learning.sampling import hash_rows

_FOLDS = 5
# No fit can tell apart so many rows with equal covariates, so every copy may see them.
_COMMON_ROWS = 20


@dataclass(frozen=True)
class CrossFitted:
    """A fitted copy for each fold.

    Attributes:
        encoders: for each copy, the levels' mean outcomes in the text columns that have more
            levels than flags.
        fills: what stands in each number's gaps.
        grain: predictions are rounded to this, since their last digits vary with a row's place.
    """

    copies: Sequence[Any]
    encoders: Sequence[Mapping[int, Any]]
    fills: Sequence[float]
    grain: float

    def predict(self, rows: Rows, folds: Ints | None = None) -> Floats:
        """The prediction for some rows."""
        folds = _folds(rows) if folds is None else folds
        matrix, predictions = _matrix(rows, self.fills), np.empty(rows.size)
        for fold in np.unique(folds):
            own, encoders = folds == fold, self.encoders[fold].items()
            means = [each.transform(rows.columns[n][own, None]) for n, each in encoders]
            predictions[own] = np.ravel(self.copies[fold].predict(np.hstack([matrix[own], *means])))
        if not np.isfinite(predictions).all():
            raise InputError("`learner` predicted NaN or infinity. Mend it, or leave it out.")
        return np.rint(predictions / self.grain) * self.grain

    def changes(self, rows: Rows, others: Rows) -> Iterator[Floats]:
        """For each covariate, how the predictions move if the rows take it from `others`."""
        folds = _folds(rows)
        before = self.predict(rows, folds)
        for column in range(len(rows.columns)):
            yield self.predict(rows.with_column(column, others), folds) - before


def cross_fit(learner: Any, rows: Rows, outcome: Floats, weights: Floats) -> CrossFitted:
    """Fit copies of a regressor. The user's own is left as it is."""
    from sklearn.base import clone
    from sklearn.model_selection import KFold
    from sklearn.preprocessing import TargetEncoder

    fills = [
        float(np.median(known)) if len(known := column[column == column]) else 0.0
        for column in rows.columns
    ]
    matrix, folds = _matrix(rows, fills), _folds(rows)
    hashes = hash_rows(rows.columns, rows.size)
    _, position, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    unflagged = [n for n in range(len(rows.grids)) if _has_unflagged_levels(rows, n)]
    # The rows come in the order of their hashes, so they need no shuffling.
    encoder = TargetEncoder(target_type="continuous", cv=KFold(_FOLDS))
    copies, encoders = [], list[dict[int, Any]]()
    for fold in range(_FOLDS):
        seen = (folds != fold) | (counts[position] >= _COMMON_ROWS)
        seen |= not seen.any()
        copy = _seeded(clone(learner))
        given = {}
        if np.ptp(weights) and "sample_weight" in inspect.signature(copy.fit).parameters:
            given["sample_weight"] = weights[seen] / weights.mean()
        encoders.append({n: clone(encoder) for n in unflagged})
        means = [
            each.fit_transform(rows.columns[n][seen, None], outcome[seen])
            for n, each in encoders[-1].items()
        ]
        copy.fit(np.hstack([matrix[seen], *means]), outcome[seen], **given)
        copies.append(copy)
    return CrossFitted(copies, encoders, fills, float(2.0 ** (np.frexp(np.ptp(outcome))[1] - 26)))


def _has_unflagged_levels(rows: Rows, column: int) -> bool:
    """Whether it is text with three or more levels that have no flag."""
    grid = rows.grids[column]
    return grid.is_text and len(np.unique(rows.columns[column])) > len(grid.steps()) + 2


def _seeded(learner: Any) -> Any:
    """The same query must give the same answer, so a seed that was left open is fixed."""
    parameters = learner.get_params().items()
    seeds = [name for name, value in parameters if name.endswith("random_state") and value is None]
    return learner.set_params(**dict.fromkeys(seeds, 0))


def _folds(rows: Rows) -> Ints:
    return (hash_rows(rows.columns, rows.size) % np.uint64(_FOLDS)).astype(np.int64)


def _matrix(rows: Rows, fills: Sequence[float]) -> Floats:
    """Numbers in their own units and flags for common levels, in order; then flags for gaps."""
    columns, gaps = [], []
    for number, (grid, column) in enumerate(zip(rows.grids, rows.columns, strict=True)):
        if grid.is_text:
            columns += [rows.read(Factor(number, table)) for table in grid.steps()]
        else:
            columns.append(np.where(np.isnan(column), fills[number], column))
            gaps += [np.isnan(column).astype(np.float64)] * len(grid.gap())
    return np.column_stack([*columns, *gaps] or [np.zeros(rows.size)])
