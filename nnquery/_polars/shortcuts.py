"""The methods that aggregate every column in one way, for whole queries and for groups."""

from collections.abc import Callable, Sequence
from typing import Generic, Literal, TypeVar, cast

import polars as pl

from nnquery._polars.steps import Steps

FrameT = TypeVar("FrameT", pl.DataFrame, pl.LazyFrame)
Interpolation = Literal["nearest", "linear", "lower", "higher", "midpoint", "equiprobable"]


class Shortcuts(Generic[FrameT]):
    """Each leaves out the group keys and the survey weight, and gives null where Polars does."""

    _steps: Steps

    def count(self) -> FrameT:
        """The number of values in each column, borrowed ones among them."""
        return self._each(pl.Expr.count)

    def sum(self) -> FrameT:
        """The total of each column."""
        return self._each(pl.Expr.sum, _adds_up)

    def mean(self) -> FrameT:
        """The mean of each column."""
        return self._each(pl.Expr.mean, _has_a_middle)

    def median(self) -> FrameT:
        """The median of each column."""
        return self._each(pl.Expr.median, _has_a_middle)

    def quantile(self, quantile: float, interpolation: Interpolation = "nearest") -> FrameT:
        """A quantile of each column."""
        return self._each(
            lambda values: values.quantile(quantile, interpolation),
            lambda dtype: dtype.is_numeric() or dtype.is_temporal(),
        )

    def std(self, ddof: int = 1) -> FrameT:
        """The standard deviation of each column."""
        return self._each(lambda values: values.std(ddof), _is_number)

    def var(self, ddof: int = 1) -> FrameT:
        """The variance of each column."""
        return self._each(lambda values: values.var(ddof), _is_number)

    def min(self) -> FrameT:
        """The least value of each column."""
        return self._each(pl.Expr.min, lambda dtype: not dtype.is_nested())

    def max(self) -> FrameT:
        """The greatest value of each column."""
        return self._each(pl.Expr.max, lambda dtype: not dtype.is_nested())

    def _each(
        self,
        method: Callable[[pl.Expr], pl.Expr],
        suits: Callable[[pl.DataType], bool] = lambda _: True,
    ) -> FrameT:
        steps = self._steps
        exprs = []
        for name, node in steps.scope.expand([pl.all()], [name for name, _ in steps.keys]):
            dtype, weight = steps.scope.schema[name], steps.source.options.weight
            if weight is None or steps.term(node).column != weight:
                exprs.append(
                    (method(node.expr) if suits(dtype) else pl.lit(None, dtype)).alias(name)
                )
        return self._aggregate(exprs)

    def _aggregate(self, exprs: Sequence[pl.Expr]) -> FrameT:
        from nnquery._polars.answers import answer  # Loads NumPy and SciPy.

        return cast(FrameT, answer(self._steps.aggregate(exprs)))


def _is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype == pl.Boolean


def _adds_up(dtype: pl.DataType) -> bool:
    return _is_number(dtype) or dtype == pl.Duration


def _has_a_middle(dtype: pl.DataType) -> bool:
    return _is_number(dtype) or dtype.is_temporal()
