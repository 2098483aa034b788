"""Values that stand for "unknown", such as -999, 99 or the first day of 1900.

Real columns have long tails, top codes and heaps at round numbers. So a value is suspect only if it
stands apart, and one that is not written like a code must stand much further.
"""

import itertools
import math
import re
from collections import Counter
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

import polars as pl

from nnquery._table.extremes import KEPT, Extremes
from nnquery._thresholds import FAR_LONG_CODES, FAR_SHORT_CODES, FAR_VALUES, HEAP

_LONG_CODE = re.compile(
    r"-?(?:9+[6-9]|9{2,}[0-5]|9+\.9+|7{2,}|8{2,}|3276[78]|65535|214748364[78])|-1{3,}|-6{2,}"
)
# These may lie among real values. A heap at one is measured against the numbers around it.
_INNER_CODES = (99, 999, 9999, -99, -999, -9999)
_AROUND = (-3, -2, 2, 3)
# Where the calendars of databases and spreadsheets start or end, and the days that people pick.
_DATE_CODES = [
    (date.fromisoformat(day) - date(1970, 1, 1)).days
    for day in (
        *("0001-01-01", "1753-01-01", "1800-01-01", "1899-12-30", "1900-01-01", "1904-01-01"),
        *("1960-01-01", "1970-01-01", "2099-12-31", "2999-12-31", "9999-01-01", "9999-12-31"),
    )
]
_LEAST_GAP = min(bar[0] for bar in (FAR_LONG_CODES, FAR_SHORT_CODES, FAR_VALUES))


@dataclass(frozen=True)
class Far:
    """Some values at the ends of a column, their rows, and the range of the others."""

    values: tuple[float, ...]
    rows: int
    least: float
    most: float


def far_values(column: Extremes, *, only_codes: bool) -> Far | None:
    """The values that lie far from all others, and swell the standard deviation."""
    values = list(column.ends)
    found = []
    for low, high in itertools.product(_cuts(values), _cuts(values[::-1])):
        far, others = values[:low] + values[len(values) - high :], values[low : len(values) - high]
        if not far or len(others) < 2:
            continue
        below = others[0] - values[low - 1] if low else math.inf
        gap = min(below, values[-high] - others[-1] if high else math.inf)
        if gap < _LEAST_GAP * (others[-1] - others[0]):
            continue
        # The year 99 is no code beside 92 and 95.
        if all(map(_is_long_code, far)) and 10 * gap > min(map(abs, far)):
            bar = FAR_LONG_CODES
        elif _are_short_codes(far):
            bar = FAR_SHORT_CODES
        elif only_codes:
            continue
        else:
            bar = FAR_VALUES
        least_gap, swelling, most_share, least_rest = bar
        rows = sum(column.ends[value] for value in far)
        rest = column.rows - rows
        if (
            gap >= least_gap * (others[-1] - others[0])
            and rows <= most_share * column.rows
            and rest >= least_rest
            and column.squares / column.rows >= swelling**2 * column.squares_without(far) / rest
        ):
            found.append(Far(tuple(far), rows, others[0], others[-1]))
    return max(found, key=lambda far: far.rows, default=None)


def _cuts(values: list[float]) -> list[int]:
    """How many of the first values could be far: none, or those that come before a long step."""
    return [0] + [
        cut
        for cut in range(1, min(KEPT, len(values) - 1))
        if 2 * abs(values[cut] - values[cut - 1]) >= abs(values[len(values) // 2] - values[cut])
    ]


def count_near_codes(numbers: pl.Series) -> Counter[float]:
    """The rows of one batch at each code that may lie among real values, and around it."""
    wanted = [float(code + step) for code in _INNER_CODES for step in (0, *_AROUND)]
    floats = numbers.cast(pl.Float64).rename("value")
    return Counter(dict(floats.filter(floats.is_in(wanted)).value_counts().iter_rows()))


def heaped_codes(column: Extremes, near_codes: Counter[float]) -> dict[float, int]:
    """The rows at each code that is too frequent, or too far from the next value, to be real."""
    heaps: dict[float, int] = {}
    for values in (list(column.ends), list(column.ends)[::-1]):
        for count in range(1, min(KEPT, len(values)) - 1):
            if _stand_apart(column, values[:count], values[count : count + 3]):
                heaps |= {code: column.ends[code] for code in values[:count]}
    for code in _INNER_CODES:
        beside = max(near_codes[code + step] for step in _AROUND)
        is_notable = 50 * near_codes[code] >= column.rows and len(column.ends) == 2 * KEPT
        if is_notable and near_codes[code] >= HEAP * max(beside, 2):
            heaps[code] = near_codes[code]
    return dict(sorted(heaps.items()))


def date_codes(column: Extremes, ticks_a_day: int) -> dict[float, int]:
    """The rows at each outer date that is written like a placeholder, and stands apart.

    It lies over a year off; and it is repeated, or further off than all other dates span.
    """

    def is_code(value: float) -> bool:
        # A time zone may move it by most of a day.
        return any(-1 < value / ticks_a_day - day < 2 for day in _DATE_CODES)

    values = list(column.ends)
    found: dict[float, int] = {}
    if len(others := [value for value in values if not is_code(value)]) < 3:
        return found
    for ordered, (first, _, third, *_) in ((values, others), (values[::-1], others[::-1])):
        for code in itertools.takewhile(is_code, ordered):
            gap, rows = abs(code - first), column.ends[code]
            is_heap = rows >= HEAP and gap > 2.5 * abs(third - first)
            if gap > 366 * ticks_a_day and (is_heap or gap > others[-1] - others[0]):
                found[code] = rows
    return dict(sorted(found.items()))


def _stand_apart(column: Extremes, codes: list[float], nearest: list[float]) -> bool:
    are_long = all(map(_is_long_code, codes))
    if not are_long and not _are_short_codes(codes):
        return False
    rows, beside = column.ends[codes[-1]], max(column.ends[value] for value in nearest)
    gap, spacing = abs(codes[-1] - nearest[0]), abs(nearest[-1] - nearest[0]) / (len(nearest) - 1)
    is_repeated = sum(column.ends[code] for code in codes) >= HEAP
    are_only_negatives = codes[-1] < 0 <= nearest[0]
    if are_long:
        return are_only_negatives or rows >= HEAP * beside or (is_repeated and gap >= 5 * spacing)
    is_short_scale = len(column.ends) - len(codes) <= 7
    if are_only_negatives:
        is_lone_heap = len(codes) == 1 and rows >= beside and not is_short_scale
        return is_repeated and (gap >= 2 * spacing or is_lone_heap)
    return is_repeated and is_short_scale and gap >= 2 * spacing


@lru_cache(maxsize=256, typed=True)
def _is_long_code(value: float) -> bool:
    return _LONG_CODE.fullmatch(repr(value).removesuffix(".0")) is not None


def _are_short_codes(values: list[float]) -> bool:
    """Questionnaires use -1 to -9, and 9, which 7 and 8 may join."""
    short = {value for value in values if not _is_long_code(value)}
    return bool(short) and (short <= {*range(-9, 0)} or (9 in short and short <= {7, 8, 9}))
