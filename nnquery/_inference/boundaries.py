"""The bias from borrowing across the boundary of a filter or key.

One that reads only matched columns is no stratum, so a row aged 65 may borrow from one aged 64. If
the value steps there, as a pension does, no smooth correction follows it. The step is estimated as
in a regression discontinuity: from the donors' contrasts with their neighbours, in the value, in
the side that they are on, and in the covariates that the boundary is drawn in.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from nnquery import _limits
from nnquery._arrays import Floats, Ints, ratio, sum_by
from nnquery._distinct import Distinct
from nnquery._inference.donor_influences import LinkedBlock, contrasts
from nnquery._inference.linearised import Linearised
from nnquery._planning.plan import scan_name
from nnquery._table.columns import is_true, nan_as_null
from nnquery._thresholds import BOUNDARY_PAIRS, BOUNDARY_TIES

# Neighbours' contrasts share their noise, which about doubles the variance of a slope in them.
_SHARED_NOISE = 2
_COLLINEAR = 1e-9


@dataclass(frozen=True)
class BoundarySums:
    """Sums over the donors that each class borrows from, and those inside it that others do.

    Attributes:
        rows: for each layer and class, its result row or -1.
        crossing: by component and class, the weight that is handed across.
        products: by class, those of the regressors' contrasts. The first is of being outside.
        totals: by layer, component and class, of the contrast in `z` times each regressor's, and
            then times itself.
        donors: by class, their number.
    """

    rows: Ints
    crossing: Floats
    products: Floats
    totals: Floats
    donors: Floats

    @classmethod
    def of(cls, linearised: Linearised, blocks: Sequence[LinkedBlock]) -> "BoundarySums | None":
        """None if the query draws no such boundary."""
        if not (linearised.plan.boundaries and linearised.uncertain and linearised.grouping.size):
            return None
        layers, classes = np.array(list(linearised.layers())), linearised.classes
        sides, covariates = list(_sides(linearised)), _covariates(linearised)
        width, components = 1 + len(covariates), len(linearised.components)
        sums = cls(
            layers,
            np.zeros((components, classes)),
            np.zeros((classes, width, width)),
            np.zeros((len(layers), components, classes, width + 1)),
            np.zeros(classes),
        )
        for linked in blocks if sides else ():
            sums._add(linearised, linked, sides, covariates)
        return sums

    def __add__(self, other: "BoundarySums") -> "BoundarySums":
        sums = self.crossing + other.crossing, self.products + other.products
        return BoundarySums(
            self.rows, *sums, self.totals + other.totals, self.donors + other.donors
        )

    def bias(self, size: int) -> Floats:
        """For each result row, the bias and the variance of its estimate."""
        spreads = np.sqrt(np.einsum("cii->ci", self.products))
        units = np.nan_to_num(spreads[:, None] * spreads[..., None], posinf=0)
        scaled = np.nan_to_num(ratio(self.products, units), posinf=0, neginf=0)
        inverse = ratio(np.asarray(np.linalg.pinv(scaled, _COLLINEAR), np.float64), units)
        totals, squares = self.totals[..., :-1], self.totals[..., -1]
        slopes = np.einsum("cij,lkcj->lkci", inverse, totals)
        # The noise is taken as if there were no step, or a few donors could fit one too well.
        left = np.maximum(squares - (slopes * totals).sum(axis=-1), 0)
        left += ratio(slopes[..., 0] ** 2, inverse[:, 0, 0])
        noise = ratio(left, freedom := self.donors - totals.shape[-1])
        crossing = self.crossing * (freedom > 0) * (spreads[:, 0] > _COLLINEAR)
        bias = (crossing * slopes[..., 0]).sum(axis=1)
        variance = _SHARED_NOISE * (crossing**2 * noise * inverse[:, 0, 0]).sum(axis=1)
        counts = self.rows >= 0
        return np.array([sum_by(self.rows[counts], x[counts], size) for x in (bias, variance)])

    def _add(
        self,
        linearised: Linearised,
        linked: LinkedBlock,
        sides: Sequence[tuple[Ints, Ints]],
        covariates: Sequence[Floats],
    ) -> None:
        block, flows, neighbourhood, _ = linked
        total = partial(sum_by, size=linearised.classes)

        def is_outside(classes: Ints, donors: Ints) -> list[Floats]:
            rows = block.rows_of(donors)
            return [1.0 * np.any([ours[classes] != theirs[rows] for ours, theirs in sides], axis=0)]

        remedy = "Use fewer groups, or move their key from `on` to `exact`."
        _limits.check_memory(len(flows.cell), 40, "links between groups and sites", remedy)
        # The donors of a site agree in every matched column, so one of them serves.
        pools = block.matcher.pools
        sites = pools.site_of_pool(flows.pool)
        (crosses,) = is_outside(flows.cell, pools.examples[sites])
        for sums, component in zip(self.crossing, linearised.components, strict=True):
            sums += total(flows.cell, flows.times(component.factor).weight * crosses)
        # Many tied donors are each other's neighbours, and so tell nothing of a step.
        some = np.flatnonzero(pools.sizes[sites] <= BOUNDARY_TIES)
        some = some[:: 1 + len(some) // (10 * BOUNDARY_PAIRS)]
        classes, sites = flows.cell[some], sites[some]
        # Where most links cross, few of a group's donors are inside it. Other groups use more.
        inside = _class_inside(sides, classes, block.rows_of(pools.examples[sites]))
        pairs = np.append(classes, inside) * pools.sites + np.tile(sites, 2)
        codes = np.unique(pairs[pairs >= 0])
        stride = 1 + int(pools.sizes[codes % pools.sites].sum()) // BOUNDARY_PAIRS
        classes, sites = np.divmod(codes[::stride], pools.sites)
        position, donors = pools.donors_at(sites)
        classes = classes[position]
        regressors = neighbourhood.contrasts(is_outside, classes, donors)
        regressors += [neighbourhood.contrasts_of(each, donors) for each in covariates]
        self.donors[:] += total(classes, None)
        for i, j in np.ndindex(len(regressors), len(regressors)):
            self.products[:, i, j] += total(classes, regressors[i] * regressors[j])
        for layer, by_component in zip(self.rows, self.totals, strict=True):
            at = np.flatnonzero(layer[classes] >= 0)
            found = contrasts(linearised, linked, layer, classes[at], donors[at])
            for sums, d in zip(by_component, found, strict=True):
                factors = (*(each[at] for each in regressors), d)
                sums += np.transpose([total(classes[at], d * each) for each in factors])


def _sides(linearised: Linearised) -> Iterator[tuple[Ints, Ints]]:
    """For each boundary that parts the classes, the side of each class and of each donor."""
    plan, cells, donors = linearised.plan, linearised.table.cells, linearised.table.shard.donors
    for field in plan.boundaries:
        theirs = donors[plan.names[field]]
        if field in plan.selectors:
            yield np.ones(linearised.classes, dtype=np.int64), is_true(theirs).astype(np.int64)
            continue
        values = Distinct([nan_as_null(cells.column(field))], cells.size)
        ours = np.zeros(linearised.classes, dtype=np.int64)
        classes, codes = linearised.class_of_cell[linearised.cells], values.codes[linearised.cells]
        ours[classes] = codes
        # A subtotal's key, or another output's filter, varies within a class.
        if np.array_equal(ours[classes], codes):
            yield ours, values.find([nan_as_null(theirs)], donors.height)


def _class_inside(sides: Sequence[tuple[Ints, Ints]], classes: Ints, donors: Ints) -> Ints:
    """For each donor, the one of some classes that is on all its sides; -1 if not just one is."""
    classes = np.unique(classes)
    regions = Distinct([pl.Series(ours[classes]) for ours, _ in sides], len(classes))
    owner, is_alone = np.full(regions.size + 1, -1), np.bincount(regions.codes)[regions.codes] == 1
    owner[regions.codes[is_alone]] = classes[is_alone]
    return owner[regions.find([pl.Series(theirs[donors]) for _, theirs in sides], len(donors))]


def _covariates(linearised: Linearised) -> list[Floats]:
    """The numbers and times that the boundaries read."""
    plan, donors = linearised.plan, linearised.table.shard.donors
    read = frozenset[str]().union(*(field.reads for field in plan.boundaries))
    columns = (donors[scan_name(name)] for name in plan.options.on if name in read)
    numbers = (c.to_physical() for c in columns if c.dtype.is_numeric() or c.dtype.is_temporal())
    filled = (each.cast(pl.Float64).fill_nan(None).fill_null(strategy="mean") for each in numbers)
    return [np.nan_to_num(each.to_numpy()) for each in filled]
