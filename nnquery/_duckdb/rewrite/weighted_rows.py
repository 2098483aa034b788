"""What a FROM clause with a source in it gives, after any joins and row-wise SELECTs.

These rows are never listed. They stay a description, in the source's own columns, until a SELECT
aggregates them. So the match sees the source's table whole, whatever was filtered on the way.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from nnquery._duckdb import names, syntax
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.rewrite.namespace import Namespace
from nnquery._duckdb.rewrite.sources import Source, tables_named
from nnquery._duckdb.session import Scope
from nnquery._duckdb.syntax import Node
from nnquery._errors import UnsupportedQueryError


class Join(NamedTuple):
    """Columns that are joined to the rows. Whatever its type, it drops none: filters do that.

    Attributes:
        table: a subquery that gives `columns`, of which the last is true and so shows that a row
            was found; or a window, which gives one.
        columns: the names that they take among the source's.
        conditions: resolved. An inner join has none: its conditions are among the filters. A
            window's are the filters before it.
        label: the table, for messages.
    """

    type: Literal["inner", "left", "asof", "exists", "window"]
    table: Node
    columns: tuple[str, ...]
    conditions: tuple[Node, ...] = ()
    label: str = ""


@dataclass(frozen=True)
class WeightedRows:
    """A source's rows, as one place in a statement sees them.

    Attributes:
        source: its scope has every CTE that any of the steps reads.
        unweighted: the same FROM with a plain table for the source, which DuckDB can bind.
        filters: resolved conditions, in the order in which they apply.
        mentions: the tables that the steps name, each with the scope in which it was named.
        is_sorted: whether a step had an ORDER BY, which the rows do not keep.
        optional: by folded alias, each table that an outer join may give no row. With it comes a
            column that is null just then, if there is one.
    """

    source: Source
    namespace: Namespace
    unweighted: Node
    filters: tuple[Node, ...] = ()
    joins: tuple[Join, ...] = ()
    mentions: tuple[tuple[Scope, str], ...] = ()
    is_sorted: bool = False
    optional: Mapping[str, Node | None] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Source) -> "WeightedRows":
        """A source's own rows."""
        plain = f"FROM {source.rows.sql}" if source.recipients is None else _side_by_side(source)
        columns = ((name, names.source_column(name)) for name in source.columns)
        return cls(source, Namespace.of("", columns), source.scope.session.table(f"({plain})"))

    @property
    def scope(self) -> Scope:
        """Where the steps are evaluated."""
        return self.source.scope

    def called(self, alias: str, column_names: list[str]) -> "WeightedRows":
        """The rows of a subquery, under an alias and with new names for the first columns."""
        table = self.unweighted | {"alias": "", "column_name_alias": []}
        if self.unweighted["column_name_alias"]:
            table = syntax.derived_table(syntax.select([syntax.star()], self.unweighted))
        table |= {"alias": alias, "column_name_alias": column_names}
        found = [column.name for column in self.namespace.starred]
        if column_names:
            found = self.scope.relation(syntax.select([syntax.star()], table)).columns
        columns = zip(found, (column.value for column in self.namespace.starred), strict=True)
        return replace(self, namespace=Namespace.of(alias, columns), unweighted=table, optional={})

    def reading(self, tree: Any, scope: Scope, but: Iterable[str] = ()) -> "WeightedRows":
        """These rows, noting the tables that a further step names."""
        named = tables_named(tree) - set(map(syntax.fold, but))
        return replace(self, mentions=(*self.mentions, *((scope, name) for name in sorted(named))))

    def for_step(self, tree: Any, scope: Scope) -> "WeightedRows":
        """These rows, for a further step that may be written in another scope."""
        rows, whole = self.reading(tree, scope), scope.joined(self.scope)
        # All the steps run as one query, in which a name cannot have two meanings.
        for place, name in rows.mentions:
            if place.plain().cte(name) is not whole.plain().cte(name):
                raise UnsupportedQueryError(
                    f"The name {name!r} has two meanings in the steps between a source and its "
                    "aggregate. Give one of the CTEs another name."
                )
        return replace(rows, source=replace(self.source, scope=whole))


def _side_by_side(source: Source) -> str:
    """A query with the columns of both of `onto`'s tables. It is only ever bound."""
    assert source.recipients is not None
    more = (name for name in source.recipients.types if name not in source.rows.types)
    items = ", ".join(["donors.*", *(f"recipients.{identifier(name)}" for name in more)])
    return f"SELECT {items} FROM {source.rows.sql} donors, {source.recipients.sql} recipients"
