"""Aggregates of the rows' own values that the core lacks, such as `list`. DuckDB computes them."""

from collections.abc import Iterable, Sequence
from functools import reduce

import duckdb

from nnquery._duckdb import names, syntax
from nnquery._duckdb.rewrite.clauses import Clauses
from nnquery._duckdb.rewrite.results import GROUPING_SET, RESULTS, key_column
from nnquery._duckdb.rewrite.sources import Source
from nnquery._duckdb.rewrite.table import IS_RECIPIENT
from nnquery._duckdb.syntax import Node
from nnquery._errors import InputError, UnsupportedQueryError

# The rows in each group, as the core counts them and as DuckDB does.
CORE_COUNT, _COUNT = "__nnw_core_count", "__nnw_own_count"
_MASK = "__nnw_own_mask"


def own_column(position: int) -> str:
    """The name, in the results, of one of these aggregates."""
    return f"__nnw_own_{position}"


class OwnAggregates:
    """A second query, over the rows that the source covers, whose groups are the core's."""

    def __init__(self, source: Source, clauses: Clauses, calls: Sequence[Node]) -> None:
        self._source, self._clauses, self._calls = source, clauses, calls
        self._session = source.scope.session
        self._query = self._written()
        self._parts = [source.scope.relation(f"FROM ({self._query}) LIMIT 0").materialize()]
        self._name = self._session.hold(self._parts[0])

    def beside(self, results: str) -> str:
        """The SQL of the core's results with these aggregates added."""
        keys = range(len(self._clauses.keys))
        sets = list(dict.fromkeys(self._clauses.grouping_sets))
        numbers = [sets.index(grouped) for grouped in self._clauses.grouping_sets]
        same = [f"{numbers}[{GROUPING_SET} + 1] = {_MASK}"]
        same += (
            f"{RESULTS}.{key_column(i)} IS NOT DISTINCT FROM own.{key_column(i)}" for i in keys
        )
        columns = ", ".join([_COUNT, *map(own_column, range(len(self._calls)))])
        return (
            f"(SELECT {RESULTS}.*, {columns} FROM {results} LEFT JOIN {self._name} AS own "
            f"ON {' AND '.join(same)} ORDER BY {names.ROW} ASC) AS {RESULTS}"
        )

    def run(self) -> None:
        """Compute the aggregates of the current groups."""
        self._parts.append(self._source.scope.relation(self._query).materialize())
        self._session.hold(reduce(duckdb.DuckDBPyRelation.union, self._parts), self._name)

    def require_same_rows(self, results: str) -> None:
        """Refuse if the core counted other rows than DuckDB did."""
        gap = f"abs({CORE_COUNT} - coalesce({_COUNT}, 0)) > 1e-10 * {CORE_COUNT}"
        if not self._session.relation(f"SELECT 1 FROM {results} WHERE {gap} LIMIT 1").fetchall():
            return
        text = names.display(self._session, self._calls[0])
        if self._source.options.unmatched == "drop":
            raise UnsupportedQueryError(
                f"`{text}` cannot leave out the unmatched rows that `unmatched := 'drop'` drops. "
                "Compute it in a query of its own, or filter those rows out."
            )
        raise InputError(
            f"The table changed before it was read for `{text}`. If it is sampled or random, first "
            "save it with CREATE TEMP TABLE."
        )

    def _written(self) -> str:
        options, clauses, session = self._source.options, self._clauses, self._session
        calls, count = self._calls, "count(*)"
        if options.weight is not None:
            weight = names.source_column(options.weight)
            counts = session.expression("a > 0", a=weight)
            calls = [
                {**call, "filter": syntax.conjunction([*syntax.conjuncts(call["filter"]), counts])}
                for call in calls
            ]
            count = f"fsum({session.print_expression(weight)})"
        # A constant key would be taken for a position.
        keys = [f"coalesce({key})" for key in self._printed(clauses.keys)]
        items = [f"{key} AS {key_column(i)}" for i, key in enumerate(keys)]
        items += (f"{sql} AS {own_column(i)}" for i, sql in enumerate(self._printed(calls)))
        # Nested, so that a filter protects the casts that come after it.
        conditions = [self._covered(), *self._printed(clauses.filters)]
        passes = reduce(lambda rest, c: f"CASE WHEN {c} THEN {rest} END", conditions[::-1], "true")
        rows = f"{self._source.table().from_clause} WHERE {passes}"
        sets = list(dict.fromkeys(clauses.grouping_sets))
        number = "0"
        if len(sets) > 1:
            used = sorted({i for grouped in sets for i in grouped})
            masks = [int("".join(str(int(i not in s)) for i in used), 2) for s in sets]
            number = f"list_position({masks}, grouping({', '.join(keys[i] for i in used)})) - 1"
        listed = ", ".join(f"({', '.join(keys[i] for i in grouped)})" for grouped in sets)
        grouping = f"GROUP BY GROUPING SETS ({listed})" if keys else ""
        return (
            f"SELECT {', '.join(items)}, {count} AS {_COUNT}, {number} AS {_MASK} {rows} {grouping}"
        )

    def _printed(self, nodes: Iterable[Node]) -> list[str]:
        return self._session.print_expressions(map(self._source.table().settled, nodes))

    def _covered(self) -> str:
        options = self._source.options
        if options.source != "missing":
            return IS_RECIPIENT if options.source == "onto" else "true"
        tests = (
            syntax.operator("OPERATOR_IS_NULL", names.source_column(name))
            for name in options.columns
        )
        return " OR ".join(self._printed(tests))
