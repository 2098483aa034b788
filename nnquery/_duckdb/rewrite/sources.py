"""The sources that can stand in FROM, and the table that each gives to the core."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from duckdb.sqltypes import DuckDBPyType

from nnquery._duckdb import syntax, values
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.rewrite.table import IS_RECIPIENT, DuckTable
from nnquery._duckdb.session import Scope
from nnquery._duckdb.syntax import Node
from nnquery._errors import InputError
from nnquery._planning import options as planning
from nnquery._planning.options import Intervals, Options

# Only an aggregation may read these. The other sources are ordinary tables.
PLANNER_SOURCES: dict[str, planning.Source] = {
    "nnw_missing": "missing",
    "nnw_all_rows": "all_rows",
    "nnw_onto": "onto",
}
SOURCES: dict[str, planning.Source] = {
    **PLANNER_SOURCES,
    "nnw_weights": "weights",
    "nnw_diagnose": "missing",
}


def source_called(table: Node) -> str | None:
    """The name of our source, if a table reference calls one."""
    name = syntax.function_name(table["function"]) if table["type"] == "TABLE_FUNCTION" else None
    return name if name in SOURCES else None


@dataclass(frozen=True)
class Rows:
    """A table that a source names: the SQL to put after FROM, and each column's type."""

    sql: str
    types: dict[str, DuckDBPyType]

    @classmethod
    def of(cls, scope: Scope, sql: str) -> "Rows":
        """Bind a table, to learn its types."""
        relation = scope.relation(f"SELECT * FROM {sql}")
        return cls(sql, dict(zip(relation.columns, relation.types, strict=True)))


@dataclass(frozen=True)
class Source:
    """A source whose arguments are checked.

    Attributes:
        alias: the name that qualifies its columns.
        rows: its table. For `onto`, the donors'.
        recipients: the second table of `onto`.
    """

    scope: Scope
    alias: str
    options: Options
    intervals: Intervals
    rows: Rows
    recipients: Rows | None = None

    @property
    def columns(self) -> list[str]:
        """The columns that a query can read."""
        return list(self.rows.types | (self.recipients.types if self.recipients else {}))

    def stacked(self, read: Collection[str]) -> "Source":
        """For `onto`: both tables as one. Any of `read` that is empty in the second is missing."""
        if self.recipients is None:
            return self
        options, donors, recipients = self.options, self.rows, self.recipients
        matched = {*options.on, *options.exact, options.weight}
        shared = [
            name
            for name in donors.types
            if name in recipients.types and (name in read or name in matched)
        ]
        differing = [n for n in shared if _kind(donors.types[n]) != _kind(recipients.types[n])]
        asked = [name for name in shared if name not in matched or name in differing]
        empty, has_rows = self._empty_columns(recipients, asked)
        for name in differing:
            if name not in empty:
                raise InputError(
                    f"{name!r} is {donors.types[name]} in the donors' table and "
                    f"{recipients.types[name]} in the recipients'. Cast one of them in a CTE."
                )

        def side(rows: Rows, left_out: Collection[str], is_recipient: bool) -> str:
            items = [identifier(name) for name in rows.types if name not in left_out]
            if options.weight is not None and options.weight not in rows.types:
                items.append(f"CAST(1 AS UTINYINT) AS {identifier(options.weight)}")
            items.append(f"{is_recipient} AS {IS_RECIPIENT}")
            return f"SELECT {', '.join(items)} FROM {rows.sql}"

        # A column that no one reads must not stop the union by its type.
        unread = (donors.types.keys() & recipients.types.keys()) - set(shared)
        second = side(recipients, {*empty, *unread}, is_recipient=True)
        sql = f"({side(donors, (), is_recipient=False)} UNION ALL BY NAME {second})"
        if has_rows:
            options = options.with_empty_columns(name for name in empty if name not in matched)
        return replace(self, options=options, rows=Rows.of(self.scope, sql), recipients=None)

    def table(self) -> DuckTable:
        """The table for the core to read."""
        return DuckTable(self.scope, self.rows.sql, self.rows.types, self.options)

    def _empty_columns(self, rows: Rows, names: list[str]) -> tuple[list[str], bool]:
        if not names:
            return [], True
        counts = "".join(
            f", count({identifier(name)})"
            + (f" FILTER (NOT isnan({identifier(name)}))" * (rows.types[name].id in values.FLOATS))
            for name in names
        )
        total, *present = self.scope.relation(
            f"SELECT count(*){counts} FROM {rows.sql}"
        ).fetchall()[0]
        return [name for name, count in zip(names, present, strict=True) if not count], total > 0


def _kind(sql_type: DuckDBPyType) -> Collection[str]:
    """The types with which one can be stacked, with no change of meaning."""
    # A time with no zone would be read in the connection's, which may not be its own.
    kinds = (values.NUMBERS | {"boolean"}, values.LOCAL_INSTANTS, values.TEXTS)
    return next((kind for kind in kinds if sql_type.id in kind), {sql_type.id})
