"""The clusters and design strata that a table has, as its first pass finds and checks them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from nnquery._arrays import Bools, Floats, Ints, sum_by
from nnquery._distinct import Distinct
from nnquery._errors import InputError, counted, listing
from nnquery._planning.design import Design, multipliers, replicates_of
from nnquery._planning.plan import Field, Marker, Plan, scan_name
from nnquery._table.batches import ROW, Batch, keep_rows, weights_of
from nnquery._table.columns import checked_weights, is_absent, is_true, nan_as_null
from nnquery._table.rereading import refuse_changed
from nnquery._thresholds import FINITE_REPLICATES, REPLICATE_FACTOR

_STRATUM, _CLUSTER, _FPC, _ROWS = "stratum", "cluster", "fpc", "rows"
# A relative variance below this is the rounding of stored weights.
_SAME = 1e-5


@dataclass(frozen=True)
class SampleCounts:
    """What some batches hold of one design's sample.

    Attributes:
        units: the rows by stratum, cluster and `fpc`. As in R, those of weight 0 count too.
        weight: their total; and `replicated`, the mean of the replicates' totals.
        squares: the total square of the weights that the replicates vary; and `moves`, the total
            variance that they give to each row's weight.
        certain: the total square of the weights that no replicate varies.
        whole: the scanned table, if it is one batch.
    """

    units: pl.DataFrame
    weight: float
    replicated: float
    squares: float
    moves: float
    certain: float
    whole: pl.DataFrame | None = None

    @classmethod
    def of(cls, batch: Batch) -> tuple["SampleCounts", ...]:
        """Count and check a batch, for each design."""
        plan, frame, found = batch.plan, batch.sampled, []
        for design, rows in zip(plan.designs, _sides(plan, frame), strict=False):
            weights = weights_of(plan.options, frame)
            weighted = rows if weights is None else rows & (weights > 0)
            for field in ("psu", "strata", "fpc"):
                name = getattr(design, field)
                if name and (nulls := int((is_absent(frame[scan_name(name)]) & weighted).sum())):
                    raise InputError(
                        f"The design's `{field}`, {name!r}, is null in {counted(nulls, 'row')}. "
                        "Fill it in, or set the weight of those rows to 0 to leave them out."
                    )
            units = keep_rows(_units(design, frame), rows)
            distinct = Distinct(list(map(nan_as_null, units)), units.height)
            sizes = pl.Series(_ROWS, sum_by(distinct.codes, None, distinct.size))
            totals = [
                _checked_total(n, frame[scan_name(n)], weighted) for n in replicates_of(design)
            ]
            found.append(
                cls(
                    pl.DataFrame([*distinct.columns, sizes]).drop_nulls(),
                    float(rows.sum() if weights is None else weights.sum(where=rows)),
                    sum(totals) / max(len(totals), 1),
                    *_squares(design, frame, weights, weighted),
                    frame if batch.is_whole and totals else None,
                )
            )
        return tuple(found)

    @property
    def replicated_fraction(self) -> float:
        """The sampling fraction that replicates imply, if they vary rows too little for none."""
        is_finite = self.certain or self.moves < FINITE_REPLICATES * self.squares
        return max(1 - self.moves / (self.squares + self.certain), 0) if is_finite else 0

    def __add__(self, other: "SampleCounts") -> "SampleCounts":
        units = pl.concat([self.units, other.units]).group_by(_STRATUM, _CLUSTER, _FPC).sum()
        names = "weight", "replicated", "squares", "moves", "certain"
        return SampleCounts(units, *(getattr(self, n) + getattr(other, n) for n in names))


class Samples:
    """The table as one sample, or for `onto` as two, with one numbering of their strata and units.

    A *unit* is a cluster. In a design with none it is a whole stratum, of which each row is one.

    Attributes:
        stratum: each unit's; and `is_cluster`, whether it is one.
        sample: each stratum's position among the `designs`.
        n: each stratum's number of clusters, and `F`, its sampling fraction.
        whole: the table, if it is one batch, whose rows then lack their replicate weights.
        row_variances: for each design with a method's own scale, the variance that its replicates
            give to the total of one row, over the square of that. It should be about 1.
        has_certain_rows: whether replicates leave some rows as they are.
    """

    def __init__(self, plan: Plan, counts: Sequence[SampleCounts]) -> None:
        self.plan, self.designs = plan, plan.designs
        self.whole = next((each.whole for each in counts if each.whole is not None), None)
        self.row_variances = [
            each.squares and each.moves / each.squares
            for design, each in zip(self.designs, counts, strict=True)
            if _has_usual_scale(design) and each.weight
        ]
        self.has_certain_rows = any(each.certain for each in counts)
        self._distinct: list[Distinct] = []
        parts, strata = [], 0
        for position, (design, each) in enumerate(zip(self.designs, counts, strict=True)):
            _require_full_weights(design, each)
            found = each.units
            units = Distinct([found[_STRATUM], found[_CLUSTER]], found.height)
            names = Distinct(units.columns[:1], units.size)
            stratum_of_row = names.codes[units.take_codes()]
            n = sum_by(stratum_of_row, found[_ROWS].to_numpy(), names.size)
            if design.psu is not None:
                n = sum_by(names.codes, None, names.size)
            fractions = _fractions(design, found[_FPC], stratum_of_row, n, names.columns[0])
            fractions = _with_lonely(design, fractions, n, names.columns[0])
            fractions += each.replicated_fraction
            is_cluster = np.full(units.size, design.psu is not None)
            parts.append(
                (names.codes + strata, is_cluster, np.full(len(n), position), n, fractions)
            )
            self._distinct.append(units)
            strata += names.size
        joined = map(np.concatenate, zip(*parts, strict=True))
        self.stratum, self.is_cluster, self.sample, self.n, self.F = joined
        self.units = len(self.stratum)

    def units_of(self, frame: pl.DataFrame) -> Ints:
        """Each row's unit."""
        found, start = np.zeros(frame.height, dtype=np.int64), 0
        sides = _sides(self.plan, frame)
        for design, units, rows in zip(self.designs, self._distinct, sides, strict=True):
            own = keep_rows(_units(design, frame), rows)
            codes = units.find([own[_STRATUM], own[_CLUSTER]], own.height)
            if codes.min(initial=0) < 0:
                refuse_changed()
            found[rows] = start + codes
            start += units.size
        return found

    def locate(self, frame: pl.DataFrame, positions: Ints) -> tuple[pl.DataFrame, Ints]:
        """The frame that has some rows' replicate weights, and their positions in it."""
        if self.whole is None:
            return frame, positions
        return self.whole, frame[ROW].to_numpy()[positions].astype(np.int64)


def replicate_weights(design: Design, frame: pl.DataFrame) -> Iterator[Floats]:
    """Each replicate's weights. Outside the design's rows they may be NaN."""
    return (_floats(frame[scan_name(name)]) for name in replicates_of(design))


def _floats(series: pl.Series) -> Floats:
    return (series if series.dtype == pl.Float64 else series.cast(pl.Float64)).to_numpy()


def _sides(plan: Plan, frame: pl.DataFrame) -> Iterator[Bools]:
    """The rows of each design: all, or else the recipients and then the donors."""
    if plan.options.source != "onto":
        yield np.ones(frame.height, dtype=np.bool_)
    else:
        yield (is_second := is_true(frame[plan.names[Field(Marker.IS_RECIPIENT)]]))
        yield ~is_second


def _units(design: Design, frame: pl.DataFrame) -> pl.DataFrame:
    names = {_STRATUM: design.strata, _CLUSTER: design.psu, _FPC: design.fpc}
    nothing = pl.Series(np.zeros(frame.height, dtype=np.uint8))
    return pl.DataFrame(
        {k: nothing if n is None else frame[scan_name(n)] for k, n in names.items()}
    )


def _checked_total(name: str, weights: pl.Series, rows: Bools) -> float:
    """The total of a replicate's weights in some rows, or an error."""
    if weights.dtype.is_numeric():
        numbers = _floats(weights)
        numbers = numbers if rows.all() else numbers[rows]
        if numbers.min(initial=0) >= 0 and (total := float(numbers.sum())) < np.inf:
            return total
    return float(checked_weights(name, weights.filter(rows), "replicate weight").sum())


def _has_usual_scale(design: Design) -> bool:
    return design.method is not None and design.scale is None and design.rscales is None


def _squares(
    design: Design, frame: pl.DataFrame, weights: Floats | None, rows: Bools
) -> tuple[float, float, float]:
    """A `SampleCounts`' `squares`, `moves` and `certain`. Without replicates they are 0."""
    if design.method is None:
        return 0, 0, 0
    kept = slice(None) if rows.all() else rows
    own = (np.ones(len(rows)) if weights is None else weights)[kept]
    moves = np.zeros(len(own))
    for multiplier, each in zip(multipliers(design), replicate_weights(design, frame), strict=True):
        moves += multiplier * (each[kept] - own) ** 2
    # Rows that were taken with certainty have the same weight in every replicate.
    varies = moves > _SAME * own**2
    return float(own**2 @ varies), float(moves.sum()), float(own**2 @ ~varies)


def _require_full_weights(design: Design, counts: SampleCounts) -> None:
    """Factors taken for weights, or a forgotten `weight`, would give a wrong variance."""
    factor = counts.replicated / counts.weight if design.method and counts.weight else 1
    if not 1 / REPLICATE_FACTOR < factor < REPLICATE_FACTOR:
        raise InputError(
            f"The replicate weights are on average {factor:.3g} times the rows' own weights, and "
            "should be about equal to them. Give the survey's `weight`. If the replicates are "
            "factors, multiply each by that weight first."
        )


def _fractions(
    design: Design, fpc: pl.Series, stratum: Ints, n: Floats, names: pl.Series
) -> Floats:
    """As in R, an `fpc` holds counts if any value is over 1, and otherwise fractions."""
    if design.fpc is None or not len(n):
        return np.zeros(len(n))
    what = f"The design's `fpc`, {design.fpc!r},"
    if not fpc.dtype.is_numeric():
        raise InputError(f"{what} has type {fpc.dtype}. Cast it to a number.")
    given, values = fpc.cast(pl.Float64).to_numpy(), np.zeros(len(n))
    values[stratum] = given
    if (varies := sum_by(stratum, 1.0 * (given != values[stratum]), len(n)) > 0).any():
        raise InputError(
            f"{what} varies within {_named(design, names, varies)}. Give each stratum one value: "
            "its number of clusters in the population, or its sampling fraction."
        )
    is_count = values.max() > 1
    if (short := values < (n if is_count else 0)).any():
        raise InputError(
            f"{what} is below the number of clusters sampled in {_named(design, names, short)}. "
            "Give every stratum's number of clusters in the population, or else every stratum's "
            "sampling fraction, between 0 and 1."
        )
    return n / values if is_count else values


def _with_lonely(design: Design, fractions: Floats, n: Floats, names: pl.Series) -> Floats:
    """The sampling fractions, once the policy on strata of one cluster is applied."""
    lonely = (n == 1) & (fractions < 1) & (design.method is None)
    # With neither clusters nor strata, a table of one row is told so with its interval.
    if lonely.any() and design.lonely == "raise" and (design.psu or design.strata):
        raise InputError(
            f"There is only one {'cluster' if design.psu else 'row'} in "
            f"{_named(design, names, lonely)}, which shows no variance. If the table was filtered, "
            "filter the query instead. Otherwise merge strata, or set the design's `lonely` to "
            "'adjust', 'average' or 'certainty'."
        )
    return np.where(lonely & (design.lonely == "certainty"), 1.0, fractions)


def _named(design: Design, names: pl.Series, chosen: Bools) -> str:
    if design.strata is None:
        return "the table"
    which = "stratum" if chosen.sum() == 1 else "strata"
    return f"the design {which} {design.strata} = {listing(map(repr, names.filter(chosen)))}"
