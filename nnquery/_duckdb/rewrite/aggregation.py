"""One SELECT over a source: its plan, and the same SELECT over the plan's results."""

from contextlib import closing

import duckdb

from nnquery._answers import execute
from nnquery._duckdb import names, syntax, values
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.rewrite.algebra import DuckAlgebra
from nnquery._duckdb.rewrite.calls import CallReader
from nnquery._duckdb.rewrite.clauses import read_clauses
from nnquery._duckdb.rewrite.functions import INTERVAL_FUNCTIONS, Functions
from nnquery._duckdb.rewrite.grouped import GROUPING_SET, Draft, Grouped
from nnquery._duckdb.rewrite.results import Column, ResultTable, call_column, formula
from nnquery._duckdb.rewrite.sources import Source
from nnquery._duckdb.rewrite.stars import expand_stars, has_star
from nnquery._duckdb.rewrite.terms import Terms
from nnquery._duckdb.syntax import Node
from nnquery._errors import UnsupportedQueryError
from nnquery._findings import Findings
from nnquery._planning.plan import Field, Plan
from nnquery._planning.planner import make_plan
from nnquery._planning.query import Output, Query


class Aggregation:
    """A SELECT over a source, checked and planned. Nothing is matched until `run`.

    Attributes:
        plan: what the core is to compute.
        rewritten: the SELECT over its results.
    """

    def __init__(self, select: Node, source: Source, functions: Functions) -> None:
        _require_whole_rows(select)
        clauses = read_clauses(select, source, functions)
        self._source = source = source.stacked(clauses.columns_read())
        self._terms = terms = Terms(source)
        self._reader = reader = CallReader(source, functions, terms)
        grouped = Grouped(clauses, source, functions, reader)
        rewritten = grouped.rewrite(select)
        drafts = grouped.drafts
        reader.bind(
            [*clauses.filters, *clauses.keys], [call for d in drafts for call in d.calls.values()]
        )
        column_names = self._native_names(select, len(clauses.items))

        keys = list(map(Column, grouped.key_columns, map(terms.type_of, clauses.keys)))
        query = Query(
            source.options,
            tuple(map(terms.condition, clauses.filters)),
            tuple(map(terms.term, clauses.keys)),
            tuple(self._output(draft, keys) for draft in drafts),
            clauses.grouping_sets,
            source.intervals if any(draft.interval for draft in drafts) else None,
            algebra=DuckAlgebra(terms),
        )
        self.plan = make_plan(query)
        self._table = source.table()
        self._table.require_comparable(_compared(self.plan))

        self._results = ResultTable(source, keys, [(d, self._call_columns(d)) for d in drafts])
        self.rewritten = rewritten | {
            "select_list": list(map(syntax.aliased, rewritten["select_list"], column_names)),
            "from_table": source.scope.session.table(self._results.sql),
        }
        self._require_no_aggregate_left()

    def run(self) -> Findings:
        """Match, aggregate, and fill the table that `rewritten` reads."""
        with closing(self._table):
            result = execute(self.plan, self._table)
        self._results.fill(result)
        return result.findings

    def _output(self, draft: Draft, keys: list[Column]) -> Output:
        for written in draft.calls.values() if draft.interval else ():
            sql_type = self._terms.type_of(written.node)
            if sql_type.id not in values.NUMBERS:
                text = names.display(self._source.scope.session, written.node)
                raise UnsupportedQueryError(
                    f"An interval is for numbers, and `{text}` is {sql_type}. Aggregate a number, "
                    "such as the `epoch(...)` of a time, and ask for one quantile at a time."
                )
        is_one_call = draft.formula is not None and draft.formula["class"] == "COLUMN_REF"
        return Output(
            draft.written["alias"] or names.display(self._source.scope.session, draft.written),
            tuple(map(self._reader.call, draft.calls.values())),
            None if is_one_call else formula(self._source, draft, keys),
            draft.interval,
        )

    def _call_columns(self, draft: Draft) -> list[Column]:
        is_weighted = not self.plan.keeps_native_type(draft.number)
        calls = zip(self.plan.query.outputs[draft.number].calls, draft.calls.values(), strict=True)
        return [
            call_column(
                draft.column(i), call, self._terms.type_of(written.node), is_weighted=is_weighted
            )
            for i, (call, written) in enumerate(calls)
        ]

    def _native_names(self, select: Node, count: int) -> list[str]:
        """Bind the SELECT over the plain table: DuckDB checks it, and names its columns."""
        source, session = self._source, self._source.scope.session
        columns = ", ".join(identifier(n) for n in source.columns if not n.startswith("__nnw_"))
        table = f"(SELECT {columns} FROM {source.rows.sql}) AS {identifier(source.alias)}"
        native = syntax.mapped({**select, "cte_map": None, "from_table": None}, _without_intervals)
        for position, item in enumerate(select["select_list"]):
            if not item["alias"] and _has_interval(item) and not has_star(item):
                name = session.print_expression(expand_stars(item, source)[0])
                native["select_list"][position] = syntax.aliased(
                    native["select_list"][position], name
                )
        native |= {"cte_map": {"map": []}, "from_table": session.table(table)}
        found = source.scope.relation(native).columns
        if len(found) != count:
            raise UnsupportedQueryError(
                "A SELECT over a source cannot unnest a struct. Do that in a query around it."
            )
        return found

    def _require_no_aggregate_left(self) -> None:
        """Beside a bare column, DuckDB refuses any aggregate that would run over the results."""
        items = [*self.rewritten["select_list"], syntax.column(GROUPING_SET)]
        try:
            self._source.scope.relation(
                self.rewritten | {"select_list": items, "cte_map": {"map": []}}
            )
        except duckdb.BinderException as error:
            raise UnsupportedQueryError(
                "This SELECT cannot run over weighted results. Move any aggregate of the source "
                "out of subqueries, and cast a weighted count or sum, which is a DOUBLE, where "
                f"a whole number is needed. DuckDB says: {str(error).splitlines()[0]}"
            ) from None


def _require_whole_rows(select: Node) -> None:
    table = select["from_table"]
    if select["sample"] or table["sample"]:
        raise UnsupportedQueryError(
            "A sample of a source's rows would ignore their weights. Sample into a table first, "
            "and give that to the source."
        )
    if table["column_name_alias"] or table["with_ordinality"] != "WITHOUT_ORDINALITY":
        raise UnsupportedQueryError(
            "A source's columns cannot be renamed or numbered in FROM. Do that in a CTE first, "
            "and give that to the source."
        )


def _compared(plan: Plan) -> list[Field]:
    """The fields whose values the core groups, sorts or adds up."""
    calls = [call for output in plan.outputs for call in output.all_calls()]
    arguments = [part for call in calls for part in call.arguments if isinstance(part, Field)]
    return [*plan.keys, *(field for match in plan.matches for field in match.strata), *arguments]


def _has_interval(node: Node) -> bool:
    return any(syntax.function_name(part) in INTERVAL_FUNCTIONS for part in syntax.walk(node))


def _without_intervals(node: Node) -> Node:
    if syntax.function_name(node) in INTERVAL_FUNCTIONS:
        return syntax.cast(syntax.arguments(node)[0], "DOUBLE")
    return syntax.mapped(node, _without_intervals)
