"""The steps that can come between a source and its aggregate: joins, and row-wise SELECTs."""

from collections.abc import Iterator
from dataclasses import replace

from nnquery._duckdb import names, syntax
from nnquery._duckdb.rewrite.clauses import Clauses, Resolver, inline
from nnquery._duckdb.rewrite.functions import Functions
from nnquery._duckdb.rewrite.namespace import Namespace, alias_of, only_filters, tables_of
from nnquery._duckdb.rewrite.subqueries import columns_beside
from nnquery._duckdb.rewrite.weighted_rows import Join, WeightedRows
from nnquery._duckdb.syntax import Node, fold
from nnquery._errors import UnsupportedQueryError

AGGREGATE_FIRST = "Aggregate the source in a subquery or CTE, and use that."


def selected(rows: WeightedRows, select: Node, clauses: Clauses) -> WeightedRows:
    """The rows of a SELECT that has no aggregate."""
    session = rows.scope.session
    if any(modifier["type"] != "ORDER_MODIFIER" for modifier in select["modifiers"]):
        raise UnsupportedQueryError(
            "DISTINCT and LIMIT over a source's rows would ignore their weights. Apply them after "
            "the aggregate, or in a CTE that you give to the source."
        )
    joins, taken = list(rows.joins), _names_taken(rows)

    def windowed(node: Node) -> Node:
        if node["class"] != "WINDOW":
            return syntax.mapped(node, windowed)
        name = _free_name(names.display(session, node), taken)
        joins.append(Join("window", node, (name,), tuple(clauses.filters)))
        return names.source_column(name)

    items = [syntax.aliased(inline(item, clauses.items), "") for item in clauses.items]
    items = list(map(windowed, items))
    qualify = syntax.conjuncts(clauses.qualify and windowed(inline(clauses.qualify, clauses.items)))
    for part in syntax.walk(*items):
        if syntax.function_name(part) in names.UNNESTING:
            raise UnsupportedQueryError(
                f"`{names.display(session, part)}` changes the number of the source's rows. Put "
                "it in FROM, as in `FROM source, unnest(tags) AS t(tag)`, and group by its value."
            )
    query = {**select, "cte_map": {"map": []}, "from_table": rows.unweighted}
    table = syntax.derived_table(query)
    bound = rows.scope.relation(syntax.select([syntax.star()], table))
    # A literal adapts to its context, and a column does not.
    values = (
        session.expression(f"CAST(a AS {sql_type})", a=item)
        if item["class"] == "CONSTANT" and sql_type.id != "null"
        else item
        for item, sql_type in zip(items, bound.types, strict=True)
    )
    columns = (
        (name, value if value == names.source_column(name) else {**value, names.STEP_COLUMN: name})
        for name, value in zip(bound.columns, values, strict=True)
    )
    rows = replace(rows, namespace=Namespace.of("", columns), unweighted=table, joins=tuple(joins))
    is_sorted = rows.is_sorted or bool(select["modifiers"])
    return replace(rows, filters=(*clauses.filters, *qualify), is_sorted=is_sorted)


def joined(rows: WeightedRows, join: Node, side: str, functions: Functions) -> WeightedRows:
    """The rows of a join that has them on one `side`, and ordinary tables on the other."""
    _require_every_row_weighted(join, side)
    other = "right" if side == "left" else "left"
    plain = _with_aliases(join[other], f"__nnw_joined_{len(rows.joins)}")
    if side == "left" and (computed := _computed(rows, {**join, other: plain}, functions)):
        return computed
    taken = _names_taken(rows)
    theirs, columns = _columns(plain, rows, taken)
    label = " and ".join(alias_of(table) or "the subquery" for table in tables_of(join[other]))
    found = _free_name(f"{label} has a row for it", taken)

    items = [syntax.star(alias_of(table)) for table in tables_of(plain)]
    query = syntax.select([*items, rows.scope.session.expression("true")], plain)
    table = Resolver(rows, functions).lateral(syntax.subquery(query))

    left, right = (rows.namespace, theirs) if side == "left" else (theirs, rows.namespace)
    namespace, conditions = left.joined(right, join)
    unweighted = {**join, side: rows.unweighted, other: plain}
    # The condition sees both sides, also where the join gives the columns of one.
    seen = {**unweighted, "join_type": "INNER"} if only_filters(join) else unweighted
    both = replace(rows, namespace=namespace, unweighted=seen)
    conditions += syntax.conjuncts(Resolver(both, functions).condition(join["condition"]))

    has_row = syntax.operator("OPERATOR_COALESCE", names.source_column(found), syntax.false())
    step, filters = Join("left", table, (*columns, found), tuple(conditions), label), [has_row]
    if only_filters(join):
        step, namespace = step._replace(type="exists"), rows.namespace
        if join["join_type"] == "ANTI":
            filters = [syntax.operator("OPERATOR_NOT", has_row)]
    elif join["ref_type"] == "ASOF":
        step = step._replace(type="asof")
    elif join["join_type"] == "INNER":
        step = step._replace(type="inner", conditions=())
        filters += conditions
    if is_outer := join["join_type"] in ("LEFT", "RIGHT"):
        filters = []
    shown_by = None if plain["type"] == "JOIN" else names.source_column(found)
    optional = {**rows.optional, **dict.fromkeys(_optional(plain, is_outer), shown_by)}
    rows = replace(rows, namespace=namespace, unweighted=unweighted, optional=optional)
    return replace(rows, filters=(*rows.filters, *filters), joins=(*rows.joins, step))


def _optional(table: Node, may_lack: bool) -> Iterator[str]:
    """The folded aliases of the tables to which outer joins may give no row."""
    if table["type"] != "JOIN":
        yield from [fold(alias_of(table))] * may_lack
        return
    for side, other in (("left", "RIGHT"), ("right", "LEFT")):
        yield from _optional(table[side], may_lack or table["join_type"] in (other, "FULL"))


def _computed(rows: WeightedRows, join: Node, functions: Functions) -> WeightedRows | None:
    """The rows with the columns of a lateral SELECT that has no FROM, if it is only arithmetic.

    As joined columns, they would all be borrowed if any were.
    """
    table, is_inner = join["right"], join["join_type"] == "INNER"
    is_always = syntax.identity(join["condition"] or syntax.null()) == syntax.identity(
        rows.scope.session.expression("true")
    )
    is_plain = join["ref_type"] in ("CROSS", "REGULAR") and not join["using_columns"]
    if table["type"] != "SUBQUERY" or table["sample"] or not is_plain or only_filters(join):
        return None
    select = table["subquery"]["node"]
    items, where = select.get("select_list", []), select.get("where_clause")
    is_bare = (syntax.select(items) | {"where_clause": where}).items() <= select.items()
    if not is_bare or not (is_inner or (is_always and where is None)):
        return None
    functions.look_up(items)
    for part in syntax.walk(*items):
        is_plain = part["class"] not in ("WINDOW", "STAR") and not functions.is_aggregate(part)
        # An alias there would hide the row's column from the later items.
        hides = part["alias"] and rows.namespace.find([part["alias"]])
        if not is_plain or hides or syntax.function_name(part) in names.UNNESTING:
            return None
    clauses = Resolver(rows, functions).read(select)
    if clauses.aggregates or set(names.columns_read(*clauses.items)).isdisjoint(
        rows.source.options.columns
    ):
        return None
    added = selected(rows, select, clauses).called(table["alias"], table["column_name_alias"])
    namespace, _ = rows.namespace.joined(added.namespace, join)
    rows = replace(rows, namespace=namespace, unweighted={**join, "left": rows.unweighted})
    condition = Resolver(rows, functions).condition(None if is_always else join["condition"])
    return replace(rows, filters=(*added.filters, *syntax.conjuncts(condition)))


def _require_every_row_weighted(join: Node, side: str) -> None:
    how = join["ref_type"]
    allowed = ("INNER", "LEFT", "SEMI", "ANTI") if side == "left" else ("INNER", "RIGHT")
    if how not in ("REGULAR", "NATURAL", "CROSS", "ASOF") or (
        how == "ASOF" and (side != "left" or only_filters(join))
    ):
        raise UnsupportedQueryError(
            f"This {how} join would pick among a source's rows, and ignore their weights. Join "
            "in a CTE first, and give its name to the source."
        )
    if join["join_type"] not in allowed:
        raise UnsupportedQueryError(
            f"This {join['join_type']} join gives rows that are not the source's, and so have no "
            "weight. Put the source first, in an inner or a LEFT join. To list every row of the "
            "other table, group the source by the join's key in a CTE, and join to that."
        )


def _with_aliases(table: Node, alias: str) -> Node:
    if table["type"] != "JOIN":
        # A table macro does not go by its own name.
        is_named = table["type"] == "BASE_TABLE"
        return table if is_named else {**table, "alias": alias_of(table) or alias}
    sides = {side: _with_aliases(table[side], f"{alias}_{side}") for side in ("left", "right")}
    return {**table, **sides}


def _columns(plain: Node, rows: WeightedRows, taken: set[str]) -> tuple[Namespace, list[str]]:
    """The columns of ordinary tables, and the names that they take among the source's."""

    def each_column(alias: str) -> Iterator[tuple[str, Node]]:
        query = syntax.select([syntax.star(alias)], plain)
        for name in columns_beside(query, rows.unweighted, rows.scope):
            shown = name if alias.startswith("__nnw_") else f"{alias}.{name}"
            yield name, names.source_column(_free_name(shown, taken))

    def namespace_of(table: Node) -> Namespace:
        if table["type"] != "JOIN":
            return Namespace.of(alias_of(table), each_column(alias_of(table)))
        left = namespace_of(table["left"])
        return left if only_filters(table) else left.joined(namespace_of(table["right"]), table)[0]

    namespace = namespace_of(plain)
    return namespace, [names.source_name(column.value) or "" for column in namespace.listed]


def _names_taken(rows: WeightedRows) -> set[str]:
    joined = (name for join in rows.joins for name in join.columns)
    return set(map(fold, [*rows.source.columns, *joined]))


def _free_name(name: str, taken: set[str]) -> str:
    while fold(name) in taken:
        name += "_"
    taken.add(fold(name))
    return name
