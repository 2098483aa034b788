"""What the rewriter needs of DuckDB beyond its documented interface, and a check that it holds.

That is the shape of the parse tree, which `syntax` builds and walks and `rewrite` reads, and the
wording of some of the binder's errors.
"""

import json
from collections.abc import Callable
from typing import Any, Literal

import duckdb

from nnquery._duckdb import syntax
from nnquery._duckdb.quoting import literal
from nnquery._duckdb.syntax import Node
from nnquery._errors import InputError, UnsupportedQueryError

_MAJOR = int(duckdb.__version__.partition(".")[0])
HAS_PARSE_TREE = _MAJOR >= 2
# Under `arrow_lossless_conversion`, it packs a struct's Booleans as bits but declares them bytes.
GARBLES_LOSSLESS_BOOLEANS = _MAJOR < 2

# Evaluates constant expressions, and gives their values as text.
Evaluate = Callable[[list[str]], list[str]]

_A, _B, _ONE = syntax.column("a"), syntax.column("b"), syntax.constant(1)
_ROW = syntax.select([_ONE])
_NO_ORDER: Node = {"type": "ORDER_MODIFIER", "orders": []}
_CALL = {
    "class": "FUNCTION", "type": "FUNCTION", "alias": "", "function_name": "f", "schema": "",
    "catalog": "", "qualified_name": {"path": ["f"]}, "arguments": [{"name": "", "expression": _A}],
    "filter": None, "order_bys": _NO_ORDER, "distinct": False, "is_operator": False,
    "export_state": False,
    **({} if duckdb.__version__ == "2.0.0" else {"is_legacy_function_call": False}),
}  # fmt: skip
_TABLE = {"type": "BASE_TABLE", "alias": "", "sample": None, "qualified_name": {"path": ["t"]}}
_TABLE_FUNCTION: Node = {
    "type": "TABLE_FUNCTION", "alias": "", "sample": None, "function": _CALL,
    "column_name_alias": [], "with_ordinality": "WITHOUT_ORDINALITY",
}  # fmt: skip
_JOIN = {
    "type": "JOIN", "alias": "", "sample": None, "left": _TABLE, "right": _TABLE_FUNCTION,
    "condition": None, "join_type": "INNER", "ref_type": "REGULAR", "using_columns": ["a"],
    "delim_flipped": False, "duplicate_eliminated_columns": [], "is_implicit": False,
    "ranking_expression": None, "nearest_count": 1, "nearest_order_type": "ASCENDING",
    "nearest_approx": False,
}  # fmt: skip
# These are taken apart, so a clause that a later version adds to one would be lost.
_TAKEN_APART = {n["type"]: n for n in (_ROW, _CALL, _TABLE_FUNCTION, _JOIN, syntax.star())}
_PLAIN = "SELECT * FROM t JOIN f(a) USING (a)"

# Queries, each with what its tree must hold.
_QUERIES: dict[str, Node] = {
    _PLAIN: syntax.select([syntax.star()], _JOIN),
    "FROM (SELECT 1)": {"from_table": syntax.derived_table(_ROW)},
    "FROM t ASOF LEFT JOIN t ON a": {
        "from_table": {"join_type": "LEFT", "ref_type": "ASOF", "condition": _A}
    },
    "FROM t NATURAL SEMI JOIN t": {"from_table": {"join_type": "SEMI", "ref_type": "NATURAL"}},
    "FROM t ANTI JOIN t ON a": {"from_table": {"join_type": "ANTI"}},
    "PIVOT t ON a IN (1) USING f(a) GROUP BY b": {
        "from_table": {
            "type": "PIVOT", "source": _TABLE, "aggregates": [_CALL], "groups": ["b"],
            "unpivot_names": [],
            "pivots": [{"pivot_expressions": [_A], "entries": [{"star_expr": _ONE}]}],
        }
    },
    "WITH t(a) AS (SELECT 1) SELECT a WHERE a GROUP BY ROLLUP (a) HAVING b QUALIFY b": {
        "cte_map": {"map": [{"key": "t", "value": {"aliases": ["a"], "query_node": _ROW}}]},
        "where_clause": _A, "group_expressions": [_A], "group_sets": [[], [0]], "having": _B,
        "qualify": _B,
    },
    "SELECT DISTINCT ON (a) a GROUP BY ALL ORDER BY b DESC": {
        "aggregate_handling": "FORCE_AGGREGATES",
        "modifiers": [
            {"type": "DISTINCT_MODIFIER", "distinct_on_targets": [_A]},
            {"type": "ORDER_MODIFIER", "orders": [{"type": "DESCENDING", "expression": _B}]},
        ],
    },
}  # fmt: skip
_EXPRESSIONS: dict[str, Node] = {
    "f(DISTINCT a) FILTER (b)": _CALL | {"distinct": True, "filter": _B},
    "a.f()": {"qualified_name": {"path": ["a", "f"]}, "arguments": []},
    "f(a) OVER ()": {"class": "WINDOW", "type": "WINDOW_AGGREGATE", "exclude_clause": "NO_OTHER"},
    "f(a) OVER (ROWS UNBOUNDED PRECEDING)": {"end": "CURRENT_ROW_ROWS"},
    "grouping(a)": {"type": "GROUPING_FUNCTION", "children": [_A]},
    "a IS NULL": syntax.operator("OPERATOR_IS_NULL", _A),
    "a IS NOT NULL": syntax.operator("OPERATOR_IS_NOT_NULL", _A),
    "a IS DISTINCT FROM NULL": syntax.comparison("DISTINCT_FROM", _A, syntax.null()),
    "a IS NOT DISTINCT FROM false": syntax.comparison("NOT_DISTINCT_FROM", _A, syntax.false()),
    "a = 'b' AND b": syntax.conjunction([syntax.comparison("EQUAL", _A, syntax.constant("b")), _B]),
    "a OR NOT b": {"type": "CONJUNCTION_OR", "children": [_A, syntax.operator("OPERATOR_NOT", _B)]},
    "ifnull(a, b)": syntax.operator("OPERATOR_COALESCE", _A, _B),
    "a::DOUBLE": syntax.cast(_A, "DOUBLE"),
    "CASE WHEN a THEN b END": {
        "class": "CASE", "type": "CASE_EXPR", "else_expr": syntax.null(),
        "case_checks": [{"when_expr": _A, "then_expr": _B}],
    },
    "(SELECT 1)": syntax.subquery(_ROW),
    "f(lambda a: b)": {
        "arguments": [{"expression": {"syntax_type": "LAMBDA_KEYWORD", "lhs": _A}}]
    },
}  # fmt: skip
_FUNCTIONS = {"abs": "scalar", "unnest": "scalar", "geomean": "macro", "sum": "aggregate"}
_NO_TABLE = "__nnw_no_such_table"

# The keys that this version adds to the nodes that are taken apart, with their plain values.
_added: dict[str, Node] = {}


def require_rewriter(evaluate: Evaluate) -> None:
    """Refuse a version of DuckDB whose trees or errors the rewriter would misread."""
    if not HAS_PARSE_TREE:
        raise UnsupportedQueryError(
            f"nnquery.sql, %%nnsql and the command need DuckDB 2.0 or later, and this is "
            f"{duckdb.__version__}. Upgrade it with `pip install -U duckdb`. This version can "
            "still use nnquery.register(con), and Polars can use `df.nnw`."
        )
    if list(evaluate(["current_setting('preserve_identifier_case')"])) == ["uppercase"]:
        raise UnsupportedQueryError(
            "nnquery cannot rewrite SQL under preserve_identifier_case = 'uppercase'. RESET that "
            "for this statement."
        )
    if not _added and (surprise := _first_surprise(evaluate)):
        raise _untested(f"it reads `{surprise}` in a way that is new")


def require_known_clauses(tree: Node) -> None:
    """Refuse a statement that uses a clause of a later version, which a rewrite could lose."""
    for node in syntax.dicts(tree):
        known = _TAKEN_APART.get(str(node.get("type")), node)
        for key in node.keys() - known.keys():
            if node[key] != _added.get(node["type"], {}).get(key):
                raise _untested(f"the statement uses `{key}`, which is new")


def parsing(query: str) -> str:
    """The expression whose value `tree_of` reads."""
    return f"json_serialize_sql({literal(query)})"


def tree_of(answer: str) -> Node | None:
    """The tree of one SELECT statement; None for any other text."""
    try:
        tree = json.loads(answer, object_hook=_without_location)
    except RecursionError:
        raise syntax.too_deep() from None
    if tree["error"] or len(tree["statements"]) != 1:
        return None
    node: Node = tree["statements"][0]["node"]
    return node


def printing(query: Node, *, as_written: bool = False) -> str:
    """The expression whose value is a query's SQL."""
    tree = json.dumps(query)
    if syntax.OUTER in tree or syntax.DRAWN in tree:
        query = syntax.printable(query, as_written=as_written)
        tree = json.dumps(query)
    if tree.count("{") + tree.count("[") > syntax.TREE_DEPTH:
        syntax.check_depth(query)
    statements = f'{{"error": false, "statements": [{{"node": {tree}}}]}}'
    return f"json_deserialize_sql({literal(statements)})"


def planning(query: str) -> str:
    """The expression whose value is a query's bound plan, or else the binder's error."""
    return f"json_serialize_plan({literal(query)}, optimize := false)"


def with_filter(call: str) -> str:
    """A query for `function_type`: only an aggregate takes FILTER."""
    return f"{call} FILTER (WHERE true)"


def function_type(plan: str) -> Literal["scalar", "macro", "aggregate"]:
    """From the plan of a call `with_filter`. An answer that is new to us leads to a refusal."""
    answer = json.loads(plan)
    message = answer.get("error_message", "")
    if answer.get("error_type") == "catalog":
        raise InputError(" ".join(message.splitlines()))
    if "is a Scalar Function" in message or 'not applicable to "UNNEST"' in message:
        return "scalar"
    return "macro" if "is a Macro Function" in message else "aggregate"


def is_row_wise(plan: str, but: frozenset[str] = frozenset()) -> bool:
    """Whether a plan was bound, with no aggregate, window or `unnest`, and none of `but`."""
    signs = ("BOUND_AGGREGATE", "BOUND_WINDOW", "BOUND_UNNEST", *(f'"{name}"' for name in but))
    return not json.loads(plan)["error"] and not any(sign in plan for sign in signs)


def lacks(plan: str, name: str) -> bool:
    """Whether a plan failed because the catalog has no table or function of this name."""
    answer = json.loads(plan)
    return answer.get("error_type") == "catalog" and name in answer["error_message"]


def _without_location(node: Node) -> Node:
    node.pop("query_location", None)
    node.pop("query_location_length", None)
    return node


def _first_surprise(evaluate: Evaluate) -> str | None:
    forms = _QUERIES | {f"SELECT {e}": {"select_list": [node]} for e, node in _EXPRESSIONS.items()}
    calls = {with_filter(f"SELECT system.main.{name}(NULL)"): t for name, t in _FUNCTIONS.items()}
    bodies = ["geomean(1)", "sum(1) OVER ()", "unnest([1])", "random()", "abs(1)"]
    bodies = [f"SELECT system.main.{body}" for body in bodies]
    plans = map(planning, [*calls, *bodies, f"FROM {_NO_TABLE}"])
    answers = iter(evaluate([*map(parsing, forms), *plans]))
    trees = {query: tree_of(next(answers)) for query in forms}
    checks = {query: _holds(trees[query], wanted) for query, wanted in forms.items()}
    checks |= {call: function_type(next(answers)) == wanted for call, wanted in calls.items()}
    checks |= {b: is_row_wise(next(answers), frozenset({"random"})) == ("abs" in b) for b in bodies}
    checks["a missing table"] = lacks(next(answers), _NO_TABLE)
    surprise = next((query for query, holds in checks.items() if not holds), None)
    if surprise is None:
        _added.update({n["type"]: n for n in syntax.dicts(trees[_PLAIN]) if "type" in n})
    return surprise


def _holds(found: Any, wanted: Any) -> bool:
    """Whether a tree has all that is wanted. It may have further keys."""
    if isinstance(wanted, dict):
        is_whole = isinstance(found, dict) and wanted.keys() <= found.keys()
        return is_whole and all(_holds(found[key], value) for key, value in wanted.items())
    if isinstance(wanted, list):
        is_whole = isinstance(found, list) and len(found) == len(wanted)
        return is_whole and all(map(_holds, found, wanted))
    return bool(found == wanted)


def _untested(reason: str) -> UnsupportedQueryError:
    return UnsupportedQueryError(
        f"nnquery cannot safely rewrite SQL for DuckDB {duckdb.__version__}: {reason}. Upgrade "
        "nnquery, or install DuckDB 2.0. nnquery.register(con) and `df.nnw` are not affected."
    )
