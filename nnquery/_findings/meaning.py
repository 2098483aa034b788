"""What users are told of a query that probably does not mean what they think."""

from dataclasses import dataclass

from nnquery._errors import listing
from nnquery._findings import Finding
from nnquery._findings.groups import Keys


@dataclass(frozen=True)
class NothingBorrowed(Finding):
    """The second table of `onto` has values of the `columns` that were meant to be borrowed."""

    kind = "nothing_borrowed"
    _rank = 0

    columns: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"Nothing is borrowed: the second table has values of "
            f"{listing(map(repr, self.columns))}, so the result describes only those. To estimate "
            "a column from the first table, drop it from the second."
        )


@dataclass(frozen=True)
class UnusedValues(Finding):
    """New rows have values of some `columns` that inform a kept match only in its own table."""

    kind = "unused_values"
    _rank = 2

    columns: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"The new rows have values of {listing(map(repr, self.columns))}, but are not matched "
            "on those, as the fitted table's rows are. To use them, fit a match for just the "
            "columns that the new rows lack, with these in `on`."
        )


@dataclass(frozen=True)
class RecipientOnlyKey(Finding):
    """`onto` is grouped by `columns` that the donors lack."""

    kind = "recipient_only_key"
    _rank = 6

    columns: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"The donors' table has no {listing(map(repr, self.columns))}, so the groups differ "
            "only through the matched columns, and any effect of their own is lost. To keep it, "
            "add the key to the donors' table."
        )


@dataclass(frozen=True)
class CountsRecipients(Finding):
    """The count of a missing `column` is compared with that of all the rows, which it equals."""

    kind = "counts_recipients"
    _rank = 2

    column: str
    expression: str

    def __str__(self) -> str:
        return (
            f"`{self.expression}` counts the rows that borrow {self.column!r} too, so it equals "
            f"the count of all rows. To count the missing ones, use {_null_test(self.column)}."
        )


@dataclass(frozen=True)
class NothingToFill(Finding):
    """A default is given for a missing `column`, which is never null once borrowed."""

    kind = "nothing_to_fill"
    _rank = 2

    column: str
    expression: str

    def __str__(self) -> str:
        return (
            f"`{self.expression}` fills nothing, since the rows that lack {self.column!r} borrow "
            f"it. To give them another value, branch on {_null_test(self.column)}. If the question "
            "was not put to them, use `applies`."
        )


@dataclass(frozen=True)
class NeverNull(Finding):
    """A value that is computed from a missing `column` is tested for null."""

    kind = "never_null"
    _rank = 2

    column: str
    expression: str

    def __str__(self) -> str:
        return (
            f"`{self.expression}` finds no null, since it tests a value computed from the borrowed "
            f"{self.column!r}. To find the rows that lack it, use {_null_test(self.column)}, "
            "before any cast or arithmetic."
        )


@dataclass(frozen=True)
class Cancellation(Finding):
    """The terms of a product that was multiplied out are far larger than their total."""

    kind = "cancellation"
    _rank = 0

    expression: str
    groups: Keys

    def __str__(self) -> str:
        return (
            f"`{self.expression}` has lost most of its digits{self.groups.in_groups}: it is "
            "multiplied out into own and borrowed terms, which almost cancel. Subtract a typical "
            "value from its columns first."
        )


def _null_test(column: str) -> str:
    return f"`{column} IS NULL` in SQL, or `pl.col({column!r}).is_null()` in Polars"
