"""The queries that `missing`, `all_rows` and `onto` return.

The executor and the report load NumPy and SciPy, so they are imported when first needed.
"""

import datetime as dt
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, cast, overload

import polars as pl

from nnquery._errors import UnsupportedQueryError
from nnquery._planning.options import Target, read_intervals
from nnquery._polars.pivots import pivoted
from nnquery._polars.reshaping import Expression, Expressions, Reshaping
from nnquery._polars.scope import parse
from nnquery._polars.shortcuts import FrameT, Shortcuts
from nnquery._polars.steps import Steps
from nnquery._polars.time_windows import grouped_by_time

if TYPE_CHECKING:
    from nnquery._diagnostics import Report

Duration = str | dt.timedelta


class _NoSuchStepError(UnsupportedQueryError, AttributeError):
    """A query was used as a frame, as after a `select` that was meant to give filled-in rows."""


class _Inspectable:
    _NEXT_STEPS: ClassVar[str]

    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    if not TYPE_CHECKING:  # Type checkers would otherwise accept any misspelt name.

        def __getattr__(self, name):
            is_of_frames = hasattr(pl.DataFrame, name) or hasattr(pl.LazyFrame, name)
            error = _NoSuchStepError if is_of_frames else AttributeError
            raise error(f"A {type(self).__name__} has no {name!r}. {self._NEXT_STEPS}")

    def __repr__(self) -> str:
        options = self._steps.source.options
        matched = f"on={list(options.on)}, exact={list(options.exact)}"
        return (
            f"<nnquery {type(self).__name__}: {options.source}, {matched}; "
            f"call {'agg' if self._steps.keys else 'select or group_by'} for a result>"
        )

    def explain(self, *aggs: Expressions, **named_aggs: Expression) -> str:
        """The plan as text: which expressions are own or borrowed, and each match's strata.

        Nothing is matched. Only joins, windows and a lazy `onto` read data.

        Args:
            *aggs: aggregates to plan as well.
            **named_aggs: the same, named by their keywords.
        """
        steps = self._steps.aggregate(parse(aggs, named_aggs)).settled()
        return steps.source.explain(steps.plan())

    def diagnose(self, *aggs: Expressions, **named_aggs: Expression) -> "Report":
        """Match now, also on a LazyFrame, and report how far the match can be trusted.

        Args:
            *aggs: aggregates whose matches and intervals to examine. With none, the interval is
                that of each missing column's mean.
            **named_aggs: the same, named by their keywords.
        """
        from nnquery._diagnostics import diagnose

        steps = self._steps.aggregate(parse(aggs, named_aggs)).settled()
        return diagnose(steps.plan(), steps.source.table(), steps.source.schema)


class _Modelling(_Inspectable, Generic[FrameT]):
    def regress(
        self,
        outcome: Expression,
        predictors: Expressions,
        family: Literal["linear", "logistic", "poisson"] = "linear",
        level: float | None = None,
    ) -> FrameT:
        """Fit a regression, with intervals that allow for the borrowing and the design.

        Each recipient counts as its donors' whole rows, so every column that the model reads joins
        the match. Rows in which the outcome or a predictor is null are left out.

        Args:
            outcome: a row-wise expression; for `"logistic"` a Boolean, or from 0 to 1.
            predictors: row-wise expressions. Text is set against its first level, in sorted or
                Enum order. An `alias` names a term.
            family: the coefficients of `"logistic"` are log odds, and of `"poisson"` log rates.
            level: the confidence level: 0.95, unless `with_intervals` has set another. The target
                is the population, unless that has set another.

        Returns:
            The keys, then `term`, `estimate`, `se`, `low`, `high` and `p_value`. The intercept is
            first.

        Raises:
            InputError: the predictors are collinear, or they separate the outcome.
        """
        from nnquery._polars.models import regress

        terms = parse([outcome], {}), parse([predictors], {})
        return cast(FrameT, regress(self._steps, *terms, family, level))

    def explain_regress(self, outcome: Expression, predictors: Expressions) -> str:
        """The plan of `regress` as text, with the columns that join the match."""
        from nnquery._polars.models import explain_regression

        return explain_regression(self._steps, parse([outcome], {}), parse([predictors], {}))


class Query(_Modelling[FrameT], Reshaping, Shortcuts[FrameT]):
    """Rows to aggregate, of which some borrow a missing value. Each step gives a new query.

    A row keeps every value that it has, and borrows only what it lacks.
    """

    _NEXT_STEPS = (
        "It gives no filled-in rows. Take that step on the result, or on the table before the "
        "query, where it drops donors too. For a result, end with aggregates, in "
        "`select(...)` or `group_by(...).agg(...)`."
    )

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

    def group_by_dynamic(
        self,
        index_column: Expression,
        *,
        every: Duration,
        period: Duration | None = None,
        offset: Duration | None = None,
        include_boundaries: bool = False,
        closed: Literal["left", "right", "both", "none"] = "left",
        label: Literal["left", "right", "datapoint"] = "left",
        group_by: Expressions | None = None,
        start_by: str = "window",
    ) -> "GroupedQuery[FrameT]":
        """Group the rows by windows of time, which are keys like any other.

        The arguments are those of `LazyFrame.group_by_dynamic`. The rows need not be sorted.
        """
        layout = {"every": every, "period": period, "offset": offset, "closed": closed}
        layout |= {"label": label, "start_by": start_by}
        index, by = parse([index_column], {}), parse([] if group_by is None else [group_by], {})
        return GroupedQuery(grouped_by_time(self._steps, index, by, layout, include_boundaries))

    def describe(
        self, columns: Expressions | None = None, by: Expressions | None = None
    ) -> pl.DataFrame:
        """The first table of a paper. It is computed now, also on a LazyFrame.

        Args:
            columns: numbers, text or Booleans. By default, the missing and the matched columns.
            by: keys, as for `group_by`.

        Returns:
            The keys, then a row for each `column` and `statistic`: the mean, standard deviation and
            quartiles of a number, or the share of each `level`. It has the rows `observed` and
            `borrowed`, the figure over the observed rows alone (`observed_only`), and the
            `estimate` with its `se`, `low` and `high`, as `with_intervals` would give them.
        """
        from nnquery._polars.models import describe

        steps = self._steps if by is None else self._steps.group_by(parse([by], {}), False)
        return describe(steps, None if columns is None else parse([columns], {}))

    def pivot(
        self,
        on: Expressions,
        on_columns: Sequence[Any] | pl.Series | pl.DataFrame | None = None,
        *,
        index: Expressions | None = None,
        values: Expressions | None = None,
        aggregate_function: str | pl.Expr | None = None,
        maintain_order: bool = True,
        sort_columns: bool = False,
        separator: str = "_",
        column_naming: Literal["auto", "combine"] = "auto",
    ) -> FrameT:
        """Aggregate by `index` and `on`, with a column for each value of `on`.

        The arguments are those of `DataFrame.pivot`. A lazy result needs `on_columns`.
        """
        from nnquery._polars.answers import answer

        layout = {"on_columns": on_columns, "sort_columns": sort_columns, "separator": separator}
        layout |= {"column_naming": column_naming}
        rows, cells = (None if each is None else parse([each], {}) for each in (index, values))
        steps = pivoted(self._steps, parse([on], {}), rows, cells, aggregate_function, layout)
        return cast(FrameT, answer(steps))

    @overload
    def select(self, *exprs: str) -> "Query[FrameT]": ...  # type: ignore[overload-overlap]
    @overload
    def select(self, *exprs: Expressions, **named_exprs: Expression) -> FrameT: ...
    def select(self, *exprs: Expressions, **named_exprs: Expression) -> "FrameT | Query[FrameT]":
        """Aggregate all the rows. Or, given row-wise expressions, keep just those as columns.

        Args:
            *exprs: aggregates, which may be combined and nested.
            **named_exprs: the same, named by their keywords.

        Returns:
            A DataFrame; or, from a LazyFrame, a LazyFrame that reads nothing until collected.
            For row-wise expressions, a query.

        Raises:
            UnsupportedQueryError: if an expression has no weighted form.
        """
        from nnquery._polars.answers import answer

        given = parse(exprs, named_exprs)
        if self._steps.gives_rows(given):
            return self._only(given)
        steps = self._steps.aggregate(given)
        if all(node.is_constant for _, node in steps.outputs):
            raise UnsupportedQueryError(
                "This `select` has no aggregate. Give one, such as `pl.len()`, and check that "
                "each selector finds a column."
            )
        return cast(FrameT, answer(steps))


class GroupedQuery(_Modelling[FrameT], Shortcuts[FrameT]):
    """A query with group keys."""

    _NEXT_STEPS = (
        "For a frame, end with `agg`, as in `agg(pl.len())`. `with_intervals` and the other "
        "steps go before `group_by`."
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
        return self._aggregate(parse(aggs, named_aggs))

    def having(self, *predicates: Expressions) -> "GroupedQuery[FrameT]":
        """Keep the groups that meet every condition. Each is an aggregate, as in `agg`."""
        return GroupedQuery(self._steps.having(parse(predicates, {})))

    def len(self, name: str | None = None) -> FrameT:
        """The number of rows in each group, as the column `name` or `"len"`."""
        return self.agg(pl.len().alias("len" if name is None else name))

    def n_unique(self) -> FrameT:
        """The number of distinct values in each column. All must be own."""
        return self._each(pl.Expr.n_unique)

    def first(self) -> FrameT:
        """The first row of each group. All the columns must be own."""
        return self._each(pl.Expr.first)

    def last(self) -> FrameT:
        """The last row of each group. All the columns must be own."""
        return self._each(pl.Expr.last)
