"""Which columns of two tables an option means."""

from collections.abc import Iterable, Sized
from numbers import Integral
from typing import Any

import polars as pl

from nnquery._errors import InputError, suggest
from nnquery._findings import Finding
from nnquery._findings.shift import PairedByPosition
from nnquery._matching.selection import unusable
from nnquery.shift._tables import Features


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
    if isinstance(by, pl.Expr):
        raise InputError(
            "`by` takes columns or labels, not an expression. Give `X_target.select(expression)`."
        )
    is_listed = isinstance(by, list | tuple) and len(by) <= len(names)
    if isinstance(by, list | tuple) and any(_are_labels(each, target.rows) for each in by):
        keys = [key for each in by for key in keys_of(each, names, target)]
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
