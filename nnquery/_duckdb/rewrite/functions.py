"""Finds the aggregates among the functions that a query calls, those inside macros too."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

from nnquery._duckdb import compat, names, syntax
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.session import Session
from nnquery._duckdb.syntax import Node, fold
from nnquery._duckdb.udf.macros import COMPANIONS
from nnquery._errors import UnsupportedQueryError

INTERVAL_FUNCTIONS = {"nnw_se": "se", "nnw_low": "low", "nnw_high": "high"}

_MACRO_DEPTH = 50


class _Kind(Enum):
    SCALAR = auto()
    MACRO = auto()
    AGGREGATE = auto()
    # A macro that may hold an aggregate, a window, `unnest` or a volatile function.
    SUSPECT = auto()


class _Macro(NamedTuple):
    name: str
    database: str
    schema: str
    is_in_path: bool
    is_built_in: bool
    parameters: list[str]
    parameter_types: list[str | None]
    body: str


class Functions:
    """The functions of one connection.

    Listing them takes DuckDB longer than all the rest of a rewrite. So the binder is asked about
    each one, and the list is read only for the body of a suspect macro.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._kinds: dict[str, _Kind] = {}

    def look_up(self, nodes: Iterable[Node]) -> None:
        """Ask about all the functions in some expressions at once, which is faster."""
        # One with a prefix may yet turn out to be a call on a column.
        plain = (n for n in syntax.walk(*nodes) if not n.get("schema"))
        self._session.plans(compat.with_filter(call) for call in map(_blank_call, plain) if call)

    def is_aggregate(self, node: Node) -> bool:
        """Whether a node is the call of an aggregate, with no OVER."""
        return self._kind(node) is _Kind.AGGREGATE

    def expand_macros(self, node: Node, missing: Collection[str], depth: int = 0) -> Node:
        """A resolved expression, with each macro that hides an aggregate replaced by its body.

        So is one that mixes own and borrowed values, if it can be, for the planner to split.
        """
        node = syntax.mapped(node, lambda operand: self.expand_macros(operand, missing, depth))
        if self._kind(node) is _Kind.MACRO:
            read = names.columns_read(node)
            if len(read) > 1 and any(name in missing for name in read):
                with suppress(UnsupportedQueryError):
                    if not (macro := self._macro(node)).is_built_in:
                        return self._body(node, macro, missing, depth)
        if self._kind(node) is not _Kind.SUSPECT:
            return node
        if syntax.function_name(node) in COMPANIONS:
            raise UnsupportedQueryError(
                f"`{names.display(self._session, node)}` is for the table nnw_weights(...). Here, "
                "plain aggregates such as avg are weighted; survey weights go in `weight :=`."
            )
        macro = self._macro(node)
        if depth > _MACRO_DEPTH:
            raise self._refusal(node, "it calls itself")
        return self._body(node, macro, missing, depth) if self._aggregates(macro, depth) else node

    def _body(self, node: Node, macro: _Macro, missing: Collection[str], depth: int) -> Node:
        given = dict(zip(map(fold, macro.parameters), syntax.arguments(node), strict=False))
        named = {
            fold(each["name"]): each["expression"] for each in node["arguments"] if each["name"]
        }
        given = dict(list(given.items())[: len(node["arguments"]) - len(named)]) | named
        for name, sql_type in zip(map(fold, macro.parameters), macro.parameter_types, strict=False):
            if sql_type and name in given:
                given[name] = self._session.expression(f"CAST(a AS {sql_type})", a=given[name])
        body = self._session.template(f"SELECT {macro.body}")["select_list"][0]
        body = names.resolve(
            _testing_values(body),
            lambda parts: (given[fold(parts[0])], parts[1:]) if fold(parts[0]) in given else None,
        )
        body = self.expand_macros(body, missing, depth + 1)
        if any(part["class"] == "SUBQUERY" for part in syntax.walk(body)):
            raise self._refusal(node, "it holds both an aggregate and a subquery")
        if set(given) != set(map(fold, macro.parameters)):
            raise self._refusal(node, "a parameter is left to its default")
        if node["filter"] or node["distinct"] or node["order_bys"]["orders"]:
            raise self._refusal(node, "a macro takes no FILTER, DISTINCT or ORDER BY")
        for part in () if macro.is_built_in else syntax.walk(body):
            test = names.null_test({**part, names.TESTS_VALUE: False})
            if part.get(names.TESTS_VALUE) and test and test.column in missing:
                raise self._refusal(
                    node,
                    f"its null test of {test.column!r} could mean the row or the borrowed value",
                )
        return syntax.aliased(body, node["alias"])

    def _aggregates(self, macro: _Macro, depth: int) -> bool:
        """Whether the macro's own body, apart from any argument, holds what made it suspect."""
        body = self._session.template(f"SELECT {macro.body}")["select_list"][0]
        parameters = set(map(fold, macro.parameters))
        body = names.resolve(
            body,
            lambda parts: (syntax.column(*parts), []) if fold(parts[0]) in parameters else None,
        )
        parts = syntax.walk(self.expand_macros(body, (), depth + 1))
        return any(
            part["class"] == "WINDOW"
            or self.is_aggregate(part)
            or syntax.function_name(part) in names.VOLATILE | names.UNNESTING
            for part in parts
        )

    def _kind(self, node: Node) -> _Kind:
        call = _blank_call(node)
        if call is None:
            return _Kind.SCALAR
        if call not in self._kinds:
            self._kinds[call] = self._ask_binder(call)
        return self._kinds[call]

    def _ask_binder(self, call: str) -> _Kind:
        found = compat.function_type(self._session.plan(compat.with_filter(call)))
        if found != "macro":
            return _Kind.SCALAR if found == "scalar" else _Kind.AGGREGATE
        is_plain = compat.is_row_wise(self._session.plan(call), but=names.VOLATILE)
        return _Kind.MACRO if is_plain else _Kind.SUSPECT

    def _macro(self, call: Node) -> _Macro:
        *prefix, name = map(fold, call["qualified_name"]["path"])
        found = [
            macro
            for macro in self._macros
            if fold(macro.name) == name
            and (set(prefix) <= {fold(macro.database), fold(macro.schema)})
            and (prefix or macro.is_in_path)
        ]
        found = [macro for macro in found if not macro.is_built_in] or found
        if len({(macro.database, macro.schema) for macro in found}) == 1 and len(found) > 1:
            found = [macro for macro in found if len(macro.parameters) == len(call["arguments"])]
        if len(found) != 1:
            raise self._refusal(call, "several macros have that name")
        return found[0]

    def macro_bodies(self, name: str) -> list[str]:
        """The SQL of each macro, for a value or a table, that has this folded name."""
        return [
            row[-1] for kind, _, *row in self._listed if "macro" in kind and fold(row[0]) == name
        ]

    @cached_property
    def scalars(self) -> dict[str, str]:
        """The stability that each scalar function declares, by its folded name."""
        return {fold(row[2]): row[1] for row in self._listed if row[0] == "scalar"}

    @cached_property
    def _macros(self) -> list[_Macro]:
        return [_Macro(*row[2:]) for row in self._listed if row[0] == "macro"]

    @cached_property
    def _listed(self) -> list[tuple[Any, ...]]:
        return self._session.connection.execute(
            "SELECT function_type, stability, function_name, database_name, schema_name, "
            "in_search_path(database_name, schema_name), internal, parameters, parameter_types, "
            "macro_definition FROM duckdb_functions()"
        ).fetchall()

    def _refusal(self, call: Node, reason: str) -> UnsupportedQueryError:
        return UnsupportedQueryError(
            f"The macro in `{names.display(self._session, call)}` cannot be weighted: {reason}. "
            "Write out its body in the query."
        )


def _blank_call(node: Node) -> str | None:
    """A query that calls a node's function on nulls; None if it is no function of DuckDB's."""
    name = syntax.function_name(node)
    if name is None or node["is_operator"] or name in INTERVAL_FUNCTIONS:
        return None
    function = ".".join(map(identifier, node["qualified_name"]["path"]))
    return f"SELECT {function}({', '.join(['NULL'] * len(node['arguments']))})"


def _testing_values(node: Node) -> Node:
    """`weighted_avg` tests its argument for null, and does not mean "is a recipient" by it."""
    node = syntax.mapped(node, _testing_values)
    is_test = "NULL" in node["type"] or "DISTINCT_FROM" in node["type"]
    return {**node, names.TESTS_VALUE: True} if is_test else node
