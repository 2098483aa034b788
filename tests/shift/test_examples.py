"""Quick versions of the example scripts."""

import numpy as np
import polars as pl
import pytest
import sklearn

from examples import nearest_neighbour_measure as measure
from examples import shift_real_tables as real


def test_table_one_lies_in_the_ranges_of_exact_voronoi_masses():
    table = measure.table((100, 1_000, 10_000), repetitions=5)
    assert table.height == 9
    assert table["ours_inside"].all()
    assert table.filter(~pl.col("paper_inside"))["example"].to_list() == ["Cantor", "Cantor"]


def test_the_cantor_set_has_its_known_length():
    assert measure.CANTOR.contains((np.arange(2**14) + 0.5) / 2**14).mean() == 0.515625


def test_in_the_picture_local_means_follow_the_ratio_and_single_weights_do_not():
    measure.picture().to_dict(validate=True)
    single, _, means = (layer.data for layer in measure.panel("Gaussian").layer)
    error = (pl.col("weight") / pl.col("ratio") - 1).abs().median()
    assert means.select(error).item() < 0.2 < 0.35 < single.select(error).item()


@pytest.mark.slow
def test_weights_remove_most_of_the_error_on_real_tables():
    peers = {name: weigh for name, weigh in real.PEERS.items() if "skada" not in name}
    results = real.measure(12_000, repetitions=2, peers=peers)
    summary = real.summarise(results)
    assert summary.filter(method="nnquery, debias")["removed"].min() >= real.AIM
    diamonds = summary.filter(table="diamond prices", method="nnquery").row(0, named=True)
    assert diamonds["adapted_loss"] < 0.95 * diamonds["true_loss"]
    ours = results.filter(pl.col("method").is_in(list(real.OURS)), table="diamond prices")
    assert (ours["covers"] | ours["warns"]).all()
    # A warning on every table would pass that. Under a mild shift, intervals hold and are quiet.
    mild = results.filter(pl.col("method").is_in(list(real.OURS)), table="late flights")
    assert mild.select("covers", "warns").unique().rows() == [(True, False)]
    real.chart(results).to_dict(validate=True)


def test_the_verdicts_name_a_missed_aim_and_each_better_peer():
    peer = "skada neighbours"
    results = pl.DataFrame(
        {
            "table": ["won"] * 3 + ["lost"] * 3,
            "method": [real.UNWEIGHTED, "nnquery", peer] * 2,
            "estimate": [20, 9, 12, 20, 15, 6],
            "adapted_loss": [9, 3, 2, 9, 2, 3],
        }
    ).with_columns(true_loss=10, covers=True, warns=False)
    assert list(real.verdicts(real.summarise(results))) == [
        "won: 90% of the error removed; the aim of two thirds is met",
        "  on error, loses to: none",
        f"  on adapted_loss, loses to: {peer}",
        "lost: 50% of the error removed; the aim of two thirds is MISSED",
        f"  on error, loses to: {peer}",
        "  on adapted_loss, loses to: none",
    ]


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_without_ties_skadas_neighbour_weights_are_ours():
    with sklearn.config_context():  # Importing skada changes scikit-learn's settings.
        pytest.importorskip("skada")
    random = np.random.default_rng(0)
    source, target = (pl.DataFrame(random.normal(mean, 1, (300, 2))) for mean in (0, 0.3))
    theirs = real.PEERS["skada neighbours"](source, target)
    assert real.shift.weights(source, target).tolist() == theirs.tolist()
