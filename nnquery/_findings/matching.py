"""What users are told about who borrows from whom."""

from dataclasses import dataclass
from typing import Any, Literal

from nnquery._errors import counted, listing
from nnquery._findings import Finding
from nnquery._findings.groups import Keys, shown_value


@dataclass(frozen=True)
class Unmatched(Finding):
    """Some of the query's `rows` are `recipients` with no donor. `policy` is `unmatched=`."""

    kind = "unmatched"
    _rank = 1

    recipients: int
    rows: int
    strata: Keys
    max_distance: float | None
    policy: Literal["null", "drop", "raise"]

    def __str__(self) -> str:
        within, widen = "", "match on coarser strata, or move a column to `on`"
        where = f", in {self.strata.strata}" if self.strata.names else ""
        if self.max_distance is not None:
            within = f" within max_distance = {self.max_distance:g}"
            widen = "raise `max_distance`" + (f", or {widen}" if where else "")
        share = self.recipients / self.rows
        cause = (
            f"There is no donor{within} for {counted(self.recipients, 'recipient')} "
            f"({'under 0.1%' if share < 0.001 else f'{share:.1%}'} of the rows){where}."
        )
        if self.policy == "drop":
            return f"{cause} They are left out, so the result describes only the other rows."
        if self.policy == "null":
            cause += " The borrowed results of their groups are null."
        return f'{cause} Leave them out with unmatched="drop", or {widen}.'


@dataclass(frozen=True)
class SmallStrata(Finding):
    """The strata that a query adds leave some `recipients` under so many `donors`."""

    kind = "small_strata"
    _rank = 4

    recipients: int
    donors: int
    strata: Keys

    def __str__(self) -> str:
        return (
            f"For {counted(self.recipients, 'recipient')}, the query's filters and keys leave "
            f"fewer than {self.donors} donors: {self.strata.strata}. Use coarser groups, or move "
            "the column into `on`, which lets rows borrow across groups."
        )


@dataclass(frozen=True)
class Extrapolation(Finding):
    """On one `column`, some `recipients` of all those `matched` are unlike the donors.

    They are outside the donors' `range`, have a `gap` or a `value` where donors do not, or have
    rare `levels`.
    """

    kind = "extrapolation"
    _rank = 3

    column: str
    how: Literal["range", "gap", "value", "levels"]
    recipients: int
    matched: int
    levels: tuple[Any, ...] = ()

    @property
    def _what(self) -> str:
        return {
            "range": f"lie outside the donors' range of {self.column!r}",
            "gap": f"lack {self.column!r}, unlike almost every donor",
            "value": f"have {self.column!r}, unlike almost every donor",
            "levels": f"have a level of {self.column!r} that almost no donor has "
            f"({_shown(self.levels)})",
        }[self.how]

    def __str__(self) -> str:
        remedy = "Filter those rows out, or treat" if self.recipients < self.matched else "Treat"
        return (
            f"{self.recipients / self.matched:.0%} of the recipients ({self.recipients:,} of "
            f"{self.matched:,}) {self._what}, so they borrow from donors unlike them. {remedy} the "
            "answer as an extrapolation."
        )


@dataclass(frozen=True)
class GroupsWithoutDonors(Finding):
    """No donor has some `levels` of a key that is in `on`."""

    kind = "groups_without_donors"
    _rank = 4

    column: str
    levels: tuple[Any, ...]
    recipients: int

    def __str__(self) -> str:
        return (
            f"No donor has {self.column} = {_shown(self.levels)}, so "
            f"{counted(self.recipients, 'recipient')} must borrow from other groups. Move "
            f"{self.column!r} to `exact` to leave such groups null."
        )


@dataclass(frozen=True)
class UnlikeFactor(Finding):
    """An `expression` sets a borrowed value beside some `columns` in which the donors differ."""

    kind = "unlike_factor"
    _rank = 1

    expression: str
    columns: tuple[str, ...]
    groups: Keys
    is_computed: bool = False

    def __str__(self) -> str:
        what = f"`{self.expression}` is far from what the donors' own rows give"
        if self.is_computed:
            return (
                f"{what}{self.groups.in_groups}: donors are near their recipients in "
                f"{listing(map(repr, self.columns))}, but not in the factor that it computes from "
                "that. Compute the factor as a column of the table, and name that in `on`, or in "
                "`exact` if it has few values."
            )
        return (
            f"{what}{self.groups.in_groups}: it sets a borrowed value beside the row's own "
            f"{listing(map(repr, self.columns))}, in which donors differ much from their "
            'recipients. For the donors\' rows, give keys="donor", with each such column in `on`. '
            "Or compute a ratio or a change in the table, and name it as the missing column."
        )


@dataclass(frozen=True)
class UnmatchedExpression(Finding):
    """A filter or key, `expression`, reads a matched `column`, but donors are not near in it."""

    kind = "unmatched_expression"
    _rank = 1

    expression: str
    column: str

    def __str__(self) -> str:
        return (
            f"Donors are near their recipients in {self.column!r}, but not in `{self.expression}`. "
            "Differences by that thus come out too small. Compute it as a column of the table, and "
            'name that in `exact`; or use scale="learned", with `auto_exact` on.'
        )


def _shown(levels: tuple[Any, ...]) -> str:
    return listing(str(shown_value(level)) for level in levels)
