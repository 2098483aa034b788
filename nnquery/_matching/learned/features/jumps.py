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
from nnquery._thresholds import JUMP_EVIDENCE

# So many values are read, but of each column a number of rows within this range.
_VALUES, _ROWS = 200_000, (1_000, 8_000)
# The rows on each side of a jump are one of these shares of all, and at least so many.
_SHARES, _FEWEST_ROWS = 2.0 ** -np.arange(4, 10), 8
_MOST_CUTS = 8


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
            values = bands.numbers(columns[bands.column][rows[first]])
            order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
            cuts.update(_jumps(values[order], residuals[order]))
        if cuts:
            yield bands._replace(cuts=tuple(sorted(cuts)))


def _jumps(values: Floats, residuals: Floats) -> Iterator[float]:
    """The points among some sorted values at which the mean residual changes."""
    size = len(values)
    widths = [each for each in (size * _SHARES).astype(int).tolist() if each >= _FEWEST_ROWS]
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
    for _ in range(_MOST_CUTS):
        if evidence.max() < JUMP_EVIDENCE**2:
            return
        at = int(evidence.argmax()) % (size + 1)
        yield float(values[at - 1] / 2 + values[at] / 2)
        # Rows on both sides of that cut can show no other.
        for found, width in zip(evidence, widths, strict=True):
            found[max(at - width + 1, 0) : at + width] = 0
