"""A coordinate that is far from every donor must not hide the others."""

import tracemalloc
from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest

import nnquery
from nnquery._matching import site_index
from tests.reference.pairs import donor_weights
from tests.reference.questions import missing

pytestmark = pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")

PLACEHOLDER = 9_999_999_999
KERNELS = ["tree", "products", *["compiled"] * bool(find_spec("numba"))]
UNITS = {
    "whole": lambda x: x,
    "tenths": lambda x: x / 10,
    "fahrenheit": lambda x: x * 1.8 + 32,
    "celsius": lambda x: (x / 10 - 32) / 1.8,
}


def weights(frame, on, **options):
    return nnquery.weights(frame, "y", on=on, **options)["nnw_weight"].to_list()


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize(
    "x",
    [[5, 5, 5, PLACEHOLDER], [0, 2 * 10**9, 0, 10**9], [PLACEHOLDER] * 4],
    ids=["beyond", "between", "shared"],
)
def test_the_other_coordinate_decides_and_its_ties_stay(x, unit):
    frame = pl.DataFrame({"x": x, "z": [321, 323, 325, 322], "y": [10, 30, 50, None]})
    frame = frame.with_columns(UNITS[unit](pl.col("x", "z")))
    assert weights(frame, ["x", "z"], scale="none") == [0.5, 0.5, 0]
    moved = frame.with_columns(z=UNITS[unit](pl.Series([321, 324, 326, 322])))
    assert weights(moved, ["x", "z"], scale="none") == [1, 0, 0]
    assert weights(moved, ["x", "z"], scale="none", k=2) == [0.5, 0.5, 0]


@pytest.mark.parametrize("other", [[0, 0, 0, 1], ["a", "b", "c", "new"]], ids=["number", "text"])
def test_a_covariate_whose_scale_a_placeholder_swells_still_breaks_ties(other):
    frame = pl.DataFrame({"age": [30, 50, PLACEHOLDER, 31], "g": other, "y": [10, 50, 0, None]})
    assert weights(frame, ["age", "g"]) == [1, 0, 0]


def drawn(seed):
    """A small table of ties, in which values of very different sizes decide."""
    random = np.random.default_rng(seed)
    rows, lacking = 70, 12
    columns = {}
    # Each column has its own far values, since differences that cancel to 12 digits are a tie.
    for factor, name in enumerate("abc"[: random.integers(1, 4)], 1):
        values = random.integers(0, random.choice([2, 5, 40]), rows)
        far = random.random(rows) < np.where(
            np.arange(rows) < lacking, 0.6, random.choice([0, 0.1])
        )
        style = random.integers(4)
        if style == 0:
            columns[name] = np.where(far, factor * PLACEHOLDER, values)
        elif style == 1:
            columns[name] = np.where(far, factor * random.choice([-1e30, 1e12]), values / 10)
        elif style == 2:
            columns[name] = np.where(far, 2**62, factor * 2**60) + values
        else:
            columns[name] = values
    for name in ["few", "many"][: random.integers(3)]:
        codes = random.integers(0, 3 if name == "few" else 25, rows)
        columns[name] = np.where(np.arange(rows) < 4, "new", codes.astype(str))
    y = [None] * lacking + list(range(rows - lacking))
    options = {"on": list(columns), "k": int(random.choice([1, 1, 2, 5]))}
    if random.random() < 0.3:
        columns["s"], options["exact"] = np.arange(rows) % 2, ["s"]
    return pl.DataFrame(columns | {"y": y}), options


@pytest.mark.parametrize("gives_up", [False, True], ids=["kernel", "boxes"])
@pytest.mark.parametrize("seed", range(24))
def test_weights_are_those_of_exact_arithmetic(monkeypatch, seed, gives_up):
    frame, options = drawn(seed)
    options["scale"] = ["none", "standard"][seed % 2]
    if gives_up:
        monkeypatch.setattr(site_index, "_CANDIDATES", 0)
        monkeypatch.setattr(site_index, "_CANDIDATES_PER_NEIGHBOUR", 1)
    expected, _ = donor_weights(frame, missing("y", **options))
    with nnquery.configure(kernel=KERNELS[seed % len(KERNELS)]):
        assert weights(frame, **options) == pytest.approx(list(map(float, expected)), abs=1e-9)


@pytest.mark.parametrize("k", [1, 3])
def test_boxes_agree_with_the_kernel_after_whitening(monkeypatch, k):
    random = np.random.default_rng(k)
    a, b = random.integers(0, 12, (2, 300))
    frame = pl.DataFrame({"a": a, "b": a + b, "g": random.choice(list("xyz"), 300), "y": 1})
    frame = frame.with_columns(y=pl.when(pl.int_range(300) >= 100).then("y"))
    options = {"on": ["a", "b", "g"], "scale": "mahalanobis", "k": k}
    expected = weights(frame, **options)
    monkeypatch.setattr(site_index, "_CANDIDATES", 0)
    monkeypatch.setattr(site_index, "_CANDIDATES_PER_NEIGHBOUR", 1)
    assert weights(frame, **options) == pytest.approx(expected)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("values", [2, 10**6], ids=["few values", "many values"])
def test_a_placeholder_in_every_recipient_takes_little_memory(kernel, values):
    """Every pair would be 4 million links."""
    random = np.random.default_rng(0)
    x, z = random.integers(0, values, 4_000) / values, random.normal(size=5_000)
    frame = pl.DataFrame({"x": [*x, *[1e15] * 1_000], "z": z, "y": [*z[:4_000], *[None] * 1_000]})
    top = np.flatnonzero(x == x.max())
    nearest = top[np.abs(z[4_000:, None] - z[top]).argmin(axis=1)]
    with nnquery.configure(kernel=kernel):
        weights(frame[3_990:4_010], ["x", "z"])
        tracemalloc.start()
        try:
            found = weights(frame, ["x", "z"], scale="none")
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert found == np.bincount(nearest, minlength=4_000).tolist()
    assert peak < 40e6
