"""The sources that can stand in FROM, and the table that each gives to the core."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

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
    "nnw_pairs": "weights",
    "nnw_diagnose": "missing",
}


# These take a source as their first argument, and are ordinary tables.
MODELS = ("nnw_regress", "nnw_describe")
TABLE_FUNCTIONS = frozenset({*SOURCES, *MODELS})


def source_called(table: Node) -> str | None:
    """The name of our source, if a table reference calls one."""
    name = syntax.function_name(table["function"]) if table["type"] == "TABLE_FUNCTION" else None
    return name if name in TABLE_FUNCTIONS else None


def tables_named(tree: Any) -> set[str]:
    """The folded names by which a tree reads tables, as a source's arguments too."""
    found = set()
    for node in syntax.dicts(tree):
        if len(path := syntax.table_path(node)) == 1:
            found.add(path[0])
        elif node.get("type") == "TABLE_FUNCTION":
            name = syntax.function_name(node["function"])
            count = 2 if name == "nnw_onto" else name in (*SOURCES, "query_table")
            for given in syntax.arguments(node["function"])[:count]:
                found.update(
                    given.get("column_names") or [given.get("literal", {}).get("text", "")]
                )
    return set(map(syntax.fold, found))


@dataclass(frozen=True)
class Rows:
    """A table that a source names: the SQL to put after FROM, and each column's type.

    Attributes:
        is_foreign: whether it is a data frame or a file, whose ENUMs are ordered categoricals.
    """

    sql: str
    types: dict[str, DuckDBPyType]
    is_foreign: bool = False

    @classmethod
    def of(cls, scope: Scope, sql: str) -> "Rows":
        """Bind a table, to learn its types."""
        relation = scope.relation(f"SELECT * FROM {sql}")
        return cls(sql, dict(zip(relation.columns, relation.types, strict=True)))

    def empty_columns(self, scope: Scope, names: Sequence[str]) -> tuple[list[str], bool]:
        """Those of some columns that hold only nulls and NaN, and whether there are any rows."""
        if not names:
            return [], True
        counts = "".join(
            f", count({identifier(name)})"
            + (f" FILTER (NOT isnan({identifier(name)}))" * (self.types[name].id in values.FLOATS))
            for name in names
        )
        total, *present = scope.relation(f"SELECT count(*){counts} FROM {self.sql}").fetchall()[0]
        return [name for name, count in zip(names, present, strict=True) if not count], total > 0


@dataclass(frozen=True)
class Source:
    """A source whose arguments are checked.

    Attributes:
        alias: the name that qualifies its columns.
        interval_options: `level` and `target`, where they are given.
        rows: its table. For `onto`, the donors'.
        recipients: the second table of `onto`.
        joined: for each column that a join added to `rows`, the table's own that decide its value.
    """

    scope: Scope
    alias: str
    options: Options
    interval_options: Mapping[str, object]
    rows: Rows
    recipients: Rows | None = None
    joined: Mapping[str, frozenset[str]] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        """The columns that a query can read."""
        return list(self.rows.types | (self.recipients.types if self.recipients else {}))

    @property
    def intervals(self) -> Intervals:
        """What its intervals are to cover."""
        return planning.read_intervals(self.options, **self.interval_options)

    def with_joined_as_own(self) -> "Source":
        """For a model, which then matches on a joined column, and not on its unmatched key."""
        options = self.options
        special = {*options.columns, *options.recipient_only}
        joined = {
            name: read
            for name, read in self.joined.items()
            if read & special or read <= {*options.on, *options.exact}
        }
        return replace(self, joined=joined)

    def stacked(self, read: Collection[str]) -> "Source":
        """For `onto`: both tables as one. Any of `read` that is empty in the second is missing."""
        if self.recipients is None:
            return self
        options, donors, recipients = self.options, self.rows, self.recipients
        matched = {*options.on, *options.roles}
        shared = [
            name
            for name in donors.types
            if name in recipients.types and (name in read or name in matched)
        ]
        differing = [n for n in shared if _alike(donors.types[n]) != _alike(recipients.types[n])]
        asked = [name for name in shared if name not in matched or name in differing]
        empty, has_rows = recipients.empty_columns(self.scope, asked)
        for name in differing:
            if name not in empty:
                raise InputError(
                    f"{name!r} is {donors.types[name]} in the donors' table and "
                    f"{recipients.types[name]} in the recipients'. Cast one of them in a CTE."
                )

        def item(name: str, rows: Rows) -> str:
            types = [donors.types[name], recipients.types[name]] if name in shared else []
            if len(set(map(str, types))) < 2 or not _loses_digits(types) or name in empty:
                return identifier(name)
            # Through its text, a FLOAT's 0.1 becomes the DOUBLE's 0.1.
            middle = "VARCHAR" if rows.types[name].id == "float" else "DOUBLE"
            return f"CAST(CAST({identifier(name)} AS {middle}) AS DOUBLE) AS {identifier(name)}"

        def side(rows: Rows, left_out: Collection[str], is_recipient: bool) -> str:
            items = [item(name, rows) for name in rows.types if name not in left_out]
            if options.weight is not None and options.weight not in rows.types:
                items.append(f"CAST(1 AS UTINYINT) AS {identifier(options.weight)}")
            items += [
                f"true AS {identifier(n)}" for n in options.applies_columns if n not in rows.types
            ]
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


def _loses_digits(types: list[DuckDBPyType]) -> bool:
    """Whether DuckDB would stack two different types of number in one that is coarser."""
    decimals = [values.children(each) for each in types if each.id == "decimal"]
    whole_digits = [each["precision"] - each["scale"] for each in decimals]
    is_too_wide = len(decimals) == 2 and max(whole_digits) + max(d["scale"] for d in decimals) > 38
    return is_too_wide or any(each.id == "float" for each in types)


def _alike(sql_type: DuckDBPyType) -> Collection[str]:
    """The types with which one can be stacked, with no change of meaning."""
    # A time with no zone would be read in the connection's, which may not be its own.
    families = (values.NUMBERS | {"boolean"}, values.LOCAL_INSTANTS, values.TEXTS)
    return next((family for family in families if sql_type.id in family), {sql_type.id})
