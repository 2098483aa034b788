"""Missingness functions: their errors, learning them, and the naive Bayes form."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from nnquery import InputError, ReliabilityWarning
from nnquery.density_ratio import KLIEP, NaiveBayesKLIEP, learn_missingness

INCOMPLETE, COMPLETE = [0, 1, 1, None], [0, 1]


def test_missing_rows_need_a_function_or_complete_cases_by_name():
    with pytest.raises(InputError, match=r"1 row of the numerator.*'complete_cases'"):
        KLIEP().fit(INCOMPLETE, COMPLETE)
    with pytest.raises(InputError, match="1 row of the denominator"):
        KLIEP().fit(COMPLETE, INCOMPLETE, "complete_cases")
    model = KLIEP().fit(INCOMPLETE, COMPLETE, "complete_cases")
    assert_allclose(model.predict([0, 1]), [2 / 3, 4 / 3])


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        (lambda z: z, "is 1 at 2 observed rows"),
        (lambda z: z + 0.5, r"1.5, which is outside \[0, 1\]"),
        (lambda z: -z, "-1, which is outside"),
        (lambda z: z * np.nan, "nan, which is outside"),
        (lambda z: [0.1, 0.2], "one probability for each row"),
        (lambda z: "often", "what the missingness function of the numerator returned"),
        ("drop", "must be a function or 'complete_cases'"),
        (0.5, "must be a function"),
    ],
)
def test_bad_functions_are_refused(missing, message):
    with pytest.raises(InputError, match=message):
        KLIEP().fit(INCOMPLETE, COMPLETE, missing)


def test_a_sample_with_nothing_observed_is_refused():
    with pytest.raises(InputError, match="Every row of the numerator is missing"):
        KLIEP().fit([None, None], COMPLETE, lambda z: 0.5)


def test_a_partly_missing_row_points_to_naive_bayes():
    with pytest.raises(InputError, match=r"1 partly missing row.*NaiveBayesKLIEP"):
        KLIEP().fit([[0, 1], [1, None]], [[0, 0], [1, 1]], lambda z: 0.5)


def test_a_function_that_cannot_explain_the_missing_rows_is_caught():
    numerator, denominator = np.random.default_rng(0).normal(size=(2, 1_000))
    censored = np.where(numerator > 0.5, np.nan, numerator)
    with pytest.raises(InputError, match="probability at or near 1"):
        KLIEP().fit(censored, denominator, lambda z: 1.0 * (z > 0.5))
    with pytest.warns(ReliabilityWarning, match="accounts for about"):
        KLIEP().fit(censored, denominator, lambda z: 0.05)


class TestLearning:
    def test_by_hand(self):
        # Each recovered value stands for two missing ones.
        function = learn_missingness([0, 0, 0, 1, None, None, None, None], [0, 1])
        assert_allclose(function([0, 1]), [2 / 5, 2 / 3])

    def test_it_is_a_logistic_regression_with_a_shifted_intercept(self):
        random = np.random.default_rng(0)
        rows = random.normal(1, size=(600, 2))
        absent = random.uniform(size=600) < expit(rows[:, 0] - 1)
        recovered = rows[absent][:50]
        function = learn_missingness(np.where(absent[:, None], np.nan, rows), recovered)
        labels = np.repeat([0, 1], [(~absent).sum(), 50])
        peer = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-12)
        peer.fit(np.vstack([rows[~absent], recovered]), labels)
        assert_allclose(function.coef_, peer.coef_[0], atol=1e-6)
        assert_allclose(function.intercept_, peer.intercept_ + np.log(absent.sum() / 50), atol=1e-6)

    def test_columns_are_chosen_and_checked_by_name(self):
        sample = pl.DataFrame({"a": [0, 0, 0, 1, None, None], "b": [3, 1, 4, 1, None, None]})
        function = learn_missingness(
            sample, pl.DataFrame({"a": [0, 1], "b": [9, 9]}), columns=["a"]
        )
        assert_allclose(function.coef_, [np.log(3), 0])
        swapped = sample.select("b", "a")
        with pytest.raises(InputError, match="same columns in the same order"):
            KLIEP().fit(swapped, swapped.drop_nulls(), function)

    @pytest.mark.parametrize(
        ("recovered", "message"),
        [
            ([5, 6], "do not overlap"),
            ([2, 3], "do not overlap"),
            ([0, 1, 2], "2 missing rows of 5, and 3 were recovered"),
            ([1, None], "only the ones that were recovered"),
        ],
    )
    def test_unusable_follow_ups_are_refused(self, recovered, message):
        with pytest.raises(InputError, match=message):
            learn_missingness([0, 1, 2, None, None], recovered)


class TestNaiveBayes:
    NUMERATOR = pl.DataFrame({"a": [0, 1, 1, 1], "b": [1, None, 0, None]})
    DENOMINATOR = pl.DataFrame({"a": [0, 1], "b": [0, 1]})

    @staticmethod
    def function(z):
        return 2 / 3 * z

    @pytest.mark.parametrize("missing", [{"b": function}, {1: function}, [None, function]])
    def test_each_column_uses_every_row_in_which_it_is_present(self, missing):
        model = NaiveBayesKLIEP().fit(self.NUMERATOR, self.DENOMINATOR, missing)
        rows = pl.DataFrame({"a": [0, 0, 1], "b": [0, 1, 1]})
        assert_allclose(model.predict(rows), [0.25, 0.75, 2.25])
        divergence = np.log(0.5) / 4 + np.log(1.5) * 3 / 4
        assert_allclose(model.score(self.NUMERATOR, self.DENOMINATOR, missing), 2 * divergence)

    @pytest.mark.parametrize(
        ("missing", "message"),
        [
            (None, "2 rows of column 'b' of the numerator"),
            ({"B": function}, "Did you mean 'b'"),
            ({2: function}, "position from 0 to 1"),
            (function, "column by column"),
            ([function], "a list of 2 functions"),
        ],
    )
    def test_errors_name_the_column(self, missing, message):
        with pytest.raises(InputError, match=message):
            NaiveBayesKLIEP().fit(self.NUMERATOR, self.DENOMINATOR, missing)

    def test_a_separable_column_is_named(self):
        with pytest.raises(InputError, match="separable in column 'a'"):
            NaiveBayesKLIEP().fit(self.DENOMINATOR.with_columns(a=9), self.DENOMINATOR)

    def test_kernels_use_their_own_column_of_the_centres(self):
        above, below, centers = np.split(np.random.default_rng(0).normal(size=(85, 2)), [40, 80])
        options = {"features": "rbf", "width": 1, "ridge": 0.1}
        expected = sum(
            KLIEP(centers=c, **options).fit(a, b).predict_log(a)
            for a, b, c in zip(above.T, below.T, centers.T, strict=True)
        )
        model = NaiveBayesKLIEP(centers=centers, **options).fit(above, below)
        assert_allclose(model.predict_log(above), expected)
