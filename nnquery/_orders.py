"""The order of an ordered categorical, which neither engine takes from Arrow or Parquet."""

import graphlib
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from nnquery._findings import report
from nnquery._findings.files import OrderLost

Orders = dict[str, list[str]]


def merged_order(orders: Iterable[Sequence[str]]) -> list[str] | None:
    """The one order of all the levels that keeps each of these, if there is just one."""
    sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    steps = set()
    for levels in set(map(tuple, orders)):
        steps |= set(itertools.pairwise(levels))
        for position, level in enumerate(levels):
            sorter.add(level, *levels[max(position - 1, 0) : position])
    try:
        merged = list(sorter.static_order())
    except graphlib.CycleError:
        return None
    return merged if steps.issuperset(itertools.pairwise(merged)) else None


def ordered_columns(schema: Any) -> list[str]:
    """The ordered categoricals of text in an Arrow schema."""
    ordered = (field for field in schema if getattr(field.type, "ordered", False))
    return [field.name for field in ordered if "string" in str(field.type.value_type)]


def arrow_orders(batches: Iterable[Any]) -> Orders:
    """The levels of each ordered column of some Arrow batches, which may each list their own."""
    lists: dict[str, list[list[str]]] = {}
    for batch in batches:
        for name in ordered_columns(batch.schema):
            # Polars writes an Enum's unused levels only in the schema.
            dtype = pl.DataFrame(batch.select([name]).slice(0, 0)).dtypes[0]
            levels = (
                dtype.categories
                if isinstance(dtype, pl.Enum)
                else pl.Series(batch[name].dictionary)
            )
            lists.setdefault(name, []).append(
                levels.drop_nulls().unique(maintain_order=True).to_list()
            )
    orders = {name: merged_order(each) for name, each in lists.items()}
    report(*(OrderLost(name) for name, order in orders.items() if order is None))
    return {name: order for name, order in orders.items() if order}


def parquet_orders(paths: Sequence[str]) -> Orders:
    """The same for local Parquet files. A row group's first row brings all its levels."""
    import pyarrow.parquet as pq

    names = ordered_columns(pq.read_schema(paths[0])) if paths else []
    rows: list[Any] = []
    for path in paths if names else ():
        with pq.ParquetFile(path) as file:
            ordered = ordered_columns(file.schema_arrow)
            plain = {field.name for field in file.schema_arrow if field.type != "null"} - {*ordered}
            report(*(OrderLost(name) for name in names if name in plain))
            names = [name for name in names if name not in plain]
            for group in range(file.num_row_groups if ordered else 0):
                rows += itertools.islice(file.iter_batches(1, [group], ordered), 1)
    return {name: order for name, order in arrow_orders(rows).items() if name in names}
