"""Charts of how alike recipients and their donors are."""

import altair as alt
import numpy as np
import polars as pl

from nnquery._diagnostics.balance import balance_labels, least_balanced
from nnquery._diagnostics.diagnosis import Diagnosis
from nnquery._diagnostics.plots.style import (
    BLUE,
    GREY,
    HEIGHT,
    ORANGE,
    WIDTH,
    Chart,
    coloured,
    labels,
    title,
)

_COVARIATES, _BINS = 40, 40
_STAGES = {
    "smd_before": ("before matching", GREY),
    "smd_after": ("after matching", BLUE),
    "smd_debiased": ("after debias", ORANGE),
}


def balance_chart(diagnosis: Diagnosis, notes: list[str]) -> Chart:
    """A row for each covariate, with a dot for each stage."""
    balance = least_balanced(diagnosis.balance, _COVARIATES)
    if balance.height < diagnosis.balance.height:
        notes = [*notes, f"The {balance.height} of {diagnosis.balance.height:,} that differ most"]
    stages = {name: stage for name, stage in _STAGES.items() if name in balance.columns}
    data = (
        balance.with_columns(covariate=labels(balance_labels(balance)))
        .sort(pl.col("smd_before").abs(), descending=True, nulls_last=True, maintain_order=True)
        .unpivot(list(stages), index="covariate", variable_name="stage", value_name="difference")
        .with_columns(pl.col("stage").replace({name: text for name, (text, _) in stages.items()}))
    )
    difference = pl.col("difference")
    if data["difference"].is_infinite().any():
        largest = data.select(difference.filter(difference.is_finite()).abs().max()).item()
        edge = 1.25 * max(largest or 0, 1)
        data = data.with_columns(difference.clip(-edge, edge))
        notes = [*notes, "An infinite difference is drawn at the edge"]
    dots = alt.Chart(data).mark_point(filled=True, size=70, opacity=0.85)
    dots = dots.encode(
        alt.X("difference:Q", title="standardised mean difference, recipients less donors"),
        alt.Y("covariate:N", sort=None, title=None, axis=alt.Axis(grid=True, labelLimit=260)),
        coloured("stage", dict(stages.values())),
        tooltip=["covariate:N", "stage:N", alt.Tooltip("difference:Q", format=".3f")],
    )
    zero = alt.Chart(pl.DataFrame({"difference": [0.0]})).mark_rule().encode(x="difference:Q")
    return alt.LayerChart(layer=[zero, dots], width=WIDTH, title=title("Covariate balance", notes))


def distances_chart(diagnosis: Diagnosis, notes: list[str]) -> Chart:
    """The far tail is what matters, so counts are on a scale that shows a single recipient."""
    distances = diagnosis.distances
    edges = np.linspace(0, distances.values.max() or 1, _BINS + 1)
    counts, _ = np.histogram(distances.values, edges, weights=distances.counts)
    data = pl.DataFrame({"from": edges[:-1], "to": edges[1:], "recipients": counts})
    ticks = [0, *(10**power for power in range(len(f"{counts.max():.0f}")))]
    exact = distances.counts[distances.values == 0].sum() / distances.counts.sum()
    figures = f"Median {distances.quantile(0.5):g}; largest {distances.quantile(1):g}"
    figures += f"; {exact:.0%} match exactly" * bool(exact >= 0.005)
    chart: Chart = (
        alt.Chart(data.filter(pl.col("recipients") > 0), width=WIDTH, height=HEIGHT)
        .mark_bar(color=BLUE)
        .encode(
            alt.X(
                "from:Q", title="distance, in scaled units", scale=alt.Scale(domain=[0, edges[-1]])
            ),
            alt.Y(
                "recipients:Q",
                title="recipients (log scale)",
                scale=alt.Scale(type="symlog"),
                axis=alt.Axis(values=ticks, format=",d"),
            ),
            x2="to:Q",
            y2=alt.datum(0),
            tooltip=[alt.Tooltip(f"{name}:Q", format=",.3~f") for name in data.columns],
        )
        .properties(title=title("Distance from recipients to their donors", [*notes, figures]))
    )
    return chart
