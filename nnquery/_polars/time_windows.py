"""`group_by_dynamic`: Polars lays out the windows, and a row's window becomes a key.

A row has one value of a key, so windows that overlap are divided into layers that do not, and the
query is run once for each layer.
"""

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from nnquery import _limits
from nnquery._errors import InputError, UnsupportedQueryError
from nnquery._polars import compat
from nnquery._polars.hidden import hidden_name
from nnquery._polars.lookups import lookup
from nnquery._polars.nodes import Node
from nnquery._polars.rows import Need, Ordering
from nnquery._polars.steps import Steps, recorded
from nnquery._polars.windows import Windows

_LOWER, _UPPER = "_lower_boundary", "_upper_boundary"


@recorded
def grouped_by_time(
    steps: Steps,
    index: Sequence[pl.Expr],
    by: Sequence[pl.Expr],
    layout: Mapping[str, Any],
    include_boundaries: bool,
) -> Steps:
    """With some keys and then a window as the group keys.

    Args:
        layout: the arguments by which Polars places and labels the windows.
    """
    if len(steps.scope.expand(index)) != 1:
        raise InputError("`group_by_dynamic` takes one index column.")
    reading = Windows(steps, "group_by_dynamic")
    *keys, (name, node) = reading.row_wise([*by, *index])
    steps = reading.steps.needing(Need.ROWS, [node, *(key for _, key in keys)])
    windows = _windows(steps, name, node, keys, layout)
    if steps.is_own(node):
        # Polars takes only sorted rows here, so `first` must give the earliest.
        by_time = Ordering(steps.scope.inline(node), False, False)
        steps = replace(steps, order=(by_time, *steps.order))

    bounds = windows.select(_LOWER, _UPPER).unique().sort(_LOWER)
    time = steps.scope.inline(node).expr.cast(bounds[_LOWER].dtype)
    place, starts, ends = _on_a_grid(time, bounds, layout["closed"])
    layers = []
    for members in _layers(starts, ends):
        edges = sorted({edge for i in members for edge in (starts[i], ends[i])})
        numbers = [bisect.bisect(edges, starts[i]) for i in members]
        key = lookup(
            [compat.bin_number(place, pl.Series(edges, dtype=pl.Int64), right_closed=False)],
            pl.DataFrame(pl.Series(numbers, dtype=pl.UInt32)),
            bounds[_LOWER].gather(members).alias("window"),
        )
        column, has_window = hidden_name(f"window of {name}"), Node(key.is_not_null())
        has_window.text = f"{name} is in a window"
        layers.append(
            replace(
                steps,
                scope=steps.scope.with_hidden(column, bounds[_LOWER].dtype, Node(key)),
                filters=(*steps.filters, has_window),
                keys=(*keys, (name, Node(pl.col(column)))),
                finish=_Labels(windows, [each for each, _ in keys], name, include_boundaries),
            )
        )
    return replace(layers[0], layers=tuple(layers[1:]))


@dataclass(frozen=True)
class _Labels:
    """Gives each group the label of its window, in the place of its lower boundary."""

    windows: pl.DataFrame
    keys: list[str]
    index: str
    include_boundaries: bool

    def __call__(self, result: pl.DataFrame) -> pl.DataFrame:
        outputs = result.columns[len(self.keys) + 1 :]
        shared = [*(key for key in self.keys if key in self.windows), _LOWER]
        result = result.rename({self.index: _LOWER})
        result = result.join(self.windows, on=shared, nulls_equal=True)
        boundaries = [_LOWER, _UPPER] if self.include_boundaries else []
        names = [*self.keys, *boundaries, self.index, *outputs]
        return result.sort([*self.keys, _LOWER], nulls_last=True)[names]


def _windows(
    steps: Steps, name: str, node: Node, keys: list[tuple[str, Node]], layout: Mapping[str, Any]
) -> pl.DataFrame:
    """The windows of each group of the own keys, with their boundaries and labels."""
    is_own = steps.is_own(node)
    own = {key: each for key, each in keys if is_own and steps.is_own(each)}
    is_known = is_own and len(own) == len(keys) and not steps.has_borrowed_filter
    if not is_known and "datapoint" in (layout["label"], layout["start_by"]):
        raise UnsupportedQueryError(
            '"datapoint" needs each group\'s first row, and here a borrowed value decides which '
            'that is. Use label="left" and start_by="window".'
        )
    frame, exprs = steps.own_values([*own.values(), node], whole_table=not is_own)
    times = frame.with_columns(map(pl.Expr.alias, exprs, [*own, name]))[[*own, name]]
    times = (times if is_own else times.drop_nulls()).unique().sort(name)
    with steps.scope.explained():
        # Before Polars 2, a table with no rows gets no boundaries, and so no types for them.
        any_time = pl.lit(0).cast(times.schema[name]).alias(name)
        given = times if times.height else times.clear(1).with_columns(any_time)
        groups = given.lazy().group_by_dynamic(
            name, group_by=[*own] or None, include_boundaries=True, **layout
        )
        windows = groups.agg(pl.len().alias(hidden_name("rows"))).collect()[:, :-1]
    return windows if times.height else windows.clear()


def _on_a_grid(
    time: pl.Expr, bounds: pl.DataFrame, closed: str
) -> tuple[pl.Expr, list[int], list[int]]:
    """A row's place, and each window as the places from its start up to its end.

    Even places are possible boundaries, and odd ones lie between them. The numbers are small, so
    they stay exact as floats.
    """
    lower, upper = (bounds[side].to_physical().to_list() for side in (_LOWER, _UPPER))
    origin = min(lower, default=0)
    step = math.gcd(*(edge - origin for edge in (*lower, *upper))) or 1
    ticks = time.to_physical().cast(pl.Int64) - origin
    place = 2 * (ticks // step) + (ticks % step != 0).cast(pl.Int64)
    starts = [2 * ((edge - origin) // step) + (closed in ("right", "none")) for edge in lower]
    ends = [2 * ((edge - origin) // step) + (closed in ("right", "both")) for edge in upper]
    return place, starts, ends


def _layers(starts: Sequence[int], ends: Sequence[int]) -> list[list[int]]:
    """The windows, which are in order, in as few layers as hold no two that overlap."""
    layers: list[list[int]] = [[]]
    for window, start in enumerate(starts):
        free = next((each for each in layers if not each or ends[each[-1]] <= start), None)
        if free is None:
            layers.append(free := [])
            _limits.check_limit(
                len(layers),
                _limits.OVERLAPPING_WINDOWS,
                "or more windows that hold one row",
                "Use a longer `every`, or a shorter `period`.",
            )
        free.append(window)
    return layers
