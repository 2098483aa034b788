"""The built-in model: a sum of curves, products and effects, which grows with the rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nnquery._arrays import Floats
from nnquery._learning.basis import Block, Factor, Rows, Term, curves, main_effects, rounded
from nnquery._learning.crossing import best_crossing
from nnquery._learning.effects import Effect
from nnquery._learning.grids import Column, Grid, grid_of
from nnquery._learning.interactions import Search, smooth_products
from nnquery._learning.leverage import has_converged, leverages
from nnquery._learning.links import Link, links_for
from nnquery._learning.ridge import Ridge

# The terms are chosen on this many rows at most. Any others only refine their coefficients.
_CHOOSING_ROWS = 12_000
# Past this many covariates, only those most tied to the outcome get curves.
_MOST_CURVED, _MOST_APART = 40, 150
_MOST_LEVELS = 400
# A number has this many pieces as soon as donors fill them, and more by their cube root. With
# fewer, the search cannot follow a sharp change in another's slope, as a ratio has near 0.
_USUAL_PIECES, _DONORS_PER_PIECE, _MOST_PIECES = 12, 40, 16
# A curve may bend at every knot if the residuals of a smooth one are at least this uneven.
_LEAST_UNEVENNESS = 0.5
_UPDATES, _LAST_ROUNDS = 8, 4
# How far a prediction may pass those of the donors, as a share of their range.
_MARGIN = 0.1
# An extreme outcome that so many rows have is taken for the end of its scale.
_ROWS_AT_END = 5


@dataclass(frozen=True)
class Model:
    """A fitted prediction.

    Attributes:
        least: with `most`, bounds on the sums. Products run wild in corners that have no donor.
        scale_ends: the least and greatest outcome, in the link's units, if several rows have them.
        effects: their `least_error` is a share of the variance of the sums.
    """

    terms: Sequence[Term]
    coefficients: Floats
    effects: Sequence[Effect]
    link: Link
    least: float
    most: float
    scale_ends: tuple[float, float]

    @cached_property
    def _parts(self) -> tuple[list[Factor], list[tuple[Term, float]]]:
        pairs = zip(self.terms, self.coefficients.tolist(), strict=True)
        return curves(self.terms, self.coefficients), [pair for pair in pairs if len(pair[0]) != 1]

    def sums(self, rows: Rows, amounts: Sequence[Floats] = ()) -> Floats:
        """The prediction before the link. It depends on a row's values alone, to the bit.

        Args:
            amounts: for each effect, the rows' own, in place of those of their levels.
        """
        sums = rows.total(*self._parts)
        for each in amounts or (effect.amounts[effect.locate(rows)] for effect in self.effects):
            sums += each
        return sums

    def outcome(self, sums: Floats) -> Floats:
        """The prediction, in the outcome's units."""
        link = self.link
        return link.origin + link.unit * link.mean(np.clip(sums, self.least, self.most))

    def predict(self, rows: Rows) -> Floats:
        """The prediction for some rows."""
        return self.outcome(self.sums(rows))

    def overshoot(self, rows: Rows, sums: Floats) -> Floats:
        """What the link's mean loses by the bounds on the `sums`, and by curves that end flat."""
        free = sums.copy()
        for curve in self._parts[0]:
            grid, values = rows.grids[curve.column], rows.columns[curve.column]
            if grid.is_text or len(knots := grid.points) < 3:
                continue
            slopes = curve.rises[: len(knots) - 1] / np.diff(knots)
            overall = (curve.table[-2] - curve.table[0]) / (knots[-1] - knots[0])
            for end, past in ((0, values < knots[0]), (-1, values > knots[-1])):
                # A curve that has levelled off, or turns at its end, shows no trend there.
                slope = np.clip(slopes[end], min(overall, 0), max(overall, 0))
                free[past] += slope * (values[past] - knots[end])
        held = np.clip(sums, self.least, self.most)
        freed, kept = (np.clip(self.link.mean(each), *self.scale_ends) for each in (free, held))
        return np.asarray(freed - kept)

    def changes(self, rows: Rows, others: Rows) -> Iterator[Floats]:
        """For each covariate, how the predictions move if the rows take it from `others`."""
        sums = self.sums(rows)
        reading: list[list[int]] = [[] for _ in rows.columns]
        for position, term in enumerate(self.terms):
            for factor in term:
                reading[factor.column].append(position)
        for column, positions in enumerate(reading):
            part = replace(
                self,
                terms=[self.terms[position] for position in positions],
                coefficients=self.coefficients[positions],
                effects=[effect for effect in self.effects if column in effect.columns],
            )
            moved = part.sums(rows.with_column(column, others)) - part.sums(rows)
            yield self.outcome(sums + moved) - self.outcome(sums)


def grids_for(columns: Sequence[Column], donors: int) -> list[Grid]:
    """Grids as fine as so many donors can fill, from a sample of all rows."""
    texts = sum(column.dtype.kind != "f" for column in columns)
    pieces = max(round(0.75 * donors ** (1 / 3)), min(donors // _DONORS_PER_PIECE, _USUAL_PIECES))
    pieces = min(max(pieces, 2), _MOST_PIECES)
    levels = int(np.clip(_MOST_LEVELS // max(texts, 1), 4, 40))
    return [grid_of(column, pieces, levels) for column in columns]


def fit_model(rows: Rows, outcome: Floats, weights: Floats, rounds: int = 4) -> tuple[Model, Ridge]:
    """Fit an outcome that varies, on rows whose order has nothing to do with it."""
    first = slice(_CHOOSING_ROWS)
    choosing = rows.take(first)
    fit, idle = _additive(choosing, outcome[first], weights[first], links_for(outcome))
    search, noise = Search(fit) if rounds else None, fit.noise
    fit.add(smooth_products(fit, int(np.clip(choosing.size**0.5 / 3, 2, 14))))
    _settle(fit)
    if rounds and (crossed := best_crossing(fit)):
        fit.effects.cross(crossed)
        fit.solve(3, 1)
    for _ in range(rounds):
        if search is None or not (blocks := search.round(max(choosing.size // 200, 6))):
            break
        fit.add(blocks)
        fit.solve(1 + (fit.link.ceiling is not None), 2)
    if fit.noise < 0.7 * noise and idle:
        # With the products' share of the noise gone, fainter curves may show.
        fit.add(_called_for(fit, idle)[0])
        _settle(fit)
    if rows.size > choosing.size:
        fit.move_to(rows, outcome, weights)
    for _ in range(_LAST_ROUNDS):
        fit.solve(2, 1, "last")
        fit.settle_effects()
        if not fit.link.is_binary or has_converged(fit):
            break
    least, most = float(fit.sums.min()), float(fit.sums.max())
    margin = (most - least) * _MARGIN
    effects = [
        replace(each, amounts=rounded(each.amounts), least_error=each.least_error / fit.sums.var())
        for each in fit.effects.found
    ]
    # Where effects multiply, that margin could take a prediction far past every outcome.
    highest = max(most, fit.link.sum_at(float(fit.outcome.max())))
    bounds = rounded(np.array([least - margin, min(most + margin, highest)]))
    low, high = (
        end if np.count_nonzero(fit.outcome == end) >= _ROWS_AT_END else otherwise
        for end, otherwise in ((fit.outcome.min(), -np.inf), (fit.outcome.max(), np.inf))
    )
    coefficients = rounded(fit.coefficients)
    return Model(fit.terms, coefficients, effects, fit.link, bounds[0], bounds[1], (low, high)), fit


def _settle(fit: Ridge, steps: int = 1) -> list[Block]:
    """Find the penalties of the blocks that are new, and give those that prove idle."""
    fit.solve(steps, _UPDATES // steps)
    idle = fit.drop_idle()
    fit.solve(1, 1)
    return idle


def _additive(
    rows: Rows, outcome: Floats, weights: Floats, links: Sequence[Link]
) -> tuple[Ridge, list[Block]]:
    """The fit without products whose link predicts left-out rows best, and its idle blocks."""

    def fitted(link: Link) -> tuple[Ridge, list[Block]]:
        fit = Ridge(rows, outcome, weights, link)
        blocks = main_effects(rows.grids, _curved(fit), pooled=len(rows.grids) > _MOST_APART)
        steps = [block for block in blocks if block.family == "step"]
        fit.add([block for block in blocks if block.family != "step"])
        fit.solve(1 if link.ceiling is None else 2, 2, "first")
        wanted, others = _called_for(fit, steps)
        fit.add(wanted)
        return fit, others + _settle(fit, 1 if link.ceiling is None else 2)

    def errors(fit: Ridge) -> Floats:
        left_out = np.clip(fit.left_out(leverages(fit)), fit.sums.min(), fit.sums.max())
        predictions = fit.link.origin + fit.link.unit * fit.link.mean(left_out)
        return ((outcome - predictions) / links[0].unit) ** 2

    fits = [fitted(link) for link in links]
    if len(fits) == 1:
        return fits[0]
    # Large values are noisier, and a few of them should not decide.
    trust = fits[1][0].weights / (links[1].mean(fits[1][0].sums) + 0.25)
    return min(fits, key=lambda pair: trust @ errors(pair[0]))


def _unevenness(fit: Ridge, column: int, pull: Floats, noise: float) -> float:
    """How far the residuals' means along a grid differ by more than chance, in standard errors."""
    point = fit.rows.grids[column].locate(fit.rows.columns[column]).point
    weights = np.bincount(point, fit.curvature)
    squares = np.bincount(point, pull)[weights > 0] ** 2 / weights[weights > 0] / noise
    return float(np.float32((squares.sum() - len(squares) + 1) / np.sqrt(2 * len(squares))))


def _called_for(fit: Ridge, blocks: Sequence[Block]) -> tuple[list[Block], list[Block]]:
    """The blocks of which the residuals show any sign, and the others."""
    pull, parts = fit.weights * fit.residuals, (list[Block](), list[Block]())
    for block in blocks:
        unevenness = _unevenness(fit, block.terms[0][0].column, pull, fit.noise * fit.unused_share)
        parts[unevenness < _LEAST_UNEVENNESS].append(block)
    return parts


def _curved(fit: Ridge) -> list[int]:
    """The numbers that may curve: all, or those whose pieces tell most about the outcome."""
    grids = fit.rows.grids
    numbers = [n for n, grid in enumerate(grids) if not grid.is_text and len(grid.points) > 2]
    if len(numbers) <= _MOST_CURVED:
        return numbers
    centred = fit.outcome - np.average(fit.outcome, weights=fit.weights)
    noise = max(float(np.average(centred**2, weights=fit.weights)), 1e-12)
    told = {number: _unevenness(fit, number, fit.weights * centred, noise) for number in numbers}
    # The best of many idle columns would look curved, so each must stand out from chance.
    return [n for n in sorted(numbers, key=lambda n: -told[n])[:_MOST_CURVED] if told[n] > 3]
