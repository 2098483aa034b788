"""`shift.weights`: its values, the core's options, and the kinds of table."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import nnquery
from nnquery import InputError, LimitError, MatchWarning, shift
from tests.shift.tables import brute_weights, shifted

NAMES = ["a", "b"]
FORMS = {
    "polars": lambda X: pl.DataFrame(X, NAMES),
    "lazy": lambda X: pl.LazyFrame(X, NAMES),
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES, index=np.arange(len(X))[::-1]),
    "pandas without names": pd.DataFrame,
    "arrow": lambda X: pa.table(dict(zip(NAMES, X.T, strict=True))),
    "records": lambda X: np.rec.fromarrays(X.T, names=NAMES),
    "lists": np.ndarray.tolist,
    "objects": lambda X: X.astype(object),
    "single precision": lambda X: X.astype(np.float32),
    "sparse": sparse.csr_array,
}


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("columns", [1, 2, 6])
def test_weights_count_nearest_neighbours(k, columns):
    source, target = shifted(columns=columns)
    units = 10.0 ** np.arange(columns)
    found = shift.weights(source * units, target * units, k=k)
    assert_allclose(found, brute_weights(source, target, k))


def test_ties_share():
    assert_allclose(shift.weights([0.1, 0.3, 0.3, 0.9], [0.2, 0.2, 0.2, 0.8]), [1, 1, 1, 1])


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_table(form):
    source, target = shifted()
    assert_allclose(shift.weights(form(source), form(target)), brute_weights(source, target))


@pytest.mark.parametrize("form", [np.array, pl.Series, pd.Series])
def test_a_series_is_one_column(form):
    source, target = shifted(columns=1)
    found = shift.weights(form(source[:, 0]), form(target[:, 0]))
    assert_allclose(found, brute_weights(source, target))


def test_columns_pair_by_name_and_others_are_not_read():
    source, target = shifted()
    frame = pd.DataFrame({"junk": [object()] * len(target), "b": target[:, 1], "a": target[:, 0]})
    assert_allclose(
        shift.weights(pl.DataFrame(source, NAMES), frame), brute_weights(source, target)
    )


def test_names_on_one_side_only_are_paired_by_position_with_a_warning():
    source, target = shifted()
    with pytest.warns(MatchWarning, match="paired by position"):
        found = shift.weights(source, pl.DataFrame(target, NAMES))
    assert_allclose(found, brute_weights(source, target))


@pytest.mark.parametrize("on", ["b", ["b"], 1, [-1], np.array([1])])
def test_on_takes_names_and_positions(on):
    source, target = shifted()
    found = shift.weights(pl.DataFrame(source, NAMES), pl.DataFrame(target, NAMES), on=on)
    assert_allclose(found, brute_weights(source[:, 1:], target[:, 1:]))


def mixed(rows, seed):
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "size": np.where(random.random(rows) < 0.1, np.nan, random.normal(seed / 4, 1, rows)),
            "colour": [["red", "green", None][i] for i in random.integers(3, size=rows)],
            "day": [
                datetime(2020, 1, 1) + timedelta(int(d)) for d in random.integers(99, size=rows)
            ],
            "flag": random.random(rows) < 0.5,
        }
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"k": 4},
        {"scale": "mahalanobis"},
        {"scale": "none"},
        {"exact": "flag"},
        {"debias": True},
    ],
    ids=str,
)
def test_mixed_types_and_options_mean_what_they_do_in_a_query(options):
    source, target = mixed(500, 0), mixed(300, 1)
    table = pl.concat([source.with_columns(y=1), target], how="diagonal")
    on = [name for name in source.columns if name != options.get("exact")]
    counts = nnquery.weights(table, "y", on, **options)["nnw_weight"].to_numpy()
    for form in (pl.DataFrame, pl.DataFrame.to_pandas):
        found = shift.weights(form(source), form(target), **options)
        assert_allclose(found, counts * 500 / 300, atol=1e-9)


def test_arrays_of_objects_keep_their_types_and_gaps():
    source, target = (mixed(rows, seed).drop("day") for rows, seed in [(500, 0), (300, 1)])
    found = shift.weights(source.to_pandas().to_numpy(), target.rows())
    assert_allclose(found, shift.weights(source, target))


def test_masked_values_are_gaps():
    source, target = shifted()
    masked = [np.ma.masked_greater(X, 1) for X in (source, target)]
    assert_allclose(shift.weights(*masked), shift.weights(*(X.filled(np.nan) for X in masked)))


def test_survey_weights_of_either_table():
    source = pl.DataFrame({"x": [0, 0, 10, 10]})
    target = pl.DataFrame({"x": [0, 10], "w": [3, 1]})
    assert_allclose(shift.weights(source, target, weight="w"), [1.5, 1.5, 0.5, 0.5])
    found = shift.weights(source.with_columns(w=pl.Series([1, 3, 0, 5])), target, weight="w")
    assert_allclose(found, [0.75, 2.25, 0, 1])


def test_unmatched_rows_are_an_error_unless_dropped():
    source, target = [["a"], ["b"], ["b"]], [["a"], ["c"]]
    with pytest.raises(InputError, match="no donor for 1 recipient"):
        shift.weights(source, target, exact=0)
    with pytest.warns(MatchWarning, match="left out"):
        assert_allclose(shift.weights(source, target, exact=0, unmatched="drop"), [3, 0, 0])
    with pytest.raises(InputError, match="No row of X_target"):
        shift.weights(source, target[1:], exact=0, unmatched="drop")


def test_extrapolation_warns_at_the_callers_line():
    source, target = shifted(by=5)
    with pytest.warns(MatchWarning, match="(?s)range of 'column_0'.*rows of X_source") as caught:
        shift.weights(source, target)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    "levels",
    [lambda codes: codes.astype("category"), lambda codes: pd.cut(codes, [0, 1, 2, 3, 10])],
    ids=["codes", "bins"],
)
def test_pandas_categories_are_levels_whatever_their_type(levels):
    source, target = pd.Series([1, 2, 10]), pd.Series([3, 1, 10, 10], dtype=float)
    # No source row has the level 3, so all are equally far from it.
    assert_allclose(shift.weights(levels(source), levels(target)), [1, 0.25, 1.75])


@pytest.mark.parametrize(
    "form",
    [
        lambda values: pd.Series(values, dtype="Sparse[int]"),
        lambda values: pl.DataFrame({"": values}),
        lambda values: np.array(values, "datetime64[s]"),
        lambda values: np.array(values, "timedelta64[h]"),
    ],
    ids=["sparse", "empty name", "seconds", "hours"],
)
def test_rarer_columns(form):
    assert_allclose(shift.weights(form([0, 10, 20]), form([9, 12, 19])), [0, 2, 1])


FRAME = pl.DataFrame({"age": [1, 2], "pay": [3, 4]})
NUMBERED = pd.DataFrame([[1, 2], [3, 4], [5, 6]], columns=[1, 2])
PARTLY_NAMED = NUMBERED.rename(columns={1: "age"})


@pytest.mark.parametrize(
    ("source", "target", "options", "message"),
    [
        (FRAME, FRAME.drop("pay"), {}, "X_target has no column 'pay'"),
        (FRAME, FRAME, {"on": "aeg"}, "Did you mean 'age'"),
        (FRAME, FRAME, {"on": 2}, "position from 0 to 1"),
        (FRAME, FRAME, {"on": [True, False]}, "position from 0 to 1"),
        (FRAME, FRAME, {"on": []}, "nothing to match on"),
        (FRAME, FRAME, {"weight": "w"}, "no column 'w'"),
        (FRAME, FRAME, {"keys": "donor"}, "no option 'keys'"),
        (FRAME, FRAME, {"unmatched": "null"}, "must be"),
        (FRAME, FRAME, {"k": 0}, "whole number"),
        (FRAME, FRAME.clear(), {}, "X_target has no rows"),
        (FRAME, FRAME.cast(pl.String), {}, "Cast it"),
        (FRAME, None, {}, "X_target must be a table"),
        (FRAME, pd.DataFrame([[1, 2]], columns=["age", "age"]), {}, "two columns of one name"),
        (NUMBERED, NUMBERED[[2, 1]], {}, "different orders"),
        (PARTLY_NAMED, PARTLY_NAMED[[2, "age"]], {}, "different orders"),
        (NUMBERED, NUMBERED, {"on": 1}, "a position, or the label"),
        (NUMBERED.values, NUMBERED.values, {"weight": [1, 1, 1]}, "not a value for each row"),
        (NUMBERED.values, NUMBERED.values, {"exact": [0, 1, 0]}, "not a value for each row"),
        ([[1, 2]], [[1]], {}, "2 columns and X_target has 1"),
        ([], [[1]], {}, "X_source has no rows"),
        ([[1], ["a"]], [[1]], {}, "one type"),
        (np.ones((2, 1), complex), [[1]], {}, "one type"),
        (np.ones((2, 2, 2)), [[1]], {}, "3 dimensions"),
        ([[1.0], [np.inf]], [[1.0]], {}, "infinite"),
    ],
)
def test_bad_input_is_refused(source, target, options, message):
    with pytest.raises(InputError, match=message):
        shift.weights(source, target, **options)


def test_a_wide_sparse_matrix_is_refused_before_it_is_made_dense():
    wide = sparse.eye_array(100_000)
    with pytest.raises(LimitError, match="Choose some with `on`"):
        shift.weights(wide, wide)
