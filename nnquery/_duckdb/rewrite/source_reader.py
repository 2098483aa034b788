"""Reads the call of a source: its tables, its columns and its options."""

import os
from dataclasses import replace
from functools import partial

from nnquery._duckdb import syntax
from nnquery._duckdb.files import ReaderOptions, file_source, is_file
from nnquery._duckdb.names import spelling, spelt
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.rewrite.selection import unusable_columns
from nnquery._duckdb.rewrite.sources import PLANNER_SOURCES, SOURCES, Rows, Source
from nnquery._duckdb.session import Scope, Session
from nnquery._duckdb.syntax import Node, fold
from nnquery._errors import InputError, UnsupportedQueryError, suggest
from nnquery._planning import options as planning
from nnquery._planning.design import COLUMN_FIELDS
from nnquery._planning.selection import with_everything


class SourceReader:
    """Opens the sources of one statement."""

    def __init__(self, reader_options: ReaderOptions | None) -> None:
        self._reader_options = reader_options
        self._files: dict[str, str] = {}

    def open(self, table: Node, scope: Scope) -> Source:
        """The source that a table reference calls."""
        name = fold(table["function"]["function_name"])
        source = SOURCES[name]
        positional, given = self._arguments(name, table["function"], scope)
        given["on"] = positional[2]
        interval_options: dict[str, object] = {
            option: given.pop(option)
            for option in ("level", "target")
            if option in given and name in PLANNER_SOURCES
        }
        rows, recipients = self._table(positional[0], scope), None
        if source == "onto":
            second = self._table(positional[1], scope)
            types = {spelling(column, rows.types): found for column, found in second.types.items()}
            recipients = replace(second, types=types)
        columns = [*rows.types, *(recipients.types if recipients else ())]
        for option in (*planning.COLUMN_OPTIONS, "applies"):
            given[option] = spelt(given.get(option), columns)
        for option in set(planning.DESIGN_OPTIONS).intersection(given):
            given[option] = _design_fields(given[option], columns)
        offered = [name for name in rows.types if name in (recipients or rows).types]
        unusable = partial(unusable_columns, scope, rows, recipients)
        given["on"] = with_everything(given["on"], offered, unusable)
        if recipients is None:
            options = planning.read_options(source, spelt(positional[1], columns), given, columns)
        else:
            options = planning.read_onto_options(given, rows.types, recipients.types)
        planning.read_intervals(options, **interval_options)
        return Source(scope, table["alias"] or name, options, interval_options, rows, recipients)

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
            position: Rows.of(scope, scope.session.print_expression(nodes[position]))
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
        found = [subqueries.get(position, value) for position, value in enumerate(constants)]
        return found[:3], dict(zip(labels[3:], found[3:], strict=True))

    def _table(self, name: object, scope: Scope) -> Rows:
        if isinstance(name, Rows):
            return name
        if not isinstance(name, str) or not name:
            raise InputError(
                f"A source takes the name of a table, view, CTE, data frame or file, not {name!r}."
            )
        sql = self._reference(name, scope)
        is_variable = name in scope.session.variables and not scope.cte(name)
        # A table or a view comes before a variable of its name.
        is_variable = is_variable and scope.session.lacks_table(name)
        return replace(Rows.of(scope, sql), is_foreign=is_variable or sql in self._files.values())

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
        if os.path.isdir(name):
            return self.file(name, scope)
        tables = session.connection.execute("SELECT name FROM (SHOW ALL TABLES)").fetchall()
        known = [row[0] for row in tables] + [cte["key"] for level in scope.levels for cte in level]
        hint = suggest(name, known) if known else "Check that the connection is the right one."
        if "/" in name or os.path.exists(name):
            hint = "The name of a file, or a pattern, ends in its format, such as .csv or .parquet."
        raise InputError(f"There is no table, view, CTE or data frame {name!r}. {hint}")

    def _is_known(self, path: list[str], scope: Scope) -> bool:
        if len(path) == 1 and fold(path[0]) in scope.recursive:
            raise UnsupportedQueryError(
                f"A source cannot read the recursive CTE {path[0]!r} from inside it. Query the "
                "finished CTE instead."
            )
        if len(path) == 1 and (scope.cte(path[0]) or path[0] in scope.session.variables):
            return True
        if is_file(".".join(path)):
            # Binding it would open the file.
            return False
        return not scope.session.lacks_table(*path)


def _design_fields(given: object, columns: list[str]) -> object:
    """A design's struct, with its columns in the table's case."""
    if not isinstance(given, dict):
        return given
    fields = {fold(str(name)): value for name, value in given.items()}
    return {n: spelt(v, columns) if n in COLUMN_FIELDS else v for n, v in fields.items()}


def _names_as_text(node: Node, session: Session) -> Node:
    """As in DuckDB's own table functions, a bare name is a string, alone or in a list."""
    if node["class"] == "COLUMN_REF":
        return syntax.constant(".".join(node["column_names"]))
    function = syntax.function_name(node) or ""
    if function in ("list_value", "row", "struct_pack") or node["type"] == "ARRAY_CONSTRUCTOR":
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
