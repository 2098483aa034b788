"""Ridge regression under a link, in which the data set each block's penalty.

A block's penalty is the noise over its coefficients' variance, and that variance is at a peak of
the marginal likelihood, by MacKay's fixed point. So nothing is random and nothing is tuned.
"""

from collections.abc import Sequence

import numpy as np

from nnquery import _progress
from nnquery._arrays import Floats, Ints, effective_rows, sum_by
from nnquery._learning.basis import Block, Rows, Term
from nnquery._learning.effects import Effect, Effects, Stage
from nnquery._learning.links import Link

# A block's variance leans on its family's as on this many degrees of freedom of its own.
_FAMILY_FREEDOM = 2.0
# A block only costs time if it explains less than this much of one row's noise, or of all rows'.
_IDLE_GAIN, _IDLE_SHARE = 0.05, 3e-5
# The variances that the search starts from, for an outcome with a variance of about 1.
_FIRST_VARIANCES = {"line": 0.02, "gap": 0.05, "level": 0.03, "chosen": 0.1}
_FIRST_VARIANCE = 0.003
_LEAST_NOISE, _HALVINGS = 1e-6, 10
# The further degrees of freedom of a term that a search picked, much as MARS charges for a knot.
_SEARCH_FREEDOM = 1.0
# Effects have settled after so many steps, or one that moves sums by this share of their spread.
_EFFECT_STEPS, _SETTLED = 8, 0.002


class Ridge:
    """A fit in progress.

    Attributes:
        weights: survey weights, which add up to the effective number of rows.
        sums: each row's sum of terms and effects, before the link.
        curvature: each row's weight in the last Newton step.
        inverse: of that step's penalised products of `matrix`, which has a row for each of `terms`.
        noise: the outcome's variance, over the link's slope.
        unused_share: of the rows' degrees of freedom.
    """

    def __init__(self, rows: Rows, outcome: Floats, weights: Floats, link: Link) -> None:
        self.rows, self.weights, self.link = rows, _normalised(weights), link
        self.outcome = outcome = (outcome - link.origin) / link.unit
        self.blocks: list[Block] = []
        self.terms: list[Term] = [()]
        self.matrix = np.ones((1, rows.size))
        self.coefficients, self.inverse = np.zeros(1), np.zeros((1, 1))
        self.sums, self.effects = link.start(outcome), Effects(rows)
        self.noise = 1.0 if link.is_binary else max(float(outcome.var()), _LEAST_NOISE)
        self._variances = np.zeros(0)
        self._freedom: Floats = np.zeros(0)
        self._products, self._settled, self.unused_share = np.zeros((0, 0)), 0, 1.0
        self.curvature, self._is_started = self.weights, False

    @property
    def residuals(self) -> Floats:
        """The outcome less its prediction."""
        return self.outcome - self.link.mean(self.sums)

    def add(self, blocks: Sequence[Block]) -> None:
        """Take in more terms, with coefficients of 0."""
        terms = [term for block in blocks for term in block.terms]
        self.blocks += blocks
        self.terms += terms
        before, self.matrix = self.matrix, np.empty((len(self.terms), self.rows.size))
        self.matrix[: len(before)] = before
        self.rows.matrix(terms, out=self.matrix[len(before) :])
        self.coefficients = np.append(self.coefficients, np.zeros(len(terms)))
        first = [_FIRST_VARIANCES.get(block.family, _FIRST_VARIANCE) for block in blocks]
        self._variances = np.append(self._variances, first)

    def drop_idle(self) -> list[Block]:
        """Leave out what the penalties have silenced, and give those blocks. `solve` must follow.

        The variances of the rest stay as they are: judged alone, the lucky would look strong.
        """
        products, coefficients = self._products, self.coefficients
        means = products[0] / products[0, 0]
        least = self.noise * max(_IDLE_GAIN, _IDLE_SHARE * self.weights.sum())
        kept, blocks, dropped, variances, start = [0], [], [], [], 1
        for block, variance in zip(self.blocks, self._variances, strict=True):
            own = np.arange(start, start := start + len(block.terms))
            spread = products[np.ix_(own, own)] - np.outer(products[0, own], means[own])
            if block.family in ("product", "surface"):
                own = own[coefficients[own] ** 2 * np.diag(spread) > least / 4]
            elif coefficients[own] @ spread @ coefficients[own] <= least:
                dropped.append(block)
                continue
            if len(own):
                kept += own.tolist()
                blocks.append(Block(block.family, [self.terms[position] for position in own]))
                variances.append(variance)
        self.blocks, self._variances = blocks, np.array(variances)
        self.terms = [self.terms[position] for position in kept]
        self.matrix, self.coefficients = self.matrix[kept], coefficients[kept]
        self._products = products[np.ix_(kept, kept)]
        self.sums = self.coefficients @ self.matrix + self.effects.sums
        self._settled = len(blocks)
        return dropped

    def move_to(self, rows: Rows, outcome: Floats, weights: Floats) -> None:
        """Go on with other rows. `solve` must follow."""
        self.rows, self.weights = rows, _normalised(weights)
        self.outcome = (outcome - self.link.origin) / self.link.unit
        crossings = [each.columns for each in self.effects.found if len(each.columns) > 1]
        self.matrix, self.effects = rows.matrix(self.terms), Effects(rows, crossings)
        self.sums, self._products = self.coefficients @ self.matrix, np.zeros((0, 0))

    def solve(self, steps: int, updates: int, stage: Stage = "middle") -> None:
        """Take some Newton steps, and within each, update the penalties some times."""
        for _ in range(steps):
            _progress.pulse()
            curvature = self.curvature = self.weights * self.link.slope(self.link.mean(self.sums))
            pull = self.weights * self.residuals
            # With no link the curvature never changes, so only new terms need their products.
            known = self._products if self.link.ceiling is None else np.zeros((0, 0))
            self._products = _products(self.matrix, curvature, known)
            working = pull + curvature * (self.sums - self.effects.sums)
            strongest = self.effects.strongest() if stage == "last" else None
            if strongest is None or not self._step_with(*strongest, working, updates):
                self._step_to(*self._solved(self._products, self.matrix @ working, updates))
            self._update_noise()
            self._refit_effects(stage)

    def settle_effects(self) -> None:
        """Take further Newton steps in the effects alone, which start from 0 and are cheap."""
        for _ in range(_EFFECT_STEPS if self.effects.found else 0):
            before = self.sums
            self.curvature = self.weights * self.link.slope(self.link.mean(self.sums))
            self._update_noise()
            self._refit_effects("last")
            if np.float32(np.std(self.sums - before)) < _SETTLED * np.std(self.sums):
                break

    @property
    def cost_of_choices(self) -> float:
        """The degrees of freedom with those of choosing penalties and terms, over those without.

        A row that is left out had a say in those choices, so its residual is still too small.
        """
        searched = sum(block.family == "chosen" for block in self.blocks)
        # As for James and Stein's estimate, a penalty costs twice the share that it shrinks away.
        # But one that silences its block has fitted nothing.
        shrunk = 1 - self._freedom / [len(block.terms) for block in self.blocks]
        penalties = 2 * shrunk @ np.minimum(self._freedom, 1)
        return float(1 + (penalties + _SEARCH_FREEDOM * searched) / (1 + self._freedom.sum()))

    def left_out(self, leverages: Floats, sums: Floats | None = None) -> Floats:
        """Each row's sum from the other rows: exact for a plain ridge, else to one Newton step.

        Args:
            sums: those from which the rest of each row's pull has been taken out already.
        """
        sums = self.sums if sums is None else sums
        working = self.weights * self.residuals / self.curvature + self.sums - sums
        return sums - working * leverages / (1 - leverages)

    def _solved(self, products: Floats, target: Floats, updates: int) -> tuple[Floats, Floats]:
        """The coefficients and the penalties, after some updates of those."""
        for _ in range(updates):
            penalties = self._penalties()
            self.inverse = _inverse(products + np.diag(penalties))
            coefficients = self.inverse @ target
            self._update_variances(coefficients, penalties)
        return coefficients, penalties

    def _step_with(self, effect: Effect, position: Ints, working: Floats, updates: int) -> bool:
        """Solve for the terms and one effect together, as Henderson does, if that lowers the loss.

        By turns they would barely move, where an effect holds what a term could fit as well.
        """
        working, size = working + self.curvature * effect.amounts[position], len(effect.amounts)
        across = np.empty((len(self.terms), size))
        for row, values in zip(across, self.matrix, strict=True):
            row[:] = sum_by(position, self.curvature * values, size)
        totals, variances = sum_by(position, working, size), self._variances
        coefficients, penalties = self._solved(
            self._products - _products(across, effect.inverse, np.zeros((0, 0))),
            self.matrix @ working - across @ (effect.inverse * totals),
            updates,
        )
        amounts = effect.inverse * (totals - coefficients @ across)
        of_effects = self.effects.sums + (amounts - effect.amounts)[position]
        sums = coefficients @ self.matrix + of_effects
        dearer = (amounts @ amounts - effect.amounts @ effect.amounts) / (2 * effect.ratio)
        if not self._is_better(coefficients, sums, penalties, float(dearer)):
            self._variances = variances
            return False
        # Leverages and the error of the fit take the terms and the effects apart.
        self.inverse = _inverse(self._products + np.diag(penalties))
        self.coefficients, self.sums, self.effects.sums = coefficients, sums, of_effects
        effect.amounts = amounts
        return True

    def _is_better(
        self, coefficients: Floats, sums: Floats, penalties: Floats, further: float = 0.0
    ) -> bool:
        """Whether a step lowers the penalised loss, with a `further` cost. With no link, all do."""
        if not self._is_started or self.link.ceiling is None:
            return True
        new, old = (
            self.weights @ self.link.loss(self.outcome, each) + penalties @ own**2 / 2
            for own, each in ((coefficients, sums), (self.coefficients, self.sums))
        )
        return bool(new + further <= old + 1e-3 * self.noise)

    def _penalties(self) -> Floats:
        sizes = [len(block.terms) for block in self.blocks]
        penalties = np.append(0, np.repeat(self.noise / self._variances, sizes))
        # The terms are collinear, so an outcome without noise needs a floor.
        return np.asarray(np.maximum(penalties, 1e-8 * np.diag(self._products)))

    def _update_variances(self, coefficients: Floats, penalties: Floats) -> None:
        count = len(self.blocks)
        block = np.repeat(np.arange(count), [len(each.terms) for each in self.blocks])
        free = np.maximum(1 - penalties * np.diag(self.inverse), 1e-12)
        self._freedom = sum_by(block, free[1:], count)
        squares = np.bincount(block, coefficients[1:] ** 2, count)
        names = np.array([each.family for each in self.blocks])
        variances, is_open = self._variances.copy(), np.arange(count) >= self._settled
        for name in np.unique(names[is_open]):
            own = (names == name) & is_open
            freedom = self._freedom[own]
            # A geometric mean, so that one strong covariate does not loosen all the idle ones.
            logs = np.log(squares[own] / freedom + 1e-12)
            usual = np.exp(logs @ freedom / freedom.sum()) * (2 if len(freedom) > 1 else 1)
            usual = min(usual, squares[own].sum() / freedom.sum())
            variances[own] = (squares[own] + _FAMILY_FREEDOM * usual) / (freedom + _FAMILY_FREEDOM)
        self._variances = np.clip(variances, 1e-10, 25)

    def _step_to(self, coefficients: Floats, penalties: Floats) -> None:
        """Move to new coefficients, or as far towards them as lowers the loss."""
        sums = coefficients @ self.matrix + self.effects.sums
        for _ in range(_HALVINGS):
            if self._is_better(coefficients, sums, penalties):
                break
            coefficients, sums = (coefficients + self.coefficients) / 2, (sums + self.sums) / 2
        self.coefficients, self.sums, self._is_started = coefficients, sums, True

    def _refit_effects(self, stage: Stage) -> None:
        of_terms = self.sums - self.effects.sums

        def loss(effects: Floats) -> Floats:
            return self.weights * self.link.loss(self.outcome, of_terms + effects)

        pull, checked = self.weights * self.residuals, None if self.link.ceiling is None else loss
        change = self.effects.refit(pull, self.curvature, self.noise, checked, stage)
        self.sums = self.sums + change

    def _update_noise(self) -> None:
        used = 1 + self._freedom.sum() + self.effects.leverages.sum()
        self.unused_share = max(1 - float(used / self.weights.sum()), 0.05)
        if not self.link.is_binary:
            noise = self.weights @ self.residuals**2 / self.curvature.sum() / self.unused_share
            self.noise = max(float(noise), _LEAST_NOISE)


def _normalised(weights: Floats) -> Floats:
    weights = weights / weights.max()
    return np.asarray(weights * effective_rows(weights) / weights.sum())


def _products(matrix: Floats, weights: Floats, known: Floats) -> Floats:
    """The weighted products of a matrix's rows, given those of its first few."""
    if (old := len(known)) == len(matrix):
        return known
    products, roots = np.zeros((len(matrix), len(matrix))), np.sqrt(weights)
    for start in range(0, len(weights), 2048):
        where = slice(start, start + 2048)
        piece = matrix[old:, where] * roots[where]
        products[old:, old:] += piece @ piece.T
        if old:
            piece *= roots[where]
            products[old:, :old] += piece @ matrix[:old, where].T
    products[:old, :old], products[:old, old:] = known, products[old:, :old].T
    return products


def _inverse(matrix: Floats) -> Floats:
    """The inverse of a positive definite matrix.

    SciPy's routine does less work, but its BLAS threads and NumPy's then spin against each other.
    """
    inverse = np.linalg.inv(matrix)
    return np.asarray((inverse + inverse.T) / 2)
