"""Reads the call of a source: its tables, its columns and its options."""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from decimal import Decimal

from duckdb.sqltypes import DuckDBPyType

from nnquery._duckdb import syntax, values
from nnquery._duckdb.files import ReaderOptions, file_source, is_file
from nnquery._duckdb.names import spelling
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.session import Scope, Session
from nnquery._duckdb.syntax import Node, fold
from nnquery._duckdb.table import IS_RECIPIENT, DuckTable
from nnquery._errors import InputError, UnsupportedQueryError, suggest
from nnquery._planning import options as planning
from nnquery._planning.options import Intervals, Options

# The sources that only an aggregation may read, and those that are ordinary tables.
PLANNER_SOURCES: dict[str, planning.Source] = {
    "nnw_missing": "missing",
    "nnw_all_rows": "all_rows",
    "nnw_onto": "onto",
}
TABLE_SOURCES: dict[str, planning.Source] = {"nnw_weights": "weights", "nnw_diagnose": "missing"}
SOURCES = PLANNER_SOURCES | TABLE_SOURCES

_COLUMN_OPTIONS = ("on", "exact", "weight")


def source_called(table: Node) -> str | None:
    """The name of our source, if a table reference calls one."""
    name = syntax.function_name(table["function"]) if table["type"] == "TABLE_FUNCTION" else None
    return name if name in SOURCES else None


@dataclass(frozen=True)
class Rows:
    """A table that a source names: the SQL to put after FROM, and each column's type."""

    sql: str
    types: dict[str, DuckDBPyType]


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
        return replace(self, options=options, rows=_rows(self.scope, sql), recipients=None)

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
    kinds = (values.NUMBERS | {"boolean"}, values.INSTANTS, values.TEXTS)
    return next((kind for kind in kinds if sql_type.id in kind), {sql_type.id})


def _rows(scope: Scope, sql: str) -> Rows:
    relation = scope.relation(f"SELECT * FROM {sql}")
    return Rows(sql, dict(zip(relation.columns, relation.types, strict=True)))


class SourceReader:
    """Opens the sources of one statement."""

    def __init__(self, reader_options: ReaderOptions | None) -> None:
        self._reader_options = reader_options
        self._files: dict[str, str] = {}

    def open(self, table: Node, scope: Scope) -> Source:
        """The source that a table reference calls."""
        name = fold(table["function"]["function_name"])
        kind = SOURCES[name]
        positional, given = self._arguments(name, table["function"], scope)
        given["on"] = positional[2]
        interval_options = {
            option: given.pop(option)
            for option in ("level", "target")
            if option in given and name in PLANNER_SOURCES
        }
        rows, recipients = self._table(positional[0], scope), None
        if kind == "onto":
            second = self._table(positional[1], scope)
            types = {spelling(column, rows.types): found for column, found in second.types.items()}
            recipients = Rows(second.sql, types)
        columns = [*rows.types, *(recipients.types if recipients else ())]
        for option in _COLUMN_OPTIONS:
            given[option] = _spelt(given.get(option), columns)
        if recipients is None:
            options = planning.read_options(kind, _spelt(positional[1], columns), given, columns)
        else:
            options = planning.read_onto_options(given, rows.types, recipients.types)
        intervals = planning.read_intervals(options, **interval_options)
        return Source(scope, table["alias"] or name, options, intervals, rows, recipients)

    def file(self, path: str, scope: Scope) -> str:
        """The SQL that reads a file, which is checked once for the statement."""
        if path not in self._files:
            self._files[path] = file_source(scope.session.connection, path, self._reader_options)
        return self._files[path]

    def _arguments(
        self, name: str, call: Node, scope: Scope
    ) -> tuple[list[object], dict[str, object]]:
        """The three positional values and the named ones. A subquery for a table becomes `Rows`."""
        labels = [fold(argument["name"]) for argument in call["arguments"]]
        if labels[:3] != [""] * 3 or "" in labels[3:] or "on" in labels:
            first = "'donors', 'recipients'" if name == "nnw_onto" else "'table', 'column'"
            raise InputError(
                f"`{name}` takes three arguments by position, and the rest by name, with `:=`: "
                f"{name}({first}, ['x', 'z'], k := 3). With nothing in the list, give `exact`."
            )
        for label in labels[3:]:
            if labels.count(label) > 1:
                raise InputError(f"`{name}` is given `{label}` twice. Keep one.")
        nodes = syntax.arguments(call)
        subqueries = {
            position: _rows(scope, scope.session.print_expression(nodes[position]))
            for position in range(2 if name == "nnw_onto" else 1)
            if nodes[position].get("subquery_type") == "SCALAR"
        }
        constants = scope.constants(
            [
                syntax.constant(0)
                if position in subqueries
                else _names_as_text(node, scope.session)
                for position, node in enumerate(nodes)
            ]
        )
        found = [
            subqueries.get(position, float(value) if isinstance(value, Decimal) else value)
            for position, value in enumerate(constants)
        ]
        return found[:3], dict(zip(labels[3:], found[3:], strict=True))

    def _table(self, name: object, scope: Scope) -> Rows:
        if isinstance(name, Rows):
            return name
        if not isinstance(name, str) or not name:
            raise InputError(
                f"A source takes the name of a table, view, CTE, data frame or file, not {name!r}."
            )
        return _rows(scope, self._reference(name, scope))

    def _reference(self, name: str, scope: Scope) -> str:
        """The SQL for a name. It is first taken whole, and only then as `schema.table`."""
        session = scope.session
        if self._is_known([name], scope):
            return identifier(name)
        if is_file(name):
            return self.file(name, scope)
        query = session.parse(f"FROM {name}")
        table = query["from_table"] if query and query["type"] == "SELECT_NODE" else {}
        if table.get("type") == "BASE_TABLE":
            path = table["qualified_name"]["path"]
            sql = ".".join(map(identifier, path))
            if query == session.parse(f"FROM {sql}") and self._is_known(path, scope):
                return sql
        tables = session.connection.execute("SELECT name FROM (SHOW ALL TABLES)").fetchall()
        known = [row[0] for row in tables] + [cte["key"] for level in scope.levels for cte in level]
        hint = suggest(name, known) if known else "Check that the connection is the right one."
        raise InputError(f"There is no table, view, CTE or data frame {name!r}. {hint}")

    def _is_known(self, path: list[str], scope: Scope) -> bool:
        if len(path) == 1 and fold(path[0]) in scope.recursive:
            raise UnsupportedQueryError(
                f"A source cannot read the recursive CTE {path[0]!r} from inside it. Query the "
                "finished CTE instead."
            )
        if len(path) == 1 and (scope.has_cte(path[0]) or path[0] in scope.session.variables):
            return True
        if is_file(".".join(path)):
            # Binding it would open the file.
            return False
        answer = json.loads(scope.session.plan(f"FROM {'.'.join(map(identifier, path))}"))
        return not (answer.get("error_type") == "catalog" and path[-1] in answer["error_message"])


def _names_as_text(node: Node, session: Session) -> Node:
    """As in DuckDB's own table functions, a bare name is a string, alone or in a list."""
    if node["class"] == "COLUMN_REF":
        return syntax.constant(".".join(node["column_names"]))
    function = syntax.function_name(node) or ""
    if function in ("list_value", "row") or node["type"] == "ARRAY_CONSTRUCTOR":
        return syntax.mapped(node, lambda item: _names_as_text(item, session))
    if function.startswith("read_"):
        raise InputError(
            f"Give a source a table function as a subquery: (FROM {function}(...)), in brackets."
        )
    # Otherwise lower(name) would come out as 'name', and match on the column as it is.
    parts = list(syntax.walk(node))
    has_lambda = any(part["class"] == "LAMBDA" for part in parts)
    if not has_lambda and any(part["class"] in ("COLUMN_REF", "STAR") for part in parts):
        raise InputError(
            f"A source takes the names of columns, not `{session.print_expression(node)}`. "
            "Compute an expression in a CTE first, and give its name."
        )
    return node


def _spelt(given: object, columns: list[str]) -> object:
    if isinstance(given, list | tuple):
        return [_spelt(name, columns) for name in given]
    return spelling(given, columns) if isinstance(given, str) else given
