"""The part of a query that aggregates and models share: its table, its filters and its keys."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from nnquery._answers import execute
from nnquery._duckdb.names import columns_read
from nnquery._duckdb.rewrite.algebra import DuckAlgebra
from nnquery._duckdb.rewrite.calls import CallReader, is_plain_moment
from nnquery._duckdb.rewrite.clauses import Clauses
from nnquery._duckdb.rewrite.enums import compared_as_text
from nnquery._duckdb.rewrite.functions import Functions
from nnquery._duckdb.rewrite.joins import JoinedTable
from nnquery._duckdb.rewrite.results import Column, key_column
from nnquery._duckdb.rewrite.terms import Terms
from nnquery._duckdb.rewrite.volatile import drawn_once
from nnquery._duckdb.rewrite.weighted_rows import WeightedRows
from nnquery._duckdb.syntax import walk
from nnquery._execution.result import Result
from nnquery._findings import Findings
from nnquery._planning.options import Intervals
from nnquery._planning.plan import Plan
from nnquery._planning.query import Output, Query


class SelectedRows:
    """The rows of one SELECT, as one table that the core can read.

    Attributes:
        source: with both of `onto`'s tables, and with any joined columns.
        clauses: less the filters that the joins took over.
    """

    def __init__(
        self, rows: WeightedRows, clauses: Clauses, functions: Functions, *, is_model: bool = False
    ) -> None:
        source = rows.source
        calls = list(filter(functions.is_aggregate, walk(*clauses.expressions())))
        # Anything else may read the table again, where the core cannot check that it is the same.
        if rows.joins or source.recipients or not (calls and all(map(is_plain_moment, calls))):
            source = drawn_once(source, functions)
        joining = (node for join in rows.joins for node in (join.table, *join.conditions))
        source = source.stacked(columns_read(*joining, *clauses.expressions()))
        self._joined = JoinedTable(source, rows.joins, clauses)
        self.source = self._joined.source.with_joined_as_own() if is_model else self._joined.source
        self._doubts = dict.fromkeys(compared_as_text(clauses.expressions(), self.source))
        self.clauses = replace(clauses, filters=self._joined.filters)
        self.terms = Terms(self.source)
        selecting = [*self.clauses.filters, *clauses.keys]
        self.reader = CallReader(self.source, functions, self.terms, selecting)
        for node in self._joined.conditions:
            self.reader.require_row_wise(node)

    def key_columns(self) -> list[Column]:
        """The keys' columns in the results."""
        keys = enumerate(self.clauses.keys)
        return [Column(key_column(position), self.terms.type_of(key)) for position, key in keys]

    def query(self, outputs: Sequence[Output], intervals: Intervals | None) -> Query:
        """What the planner is asked."""
        is_one_set = self.clauses.grouping_sets == (tuple(range(len(self.clauses.keys))),)
        return Query(
            self.source.options,
            tuple(map(self.terms.condition, self.clauses.filters)),
            tuple(map(self.terms.term, self.clauses.keys)),
            tuple(outputs),
            None if is_one_set else self.clauses.grouping_sets,
            intervals,
            algebra=DuckAlgebra(self.terms),
        )

    def runs(self, findings: Findings) -> Iterator[None]:
        """Make the table ready for each run of the query, and note what is doubtful in its SQL."""
        for doubt in self._doubts:
            findings.add(doubt)
        return self._joined.runs()

    def execute(self, plan: Plan) -> Result:
        """Run a plan on the table as it now is."""
        with closing(replace(self.source, options=plan.options).table()) as table:
            return execute(plan, table)
