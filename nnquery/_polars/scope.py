"""The columns that a query's expressions can see, and what Polars says of an expression there."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import polars as pl

from nnquery._errors import InputError, suggest
from nnquery._polars import compat
from nnquery._polars.lookups import literal
from nnquery._polars.nodes import Node, check_size
from nnquery._polars.self_check import self_check


def parse(positional: Iterable[object], named: Mapping[str, object]) -> list[pl.Expr]:
    """Arguments as Polars takes them: strings are columns, and keywords are aliases."""
    flat = [
        item
        for given in positional
        for item in (given if _is_collection(given) and isinstance(given, Iterable) else [given])
    ]
    return [*map(_expression, flat), *(_expression(named[name]).alias(name) for name in named)]


def _is_collection(given: object) -> bool:
    if isinstance(given, Mapping):
        raise InputError(
            "Give expressions, such as `pl.col('y').mean()`, not a dictionary. To use its keys as "
            "output names, unpack it with `**`."
        )
    return not isinstance(given, str | bytes | pl.Series)


def _expression(given: object) -> pl.Expr:
    if isinstance(given, pl.Expr):
        return given
    if isinstance(given, str):
        return pl.col(given)
    try:
        return pl.lit(given)
    except TypeError as error:
        raise InputError(f"Expected an expression or a column's name, not {given!r}.") from error


@dataclass(frozen=True)
class Scope:
    """The table's columns, as the steps so far have added to, replaced and dropped them.

    Attributes:
        definitions: each added column, written in terms of the table's own columns.
        hidden: the columns that hold windows. One with no definition is a column of the table.
    """

    schema: pl.Schema
    definitions: Mapping[str, Node] = field(default_factory=dict)
    hidden: Mapping[str, pl.DataType] = field(default_factory=dict)

    def expand(self, exprs: Sequence[pl.Expr], keys: Sequence[str] = ()) -> list[tuple[str, Node]]:
        """Each output's name and expression, with selectors expanded. These skip the `keys`."""
        self_check()
        empty = pl.LazyFrame(schema=self.schema)
        by = [pl.first().alias(name) for name in keys]

        def names(*given: pl.Expr) -> list[str]:
            result = empty.group_by(by).agg(given) if keys else empty.select(given)
            return result.collect_schema().names()[len(keys) :]

        for expr in exprs:
            Node(expr)  # Checks the limits before Polars walks it.
        with self.explained():
            named = names(*exprs)
            expanded = [each for expr in exprs for each in compat.expand(expr, names)]
        return [(name, self._plain(expr)) for name, expr in zip(named, expanded, strict=True)]

    def with_columns(self, columns: Sequence[tuple[str, Node]]) -> "Scope":
        """With some row-wise expressions of this scope as columns."""
        dtypes = {name: self.dtype(node.expr) for name, node in columns}
        definitions = {
            # A bare literal would take its type from whatever it is later combined with.
            name: self.inline(Node(node.expr.cast(dtypes[name])) if node.is_constant else node)
            for name, node in columns
        }
        return self.with_definitions(definitions, dtypes)

    def with_definitions(
        self, definitions: Mapping[str, Node], dtypes: Mapping[str, pl.DataType]
    ) -> "Scope":
        """With more columns, written in terms of the table's own."""
        schema = pl.Schema({**self.schema, **dtypes})
        return replace(self, schema=schema, definitions={**self.definitions, **definitions})

    def with_hidden(self, name: str, dtype: pl.DataType, definition: Node | None = None) -> "Scope":
        """With one more hidden column."""
        definitions = {**self.definitions, **({name: definition} if definition else {})}
        return replace(self, definitions=definitions, hidden={**self.hidden, name: dtype})

    def only(self, names: Iterable[str]) -> "Scope":
        """With just these columns, in this order."""
        return replace(self, schema=pl.Schema({name: self.schema[name] for name in names}))

    def of_table(self, schema: pl.Schema) -> "Scope":
        """The scope of an expression that has been inlined."""
        return Scope(schema, hidden=self.hidden)

    def inline(self, node: Node) -> Node:
        """A row-wise expression, written in terms of the table's own columns."""
        if node.columns.isdisjoint(self.definitions):
            return node.unnamed
        added = 0

        def definition(part: Node) -> pl.Expr | None:
            nonlocal added
            if part.column is None or part.column not in self.definitions:
                return None
            added += self.definitions[part.column].size
            check_size(added)
            return self.definitions[part.column].expr.alias(part.column)

        return Node(node.unnamed.replace(definition)).unnamed

    def dtype(self, expr: pl.Expr) -> pl.DataType:
        """The type that Polars gives an expression."""
        if expr.meta.is_column():
            return next(iter(self._read_by(expr).values()))
        with self.explained():
            return (
                pl.LazyFrame(schema=self._read_by(expr)).select(expr).collect_schema().dtypes()[0]
            )

    def is_row_wise(self, expr: pl.Expr) -> bool:
        """Whether a row's value depends on that row alone."""
        if expr.meta.is_column():
            return True
        if self.is_scalar(expr):
            return not expr.meta.root_names() and Node(expr).is_constant
        with self.explained():
            return compat.is_row_wise(expr, self._read_by(expr))

    def is_scalar(self, expr: pl.Expr) -> bool:
        """Whether it has one value for all the rows."""
        with self.explained():
            return compat.is_scalar(expr, self._read_by(expr))

    def check_condition(self, node: Node) -> None:
        """Refuse a filter that is not true or false."""
        dtype = self.dtype(node.expr)
        if dtype not in (pl.Boolean, pl.Null):
            raise InputError(
                f"A filter must be true or false, and `{node.text}` is {dtype}. Compare it with "
                "a value."
            )

    def works_across_rows(self, node: Node) -> bool:
        """For a node that is not row-wise: whether it is itself the cause, and not an operand."""
        varying = [child for child in node.children if not child.is_constant]
        if all(self.is_row_wise(child.expr) for child in varying):
            return True
        names = {child: f"operand_{position}" for position, child in enumerate(varying)}
        on_columns = node.with_children(
            [
                pl.col(names[child]).alias(child.name) if child in names else child.expr
                for child in node.children
            ]
        )
        schema = {
            **self.schema,
            **self.hidden,
            **{names[child]: self.dtype(child.expr) for child in varying},
        }
        try:
            return not Scope(pl.Schema(schema)).is_row_wise(on_columns)
        except InputError:  # It takes only single values, as `int_range` does.
            return True

    def _plain(self, expr: pl.Expr) -> Node:
        """An expression with its `dtype_of` answered, and its computed constants as literals."""
        node = Node(compat.with_fixed_types(expr, self.dtype)).unnamed

        def folded(part: Node) -> pl.Expr | None:
            if not part.is_constant:
                return None
            if not re.search("Series|_range|sample|shuffle", part.text):
                return part.expr
            with self.explained():
                value = pl.select(part.expr).to_series()
            # A Series that holds one list, or a constant such as `pl.lit(series).max()`.
            is_one = len(value) == 1 and (value.dtype == pl.List or self.is_scalar(part.expr))
            return literal(value).alias(part.name) if is_one else part.expr

        return node if node.is_constant else Node(node.replace(folded))

    def _read_by(self, expr: pl.Expr) -> dict[str, pl.DataType]:
        names = expr.meta.root_names()
        return {
            name: self.hidden[name] if name in self.hidden else self.schema[name] for name in names
        }

    @contextmanager
    def explained(self, known: Iterable[str] = ()) -> Iterator[None]:
        """Give Polars' complaints as our errors. `known` are the columns, if not the scope's."""
        try:
            yield
        except pl.exceptions.PolarsError as error:
            message = str(error).split("\n\n")[0]
            quoted = re.search(r'"(.*?)"(;| not found)', message)
            if isinstance(error, pl.exceptions.ColumnNotFoundError) and quoted:
                name = quoted[1]
                message = f"There is no column {name!r}. {suggest(name, known or self.schema)}"
            elif isinstance(error, pl.exceptions.DuplicateError):
                message = f"Two outputs have one name; give one an `alias`. Polars says: {message}"
            else:
                message = f"Polars cannot run this expression: {message}"
            raise InputError(message) from error
