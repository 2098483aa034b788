"""How each donor's outcome reaches a total of predictions, through the model that it helped to fit.

An estimate that is raked along a score is the recipients' total of predictions, plus the donors'
weighted residuals. Where the two differ in the model's terms b, by `gap`, an error in the
coefficients does not cancel, and donor j carries the further weight `a_j gap' H⁻¹ b_j`.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array

from nnquery._arrays import Floats
from nnquery._learning.basis import Rows
from nnquery._learning.model import Model

_VALUES_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class FitError:
    """A model, taken as linear in its rows' outcomes.

    Attributes:
        inverse: H⁻¹, of the penalised products of the terms.
        weights: a, for the rows that it was fitted to.
    """

    model: Model
    inverse: Floats
    weights: Floats

    @property
    def width(self) -> int:
        """The number of coefficients, the effects of single values among them."""
        return len(self.inverse) + sum(len(effect.amounts) for effect in self.model.effects)

    def gradients(self, rows: Rows, weights: coo_array) -> Floats:
        """For each row of `weights`, the derivative of that weighted total of the predictions."""
        model, size, loads = self.model, weights.shape[0], weights.tocsc()
        totals = np.zeros((size, self.width))
        for where, piece in rows.pieces(max(_VALUES_AT_ONCE // len(self.inverse), 1024)):
            slopes = model.link.slope(model.link.mean(model.sums(piece)))
            load = loads[:, where].multiply(slopes).tocoo()
            # A sparse product copies the terms into another order, which only many labels repay.
            left = load.toarray() if size <= 64 else load
            totals[:, : (start := len(self.inverse))] += left @ piece.matrix(model.terms).T
            for effect in model.effects:
                np.add.at(totals, (load.row, start + effect.locate(piece)[load.col]), load.data)
                start += len(effect.amounts)
        return totals

    def further_weights(self, fitted: Rows, gaps: Floats) -> Floats:
        """For each row of gaps in the gradient, the weight of each row that it was fitted to."""
        directions = gaps[:, : len(self.inverse)] @ self.inverse
        further = np.empty((len(gaps), fitted.size))
        for where, piece in fitted.pieces(max(_VALUES_AT_ONCE // len(self.inverse), 1024)):
            further[:, where] = directions @ piece.matrix(self.model.terms)
        start = len(self.inverse)
        for effect in self.model.effects:
            position = effect.locate(fitted)
            further += gaps[:, start + position] * effect.inverse[position]
            start += len(effect.amounts)
        return further * self.weights
