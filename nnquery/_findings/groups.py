"""The groups or strata that a finding is about."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from nnquery._errors import counted

_KEPT, _SHOWN = 100, 5
_TICKS_A_DAY = {"d": 1, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
# Counted from 1970.
_PYTHONS_DAYS = -719_162, 2_932_896


@dataclass(frozen=True)
class Keys:
    """Some combinations of key values.

    Attributes:
        names: the keys. A query with none has one group, which needs no name.
        rows: the values of the first hundred combinations.
        count: the number of all of them.
    """

    names: tuple[str, ...] = ()
    rows: tuple[tuple[Any, ...], ...] = ()
    count: int = 1

    @classmethod
    def of(cls, names: Sequence[str], columns: Sequence[pl.Series], chosen: Any = None) -> "Keys":
        """The rows of some key columns; only those where `chosen` is true, if that is given."""
        if not columns:
            return cls()
        kept = columns if chosen is None else [column.filter(chosen) for column in columns]
        values = (python_values(column.head(_KEPT)) for column in kept)
        return cls(tuple(names), tuple(zip(*values, strict=True)), len(kept[0]))

    def __hash__(self) -> int:
        """A key may be a list or a struct, which has no hash."""
        return hash((self.names, self.count))

    def __str__(self) -> str:
        shown = "; ".join(
            ", ".join(
                f"{n} = {shown_value(value)}" for n, value in zip(self.names, row, strict=True)
            )
            for row in self.rows[:_SHOWN]
        )
        return shown + (f"; and {self.count - _SHOWN:,} more" if self.count > _SHOWN else "")

    @property
    def in_groups(self) -> str:
        """` in 2 groups (region = 'north'; region = 'west')`, or nothing if there are no keys."""
        return f" in {counted(self.count, 'group')} ({self})" if self.names else ""

    @property
    def strata(self) -> str:
        """`the stratum region = 'north'`."""
        return f"the {'stratum' if self.count == 1 else 'strata'} {self}"


def ticks_a_day(dtype: pl.DataType) -> int:
    """Of a date or an instant."""
    return _TICKS_A_DAY[getattr(dtype, "time_unit", "d")]


def are_far(times: pl.Series) -> pl.Series:
    """Which dates or instants lie outside Python's years, as DuckDB's infinite ones do."""
    days = times.to_physical() // ticks_a_day(times.dtype)
    is_far = ~days.is_between(*_PYTHONS_DAYS).fill_null(True)
    if getattr(times.dtype, "time_zone", None):  # Python must hold the local time too.
        near = times.clone().scatter(is_far.arg_true(), None)
        return is_far | are_far(near.dt.replace_time_zone(None))
    return is_far


def python_values(column: pl.Series) -> list[Any]:
    """A column as a list, with words for any time that Python cannot hold."""
    if column.dtype not in (pl.Date, pl.Datetime) or not (is_far := are_far(column)).any():
        return column.to_list()
    values = column.clone().scatter(is_far.arg_true(), None).to_list()
    for row in is_far.arg_true():
        values[row] = "after 9999" if column.to_physical()[row] > 0 else "before 0001"
    return values


def shown_value(value: object) -> object:
    """A value as a sentence gives it."""
    return "null" if value is None else repr(value) if isinstance(value, str) else value
