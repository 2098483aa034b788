"""How alike the recipients' covariates and their donors' are, before matching and after."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from nnquery._arrays import Floats, Ints, sum_by
from nnquery._diagnostics.frames import RANKED_DIGITS, as_text
from nnquery._distinct import factorize, look_up
from nnquery._execution.blocks import Block
from nnquery._execution.run import Run
from nnquery._matching.axes import NumberAxis
from nnquery._matching.columns import offsets_from, tick_size
from nnquery._matching.learned.axes import LearnedAxes
from nnquery._planning.plan import scan_name
from nnquery._table.columns import nan_as_null

# Differences below this share of a covariate's size are rounding.
_NOTHING = 1e-12


@dataclass(frozen=True)
class Number:
    """A numeric covariate, over the rows that have it; or the mark of its gaps."""

    axis: NumberAxis

    @property
    def key(self) -> tuple[str, bool]:
        """The same in every block that is matched on it."""
        return self.axis.name, self.axis.marks_gaps

    def read(self, frame: pl.DataFrame) -> Floats:
        """Its values about their overall mean, with NaN in the gaps."""
        axis, profile = self.axis, self.axis.profile
        if axis.marks_gaps:
            return axis.read(frame)[0] - axis.mean
        return offsets_from(frame[axis.column], profile.origin, profile.magnitude)[0] - axis.mean

    def sums(self, values: Floats, weights: Floats) -> Floats:
        """A column of three: the total weight, then that times the value and its square."""
        if (gaps := np.isnan(values)).any():
            values, weights = values[~gaps], weights[~gaps]
        weighted = values * weights
        return np.array([[weights.sum()], [weighted.sum()], [weighted @ values]])

    def levels(self) -> pl.Series:
        """What each column of `sums` describes."""
        return pl.Series(["null" if self.axis.marks_gaps else None], dtype=pl.String)

    def in_own_units(self, means: Floats) -> Floats:
        """Means of what `read` gives, as means of the column."""
        axis = self.axis
        if axis.marks_gaps:
            return (means + axis.mean).round(15)
        return (means + axis.mean + axis.profile.origin) * tick_size(axis.profile.dtype)


@dataclass(frozen=True)
class Levels:
    """A text covariate or a column of `exact`: a 0/1 covariate for each of its values."""

    name: str
    column: str
    values: pl.Series

    @property
    def key(self) -> tuple[str, bool]:
        """The same in every block that is matched on it."""
        return self.name, False

    def read(self, frame: pl.DataFrame) -> Ints:
        """Each row's level."""
        return look_up(nan_as_null(frame[self.column]), self.values)

    def sums(self, values: Ints, weights: Floats) -> Floats:
        """As for a number, in a column for each level."""
        totals = sum_by(values, weights, len(self.values))
        return np.array([np.full(len(totals), totals.sum()), totals, totals])

    def levels(self) -> pl.Series:
        """What each column of `sums` describes."""
        return as_text(self.values)

    def in_own_units(self, means: Floats) -> Floats:
        """Shares need no conversion."""
        return means


Covariate = Number | Levels


def covariates_of(run: Run, block: Block, donors: pl.DataFrame) -> list[Covariate]:
    """What one block is matched on. Every matched recipient has a donor's value of `exact`."""
    options, axes = run.plan.options, block.metric.axes
    if isinstance(axes, LearnedAxes):
        # Scores have no meaning of their own, so the balance is of the columns behind them.
        axes = run.fitted.axes(options.on)
    found: list[Covariate] = [Number(axis) for axis in axes.numbers]
    found += [Levels(axis.name, axis.column, axis.values) for axis in axes.levels]
    for name in options.exact:
        if name not in options.on:
            column = scan_name(name)
            found.append(Levels(name, column, factorize(nan_as_null(donors[column]))[0]))
    return found


def sums_of(covariate: Covariate, frame: pl.DataFrame, weightings: Sequence[Floats]) -> Floats:
    """A covariate's sums over some rows, under each of several weightings."""
    values = covariate.read(frame)
    return np.array([covariate.sums(values, weights) for weights in weightings])  # type: ignore[arg-type]


def balance_table(
    sums: Sequence[tuple[Covariate, Floats]], order: Sequence[str], *, debias: bool
) -> pl.DataFrame:
    """A row for each covariate and level, in the `order` of the covariates' names.

    Args:
        sums: for the recipients, the donors, the matched donors, and with `debias` the corrected.
    """
    means = ["recipients", "donors", "matched", *["debiased"] * debias]
    differences = ["smd_before", "smd_after", *["smd_debiased"] * debias]
    schema = pl.Schema(
        dict.fromkeys(["covariate", "level"], pl.String)
        | dict.fromkeys([*means, *differences], pl.Float64)
    )
    parts = [pl.DataFrame(schema=schema)]
    for covariate, totals in sorted(sums, key=lambda pair: order.index(pair[0].key[0])):
        with np.errstate(all="ignore"):
            mean, square = totals[:, 1] / totals[:, 0], totals[:, 2] / totals[:, 0]
            size = np.sqrt(np.nansum(square[:2], axis=0))
            variance = (square - mean**2)[:2].mean(axis=0)
            deviation = np.sqrt(np.where(variance > _NOTHING * size**2, variance, 0))
            gaps = mean[0] - mean[1:]
            standardised = np.where(np.abs(gaps) <= _NOTHING * size, 0, gaps / deviation)
        levels = covariate.levels()
        names = pl.repeat(covariate.key[0], len(levels), eager=True)
        columns = [names, levels, *covariate.in_own_units(mean), *standardised]
        parts.append(pl.DataFrame(dict(zip(schema, columns, strict=True))).fill_nan(None))
    # A level that only rows outside the match have.
    is_unused = pl.col("level").is_not_null() & (pl.sum_horizontal("recipients", "donors") == 0)
    return pl.concat(parts).filter(~is_unused)


def balance_labels(balance: pl.DataFrame) -> pl.Series:
    """`age`, `region = north`."""
    label = pl.concat_str("covariate", "level", separator=" = ", ignore_nulls=True)
    return balance.select(label).to_series()


def least_balanced(balance: pl.DataFrame, count: int) -> pl.DataFrame:
    """The rows that differ most before or after matching, in their order."""
    worst = pl.max_horizontal(pl.col("^smd_.*$").abs()).fill_null(0).round_sig_figs(RANKED_DIGITS)
    return balance.filter(worst.rank("ordinal", descending=True) <= count)
