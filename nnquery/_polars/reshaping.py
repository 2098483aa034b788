"""The steps that add, change and remove a query's columns and rows, as a frame's methods do."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar

import polars as pl

from nnquery._errors import InputError
from nnquery._polars import compat
from nnquery._polars.joins import Join, check_supported, joined
from nnquery._polars.scope import parse
from nnquery._polars.sources import opened
from nnquery._polars.steps import Steps

# As in Polars, a string is a column's name.
Expression = pl.Expr | str
Expressions = Expression | Iterable[Expression]
Arguments = ParamSpec("Arguments")
Piped = TypeVar("Piped")


class Reshaping:
    """Each step gives a new query. The match always uses the table's own columns and rows."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    def filter(self, *predicates: Expressions, **constraints: object) -> Self:
        """Keep the rows that meet every condition.

        A condition on an unmatched column also restricts the donors, and one on the missing
        column is tested on the borrowed value.

        Args:
            *predicates: row-wise conditions, which may hold windows over own columns.
            **constraints: `name=value` means `pl.col(name) == value`.
        """
        return type(self)(self._steps.filter(_conditions(predicates, constraints)))

    def remove(self, *predicates: Expressions, **constraints: object) -> Self:
        """Leave out the rows that meet every condition. The arguments are those of `filter`."""
        if not (conditions := _conditions(predicates, constraints)):
            raise InputError("`remove` needs at least one condition.")
        return self.filter(~pl.all_horizontal(conditions).fill_null(False))

    def with_columns(self, *exprs: Expressions, **named_exprs: object) -> Self:
        """Add or replace columns for the later steps. The match still uses the table's own.

        Args:
            *exprs: row-wise expressions, which may hold windows over own columns.
            **named_exprs: the same, named by their keywords.
        """
        return type(self)(self._steps.with_columns(parse(exprs, named_exprs)))

    def drop_nulls(self, subset: Expressions | None = None) -> Self:
        """Filter on `is_not_null()` of some columns. Of the missing one, that keeps the donors.

        Args:
            subset: the columns; all of them by default.
        """
        columns = [pl.all()] if subset is None else parse([subset], {})
        return self.filter(each.is_not_null() for each in columns)

    def rename(
        self, mapping: Mapping[str, str] | Callable[[str], str], *, strict: bool = True
    ) -> Self:
        """Rename columns for the later steps, as `LazyFrame.rename` does."""
        names = self._names_after(lambda frame: frame.rename(mapping, strict=strict))
        pairs = zip(self._steps.scope.schema, names, strict=True)
        return self._only([compat.column(old).alias(new) for old, new in pairs])

    def drop(self, *columns: Any, strict: bool = True) -> Self:
        """Hide columns from the later steps, as `LazyFrame.drop` does."""
        names = self._names_after(lambda frame: frame.drop(*columns, strict=strict))
        return self._only([*map(compat.column, names)])

    def cast(self, dtypes: Any, *, strict: bool = True) -> Self:
        """Change the types of columns, as `LazyFrame.cast` does.

        Args:
            dtypes: one type for all; or a type for each name, selector or present type.
            strict: whether a value that cannot be converted is an error, and not a null.
        """
        given = dtypes.items() if isinstance(dtypes, Mapping) else [(pl.all(), dtypes)]
        return self.with_columns(
            (which if isinstance(which, pl.Expr) else pl.col(which)).cast(dtype, strict=strict)
            for which, dtype in given
        )

    def sort(
        self,
        by: Expressions,
        *more_by: Expression,
        descending: bool | Sequence[bool] = False,
        nulls_last: bool | Sequence[bool] = False,
        maintain_order: bool = True,
    ) -> Self:
        """Order the rows by own values, for `first`, `shift` and their like. No estimate changes.

        The arguments are those of `LazyFrame.sort`. Equal rows always keep their order.
        """
        flags = (
            each if isinstance(each, Collection) else [each] for each in (descending, nulls_last)
        )
        return type(self)(self._steps.sort(parse([by, *more_by], {}), *flags))

    def join(
        self,
        other: object,
        on: Expressions | None = None,
        how: Literal["inner", "left", "semi", "anti"] = "inner",
        *,
        left_on: Expressions | None = None,
        right_on: Expressions | None = None,
        suffix: str = "_right",
        validate: Literal["m:m", "m:1"] = "m:m",
        nulls_equal: bool = False,
        coalesce: bool | None = None,
        maintain_order: Literal["none", "left"] | None = None,
    ) -> Self:
        """Look each row up in another table. A joined column is own or borrowed as its key is.

        The arguments are those of `LazyFrame.join`. The rows always keep their order.

        Args:
            other: a table or Parquet files, with one row for each key. It is held in memory.

        Raises:
            InputError: if the join would multiply a row.
        """
        left, right = (left_on, right_on) if on is None else (on, on)
        check_supported(how, validate)
        if left is None or right is None or (on is not None and (left_on, right_on) != (None,) * 2):
            raise InputError("`join` needs either `on`, or both `left_on` and `right_on`.")
        keys = parse([left], {})
        others = parse([right], {}) if on is None else keys
        join = Join(opened(other)[0], keys, others, how, suffix, validate, nulls_equal, coalesce)
        return type(self)(joined(self._steps, join))

    def pipe(
        self,
        function: Callable[Concatenate[Self, Arguments], Piped],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Piped:
        """`function(query, *args, **kwargs)`, to keep a chain of steps in one piece."""
        return function(self, *args, **kwargs)

    def _only(self, exprs: Sequence[pl.Expr]) -> Self:
        return type(self)(self._steps.with_columns(exprs, only=True))

    def _names_after(self, step: Callable[[pl.LazyFrame], pl.LazyFrame]) -> list[str]:
        scope = self._steps.scope
        with scope.explained():
            return step(pl.LazyFrame(schema=scope.schema)).collect_schema().names()


def _conditions(
    predicates: Sequence[Expressions], constraints: Mapping[str, object]
) -> list[pl.Expr]:
    equalities = (pl.col(name).eq(value) for name, value in constraints.items())
    return [*parse(predicates, {}), *equalities]
