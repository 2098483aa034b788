"""How each donor's outcome reaches a total of predictions, through the model that it helped to fit.

An estimate that is raked along a score is the recipients' total of predictions, plus the donors'
weighted residuals. Where the two differ in the model's terms b, by `gap`, an error in the
coefficients does not cancel, and donor j carries the further weight `a_j gap' H⁻¹ b_j`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csr_array

from nnquery._arrays import Floats, Ints, sum_by
from nnquery._learning.basis import Rows
from nnquery._learning.model import Model
from nnquery._learning.small_levels import SmallLevels

_VALUES_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class FitError:
    """A model, taken as linear in its rows' outcomes.

    Attributes:
        inverse: H⁻¹, of the penalised products of the terms.
        weights: a, for the rows that it was fitted to.
        sums: theirs, with each row left out of the small `levels` of each effect.
    """

    model: Model
    inverse: Floats
    weights: Floats
    sums: Floats
    levels: Sequence[SmallLevels]

    @property
    def width(self) -> int:
        """A gradient's columns: coefficients, effects of single values, and last the overshoot."""
        return len(self.inverse) + sum(len(effect.amounts) for effect in self.model.effects) + 1

    def band_of(self, cuts: Floats, sums: Floats) -> Ints:
        """How many of some cuts lie below each prediction."""
        return np.searchsorted(cuts, self.model.outcome(sums))

    def gradients(
        self, rows: Rows, weights: coo_array, cuts: Floats, fitted: Ints | None = None
    ) -> Floats:
        """For each row of `weights`, the derivative of that weighted total of the predictions.

        Args:
            cuts: they part the predictions into bands. Each band's totals follow the last's.
            fitted: each row's position among the fitted ones, or -1. What those take from the rest
                of a small level is left to `weights_in_small_levels`. Only recipients, for which
                it is not given, have an overshoot.
        """
        model, loads = self.model, weights.tocsc()
        size = (len(cuts) + 1) * weights.shape[0]
        totals = np.zeros((size, self.width))
        are_recipients = fitted is None
        fitted = np.full(rows.size, -1) if fitted is None else fitted
        for where, piece in rows.pieces(max(_VALUES_AT_ONCE // len(self.inverse), 1024)):
            own = fitted[where]
            sums = np.where(own < 0, model.sums(piece), self.sums[own])
            load = loads[:, where].tocoo()
            row = self.band_of(cuts, sums)[load.col] * weights.shape[0] + load.row
            if are_recipients:
                lost = model.overshoot(piece, sums)[load.col]
                totals[:, -1] += sum_by(row, load.data * lost, size)
            amounts = load.data * model.link.slope(model.link.mean(sums))[load.col]
            load = coo_array((amounts, (row, load.col)), (size, piece.size))
            # A sparse product copies the terms into another order, which only many labels repay.
            left = load.toarray() if size <= 64 else load
            totals[:, : (start := len(self.inverse))] += left @ piece.matrix(model.terms).T
            for effect, levels in zip(model.effects, self.levels, strict=True):
                position = np.where((own >= 0) & levels.is_left_out[own], -1, effect.locate(piece))
                position %= len(effect.amounts)
                np.add.at(totals, (load.row, start + position[load.col]), load.data)
                start += len(effect.amounts)
        return totals

    def weights_in_small_levels(self, loads: Floats) -> Floats:
        """Each fitted row's weight in some totals of the others' predictions, by small levels."""
        further, link = np.zeros(loads.shape), self.model.link
        for levels in self.levels:
            if len(rows := np.flatnonzero(levels.is_left_out)):
                own = loads[:, rows] * (link.slope(link.mean(self.sums)) * levels.inverse)[rows]
                position = levels.position[rows]
                members = csr_array((np.ones(len(rows)), (np.arange(len(rows)), position)))
                totals = np.asarray(own @ members)
                further[:, rows] += (totals[:, position] - own) * levels.noise[rows]
        return further * self.weights

    def further_weights(self, fitted: Rows, gaps: Floats) -> Floats:
        """For each row of gaps in the gradient, the weight of each row that it was fitted to."""
        directions = gaps[:, : len(self.inverse)] @ self.inverse
        further = np.empty((len(gaps), fitted.size))
        for where, piece in fitted.pieces(max(_VALUES_AT_ONCE // len(self.inverse), 1024)):
            further[:, where] = directions @ piece.matrix(self.model.terms)
        start = len(self.inverse)
        for effect, levels in zip(self.model.effects, self.levels, strict=True):
            position = levels.position
            further += gaps[:, start + position] * (effect.inverse[position] * levels.noise)
            start += len(effect.amounts)
        return further * self.weights
