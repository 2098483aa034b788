"""The queries that `missing`, `all_rows` and `onto` return.

The executor and the report load NumPy and SciPy, so they are imported when first needed.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar, cast

import polars as pl

from nnquery._errors import UnsupportedQueryError
from nnquery._planning.options import Target, read_intervals
from nnquery._polars.scope import parse
from nnquery._polars.steps import Steps

if TYPE_CHECKING:
    from nnquery._diagnostics import Report

FrameT = TypeVar("FrameT", pl.DataFrame, pl.LazyFrame)
# As in Polars, a string is a column's name.
Expression = pl.Expr | str
Expressions = Expression | Iterable[Expression]


class _Inspectable:
    _NEXT_STEPS: ClassVar[str]

    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    if not TYPE_CHECKING:  # Type checkers would otherwise accept any misspelt name.

        def __getattr__(self, name):
            raise AttributeError(
                f"A {type(self).__name__} has no {name!r}. {self._NEXT_STEPS}", name=name, obj=self
            )

    def __repr__(self) -> str:
        options = self._steps.source.options
        matched = f"on={list(options.on)}, exact={list(options.exact)}"
        return (
            f"<nnquery {type(self).__name__}: {options.source}, {matched}; "
            f"call {'agg' if self._steps.keys else 'select or group_by'} for a result>"
        )

    def explain(self, *aggs: Expressions, **named_aggs: Expression) -> str:
        """The plan as text: which expressions are own or borrowed, and each match's strata.

        Nothing is matched. Only a lazy `onto` may read data, to see which columns are missing.

        Args:
            *aggs: aggregates to plan as well.
            **named_aggs: the same, named by their keywords.
        """
        steps = self._steps.aggregate(parse(aggs, named_aggs)).settled()
        return steps.source.explain(steps.plan(steps.read_outputs()))

    def diagnose(self, *aggs: Expressions, **named_aggs: Expression) -> "Report":
        """Match now, also on a LazyFrame, and report how far the match can be trusted.

        Args:
            *aggs: aggregates whose match to examine. They matter when they add strata, or read
                only some of several missing columns.
            **named_aggs: the same, named by their keywords.
        """
        from nnquery._diagnostics import diagnose

        steps = self._steps.aggregate(parse(aggs, named_aggs)).settled()
        return diagnose(steps.plan(steps.read_outputs()), steps.source.table())


class Query(_Inspectable, Generic[FrameT]):
    """Rows to aggregate, of which some borrow a missing value. Each step gives a new query.

    A row's own values decide which group it is in, and what is averaged is its donor's row.
    """

    _NEXT_STEPS = (
        "Its steps are `filter`, `with_columns` and `with_intervals`. For a frame, end with "
        "`select(...)` or `group_by(...).agg(...)`."
    )

    def filter(self, *predicates: Expressions, **constraints: object) -> "Query[FrameT]":
        """Keep the rows that meet every condition.

        A condition on an unmatched column also restricts the donors, and one on the missing
        column is tested on the borrowed value.

        Args:
            *predicates: row-wise conditions.
            **constraints: `name=value` means `pl.col(name) == value`.
        """
        equalities: list[pl.Expr] = [pl.col(name).eq(value) for name, value in constraints.items()]
        return Query(self._steps.filter([*parse(predicates, {}), *equalities]))

    def with_columns(self, *exprs: Expressions, **named_exprs: object) -> "Query[FrameT]":
        """Add or replace columns for the later steps. The match still uses the table's own.

        Args:
            *exprs: row-wise expressions.
            **named_exprs: the same, named by their keywords.
        """
        return Query(self._steps.with_columns(parse(exprs, named_exprs)))

    def with_intervals(self, level: float = 0.95, target: Target | None = None) -> "Query[FrameT]":
        """Add `<name>_se`, `<name>_low` and `<name>_high` after each output.

        Args:
            level: the confidence level.
            target: what the interval covers: the true value in this `"table"`, or in the
                `"population"` that it was drawn from. The default is the population if the query
                has a `weight`, and otherwise the table.
        """
        intervals = read_intervals(self._steps.source.options, level, target)
        return Query(replace(self._steps, intervals=intervals))

    def group_by(
        self, *by: Expressions, maintain_order: bool = False, **named_by: Expression
    ) -> "GroupedQuery[FrameT]":
        """Group the rows. With a key on an unmatched column, rows borrow within their group.

        Args:
            *by: row-wise keys.
            maintain_order: order the groups by the first row of their own keys, and then by any
                borrowed keys. Otherwise they are sorted by key.
            **named_by: more keys, named by their keywords.
        """
        return GroupedQuery(self._steps.group_by(parse(by, named_by), maintain_order))

    def select(self, *exprs: Expressions, **named_exprs: Expression) -> FrameT:
        """Aggregate all the rows.

        Args:
            *exprs: aggregates, which may be combined and nested.
            **named_exprs: the same, named by their keywords.

        Returns:
            A DataFrame; or, from a LazyFrame, a LazyFrame that reads nothing until collected.

        Raises:
            UnsupportedQueryError: if an expression has no weighted form.
        """
        from nnquery._polars.answers import answer

        steps = self._steps.aggregate(parse(exprs, named_exprs))
        if all(node.is_constant for _, node in steps.outputs):
            raise UnsupportedQueryError(
                "This `select` has no aggregate. Give one, such as `pl.len()`, and check that "
                "each selector finds a column."
            )
        return cast(FrameT, answer(steps))


class GroupedQuery(_Inspectable, Generic[FrameT]):
    """A query with group keys."""

    _NEXT_STEPS = (
        "For a frame, end with `agg`, as in `agg(pl.len())`. `filter`, `with_columns` and "
        "`with_intervals` go before `group_by`."
    )

    def agg(self, *aggs: Expressions, **named_aggs: Expression) -> FrameT:
        """Aggregate each group.

        Args:
            *aggs: aggregates, which may be combined and nested. Selectors skip the keys.
            **named_aggs: the same, named by their keywords.

        Returns:
            A DataFrame; or, from a LazyFrame, a LazyFrame that reads nothing until collected.

        Raises:
            UnsupportedQueryError: if an expression has no weighted form.
        """
        from nnquery._polars.answers import answer

        return cast(FrameT, answer(self._steps.aggregate(parse(aggs, named_aggs))))
