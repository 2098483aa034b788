"""The chart of a missing column's observed values against its borrowed ones."""

import altair as alt
import numpy as np
import polars as pl

from nnquery._arrays import Floats, sum_by
from nnquery._diagnostics.diagnosis import Diagnosis
from nnquery._diagnostics.plots import style
from nnquery._diagnostics.plots.style import BLUE, GREY, HEIGHT, WIDTH, Chart

_BINS, _FEW_VALUES, _LEVELS = 40, 12, 25
# A few extreme values would squeeze all the rest into one bin.
_TAIL, _LONG_TAIL = 0.01, 1.0
_COLOURS = {"observed": GREY, "borrowed": BLUE}


def outcome_chart(diagnosis: Diagnosis, name: str, notes: list[str]) -> Chart:
    """Two histograms, or pairs of bars. Each distribution adds up to 1."""
    column = diagnosis.donor_column(name)
    weights = {"observed": diagnosis.own_weights, "borrowed": diagnosis.weights_for(name)}
    shares = {side: amounts / amounts.sum() for side, amounts in weights.items()}
    values, data_type = style.plottable(column)
    if data_type == "nominal" or values.n_unique() <= _FEW_VALUES:
        chart, more = _bars(column, shares)
    else:
        chart, more = _histograms(column, shares)
    titled: Chart = chart.properties(
        width=WIDTH, title=style.title(f"Observed and borrowed {name}", [*notes, *more])
    )
    return titled


def _bars(column: pl.Series, shares: dict[str, Floats]) -> tuple[Chart, list[str]]:
    totals = pl.DataFrame({"value": column, **shares}).group_by("value").sum().sort("value")
    totals, notes = totals.with_columns(value=style.labels(totals["value"])), []
    if totals.height > _LEVELS:
        notes = [f"The {_LEVELS} commonest of {totals.height:,} values"]
        totals = totals.sort(pl.max_horizontal(*shares), descending=True, maintain_order=True)
    data = totals.head(_LEVELS).unpivot(index="value", variable_name="rows", value_name="share")
    chart = alt.Chart(data, height=alt.Step(12)).mark_bar()
    return chart.encode(
        alt.X("share:Q", axis=alt.Axis(format="%")),
        alt.Y("value:N", sort=None, title=style.inert(column.name)),
        alt.YOffset("rows:N", sort=list(_COLOURS)),
        style.coloured("rows", _COLOURS),
        tooltip=["value:N", "rows:N", alt.Tooltip("share:Q", format=".1%")],
    ), notes


def _histograms(column: pl.Series, shares: dict[str, Floats]) -> tuple[Chart, list[str]]:
    values, data_type = style.plottable(column)
    numbers, notes = values.to_numpy(), []
    if values.has_nulls():
        finite = ~np.isnan(numbers)
        numbers, shares = numbers[finite], {rows: part[finite] for rows, part in shares.items()}
        notes.append("Infinite values are not drawn")
    edges = _edges(numbers, np.abs(np.add(*shares.values())))
    if edges[0] > numbers.min() or edges[-1] < numbers.max():
        notes.append("The end bins also hold the values beyond them")
    if data_type == "quantitative" and not values.has_nulls():
        means = (f"{rows} {_short(numbers @ part)}" for rows, part in shares.items())
        notes.insert(0, f"Means: {', '.join(means)}")
    bins = np.searchsorted(edges[1:-1], numbers, side="right")
    # The last edge repeats the last bin's share, so that a line of steps covers that bin too.
    each_edge = np.minimum(np.arange(len(edges)), len(edges) - 2)
    observed, borrowed = (
        alt.Chart(
            pl.DataFrame(
                {"rows": rows, "from": edges, "share": sum_by(bins, part, len(edges))[each_edge]}
            )
        ).encode(
            alt.X("from", **style.position(column, nice=False)),
            alt.Y("share:Q", stack=None, axis=alt.Axis(format="%")),
            style.coloured("rows", _COLOURS),
        )
        for rows, part in shares.items()
    )
    layers = [
        observed.mark_area(interpolate="step-after", opacity=0.6),
        borrowed.mark_line(interpolate="step-after"),
    ]
    return alt.LayerChart(layer=layers, height=HEIGHT), notes


def _edges(numbers: Floats, weights: Floats) -> Floats:
    """Equal bins. Whole numbers get a whole width, or some bins would hold more of them."""
    least, most = numbers.min(), numbers.max()
    low, high = np.quantile(numbers, [_TAIL, 1 - _TAIL], weights=weights, method="inverted_cdf")
    if reach := _LONG_TAIL * (high - low):
        least, most = (
            (low if low - least > reach else least),
            (high if most - high > reach else most),
        )
    if (numbers == numbers.round()).all():
        width = np.ceil((most - least + 1) / _BINS)
        return np.asarray(least - 0.5 + width * np.arange(np.ceil((most - least + 1) / width) + 1))
    return np.linspace(least, most, _BINS + 1)


def _short(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
