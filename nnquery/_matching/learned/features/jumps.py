"""The bands between the points at which an outcome jumps, as a covariate.

A curve is straight between its knots. So it blurs a threshold, and misses a short stretch such as
a sale, or the days around Christmas.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnquery._arrays import Floats
from nnquery._learning.grids import NULL, Column
from nnquery._learning.residuals import Residuals
from nnquery._matching.learned.features.time_parts import Instants, TimePart, recurring_units
from nnquery._thresholds import JUMP_EVIDENCE, JUMP_SHARE

# So many values are screened, of each number a count of rows in this range, for this evidence.
_VALUES, _ROWS, _SCREENING = 600_000, (1_000, 6_000), 4.2
# A jump is sought between so many rows on each side, up to a share of them all.
_WIDTHS, _MOST_SHARE = 2 ** np.arange(3, 9), 1 / 16
_MOST_JUMPS, _BESIDE = 8, 2


class Bands(NamedTuple):
    """Between which of some `cuts` a `column` lies, or else a `part` of that time."""

    column: str
    part: TimePart | None = None
    cuts: tuple[float, ...] = ()

    @property
    def name(self) -> str:
        """Its name as a covariate."""
        return f"bands of {self.part.name if self.part else self.column}"

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that it is computed from."""
        return (self.column,)

    def read(self, column: Column) -> Column:
        """Its levels, from 1."""
        values = self.numbers(column)
        return np.where(np.isnan(values), NULL, 1 + np.searchsorted(self.cuts, values))

    def numbers(self, column: Column) -> Floats:
        """What is cut."""
        return np.asarray(self.part.read(column) if self.part else column, np.float64)


def bands_between_jumps(
    columns: Mapping[str, Column], instants: Instants, fits: Sequence[Residuals]
) -> Iterator[Bands]:
    """Those of each number, and each cycle of a time, along which any fit's residuals jump."""
    offered = [Bands(name) for name, column in columns.items() if column.dtype.kind == "f"]
    offered += (
        Bands(name, TimePart(name, unit, instants[name]))
        for name in filter(instants.__contains__, columns)
        for unit in recurring_units(columns[name])
        if unit in ("time of day", "day of year")
    )
    first = slice(np.clip(_VALUES // max(len(offered) * len(fits), 1), *_ROWS))
    for bands in offered:
        cuts = set[float]()
        for rows, residuals, _ in fits:
            values = bands.numbers(columns[bands.column][rows])
            is_screened = len(rows) > first.stop and bands.column not in instants
            if not is_screened or list(_cuts(values[first], residuals[first], _SCREENING)):
                least = max(JUMP_EVIDENCE, (JUMP_SHARE * len(rows)) ** 0.5)
                cuts.update(_cuts(values, residuals, least))
        if cuts:
            yield bands._replace(cuts=tuple(sorted(cuts)))


def _cuts(values: Floats, residuals: Floats, least: float) -> Iterator[float]:
    """Where the mean residual changes by at least so many standard errors."""
    size = int(np.count_nonzero(~np.isnan(values)))
    order, widths = np.argsort(values)[:size], _WIDTHS[size * _MOST_SHARE >= _WIDTHS].tolist()
    values, residuals = values[order], residuals[order]
    if not widths or not residuals.any():
        return
    totals, squares = (np.append(0, np.cumsum(each)) for each in (residuals, residuals**2))
    evidence = np.zeros((len(widths), size + 1), dtype=np.float32)
    for found, width in zip(evidence, widths, strict=True):
        sums, noise = (each[width:] - each[:-width] for each in (totals, squares))
        noise = (noise - sums**2 / width) * width / (width - 1)
        # The rows' own noise discounts an outlier, and that of all the rows a few that agree.
        noise = np.maximum(noise[width:] + noise[:-width], 2 * width * squares[-1] / size)
        found[width:-width] = (sums[width:] - sums[:-width]) ** 2 / noise
    evidence[:, 1:-1] *= values[1:] > values[:-1]
    for _ in range(_MOST_JUMPS):
        if evidence.max() < least**2:
            return
        at = int(evidence.argmax()) % (size + 1)
        # Only values that repeat show just where it lies. Otherwise the rows beside it get a band
        # of their own, whose residuals carry that doubt into the interval.
        is_certain = values[at - 2] == values[at - 1] and values[at] == values[at + 1]
        for cut in (at,) if is_certain else (at - _BESIDE, at + _BESIDE):
            yield float(values[cut - 1] / 2 + values[cut] / 2)
        # Rows on both sides of that cut can show no other.
        for found, width in zip(evidence, widths, strict=True):
            found[max(at - width + 1, 0) : at + width] = 0
