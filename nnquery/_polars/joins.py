"""A join to a table with one row for each key, as a lookup of each of its columns.

A joined column is thus an expression of the key, and is own, matched or borrowed as that is. The
query's table keeps its rows and their order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from nnquery._errors import InputError, UnsupportedQueryError
from nnquery._frames import Frame
from nnquery._polars.lookups import lookup
from nnquery._polars.nodes import Node
from nnquery._polars.rows import Need
from nnquery._polars.steps import Steps, recorded
from nnquery._polars.windows import Windows

_WAYS = ("inner", "left", "semi", "anti")


@dataclass(frozen=True)
class Join:
    """The arguments of a join, as Polars names them."""

    other: Frame
    left_on: Sequence[pl.Expr]
    right_on: Sequence[pl.Expr]
    how: Any
    suffix: str
    validate: str
    nulls_equal: bool
    coalesce: bool | None


def check_supported(how: str, validate: str) -> None:
    """Refuse a join that could add rows to the query's, or that would check its table."""
    if how not in _WAYS:
        raise UnsupportedQueryError(
            f"A query can join with how={', '.join(map(repr, _WAYS))}, and not with how={how!r}. "
            "Join the tables before the query."
        )
    if validate not in ("m:m", "m:1"):
        raise UnsupportedQueryError(
            f"A query cannot check validate={validate!r}. Use 'm:1', or join before the query."
        )


@recorded
def joined(steps: Steps, join: Join) -> Steps:
    """With the other table's columns, and without the rows that the join drops."""
    added = _added_columns(steps, join)
    windows = Windows(steps, "join")
    nodes = [node for expr in join.left_on for _, node in windows.row_wise([expr])]
    steps, scope = windows.steps.needing(Need.OTHER_TABLE, nodes), windows.scope

    other = join.other.lazy() if steps.is_live else pl.LazyFrame(schema=join.other.collect_schema())
    with scope.explained():
        table = other.collect()
        right = [column for expr in join.right_on for column in table.select(expr)]
    keys, typed = [], []
    for position, (node, column) in enumerate(zip(nodes, right, strict=True)):
        both = [pl.DataFrame(schema={"key": t}) for t in (scope.dtype(node.expr), column.dtype)]
        dtype = pl.concat(both, how="vertical_relaxed")["key"].dtype
        keys.append(Node(node.expr.cast(dtype)) if dtype != both[0]["key"].dtype else node)
        typed.append(column.alias(f"key_{position}").cast(dtype))
    known = pl.DataFrame(typed)

    if not join.nulls_equal:
        has_key = known.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
        known, table = known.filter(has_key), table.filter(has_key)
    if join.how in ("inner", "left"):
        _refuse_repeats(steps, keys, known.filter(known.is_duplicated()), join)
    is_first = known.select(pl.struct(pl.all()).is_first_distinct()).to_series()
    known, table = known.filter(is_first), table.filter(is_first)

    inlined = [scope.inline(key).expr for key in keys]
    columns = {
        name: Node(lookup(inlined, known, table.get_column(original).alias(name)))
        for name, original in added.items()
    }
    dtypes = {name: table.schema[original] for name, original in added.items()}
    steps = replace(steps, scope=scope.with_definitions(columns, dtypes))
    if join.how == "left":
        return steps
    is_found = lookup(inlined, known, pl.repeat(True, known.height, eager=True).alias("joined"))
    kept = is_found.is_null() if join.how == "anti" else is_found.is_not_null()
    return replace(steps, filters=(*steps.filters, Node(kept)))


def _added_columns(steps: Steps, join: Join) -> dict[str, str]:
    """The name of each column that Polars' join adds, and its name in the other table."""
    left, right = steps.scope.schema, join.other.collect_schema()
    with steps.scope.explained(known=[*left, *right]):
        try:
            result = pl.LazyFrame(schema=left).join(
                pl.LazyFrame(schema=right),
                left_on=join.left_on,
                right_on=join.right_on,
                how=join.how,
                suffix=join.suffix,
                nulls_equal=join.nulls_equal,
                coalesce=join.coalesce,
            )
        except ValueError as error:
            raise InputError(f"Polars cannot run this join: {error}") from error
        names = result.collect_schema().names()[len(left) :]
    # A key that the join drops leaves its name to another column.
    keys = {name for expr in join.right_on for name in expr.meta.root_names()}
    keys_first = sorted(right, key=lambda name: name not in keys)
    originals = {name + join.suffix if name in left else name: name for name in keys_first}
    return {name: originals[name] for name in names}


def _refuse_repeats(steps: Steps, keys: Sequence[Node], repeats: pl.DataFrame, join: Join) -> None:
    """Refuse a join that would multiply rows. A repeated key that no row has does no harm."""
    if repeats.height and join.validate == "m:m":
        is_own = all(map(steps.is_own, keys))
        frame, exprs = steps.own_values(keys, whole_table=not is_own)
        present = frame.with_columns(map(pl.Expr.alias, exprs, repeats.columns))
        repeats = repeats.join(present, on=repeats.columns, how="semi", nulls_equal=True)
    if repeats.height:
        key = repeats.sort(pl.all()).row(0)
        raise InputError(
            f"The join on {', '.join(f'`{each.text}`' for each in keys)} would multiply rows: the "
            f"other table has several for {key[0] if len(key) == 1 else key!r}. Each copy would "
            "count as a row of its own. Give that table one row for each key, with `unique` or "
            "`group_by`."
        )
