"""Reads `on="*"` and Polars selectors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeGuard, cast

import polars as pl

from nnquery._errors import InputError
from nnquery._frames import Frame
from nnquery._planning.design import Design, has_selector
from nnquery._planning.selection import Selection, with_everything
from nnquery._polars.compat import column
from nnquery._polars.terms import is_missing


def with_selection(given: Mapping[str, object], *frames: Frame) -> dict[str, object]:
    """The options, in which a selection offers the columns that all the frames have."""
    on, schemas = given.get("on"), [frame.collect_schema() for frame in frames]
    for option, schema in (("design", schemas[-1]), ("donor_design", schemas[0])):
        if isinstance(design := given.get(option), Design) and has_selector(design):
            given = {**given, option: _with_replicates(design, schema)}
    shared = {n: dtype for n, dtype in schemas[0].items() if all(n in s for s in schemas)}
    unusable = partial(_unusable, frames)
    listed = list(on) if isinstance(on, list | tuple) else [on]
    if selectors := [each for each in listed if _is_selector(each)]:
        named = [each for each in listed if not _is_selector(each)]
        offered = [
            n for s in selectors for n in pl.selectors.expand_selector(shared, s, strict=False)
        ]
        on = with_everything(named, shared, unusable)
        return {
            **given,
            "on": on if isinstance(on, Selection) else Selection(named, offered, unusable),
        }
    return {**given, "on": with_everything(on, shared, unusable)}


def _is_selector(given: object) -> TypeGuard[pl.Expr]:
    """`pl.exclude` and the like are expressions, but only select columns."""
    if not isinstance(given, pl.Expr):
        return False
    meta = given.meta
    return pl.selectors.is_selector(given) or (
        meta.is_column_selection() and meta.has_multiple_outputs()
    )


def _with_replicates(design: Design, schema: pl.Schema) -> Design:
    selector = cast(pl.Expr, design.replicates)
    is_selection = selector.meta.is_column_selection()
    if not is_selection or not (
        names := pl.selectors.expand_selector(schema, selector, strict=False)
    ):
        raise InputError(f"`replicates` must select columns of the table, and {selector} does not.")
    return replace(design, replicates=names)


def _unusable(frames: Sequence[Frame], names: Sequence[str]) -> dict[str, str]:
    from nnquery._matching.selection import unusable  # Loads NumPy.

    first, *others = frames
    schema = first.collect_schema()

    def scan(wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
        narrow = first.select(column(name) for name in wanted)
        yield from [narrow] if isinstance(narrow, pl.DataFrame) else narrow.collect_batches()

    reasons = unusable({name: schema[name] for name in names}, scan)
    for frame in others:
        reasons |= dict.fromkeys(empty_columns(frame, names), "empty in the second table")
    return reasons


def empty_columns(frame: Frame, names: Sequence[str]) -> list[str]:
    """Those of some columns that hold no value."""
    if not names:
        return []
    schema = frame.collect_schema()
    tests = (is_missing(name, schema).all().alias(str(n)) for n, name in enumerate(names))
    is_empty = frame.lazy().select(tests).collect().row(0)
    return [name for name, empty in zip(names, is_empty, strict=True) if empty]
