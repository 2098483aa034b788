"""Which columns of two tables an option means."""

import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nnquery._arrays import Ints
from nnquery._distinct import factorize
from nnquery._errors import InputError, suggest
from nnquery._findings import Finding
from nnquery._findings.shift import PairedByPosition
from nnquery._matching.columns import is_period, ticks
from nnquery._matching.selection import unusable
from nnquery._table.columns import is_text, nan_as_null
from nnquery._thresholds import FEW_EFFECTIVE_DONORS
from nnquery.shift._tables import Features

_PERIOD = re.compile(r"(19|20)\d\d[-/ QW]")
_UNITS = ("year", "quarter", "month", "week", "day")
_NUMBERED = "(?:_?(?:id|no|number))?"
_UNIT = re.compile(f"(.*)({'|'.join(_UNITS)}){_NUMBERED}")
_PERIOD_NAME = re.compile(f"(?i)(^|[^a-z])({'|'.join(_UNITS)}|date|period|wave|batch){_NUMBERED}$")


def paired_names(source: Features, target: Features) -> tuple[list[str], list[str], list[Finding]]:
    """What to call each table's columns. Unless both have names, they pair by position."""
    if source.is_named and target.is_named:
        return source.names, target.names, []
    _check_order(source, target)
    if source.names == target.names:
        return source.names, target.names, []
    if len(source.names) != len(target.names):
        raise InputError(
            f"{source.what} has {len(source.names)} columns and X_target has "
            f"{len(target.names)}. Give both the same columns, or give both column names."
        )
    known, bare = (source, target) if source.is_named else (target, source)
    findings: list[Finding] = [PairedByPosition(known.what, bare.what)]
    return known.names, known.names, findings * (len(known.names) > 1)


def named(option: str, given: Any, names: list[str], source: Features) -> list[str]:
    """An option's names and positions, as names."""
    if given is None:
        return []
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    # Codes or whole weights, one for each row, would pass for positions.
    if len(items) == source.rows > len(names):
        raise InputError(
            f"`{option}` takes columns, not a value for each row. Add the values to the table as a "
            "column, and give its name or position."
        )
    chosen = []
    for item in items:
        is_position = isinstance(item, Integral) and not isinstance(item, bool)
        if is_position and item in source.labels and source.labels.index(item) != item:
            raise InputError(
                f"In `{option}`, {item} could be a position, or the label of another column of "
                f"{source.what}. Give the columns string names."
            )
        if is_position and int(item) in range(-len(names), len(names)):
            item = names[int(item)]
        if not isinstance(item, str):
            raise InputError(
                f"A column is given by its name, or by its position from 0 to {len(names) - 1}, "
                f"not by {item!r}."
            )
        chosen.append(str(item))
    return chosen


def keys_of(by: Any, names: list[str], target: Features) -> list[pl.Series]:
    """The columns that `by` names, or the labels that it holds."""
    is_listed = isinstance(by, list | tuple) and len(by) <= len(names)
    if isinstance(by, list | tuple) and by and all(_are_labels(each, target.rows) for each in by):
        keys = [key for each in by for key in _labels(each, target)]
        if len({key.name for key in keys}) < len(keys):
            raise InputError("`by` has several sets of labels of one name, or none. Name each.")
        return keys
    if isinstance(by, Sized) and not (isinstance(by, str) or is_listed):
        return _labels(by, target)
    chosen = list(dict.fromkeys(named("by", by, names, target)))
    if absent := [name for name in chosen if name not in names]:
        raise InputError(f"`by`: X_target has no column {absent[0]!r}. {suggest(absent[0], names)}")
    if not chosen:
        raise InputError("`by` needs at least one column. For no groups, leave it out.")
    return target.read(list(map(names.index, chosen)), chosen).get_columns()


def _are_labels(given: object, rows: int) -> bool:
    return isinstance(given, Sized) and not isinstance(given, str | tuple) and len(given) == rows


def _labels(given: Any, target: Features) -> list[pl.Series]:
    labels = Features(given, "`by`")
    if labels.rows != target.rows:
        raise InputError(
            f"`by` has {labels.rows:,} labels, and X_target has {target.rows:,} rows. Give a "
            "label for each row, or the name of a column."
        )
    if _are_reordered(labels.table, target.table):
        raise InputError(
            "`by` has the index of X_target in another order, so it could pair with its rows in "
            "two ways. Give `by.loc[X_target.index]`, or to pair by position `by.to_numpy()`."
        )
    names = ["group"] if labels.names == ["column_0"] else labels.names
    return labels.read(range(len(names)), names).get_columns()


def _are_reordered(ours: Any, theirs: Any) -> bool:
    """Whether two pandas frames have the same rows in different orders."""
    if not (hasattr(ours, "iloc") and hasattr(theirs, "iloc")) or ours.index.equals(theirs.index):
        return False
    return set(ours.index) == set(theirs.index)


class GroupKeys(NamedTuple):
    """The keys of a group that it borrows within, that are of a later period, and that are new."""

    segments: tuple[str, ...]
    later: tuple[str, ...]
    new: tuple[str, ...]


class Segments:
    """The keys that the source has too, so that target rows may borrow within them.

    Args:
        measured: the columns of a distance. There a rare number borrows from the nearest ones.
    """

    def __init__(
        self, keys: Iterable[pl.Series], names: list[str], source: Features, measured: Sequence[str]
    ) -> None:
        self._codes: dict[str, tuple[Ints, Ints]] = {}
        self._periods: dict[str, tuple[pl.Series, pl.Series]] = {}
        for key in (key for key in keys if key.name in names):
            if key.dtype.is_nested():
                raise InputError(f"`by`: {key.name!r} is a {key.dtype}. Split it into columns.")
            labelled = source.column(names.index(key.name))
            (known, ours), (values, theirs) = (factorize(unnamed(s)) for s in (labelled, key))
            code_of = {value: code for code, value in enumerate(known)}
            codes = np.array([code_of.get(value, -1) for value in values], dtype=np.int64)
            if key.name in measured and not is_text(key.dtype):
                codes[np.bincount(ours)[codes] < FEW_EFFECTIVE_DONORS] = -1
            self._codes[key.name] = ours, codes[theirs]
            if _is_time(key):
                self._periods[key.name] = _in_order(labelled), _in_order(key)
        self.names = [name for name, (_, theirs) in self._codes.items() if (theirs >= 0).any()]
        self._rows = source.rows
        self._calendars = _calendars({name: ours for name, (ours, _) in self._periods.items()})

    def of(self, row: int) -> GroupKeys:
        """A target row's keys. One that would leave it no source row is no segment."""
        later = tuple(n for keys in self._calendars if self._is_later(keys, row) for n in keys)
        kept, new, is_alike = [], [], np.ones(self._rows, dtype=np.bool_)
        for name, (ours, theirs) in self._codes.items():
            if name in later:
                continue
            if (narrower := is_alike & (ours == theirs[row])).any():
                kept.append(name)
                is_alike = narrower
            elif theirs[row] < 0:
                new.append(name)
        return GroupKeys(tuple(kept), later, tuple(new))

    def _is_later(self, calendar: Sequence[str], row: int) -> bool:
        """Whether its period follows the source's. A month is judged within its year."""
        is_alike = np.ones(self._rows, dtype=np.bool_)
        for name in calendar:
            ours, theirs = self._periods[name]
            with suppress(TypeError):  # The two are of different types, or one is null.
                if theirs[row] != (last := ours.filter(is_alike).max()):
                    return bool(theirs[row] > last)
            is_alike &= self._codes[name][0] == self._codes[name][1][row]
        return False


def unnamed(key: pl.Series) -> pl.Series:
    """A key's values, with NaN as null. Polars would read a name like `^a$` as a pattern."""
    return nan_as_null(key.alias(""))


def _is_time(key: pl.Series) -> bool:
    """Whether a key is of periods, by its type, its name or its text. Words have no order."""
    is_named = _PERIOD_NAME.search(key.name) is not None
    if not is_text(key.dtype):
        return is_named or key.dtype.is_temporal() or is_period(key.dtype)
    values = unnamed(key).drop_nulls().unique()
    return all(re.search(r"\d", each) if is_named else _PERIOD.match(each) for each in values)


def _calendars(labelled: Mapping[str, pl.Series]) -> list[list[str]]:
    """Keys that make one period together, as `sale_year` and `sale_month` do, the coarser first."""
    found: dict[object, list[tuple[int, str]]] = {}
    for name, values in labelled.items():
        part = _UNIT.fullmatch(name.lower())
        if part is None or (part[2] == "day" and values.drop_nulls().n_unique() <= 7):
            found[name] = [(0, name)]  # So few days may be those of the week.
        else:
            found.setdefault((part[1],), []).append((_UNITS.index(part[2]), name))
    return [[name for _, name in sorted(keys)] for keys in found.values()]


def _in_order(key: pl.Series) -> pl.Series:
    """Periods as values that compare as they follow each other."""
    if is_period(key.dtype):
        return ticks(key)
    return unnamed(key).cast(pl.String) if is_text(key.dtype) else unnamed(key)


def usable(names: list[str], ours: list[str], source: Features) -> list[str]:
    """Those of some columns that a star takes."""
    table = source.read(list(map(ours.index, names)), names)
    left_out = unusable(table.schema, lambda _: [table])
    return [name for name in names if name not in left_out]


def _check_order(source: Features, target: Features) -> None:
    """Refuse to pair by position where the labels show that the columns have been reordered."""
    if source.labels != target.labels and set(source.labels) == set(target.labels):
        raise InputError(
            f"{source.what} and X_target have the same columns in different orders, and labels "
            "that are not all strings are paired by position. Give both one order, or string names."
        )
