"""A query as a front end describes it to the planner.

Expressions stay in the host engine's own form. The planner sees only which columns they read.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from nnquery._planning.options import Intervals, Options

if TYPE_CHECKING:
    from nnquery._planning.algebra import Algebra


@dataclass(frozen=True)
class Term:
    """A row-wise expression.

    Attributes:
        identity: equal for two spellings of the same expression.
        text: how messages show it.
        reads: the columns that it reads, apart from its recipient tests.
        tests: the missing columns that it directly tests for null.
        native: the engine's own expression.
        column: the column's name, if the expression is nothing but that column.
    """

    identity: Hashable
    text: str = field(compare=False)
    reads: frozenset[str] = field(compare=False)
    tests: frozenset[str] = field(compare=False)
    native: Any = field(compare=False)
    column: str | None = field(default=None, compare=False)


@dataclass(frozen=True, eq=False)
class Blend:
    """A row-wise expression that also holds aggregates of the row's group: `y - y.mean()`.

    `evaluate` takes one series for each term and then one for each call, all of one length.
    """

    text: str
    terms: tuple[Term, ...]
    calls: tuple["Call", ...]
    evaluate: Callable[[Sequence[Any]], Any]


@dataclass(frozen=True)
class Call:
    """One aggregate.

    Attributes:
        function: its name among the declared aggregates.
        arguments: rows in which any is null are left out. `count(*)` has none.
        filters: the aggregate's own conditions, split at their top-level ANDs.
        parameters: constants, by the names that the declaration gives them.
        when_empty: the engine's value over no rows, where that is not null. Counts give 0.
    """

    function: str
    text: str = field(compare=False)
    arguments: tuple[Term | Blend, ...] = ()
    filters: tuple[Term | Blend, ...] = ()
    parameters: tuple[tuple[str, Hashable], ...] = ()
    when_empty: bool | int | None = None

    @property
    def is_total(self) -> bool:
        """Whether it grows with the number of rows."""
        return self.function in ("count", "sum")

    def with_nested(self) -> Iterator["Call"]:
        """This call, and every call inside it."""
        yield self
        for part in (*self.arguments, *self.filters):
            for call in part.calls if isinstance(part, Blend) else ():
                yield from call.with_nested()

    def terms(self) -> Iterator[Term]:
        """Every row-wise expression under this call, at any depth."""
        for part in (*self.arguments, *self.filters):
            if isinstance(part, Term):
                yield part
            else:
                yield from part.terms
                for call in part.calls:
                    yield from call.terms()


@dataclass(frozen=True, eq=False)
class Output:
    """One result column: at least one aggregate, and the expression that combines them.

    Attributes:
        formula: takes one Polars series for each group key and then one for each call, and gives
            the output. None means that the output is its only call. Intervals differentiate it.
        interval: whether a standard error and an interval are wanted.
    """

    name: str
    calls: tuple[Call, ...]
    formula: Callable[[Sequence[Any]], Any] | None = None
    interval: bool = False


@dataclass(frozen=True)
class Query:
    """One aggregation over one source.

    Attributes:
        filters: split at their top-level ANDs, in the order written.
        grouping_sets: positions in `keys`. None means one set that holds them all.
        intervals: required if any output wants one.
        keep_order: order groups by their first row, not by their keys.
        algebra: takes the terms apart. A query of bare columns needs none.
    """

    options: Options
    filters: tuple[Term, ...] = ()
    keys: tuple[Term, ...] = ()
    outputs: tuple[Output, ...] = ()
    grouping_sets: tuple[tuple[int, ...], ...] | None = None
    intervals: Intervals | None = None
    keep_order: bool = False
    algebra: "Algebra | None" = field(default=None, compare=False)
