"""Which keys of `by` are periods, and in what order their values follow each other.

A key that is taken for a period loses the warning of a new segment, so a doubtful one is none.
"""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from nnquery._arrays import Ints
from nnquery._frames import is_text
from nnquery._matching.columns import is_period, ticks
from nnquery._matching.selection import in_words

_UNITS = ("year", "quarter", "month", "week", "day")
_NAMES = (*_UNITS, "date", "period", "wave", "batch", "yyyymm")
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:letters]: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for letters in (3, None)
} | {"sept": 9}
_YEAR_FIRST = re.compile(r"(19|20)\d\d[-/ qw]")
_YEAR_LAST = re.compile(rf"(\d\d?/|(?:{'|'.join(_MONTH_NUMBERS)}|[qw]\d\d?)[-/ ])((?:19|20)\d\d)")
_WEEKDAYS = 7


def period_ranks(name: str, labelled: pl.Series, target: pl.Series) -> list[Ints] | None:
    """The order of two tables' distinct values of a key, with -1 for one that is no period.

    None if the key is not of periods, by its type, its name or its text.
    """
    unit = _unit_of(name)[0]
    places = [_places(values, is_named=unit is not None) for values in (labelled, target)]
    known = [each for each in places[0] if each is not None]
    if not known or 2 * len(known) < labelled.count():
        return None
    if unit == "day" and all(map(_may_be_weekday, filter(None, [*known, *places[1]]))):
        return None
    rank = {each: n for n, each in enumerate(sorted({*places[0], *places[1]} - {None}))}
    return [np.array([rank.get(each, -1) for each in side], dtype=np.int64) for side in places]


def calendars(names: Iterable[str]) -> list[list[str]]:
    """Keys that make one period together, as `sale_year` and `sale_month` do, the coarser first."""
    found: dict[object, list[tuple[int, str]]] = {}
    for name in names:
        unit, prefix = _unit_of(name)
        if unit in _UNITS:
            found.setdefault(prefix, []).append((_UNITS.index(unit), name))
        else:
            found[name] = [(0, name)]
    return [[name for _, name in sorted(keys)] for keys in found.values()]


def _unit_of(name: str) -> tuple[str | None, tuple[str, ...]]:
    """What a name counts, if that is periods, and the words before it."""
    words = re.findall(r"[a-z]+|\d+", re.sub("_?(id|no|number)$", "", in_words(name)))
    if "of" in words:  # As in `week_of_year`, or `hour_of_day`.
        words = words[: words.index("of")]
    is_period_name = words and words[-1] in _NAMES and "per" not in words
    return (words[-1], tuple(words[:-1])) if is_period_name else (None, ())


def _places(values: pl.Series, *, is_named: bool) -> list[Any]:
    """For each value a tuple that compares as the periods do, or None."""
    if is_text(values.dtype):
        return [_place_of(text.lower(), is_named=is_named) if text else None for text in values]
    if isinstance(values.dtype, pl.Date | pl.Datetime) or is_period(values.dtype):
        values = ticks(values)
    elif not (is_named and values.dtype.is_numeric()):
        return [None] * len(values)
    return [None if each is None else (each,) for each in values]


def _place_of(text: str, *, is_named: bool) -> tuple[int, ...] | None:
    if year_last := _YEAR_LAST.fullmatch(text):
        text = f"{year_last[2]} {year_last[1]}"
    elif not _YEAR_FIRST.match(text) and (not is_named or re.search(r"\d\D+\d{4}\b", text)):
        return None  # Before a year, the day or the month may come first.
    parts = re.findall(r"\d+|[a-z]+", text)
    numbers = (int(each) if each.isdigit() else _MONTH_NUMBERS.get(each) for each in parts)
    return tuple(each for each in numbers if each is not None) or None


def _may_be_weekday(place: tuple[Any, ...]) -> bool:
    return len(place) == 1 and place[0] <= _WEEKDAYS
