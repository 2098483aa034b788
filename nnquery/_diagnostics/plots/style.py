"""What the charts share: colours, sizes, and how a column becomes an axis."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import altair as alt
import numpy as np
import polars as pl

from nnquery._arrays import Ints
from nnquery._diagnostics.frames import as_text
from nnquery._matching.columns import tick_size

Chart = alt.Chart | alt.LayerChart | alt.VConcatChart
DataType = Literal["quantitative", "temporal", "nominal"]

WIDTH, HEIGHT = 480, 260
# Told apart by readers with any common colour blindness (Okabe and Ito).
GREY, BLUE, ORANGE = "#999999", "#0072B2", "#D55E00"
PALETTE = [BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
LEGEND = alt.Legend(title=None, orient="bottom", symbolOpacity=1)
_MARKUP = re.compile("<(?=/|!|script)", re.IGNORECASE)


def inert(text: str) -> str:
    """Users' text, with an invisible word joiner wherever it could end or open a script.

    Altair writes a chart into a page's script as it is, whether it is saved, shown or combined.
    """
    return _MARKUP.sub("<\u2060", text)


def labels(values: pl.Series) -> pl.Series:
    """A column as `inert` text."""
    texts = as_text(values)
    marked = texts.filter(texts.str.contains("<", literal=True)).unique()
    return texts.replace({text: inert(text) for text in marked}) if len(marked) else texts


def title(text: str, notes: Iterable[str] = ()) -> alt.TitleParams:
    """A title, with a line under it for each note."""
    lines = list(map(inert, notes))
    return alt.TitleParams(inert(text), subtitle=lines, anchor="start", subtitleColor="#555555")


def coloured(field: str, colours: dict[str, str]) -> alt.Color:
    """A colour for each value of a field."""
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    return alt.Color(f"{field}:N", scale=scale, legend=LEGEND)


def stacked(charts: Sequence[Chart]) -> Chart:
    """One chart, or several one under another."""
    if len(charts) == 1:
        return charts[0]
    scales = alt.ScaleResolveMap(color="independent", size="independent")
    return alt.VConcatChart(vconcat=list(charts), resolve=alt.Resolve(scale=scales))


def plottable(values: pl.Series) -> tuple[pl.Series, DataType]:
    """A column in a type that Vega-Lite draws. A value that has no position is null."""
    values, dtype = values.alias("values"), values.dtype  # a name like `^a$` would be a pattern
    if dtype in (pl.Date, pl.Datetime):
        # As milliseconds, drawn in UTC, so that the reader's time zone cannot move them.
        local = values.dt.replace_time_zone(None) if dtype == pl.Datetime else values
        return local.dt.epoch("ms").cast(pl.Float64), "temporal"
    if dtype.is_temporal():
        return values.to_physical().cast(pl.Float64) * tick_size(dtype), "quantitative"
    if not dtype.is_numeric():
        return labels(values), "nominal"
    numbers = values.cast(pl.Float64)
    return numbers.set(numbers.is_finite().fill_null(True).not_(), None), "quantitative"


def position(column: pl.Series, *, nice: bool = True) -> dict[str, Any]:
    """The options of an `x` or `y` channel that shows a column's `plottable` values."""
    values, data_type = plottable(column)
    unit = " (seconds)" * (column.dtype in (pl.Duration, pl.Time))
    options: dict[str, Any] = {"type": data_type, "title": inert(column.name) + unit}
    if data_type == "temporal":
        options["scale"] = alt.Scale(type="utc", nice=nice)
    elif data_type == "quantitative":
        options["scale"] = alt.Scale(zero=False, nice=nice)
        if values.is_between(1000, 2500).all() and (values == values.round()).all():
            options["axis"] = alt.Axis(format="d", tickMinStep=1)  # years have no comma
    return options


def evenly(size: int, most: int) -> Ints:
    """Up to `most` positions in `range(size)`, the first and the last among them."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(np.int64)
