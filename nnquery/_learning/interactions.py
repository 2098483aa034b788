"""Finds the products of covariates that a fit lacks.

Weak and smooth ones are offered all together, under one penalty. Sharp ones are sought as a tree
would seek them, a region and a split within it, and must pass a test: so more rows admit more.
"""

from collections.abc import Sequence
from itertools import combinations, product

import numpy as np

from nnquery._arrays import Floats
from nnquery._learning.basis import Block, Factor, Term, curves, rounded
from nnquery._learning.ridge import Ridge

# The squared z statistic that admits a term. Among thousands of idle ones, a few pass by chance.
_THRESHOLD = 16.0
_MOST_FACTORS = 4
# Each pair of so many of the strongest numbers gets a smooth surface.
_MOST_SURFACES = 5
_MOST_SPLITS, _MOST_REGIONS, _SHORTLIST = 256, 192, 160


def ranked_curves(fit: Ridge) -> list[tuple[Factor, float]]:
    """Each covariate's fitted curve, standardised, and its standard deviation: largest first."""
    found = []
    for curve in curves(fit.terms, fit.coefficients):
        grid = fit.rows.grids[curve.column]
        if (size := float(grid.deviation(curve.table))) > 1e-6:
            found.append((Factor(curve.column, rounded(grid.standardised(curve.table))), size))
    return sorted(found, key=lambda pair: -np.float32(pair[1]))


def smooth_products(fit: Ridge, count: int) -> list[Block]:
    """The products of the strongest curves, each with a prior that grows with their sizes."""
    ranked = ranked_curves(fit)[:count]
    scaled = [
        Factor(f.column, rounded(f.table * (size / ranked[0][1]) ** 0.5)) for f, size in ranked
    ]
    terms: list[Term] = list(combinations(scaled, 2))
    blocks = [Block("product", terms)] * bool(terms)
    shapes = [
        [Factor(curve.column, table) for table in fit.rows.grids[curve.column].trends()]
        for curve, _ in ranked[:_MOST_SURFACES]
    ]
    for first, second in combinations(shapes, 2):
        if len(first) * len(second) > 1:
            blocks.append(Block("surface", list(product(first, second))))
    return blocks


class Search:
    """Rounds of forward selection, in which a chosen term is a region for the next round."""

    def __init__(self, fit: Ridge) -> None:
        self._fit = fit
        self._opposite: dict[Factor, Factor] = {}
        self._splits: list[Factor] = []
        self._regions: list[Term] = []
        ranked = [curve for curve, _ in ranked_curves(fit)]
        for curve in ranked[: _MOST_SPLITS // 4]:
            grid = fit.rows.grids[curve.column]
            if len(grid.points) > 2:
                self._splits += [Factor(curve.column, t) for t in (curve.table, *grid.trends()[:1])]
        self._regions += [(factor,) for factor in self._splits[:16]]
        # Every covariate gets a split before any gets its finer ones.
        offered = []
        columns = dict.fromkeys([*(curve.column for curve in ranked), *range(len(fit.rows.grids))])
        for rank, column in enumerate(list(columns)[:_MOST_SPLITS]):
            grid = fit.rows.grids[column]
            tables = np.vstack([grid.gap(), grid.steps()])
            # Recipients shape the grid too. A split with all the fitted rows on one side would
            # pass for a main effect, and take that away from the recipients on the other.
            inside = tables @ grid.counts(fit.rows.columns[column])
            rows = np.minimum(inside, fit.rows.size - inside)
            order = np.argsort(-rows.round(6), kind="stable")[
                : 1 if len(grid.points) == 2 else None
            ]
            for place, table in enumerate(tables[order[rows[order] >= 15]]):
                offered.append(((rank + 3) * place, Factor(column, table)))
        offered.sort(key=lambda pair: pair[0])
        for _, step in offered[: _MOST_SPLITS - len(self._splits)]:
            self._opposite[step] = Factor(step.column, 1 - step.table)
            self._opposite[self._opposite[step]] = step
            self._splits.append(step)
            self._regions.append((step,))
        self._values = fit.rows.matrix([(factor,) for factor in self._splits])
        self._grown: list[Term] = []

    def round(self, most: int) -> list[Block]:
        """At most so many terms that the fit's residuals call for."""
        regions = [*self._grown[-_MOST_REGIONS // 2 :], *self._regions][:_MOST_REGIONS]
        terms, noises = self._shortlist(regions) if regions else ([], np.zeros(0))
        chosen = self._choose(terms, noises, most) if terms else []
        for term in reversed(chosen):
            if len(term) < _MOST_FACTORS:
                sides = [[f, self._opposite[f]] if f in self._opposite else [f] for f in term[-2:]]
                ends = product(*sides) if len(term) == 2 else product(term[-2:-1], sides[1])
                self._grown += [(*term[:-2], *end) for end in ends]
        return [Block("chosen", [term]) for term in chosen]

    def _shortlist(self, regions: Sequence[Term]) -> tuple[list[Term], Floats]:
        """The most promising products, each with the noise of the rows that it rests on."""
        fit, splits = self._fit, self._values
        inside, curvature, pull = (
            fit.rows.matrix(regions),
            fit.curvature,
            fit.weights * fit.residuals,
        )
        # A product is judged less its parts along the region and the split, which the fit has.
        single = np.array([len(region) == 1 for region in regions])
        inside[single] -= (inside[single] @ curvature / curvature.sum())[:, None]
        weighted = inside**2
        weighted *= curvature
        totals = weighted.sum(axis=1, keepdims=True) + 1e-100
        centres = weighted @ splits.T / totals
        squares = splits**2
        sizes = weighted @ squares.T - centres**2 * totals
        pulls = inside * pull
        scores = pulls @ splits.T - centres * pulls.sum(axis=1, keepdims=True)
        gains = np.where(sizes > 1e-6 * totals, scores**2 / np.maximum(sizes, 1e-100), 0)
        columns = np.array([factor.column for factor in self._splits])
        for row, region in zip(gains, regions, strict=True):
            for factor in region:
                row[columns == factor.column] = 0
        # Neighbouring splits of the same covariates would fill the list.
        terms: list[Term] = []
        listed: dict[frozenset[int], int] = {}
        noises, seen = [], set()
        order = np.argsort(-gains.astype(np.float32), axis=None, kind="stable")
        for region, split in zip(*np.divmod(order[: 20 * _SHORTLIST], len(splits)), strict=True):
            if len(terms) == _SHORTLIST or gains[region, split] < _THRESHOLD / 3 * fit.noise:
                break
            term = (*regions[region], self._splits[split])
            read = frozenset(factor.column for factor in term)
            if listed.get(read, 0) < 12 and frozenset(term) not in seen:
                seen.add(frozenset(term))
                listed[read] = listed.get(read, 0) + 1
                values = inside[region] * (splits[split] - centres[region, split])
                terms.append(term)
                noises.append(values**2 @ pull**2 / sizes[region, split])
        return terms, np.array(noises)

    def _choose(self, terms: Sequence[Term], noises: Floats, most: int) -> list[Term]:
        """Forward selection, on what the fit and the terms chosen so far leave of each term."""
        fit = self._fit
        values = fit.rows.matrix(terms)
        weighted = values * fit.curvature
        across = weighted @ fit.matrix.T
        products = weighted @ values.T
        floor = 1e-3 * (np.diag(products) + fit.curvature.mean())
        products -= across @ fit.inverse @ across.T
        scores = values @ (fit.weights * fit.residuals)
        # Residuals understate the noise by the share of the rows that the fit has used up.
        noises, chosen = np.maximum(noises / fit.unused_share, fit.noise), []
        for _ in range(most):
            sizes = np.maximum(np.diag(products), 0) + floor
            gains = scores**2 / sizes
            gains[gains < _THRESHOLD * noises] = 0
            if not gains[best := int(gains.astype(np.float32).argmax())]:
                break
            chosen.append(terms[best])
            along = products[best] / sizes[best]
            scores = scores - along * scores[best]
            scores[best] = 0
            products = products - np.outer(along, products[best])
        return chosen
