"""Who borrows from whom: ties, scales, types, gaps and survey weights."""

import datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.engines.comparing import ignore_match_warnings
from tests.engines.tables import BY_X, T, table
from tests.reference.expressions import ROWS, columns
from tests.reference.pairs import donor_weights
from tests.reference.questions import all_rows, missing

pytestmark = ignore_match_warnings

(y,) = columns("y")
SCALES = ["standard", "mahalanobis", "none"]
NOW_NS = 1_700_000_000_123_456_789


def nanoseconds(*offsets):
    return pl.Series([NOW_NS + offset for offset in offsets]).cast(pl.Datetime("ns"))


def decimals(*texts):
    return pl.Series([Decimal(text) for text in texts], dtype=pl.Decimal(38, 18))


# Two donors, a recipient, and a far donor that stretches the scale.
TIES = {
    "years": pl.Series([1800, 1802, 1801, 2020]),
    "tenths": pl.Series([0.1, 0.3, 0.2, 77.7]),
    "tenths with an offset": pl.Series([1_000_000.1, 1_000_000.3, 1_000_000.2, 0.0]),
    "tiny floats": pl.Series([1e-31, 3e-31, 2e-31, 9e-30]),
    "huge floats": pl.Series([1e100, 3e100, 2e100, 9e101]),
    "float32": pl.Series([0.1, 0.3, 0.2, 77.7], dtype=pl.Float32),
    "float32 with an offset": pl.Series([36.6, 36.8, 36.7, 0.0], dtype=pl.Float32),
    "decimals": decimals("1e9", "1000000000.000000000002", "1000000000.000000000001", "0"),
    "nanoseconds": nanoseconds(0, 2, 1, 10**9),
    "nanoseconds over decades": nanoseconds(0, 2, 1, -(10**18)),
    "huge integers": pl.Series([2**62 + 1, 2**62 + 3, 2**62 + 2, -(2**62)]),
    "unsigned": pl.Series([2**64 - 3, 2**64 - 1, 2**64 - 2, 0], dtype=pl.UInt64),
    "the whole of int8": pl.Series([-128, 126, -1, 127], dtype=pl.Int8),
    "dates": pl.Series([datetime.date(2020, *day) for day in [(2, 28), (3, 1), (2, 29), (9, 9)]]),
}
# The same, but the first donor is a little nearer.
DIFFERENCES = {
    "floats": pl.Series([0.1, 0.3000001, 0.2, 77.7]),
    "floats with an offset": pl.Series([1e9 + 0.1, 1e9 + 0.301, 1e9 + 0.2, 0.0]),
    "floats beside an outlier": pl.Series([1e-9, 4e-9, 2e-9, 1e12]),
    "tiny floats": pl.Series([1e-31, 3.1e-31, 2e-31, 9e-30]),
    "float32": pl.Series([0.1, 0.3001, 0.2, 77.7], dtype=pl.Float32),
    "whole float32": pl.Series([16_000_000, 16_000_003, 16_000_001, 0], dtype=pl.Float32),
    "whole floats": pl.Series([1.7e15, 1.7e15 + 3, 1.7e15 + 1, 0.0]),
    "decimals": decimals("1e9", "1000000000.000000000003", "1000000000.000000000001", "0"),
    "nanoseconds": nanoseconds(0, 3, 1, 10**9),
    "nanoseconds over decades": nanoseconds(0, 3, 1, -(10**18)),
    "a nanosecond in a second": nanoseconds(0, 2 * 10**9 + 1, 10**9, 10**12),
    "huge integers": pl.Series([2**62 + 1, 2**62 + 4, 2**62 + 2, -(2**62)]),
    "unsigned": pl.Series([2**64 - 4, 2**64 - 1, 2**64 - 3, 0], dtype=pl.UInt64),
}


def weights_on_each_scale(engine, values):
    """Alone, and beside a second covariate on which the three near rows agree."""
    frame = pl.DataFrame({"x": values, "other": [1, 1, 1, 2], "y": [1, 2, None, 3]})
    matches = [(["x"], scale) for scale in SCALES] + [(["x", "other"], "standard")]
    return [engine.weights(frame, missing("y", on=on, scale=scale)) for on, scale in matches]


@pytest.mark.parametrize("name", TIES)
def test_a_tie_in_the_users_units_stays_a_tie(engine, name):
    assert weights_on_each_scale(engine, TIES[name]) == [[0.5, 0.5, 0]] * 4


@pytest.mark.parametrize("name", DIFFERENCES)
def test_a_true_difference_stays_one(engine, name):
    assert weights_on_each_scale(engine, DIFFERENCES[name]) == [[1, 0, 0]] * 4


def test_a_tie_between_different_directions(engine):
    frame = pl.DataFrame(
        {"a": [0.4, 0.6, 0.1, 0.1], "b": [0.5, 0.1, 0.6, 0.1], "y": [1, 2, 3, None]}
    )
    assert engine.weights(frame, missing("y", on=["a", "b"], scale="none")) == pytest.approx(
        [1 / 3] * 3
    )


def test_more_tied_sites_than_any_first_guess(engine):
    """All 256 corners of a cube are equally far from its centre."""
    corners = [[(corner >> axis & 1) * 2 for axis in range(8)] for corner in range(256)]
    names = list("abcdefgh")
    frame = pl.DataFrame([*corners, [1] * 8], schema=names, orient="row")
    frame = frame.with_columns(y=pl.Series([*range(256), None]))
    assert engine.weights(frame, missing("y", on=names, k=2)) == pytest.approx([1 / 256] * 256)


def test_the_two_zeros_are_one_value(engine):
    frame = table([(0.0, 1), (-0.0, 2), (1.0, 3)], [-0.0])
    assert engine.weights(frame, BY_X) == [0.5, 0.5, 0]
    assert engine.weights(frame, missing("y", exact=["x"])) == [0.5, 0.5, 0]


def test_exact_tells_huge_integers_apart(engine):
    frame = table([(2**62, 1), (2**62 + 1, 2)], [2**62 + 1])
    assert engine.weights(frame, missing("y", exact=["x"])) == [0, 1]


def test_in_exact_null_and_nan_equal_null(engine):
    frame = table([(None, 1), (float("nan"), 2), (1.0, 3)], [None, float("nan")])
    assert engine.weights(frame, missing("y", exact=["x"])) == [1, 1, 0]


def test_donors_at_the_kth_distance_share_what_is_left(engine):
    frame = table([(0, 1), (2, 2), (-2, 3), (2, 4), (9, 5)], [0], w=[7, 1, 2, 5, 1, 16])
    assert engine.weights(frame, BY_X.using(k=2)) == pytest.approx([1 / 2, 1 / 6, 1 / 6, 1 / 6, 0])
    assert engine.weights(frame, BY_X.using(k=2, weight="w")) == pytest.approx([8, 1, 2, 5, 0])


def test_a_pool_smaller_than_k_is_used_whole(engine):
    assert engine.weights(T, BY_X.using(k=50)) == pytest.approx([4 / 3] * 3)


def test_a_donor_at_exactly_max_distance_is_used(engine):
    frame = table([(0.1, 1), (0.4, 2), (0.9, 3)], [0.1])
    question = BY_X.using(k=3, scale="none", max_distance=0.3)
    assert engine.weights(frame, question) == [0.5, 0.5, 0]


def test_max_distance_is_in_sample_standard_deviations_of_all_rows(engine):
    frame = table([(0, 10), (4, 20)], [2])
    assert engine.value(frame, BY_X.using(max_distance=1), y.mean()) == 15
    assert engine.value(frame, BY_X.using(max_distance=0.999), y.mean()) is None


def test_a_constant_or_empty_covariate_counts_for_nothing(engine):
    frame = T.with_columns(number=0.1, word=pl.lit("a"), empty=pl.lit(None, pl.Float64))
    for scale in SCALES:
        question = missing("y", on=["x", "number", "word", "empty"], scale=scale)
        assert engine.weights(frame, question) == [1, 2, 1]


def test_mahalanobis_ignores_a_repeated_covariate(engine):
    frame = T.with_columns(again=pl.col("x") * 3 + 1)
    assert engine.weights(frame, missing("y", on=["x", "again"], scale="mahalanobis")) == [1, 2, 1]


@pytest.mark.parametrize("scale", SCALES)
def test_a_two_level_string_equals_a_boolean(engine, scale):
    generator = np.random.default_rng(0)
    frame = pl.DataFrame(
        {"x": generator.uniform(0, 30, 80), "flag": generator.uniform(size=80) < 0.3}
    ).with_columns(word=pl.col("flag").cast(pl.String), y=pl.Series([1, None, None, None] * 20))
    as_boolean = engine.weights(frame, missing("y", on=["x", "flag"], scale=scale, k=4))
    assert engine.weights(frame, missing("y", on=["x", "word"], scale=scale, k=4)) == as_boolean


@pytest.mark.sweep
@pytest.mark.parametrize("options", [{}, {"k": 3, "weight": "w"}, {"max_distance": 1.5}], ids=str)
def test_covariates_with_many_levels_follow_the_reference(engine, options):
    generator = np.random.default_rng(2)
    frame = pl.DataFrame(
        {
            "town": [f"town {number}" for number in generator.integers(45, size=90)],
            "job": [f"job {number}" for number in generator.integers(25, size=90)],
            "x": generator.integers(6, size=90),
            "w": generator.integers(1, 4, size=90),
            "y": [1, 2, None] * 30,
        }
    )
    question = missing("y", on=["town", "job", "x"], unmatched="drop", **options)
    expected, _ = donor_weights(frame, question)
    assert engine.weights(frame, question) == pytest.approx(list(map(float, expected)))


def test_many_levels_do_not_cost_a_coordinate_each(engine):
    levels = [f"id {number}" for number in range(30_000)]
    frame = table([(level, 1) for level in levels], levels[::2])
    assert engine.weights(frame, BY_X) == [1, 0] * 15_000


@pytest.mark.parametrize("gap", [None, float("nan")])
def test_a_gap_is_nearest_to_a_gap_and_then_to_the_median(engine, gap):
    known = [(0.0, 1), (2.0, 2), (50.0, 3)]
    assert engine.weights(table([*known, (gap, 4)], [gap]), BY_X) == [0, 0, 0, 1]
    assert engine.weights(table(known, [gap]), BY_X) == [0, 1, 0]


def test_rows_of_weight_zero_take_no_part(engine):
    ghosts = table([(0.9, 1_000), (float("inf"), 0)], [-500]).with_columns(w=0)
    frame = pl.concat([ghosts, T.with_columns(w=1)])
    question = BY_X.using(weight="w")
    assert engine.weights_frame(frame, question).select("y", "nnw_weight").rows() == [
        (10, 1),
        (20, 2),
        (50, 1),
    ]
    assert engine.value(frame, all_rows("y", on=["x"], weight="w"), y.max()) == 50
    assert engine.value(frame, question, ROWS) == 4


def test_weights_lists_every_donor_in_input_order(engine):
    frame = table([(5, 50), (99, 0), (0, 10), (1, 20)], T["x"][3:], w=[2, 3, 4, 5, 1, 1, 1, 1])
    donors = engine.weights_frame(frame, BY_X)
    assert donors.equals(frame[:4].with_columns(nnw_weight=pl.Series([1.0, 0, 1, 2])))
    assert engine.weights(frame, all_rows("y", on=["x"])) == [2, 1, 2, 3]
    assert engine.weights(frame, all_rows("y", on=["x"], weight="w")) == [3, 3, 5, 7]


@pytest.mark.parametrize("first", ["y", "z"])
def test_the_stratum_with_most_unmatched_rows_is_named_first_whatever_they_lack(first):
    gaps = {"y": [1.0, 2, None, 3, 3, 3], "z": [1.0, 3, 2, None, None, None]}
    if first == "z":
        gaps = {"y": gaps["z"], "z": gaps["y"]}
    rows = pl.DataFrame({"x": range(6), "town": list("ccabbb"), **gaps})
    query = rows.nnw.missing(["y", "z"], on=["x", "y", "z"], exact="town", unmatched="drop")
    with pytest.warns(nnquery.MatchWarning, match="town = 'b'; town = 'a'"):
        query.select(pl.corr("y", "z"))
