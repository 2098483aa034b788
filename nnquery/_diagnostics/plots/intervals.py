"""The chart of a result's estimates and intervals."""

from collections.abc import Sequence
from typing import cast

import altair as alt
import polars as pl

from nnquery._diagnostics.plots import style
from nnquery._diagnostics.plots.style import BLUE, HEIGHT, PALETTE, WIDTH, Chart
from nnquery._errors import InputError, listing, suggest
from nnquery._frames import to_frame

_LINE_FROM, _LABELS, _POINTS, _COLOURS = 6, 60, 2_000, 20
_BOUNDS = ("low", "high")
# `shift.estimate_score` puts these between its keys and its scores.
_SIZES_OF_SCORES = ["rows", "effective_sample_size"]
# From 10 degrees of freedom on, Student's t at 95% lies between these. At 97.5% it never does, and
# at 90% only with 5 or fewer.
_LEAST_T, _MOST_T = 1.95, 2.235


def plot_intervals(
    result: object,
    value: str | Sequence[str] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    color: str | None = None,
    level: float | None = None,
) -> Chart:
    """Draw estimates with their intervals, as an Altair chart. Needs the extra `plot`.

    Groups are dots with bars; six or more values of a number or a date are a line in a band. An
    estimate that has no interval is a hollow dot. Of more than 60 labels or 2,000 points on lines,
    evenly spaced ones are drawn, and the chart says so. The result of `regress` is drawn term by
    term, without the intercept, against a line at 0.

    Args:
        result: a Polars, pandas or Arrow table, or a DuckDB relation, in which an estimate `name`
            comes with the columns `name_low` and `name_high`.
        value: the estimates to draw, each in a panel. By default, all of them.
        by: the keys along the axis. By default, the columns before the first estimate.
        color: a key to tell apart by colour. If `by` is not given, the last of several keys.
        level: the level that the intervals were made with, for the title. By default the title says
            95%, as `with_intervals` does, unless the standard errors show another level.
    """
    frame = to_frame(result).lazy().collect()
    if is_model := {"term", "estimate", *_BOUNDS} <= set(frame.columns):
        frame = _coefficients(frame)
    estimates = [n for n in frame.columns if all(f"{n}_{b}" in frame.columns for b in _BOUNDS)]
    if not estimates:
        raise InputError(
            "The table has no interval: no column `name` comes with `name_low` and `name_high`. "
            "Add `with_intervals()` to the query. In SQL, give `nnw_low` and `nnw_high` such names."
        )
    values = _names("value", value, estimates) or estimates
    keys = _names("by", by, frame.columns)
    _names("color", color, frame.columns)
    if by is None:
        keys = [n for n in frame.columns[: frame.columns.index(estimates[0])] if n != color]
        if keys[-2:] == _SIZES_OF_SCORES:
            keys = keys[:-2]
        if color is None and len(keys) > 1 and frame[keys[-1]].n_unique() <= len(PALETTE):
            color = keys.pop()
    _check_groups(frame, keys, color)
    panels = [_panel(frame, name, keys, color) for name in values]
    if is_model:
        zero = alt.Chart(pl.DataFrame({"estimate": [0.0]})).mark_rule(strokeDash=[4, 3])
        panels = [panel + zero.encode(x="estimate:Q") for panel in panels]
    return style.stacked([_titled(p, frame, n, level) for p, n in zip(panels, values, strict=True)])


def _coefficients(table: pl.DataFrame) -> pl.DataFrame:
    """A regression's table, in the form of a query's result. The terms are the first key."""
    keys = table.columns[: table.columns.index("term")]
    names = {"estimate": "coefficient"} | {n: f"coefficient_{n}" for n in ("se", *_BOUNDS)}
    slopes = table.filter((pl.col("term") != "intercept") | (pl.col("term").n_unique() == 1))
    return slopes[["term", *keys, *(n for n in names if n in table.columns)]].rename(
        names, strict=False
    )


def _titled(
    panel: alt.LayerChart, frame: pl.DataFrame, name: str, level: float | None
) -> alt.LayerChart:
    if level is None and _look_like_95(frame, name):
        level = 0.95
    if level is not None and not (isinstance(level, float) and 0 < level < 1):
        raise InputError(f"`level` must lie between 0 and 1, such as 0.95, not {level!r}.")
    text = (
        "Estimates and intervals" if level is None else f"Estimates and {100 * level:g}% intervals"
    )
    notes = [] if panel.title is alt.Undefined else panel.title["subtitle"]
    return panel.properties(title=style.title(text, notes))


def _look_like_95(frame: pl.DataFrame, name: str) -> bool:
    """Whether the limits lie as many standard errors out as Student's t at 95% puts them."""
    if f"{name}_se" not in frame.columns or not frame[f"{name}_low"].dtype.is_numeric():
        return False
    se, low, high = (frame[f"{name}_{part}"].cast(pl.Float64) for part in ("se", *_BOUNDS))
    multiples = ((high - low) / (2 * se)).filter(se > 0).drop_nulls().drop_nans()
    return not multiples.is_empty() and _LEAST_T < cast(float, multiples.median()) < _MOST_T


def _names(option: str, given: str | Sequence[str] | None, known: list[str]) -> list[str]:
    names = [given] if isinstance(given, str) else list(given or ())
    for name in names:
        if name not in known:
            raise InputError(f"`{option}` cannot be {name!r}. {suggest(str(name), known)}")
    return names


def _check_groups(frame: pl.DataFrame, keys: list[str], color: str | None) -> None:
    named = list(dict.fromkeys(keys if color is None else [*keys, color]))
    if frame.height > (frame[named].n_unique() if named else 1):
        raise InputError(
            f"Several rows share their keys ({listing(map(repr, named)) or 'none'}), and would be "
            "drawn over each other. Name all the keys in `by` and `color`, or filter the result."
        )
    if color is not None and (count := frame[color].n_unique()) > _COLOURS:
        raise InputError(
            f"{color!r} has {count:,} values, and at most {_COLOURS} colours can be told apart. "
            "Put it in `by`, or filter the result."
        )


def _panel(frame: pl.DataFrame, name: str, keys: list[str], color: str | None) -> alt.LayerChart:
    estimate, data_type = style.plottable(frame[name])
    if data_type == "nominal":
        raise InputError(f"{name!r} is not a number or a time. Name other estimates in `value`.")
    bounds = {bound: style.plottable(frame[f"{name}_{bound}"])[0] for bound in _BOUNDS}
    data = pl.DataFrame({"estimate": estimate, **bounds})
    colour: alt.Color | alt.ColorValue = alt.ColorValue(BLUE)
    if color is not None:
        data = data.with_columns(series=style.labels(frame[color]))
        levels = style.labels(frame[color].unique().sort(nulls_last=True)).to_list()
        scale = alt.Scale(domain=levels, range=PALETTE)
        if len(levels) > len(PALETTE):
            scale = alt.Scale(domain=levels, scheme="tableau20")
        legend = alt.Legend(
            title=style.inert(color), orient="top", titleOrient="left", symbolOpacity=1
        )
        colour = alt.Color("series:N", scale=scale, legend=legend)
    measure = style.position(frame[name])
    if len(keys) == 1:
        key, key_type = style.plottable(frame[keys[0]])
        if key_type != "nominal" and not key.has_nulls() and key.n_unique() >= _LINE_FROM:
            x = alt.X("key", **style.position(frame[keys[0]]))
            return _lines(data.with_columns(key=key), x, alt.Y("estimate", **measure), colour)
    labels = pl.DataFrame([style.labels(frame[key]).alias(str(i)) for i, key in enumerate(keys)])
    label = (
        labels.select(pl.concat_str(pl.all(), separator=", ")).to_series() if keys else pl.lit("")
    )
    y = alt.Y(
        "key:N",
        sort=None,
        title=style.inert(", ".join(keys)) or None,
        axis=alt.Axis(labelLimit=260),
    )
    return _dots(data.with_columns(key=label), alt.X("estimate", **measure), y, colour)


def _lines(
    data: pl.DataFrame, x: alt.X, y: alt.Y, colour: alt.Color | alt.ColorValue
) -> alt.LayerChart:
    series = data["series"].n_unique() if "series" in data.columns else 1
    data, notes = _thinned(data, data["key"].unique().sort(), _POINTS // series)
    base = alt.Chart(data).encode(x, colour)
    low = y.copy()
    low.shorthand = "low"
    layers = [
        base.mark_area(opacity=0.2).encode(low, y2="high"),
        base.mark_line().encode(y),
        *_points(base.encode(y), data, 16),
    ]
    return _layered(layers, notes).properties(height=HEIGHT)


def _dots(
    data: pl.DataFrame, x: alt.X, y: alt.Y, colour: alt.Color | alt.ColorValue
) -> alt.LayerChart:
    if data["key"].n_unique() > _LABELS:
        data = data.sort("estimate", nulls_last=True, maintain_order=True)
    data, notes = _thinned(data, data["key"].unique(maintain_order=True), _LABELS)
    labels = data["key"].unique(maintain_order=True).to_list()
    base, step = alt.Chart(data).encode(y.scale(domain=labels), colour), 24
    if "series" in data.columns:
        offset = alt.YOffset("series:N", scale=alt.Scale(domain=colour["scale"]["domain"]))
        base, step = base.encode(y.scale(domain=labels, paddingInner=0.4), offset), 12
    low = x.copy()
    low.shorthand = "low"
    layers = [
        base.mark_rule(strokeWidth=2).encode(low, x2="high"),
        *_points(base.encode(x), data, 60),
    ]
    return _layered(layers, notes).properties(height=alt.Step(step))


def _thinned(data: pl.DataFrame, keys: pl.Series, most: int) -> tuple[pl.DataFrame, list[str]]:
    """The rows of at most so many keys, evenly spaced in the order given."""
    if len(keys) <= most:
        return data, []
    kept = keys.gather(style.evenly(len(keys), most))
    note = f"{most:,} of {len(keys):,} groups, evenly spaced from the lowest to the highest"
    return data.filter(pl.col("key").is_in(kept.implode())), [note]


def _points(base: alt.Chart, data: pl.DataFrame, size: int) -> list[alt.Chart]:
    """Filled dots, and hollow ones for the estimates that have no interval."""
    figures = [alt.Tooltip(f"{name}:Q", format=",.6~r") for name in ("estimate", *_BOUNDS)]
    bounded = pl.col("low").is_not_null() & pl.col("high").is_not_null()
    return [
        base.mark_point(filled=filled, size=size, opacity=1)
        .encode(tooltip=figures)
        .properties(data=part)
        for filled in (True, False)
        if not (part := data.filter(bounded == filled)).is_empty()
    ]


def _layered(layers: list[alt.Chart], notes: list[str]) -> alt.LayerChart:
    chart = alt.LayerChart(layer=layers, width=WIDTH)
    return chart.properties(title=style.title("Estimates and intervals", notes)) if notes else chart
