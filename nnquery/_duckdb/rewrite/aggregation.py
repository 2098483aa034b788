"""One SELECT over a source: its plan, and the same SELECT over the plan's results."""

import duckdb
from duckdb.sqltypes import DOUBLE

from nnquery._duckdb import names, syntax, values
from nnquery._duckdb.rewrite.clauses import Clauses
from nnquery._duckdb.rewrite.functions import INTERVAL_FUNCTIONS, Functions
from nnquery._duckdb.rewrite.grouped import Draft, Grouped
from nnquery._duckdb.rewrite.own_aggregates import CORE_COUNT, OwnAggregates
from nnquery._duckdb.rewrite.results import (
    GROUPING_SET,
    Column,
    ResultTable,
    call_column,
    formula,
)
from nnquery._duckdb.rewrite.selected_rows import SelectedRows
from nnquery._duckdb.rewrite.weighted_rows import WeightedRows
from nnquery._duckdb.syntax import Node
from nnquery._errors import UnsupportedQueryError
from nnquery._findings import Findings
from nnquery._planning.plan import Field, Plan
from nnquery._planning.planner import make_plan
from nnquery._planning.query import Call, Output


class Aggregation:
    """A SELECT over a source, checked and planned. Nothing is matched until `run`.

    Attributes:
        plan: what the core is to compute.
        rewritten: the SELECT over its results.
    """

    def __init__(
        self, select: Node, rows: WeightedRows, clauses: Clauses, functions: Functions
    ) -> None:
        self._rows, self._session = rows, rows.scope.session
        self._selected = selected = SelectedRows(rows, clauses, functions)
        source, clauses = selected.source, selected.clauses
        self._terms, self._reader = selected.terms, selected.reader
        grouped = Grouped(clauses, rows, functions, self._reader)
        rewritten = grouped.rewrite(select)
        drafts, own = grouped.drafts, grouped.left_to_duckdb
        self._reader.bind([call for draft in drafts for call in draft.calls.values()], own)
        column_names = self._native_names(select, len(clauses.items))

        keys = selected.key_columns()
        outputs = [self._output(draft, keys) for draft in drafts]
        if own:
            # A count finds their groups, and `explain` shows it under their name.
            text = ", ".join(names.display(self._session, call) for call in own)
            outputs.append(Output(text, (Call("count", text),)))
        intervals = source.intervals if any(draft.interval for draft in drafts) else None
        self.plan = make_plan(selected.query(outputs, intervals))
        source.table().require_comparable(_compared(self.plan))

        columns = [*map(self._columns, drafts), *[[Column(CORE_COUNT, DOUBLE)]] * bool(own)]
        self._results = ResultTable(self._session, keys, columns, grouped.key_names)
        self._own = OwnAggregates(source, clauses, own) if own else None
        self._table = self._own.beside(self._results.sql) if self._own else self._results.sql
        self.rewritten = rewritten | {
            "select_list": list(map(syntax.aliased, rewritten["select_list"], column_names)),
            "from_table": self._session.table(self._table),
        }
        self._require_no_aggregate_left()

    def run(self) -> Findings:
        """Match, aggregate, and fill the table that `rewritten` reads."""
        results, findings = [], Findings()
        for _ in self._selected.runs(findings):
            results.append(self._selected.execute(self.plan))
            findings.extend(results[-1].findings)
            if self._own is not None:
                self._own.run()
        self._results.fill(results)
        if self._own is not None:
            self._own.require_same_rows(self._table)
        return findings

    def _output(self, draft: Draft, keys: list[Column]) -> Output:
        for written in draft.calls.values() if draft.interval else ():
            sql_type = self._terms.type_of(written.node)
            if sql_type.id not in values.NUMBERS:
                text = names.display(self._session, written.node)
                raise UnsupportedQueryError(
                    f"An interval is for numbers, and `{text}` is {sql_type}. Aggregate a number, "
                    "such as the `epoch(...)` of a time, and ask for one quantile at a time."
                )
        assert draft.formula is not None
        is_one_call = draft.formula["class"] == "COLUMN_REF"
        calls = [Column(draft.column(position), DOUBLE) for position in range(len(draft.calls))]
        return Output(
            draft.written["alias"] or names.display(self._session, draft.written),
            tuple(map(self._reader.call, draft.calls.values())),
            None if is_one_call else formula(self._session, draft.formula, [*keys, *calls]),
            draft.interval,
        )

    def _columns(self, draft: Draft) -> list[Column]:
        is_weighted = not self.plan.keeps_native_type(draft.number)
        calls = zip(self.plan.query.outputs[draft.number].calls, draft.calls.values(), strict=True)
        columns = [
            call_column(
                draft.column(i), call, self._terms.type_of(written.node), is_weighted=is_weighted
            )
            for i, (call, written) in enumerate(calls)
        ]
        parts = INTERVAL_FUNCTIONS.values() if draft.interval else ()
        return [*columns, *(Column(draft.column(part), DOUBLE) for part in parts)]

    def _native_names(self, select: Node, count: int) -> list[str]:
        """Bind the SELECT over the plain table: DuckDB checks it, and names its columns."""
        native = syntax.mapped({**select, "cte_map": None, "from_table": None}, _without_intervals)
        native |= {"cte_map": {"map": []}, "from_table": self._rows.unweighted}
        found = self._rows.scope.relation(native).columns
        if len(found) != count:
            raise UnsupportedQueryError(
                "A SELECT over a source cannot unnest a struct. Do that in a query around it."
            )
        return found

    def _require_no_aggregate_left(self) -> None:
        """Beside a bare column, DuckDB refuses any aggregate that would run over the results."""
        items = [*self.rewritten["select_list"], syntax.column(GROUPING_SET)]
        try:
            self._rows.scope.relation(
                self.rewritten | {"select_list": items, "cte_map": {"map": []}}
            )
        except duckdb.BinderException as error:
            raise UnsupportedQueryError(
                "This SELECT cannot run over weighted results. Move any aggregate of the source "
                "out of subqueries, and cast a weighted count or sum, which is a DOUBLE, where "
                f"a whole number is needed. DuckDB says: {str(error).splitlines()[0]}"
            ) from None


def _compared(plan: Plan) -> list[Field]:
    """The fields whose values the core groups, sorts or adds up."""
    arguments = [each for part in plan.parts for each in part.arguments if isinstance(each, Field)]
    return [*plan.keys, *(field for match in plan.matches for field in match.strata), *arguments]


def _without_intervals(node: Node) -> Node:
    if syntax.function_name(node) in INTERVAL_FUNCTIONS:
        return syntax.cast(syntax.arguments(node)[0], "DOUBLE")
    return syntax.mapped(node, _without_intervals)
