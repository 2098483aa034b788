"""One statement's use of a connection: its parser, its parameters and the caller's variables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, partial
from typing import Any, TypeVar, cast

import duckdb

from nnquery._duckdb import compat, syntax
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.syntax import Node
from nnquery._errors import InputError, UnsupportedQueryError, listing

T = TypeVar("T")
Params = Sequence[object] | Mapping[str, object] | None

# DuckDB looks for data frames in the variables of the frame that calls it. Running this code
# gives it a frame that holds the user's variables and none of ours.
_RUN = compile("__nnw_call()", "<nnquery>", "eval")
_SETTINGS = (
    "current_setting('threads')",
    "current_setting('enable_external_access') AND current_setting('python_enable_replacements')",
)


def run_as_caller(
    connection: duckdb.DuckDBPyConnection, query: str, params: Params, namespace: Mapping[str, Any]
) -> duckdb.DuckDBPyRelation:
    """`connection.sql`, as if called where `namespace` holds the variables."""
    return _called_among(namespace, partial(connection.sql, query, params=params))


def _called_among(namespace: Mapping[str, Any], call: "partial[T]") -> T:
    """Call one of DuckDB's methods. A `partial`, unlike a lambda, has no frame of its own."""
    return cast(T, eval(_RUN, dict(namespace), {"__nnw_call": call}))


def parameter_values(statement: duckdb.Statement, params: Params) -> dict[str, object]:
    """The value of each parameter, by its folded name. That of a `?` is its number."""
    if isinstance(params, str | bytes) or not isinstance(params, Iterable | None):
        raise InputError(f"`params` is a list for `?` or a dict for `$name`, not {params!r}.")
    listed = () if params is None else params
    given = listed.items() if isinstance(listed, Mapping) else enumerate(listed, 1)
    values = {syntax.fold(str(name)): value for name, value in given}
    wanted = set(map(syntax.fold, statement.named_parameters))
    if wanted != set(values):
        raise InputError(
            f"The statement's parameters are {_show(wanted)}, and `params` gives "
            f"{_show(set(values))}. Pass a list for `?` and a dict for `$name`."
        )
    return values


def _show(names: set[str]) -> str:
    return listing((f"${name}" for name in sorted(names)), most=12) or "none"


class Session:
    """Parses, prints and binds the queries that one statement needs.

    Any error aborts the user's open transaction, even one of binding. So nothing here finds out
    by failing: `plan` asks the binder without that risk.
    """

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        params: Mapping[str, object],
        namespace: Mapping[str, Any],
    ) -> None:
        self.connection = connection
        self.variables = dict(namespace)
        self._params = params
        self._held = 0
        self._values: dict[str, str] = {}
        self._drawn: dict[str, str] = {}

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Give every query the same rows and the same `now()`, as one statement would have."""
        ids = {self.connection.execute("SELECT txid_current()").fetchall()[0] for _ in range(2)}
        if len(ids) == 1:  # The user's own transaction does that.
            yield
            return
        self.connection.execute("BEGIN")
        try:
            yield
        finally:
            self.connection.execute("ROLLBACK")

    def parse(self, query: str) -> Node | None:
        """The tree of one SELECT statement; None for any other text."""
        return compat.tree_of(self.value(compat.parsing(query)))

    def template(self, query: str) -> Node:
        """The tree of a SELECT that we wrote."""
        node = self.parse(query)
        if node is None:
            raise UnsupportedQueryError(f"DuckDB cannot parse this part of the rewrite: {query}")
        return node

    def expression(self, sql: str, /, **parts: Node) -> Node:
        """The tree of an expression that we wrote, with `parts` in place of those columns."""

        def filled(node: Node) -> Node:
            if node["class"] == "COLUMN_REF":
                return syntax.aliased(parts.get(".".join(node["column_names"]), node), "")
            return syntax.mapped(node, filled)

        return filled(self.template(f"SELECT {sql}")["select_list"][0])

    def table(self, source: str) -> Node:
        """The tree of what follows FROM."""
        node: Node = self.template(f"FROM {source}")["from_table"]
        return node

    def print(self, query: Node) -> str:
        """A query's SQL."""
        return self.value(compat.printing(query))

    def print_expressions(self, nodes: Iterable[Node], *, as_written: bool = False) -> list[str]:
        """Each expression's SQL. `as_written` gives its subqueries, and not the rows they gave."""
        queries = (syntax.select([syntax.aliased(node, "")]) for node in nodes)
        printed = self.values(compat.printing(query, as_written=as_written) for query in queries)
        return [sql.removeprefix("SELECT ") for sql in printed]

    def print_expression(self, node: Node) -> str:
        """An expression's SQL, which is also the name that DuckDB gives its column."""
        return self.print_expressions([node])[0]

    def definitions(self, name: str) -> list[str]:
        """The SQL of each view, and of each relation in a variable, that has this folded name."""
        relations = self.variables_called(name, duckdb.DuckDBPyRelation)
        return [*self._views.get(name, ()), *(relation.sql_query() for relation in relations)]

    def variables_called(self, name: str, of_type: type) -> list[Any]:
        """The caller's variables of one type that have this folded name."""
        typed = ((k, value) for k, value in self.variables.items() if isinstance(value, of_type))
        return [value for k, value in typed if syntax.fold(k) == name and "__nnw_" not in k]

    def is_stored(self, name: str) -> bool:
        """Whether a table's name is neither a view's nor a variable's."""
        return name not in self.variables and syntax.fold(name) not in self._views

    @cached_property
    def _views(self) -> dict[str, list[str]]:
        views: dict[str, list[str]] = {}
        query = "SELECT view_name, sql FROM duckdb_views() WHERE NOT internal"
        for name, sql in self.connection.execute(query).fetchall():
            views.setdefault(syntax.fold(name), []).append(sql or "")
        return views

    def drawn(self, query: str) -> str:
        """The name of a table with a query's rows. The statement runs each query once."""
        if query not in self._drawn:
            self._drawn[query] = self.hold(self.relation(query).materialize())
        return self._drawn[query]

    def plans(self, queries: Iterable[str]) -> list[str]:
        """Each query's bound plan or its error, as JSON. Data frames are out of its sight."""
        return self.values(map(compat.planning, queries))

    def plan(self, query: str) -> str:
        """A query's bound plan or its error."""
        return self.plans([query])[0]

    def lacks_table(self, *path: str) -> bool:
        """Whether the catalog has no table or view of a name, which may be qualified."""
        return compat.lacks(self.plan(f"FROM {'.'.join(map(identifier, path))}"), path[-1])

    def relation(self, query: str) -> duckdb.DuckDBPyRelation:
        """A bound query, given those parameters of the statement that it has."""
        params = None
        if self._params:
            names = self.connection.extract_statements(query)[0].named_parameters
            params = {name: self._params[syntax.fold(name)] for name in names} or None
        return run_as_caller(self.connection, query, params, self.variables)

    def string(self, node: Node) -> str | None:
        """The text, if an expression is a literal string or a parameter that is given one."""
        is_parameter = node["class"] == "PARAMETER"
        given = self._params.get(syntax.fold(node["identifier"])) if is_parameter else _text(node)
        return given if isinstance(given, str) else None

    def hold(self, table: object, name: str | None = None) -> str:
        """The name by which queries read a table in memory. A relation keeps what it reads."""
        if self.values(_SETTINGS)[1] != "True":
            raise UnsupportedQueryError(
                "nnquery hands its results to DuckDB as Arrow tables, which this connection "
                "forbids. Use one with `enable_external_access` and `python_enable_replacements`."
            )
        if name is None:
            self._held += 1
            name = f"__nnw_table_{self._held}"
        self.variables[name] = table
        return name

    @property
    def threads(self) -> int:
        """DuckDB's thread limit."""
        return int(self.values(_SETTINGS)[0])

    def values(self, expressions: Iterable[str]) -> list[str]:
        """Constant expressions' values, as text. Those not yet known cost one query together."""
        wanted = list(expressions)
        if new := [sql for sql in dict.fromkeys(wanted) if sql not in self._values]:
            items = ", ".join(f"{sql} AS value" for sql in new)
            execute = partial(self.connection.execute, f"SELECT {items}")
            row = _called_among({}, execute).fetchall()[0]
            self._values.update(zip(new, map(str, row), strict=True))
        return [self._values[sql] for sql in wanted]

    def value(self, expression: str) -> str:
        """A constant expression's value, as text."""
        return self.values([expression])[0]


@dataclass(frozen=True)
class Scope:
    """A place in a statement, from which parts can be run alone with the CTEs seen there.

    Attributes:
        levels: the entries of each enclosing WITH clause, the outermost first.
        recursive: the CTEs whose own definition holds this place.
    """

    session: Session
    levels: tuple[tuple[Node, ...], ...] = ()
    recursive: frozenset[str] = frozenset()

    def inside(self, ctes: Sequence[Node]) -> "Scope":
        """The scope under a further WITH clause."""
        if not ctes:
            return self
        shadowed = {syntax.fold(cte["key"]) for cte in ctes}
        return Scope(self.session, (*self.levels, tuple(ctes)), self.recursive - shadowed)

    def before(self, cte: Node) -> "Scope":
        """The scope in which one of these CTEs is defined."""
        depth, position = next(
            (depth, position)
            for depth, level in enumerate(self.levels)
            for position, each in enumerate(level)
            if each is cte
        )
        return Scope(self.session, self.levels[:depth]).inside(self.levels[depth][:position])

    def joined(self, other: "Scope") -> "Scope":
        """This scope, and inside it the CTEs that only another has."""
        known, scope = {id(cte) for level in self.levels for cte in level}, self
        for level in other.levels:
            scope = scope.inside([cte for cte in level if id(cte) not in known])
        return scope

    def plain(self) -> "Scope":
        """The scope as DuckDB sees it, with no CTE that gives a source's rows."""
        levels = (tuple(cte for cte in level if syntax.STAGE not in cte) for level in self.levels)
        return Scope(self.session, tuple(filter(None, levels)), self.recursive)

    def cte(self, name: str) -> Node | None:
        """The finished CTE that a name means here, if any."""
        name = syntax.fold(name)
        found = [cte for level in self.levels for cte in level if syntax.fold(cte["key"]) == name]
        return found[-1] if found and name not in self.recursive else None

    def standalone(self, query: str | Node) -> str:
        """The SQL of a query together with the CTEs that it may read."""
        if isinstance(query, str) and not self.levels:
            return query
        node = self.session.template(query) if isinstance(query, str) else query
        for level in reversed(self.plain().levels):
            if node["cte_map"]["map"]:
                node = syntax.select([syntax.star()], syntax.derived_table(node))
            node = {**node, "cte_map": {"map": list(level)}}
        return self.session.print(node)

    def relation(self, query: str | Node) -> duckdb.DuckDBPyRelation:
        """A query, bound here."""
        return self.session.relation(self.standalone(query))

    def drawn(self, query: str | Node) -> str:
        """The name of a table with the rows that a query gives here."""
        return self.session.drawn(self.standalone(query))

    def constants(self, nodes: list[Node]) -> tuple[Any, ...]:
        """The values of expressions that read no column."""
        texts = tuple(map(_text, nodes))
        if None not in texts:
            return texts
        return tuple(map(_with_floats, self.relation(syntax.select(nodes)).fetchall()[0]))


def _with_floats(value: Any) -> Any:
    """DuckDB reads 0.5 as a decimal."""
    if isinstance(value, dict):
        return {name: _with_floats(field) for name, field in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_floats, value))
    return float(value) if isinstance(value, Decimal) else value


def _text(node: Node) -> str | list[Any] | None:
    """A literal string or list of strings, which most arguments are, needs no query."""
    if syntax.function_name(node) == "list_value":
        items = list(map(_text, syntax.arguments(node)))
        return None if None in items else items
    found = node.get("literal", {})
    return str(found["text"]) if found.get("kind") == "STRING" else None
