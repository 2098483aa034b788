"""`value_counts` and `hist`, from the weight of each value."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from nnquery._polars import compat
from nnquery._polars.nodes import Node

_VALUE, _COUNT = (pl.element().struct.field(name) for name in ("value", "count"))


def histogram_in(node: Node) -> Node | None:
    """The `value_counts` or `hist` that a node is, or that it reshapes and nothing else."""
    if node.method in ("value_counts", "hist"):
        return node if all(each.is_constant for each in node.operands[1:]) else None
    varying = [child for child in node.children if not child.is_constant]
    return histogram_in(varying[0]) if len(varying) == 1 else None


def counts_nulls(histogram: Node) -> bool:
    """Whether null is one of its values."""
    return compat.function(histogram.expr)[0] == "ValueCounts"


def shaped(histogram: Node, dtype: pl.DataType) -> Callable[[pl.Expr], pl.Expr]:
    """What turns each group's list of sorted values and their weights into Polars' list.

    Args:
        dtype: the type that Polars gives one element of that.
    """
    name, settings = compat.function(histogram.expr)
    if name == "Hist":
        on_values = histogram.with_children(
            [pl.col("value"), *(c.expr for c in histogram.children[1:])]
        )
        bins = _Bins(
            on_values, histogram.operands[1].expr if histogram.operands[1:] else None, dtype
        )
        return lambda weights: weights.map_batches(bins, pl.List(bins.dtype), is_elementwise=True)
    count = _COUNT / _COUNT.sum() if settings["normalize"] else _COUNT
    pairs = pl.struct(_VALUE.alias(histogram.name), count.alias(settings["name"]))
    if settings["sort"]:
        pairs = pairs.sort_by(_COUNT, descending=True, maintain_order=True)
    return lambda weights: weights.list.eval(pairs)


@dataclass(frozen=True)
class _Bins:
    """Polars' `hist` of the distinct values gives the bins, and how many of those each holds."""

    on_values: pl.Expr
    edges: pl.Expr | None
    native: pl.DataType

    @property
    def dtype(self) -> pl.DataType:
        if isinstance(self.native, pl.Struct):
            return pl.Struct({**self.native.to_schema(), "count": pl.Float64})
        return pl.Float64()

    def __call__(self, groups: pl.Series) -> pl.Series:
        binned = [None if group is None else self._of_one(group) for group in groups]
        return pl.Series(binned, dtype=pl.List(self.dtype))

    def _of_one(self, group: pl.Series) -> pl.Series:
        weights = group.struct.unnest().drop_nans("value")
        if self.edges is not None:
            lowest = pl.select(self.edges).to_series().min()
            weights = weights.filter(pl.col("value") >= lowest)
        bins = weights.select(self.on_values).to_series()
        is_struct = bins.dtype == pl.Struct
        sizes = bins.struct.field("count") if is_struct else bins
        counts = pl.Series(
            [
                weights["count"][end - size : end].sum()
                for size, end in zip(sizes, sizes.cum_sum(), strict=True)
            ],
            dtype=pl.Float64,
        )
        return bins.struct.unnest().with_columns(count=counts).to_struct() if is_struct else counts
