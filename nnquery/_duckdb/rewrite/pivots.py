"""PIVOT. Over a source's rows it becomes a GROUP BY, whose results DuckDB then spreads out."""

from nnquery._duckdb import syntax
from nnquery._duckdb.rewrite.functions import INTERVAL_FUNCTIONS, Functions
from nnquery._duckdb.rewrite.steps import AGGREGATE_FIRST
from nnquery._duckdb.rewrite.tokens import EVERY_VALUE
from nnquery._duckdb.rewrite.weighted_rows import WeightedRows
from nnquery._duckdb.session import Scope
from nnquery._duckdb.syntax import Node, fold
from nnquery._errors import UnsupportedQueryError


def split_pivot(pivot: Node, rows: WeightedRows, functions: Functions) -> tuple[Node, Node]:
    """The SELECT that aggregates the rows, and the same PIVOT over its results."""
    if pivot["unpivot_names"]:
        raise UnsupportedQueryError(
            f"UNPIVOT over a source's rows would ignore their weights. {AGGREGATE_FIRST}"
        )
    session = rows.scope.session
    spread = [node for each in pivot["pivots"] for node in each["pivot_expressions"]]
    used = syntax.walk(*spread, *pivot["aggregates"])
    read = {fold(name) for node in used for name in node.get("column_names", ())}
    groups = pivot["groups"] or [c.name for c in rows.namespace.starred if fold(c.name) not in read]
    items = [syntax.column(name) for name in groups]

    def computed(node: Node) -> Node:
        items.append(syntax.aliased(node, f"__nnw_pivot_{len(items)}"))
        return syntax.column(items[-1]["alias"])

    def picked(node: Node) -> Node:
        if syntax.function_name(node) in INTERVAL_FUNCTIONS:
            return session.expression("first(a)", a=computed(node))
        if not functions.is_aggregate(node):
            return syntax.mapped(node, picked)
        # A cell with no rows has the aggregate's value over none, which for a count is 0.
        nothing = syntax.select([node], rows.unweighted) | {"where_clause": syntax.false()}
        is_null = rows.scope.relation(nothing).project("#1 IS NULL").fetchall() == [(True,)]
        sql = "first(a)" if is_null else "coalesce(first([a]), [0])[1]"
        return session.expression(sql, a=computed(node))

    pivots = [
        {**each, "pivot_expressions": list(map(computed, each["pivot_expressions"]))}
        for each in pivot["pivots"]
    ]
    positions = list(range(len(items)))
    is_named = len(pivot["aggregates"]) > 1
    aggregates = [
        syntax.aliased(picked(node), node["alias"] or session.print_expression(node) * is_named)
        for node in pivot["aggregates"]
    ]
    select = syntax.select(items) | {
        "group_expressions": [syntax.constant(position + 1) for position in positions],
        "group_sets": [positions],
    }
    return select, {**pivot, "pivots": pivots, "aggregates": aggregates}


def list_values(pivot: Node, scope: Scope) -> None:
    """Fill in the values that a PIVOT leaves to be found, as DuckDB would."""
    session = scope.session
    for each in pivot["pivots"]:
        entry, *asked = each["entries"] or [{}]
        if entry.get("star_expr") != syntax.constant(EVERY_VALUE):
            continue
        text = session.expression("CAST(a AS VARCHAR)", a=each["pivot_expressions"][0])
        if asked:
            found = scope.relation(asked[0]["star_expr"]["subquery"]["node"]).project("#1::VARCHAR")
        else:
            query = syntax.select([text], pivot["source"])
            found = scope.relation(query).distinct().order("#1 ASC")
        listed = dict.fromkeys(found.filter("#1 IS NOT NULL").fetchall())
        values = [syntax.constant(value) for (value,) in listed] or [syntax.null()]
        each["pivot_expressions"] = [text]
        each["entries"] = [{**entry, "star_expr": value} for value in values]
