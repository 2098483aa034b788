"""The chart of donors sized by weight."""

import altair as alt
import numpy as np
import polars as pl

from nnquery._arrays import Bools, Floats, Ints
from nnquery._diagnostics.diagnosis import Diagnosis
from nnquery._diagnostics.plots import style
from nnquery._diagnostics.plots.style import BLUE, GREY, WIDTH, Chart
from nnquery._table.batches import ROW

_HEAVIEST, _SAMPLED, _UNUSED, _LEVELS = 1_000, 3_000, 1_000, 30
_HEIGHT, _SMALLEST_AREA, _LARGEST_AREA = 340, 5, 700
# If weights are nearly equal, the largest circle shrinks until all cover about this many pixels.
_INK, _LEAST_LARGEST_AREA = 60_000, 40


def weights_chart(diagnosis: Diagnosis, x: str, y: str, notes: list[str]) -> Chart:
    """Circles for the donors in use, over small dots for the others."""
    columns = {"x": diagnosis.donor_column(x), "y": diagnosis.donor_column(y)}
    axes = {channel: style.plottable(column)[0] for channel, column in columns.items()}
    placed = (axes["x"].is_not_null() & axes["y"].is_not_null()).to_numpy()
    weights, notes = diagnosis.weights, [*notes]
    if lost := np.count_nonzero(weights[~placed]):
        share = weights[~placed].sum() / weights.sum()
        notes.append(f"Not drawn, lacking a value: {lost:,} in use, with {share:.1%} of the weight")
    used = np.count_nonzero(weights[placed])
    if used > _HEAVIEST + _SAMPLED:
        notes.append(f"Of {used:,} in use, the {_HEAVIEST:,} heaviest and {_SAMPLED:,} at random")
    shown = _shown(weights, placed)
    data = pl.DataFrame(
        {
            **{channel: _lumped(values.gather(shown)) for channel, values in axes.items()},
            "row": diagnosis.donors[ROW].gather(shown),
            "weight": weights[shown],
            "donor": np.where(weights[shown] > 0, "in use", "unused"),
        }
    )
    colours = {"in use": BLUE, "unused": GREY}
    sizes = weights[shown]
    fitting = _INK * sizes.max(initial=0) / (sizes.sum() or 1)
    largest = float(np.clip(fitting, _LEAST_LARGEST_AREA, _LARGEST_AREA))
    # The range starts above 0, so that a donor of little or no weight is still a dot.
    area = alt.Scale(range=[_SMALLEST_AREA, largest], zero=True)
    chart: Chart = (
        alt.Chart(data, width=WIDTH, height=_HEIGHT)
        .mark_circle(opacity=0.4)
        .encode(
            alt.X("x", **style.position(columns["x"])),
            alt.Y("y", **style.position(columns["y"])),
            alt.Size(
                "weight:Q", scale=area, legend=alt.Legend(title="weight", symbolFillColor=BLUE)
            ),
            style.coloured("donor", {k: c for k, c in colours.items() if k in data["donor"]}),
            tooltip=["row:Q", alt.Tooltip("weight:Q", format=",.3~f")],
        )
        .properties(title=style.title("Donors, sized by weight", notes))
    )
    return chart


def _shown(weights: Floats, placed: Bools) -> Ints:
    """The donors to draw, the unused first. The sample is the same every time."""
    random = np.random.default_rng(0)

    def sample(donors: Ints, most: int) -> Ints:
        return donors if len(donors) <= most else random.choice(donors, most, replace=False)

    used = np.flatnonzero(placed & (weights != 0))
    used = used[np.argsort(-weights[used], kind="stable")]
    unused = sample(np.flatnonzero(placed & (weights == 0)), _UNUSED)
    return np.concatenate([unused, sample(used[_HEAVIEST:], _SAMPLED), used[:_HEAVIEST]])


def _lumped(values: pl.Series) -> pl.Series:
    """Text with its rarer levels as one, if an axis has no room for them all."""
    if values.dtype != pl.String or values.n_unique() <= _LEVELS:
        return values
    counts = values.alias("level").value_counts().sort("count", "level", descending=[True, False])
    return values.set(~values.is_in(counts["level"].head(_LEVELS - 1).implode()), "(others)")
