"""The Bayes and Neyman-Pearson rules."""

from fractions import Fraction
from math import comb

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr

from nnquery import InputError, ReliabilityWarning
from nnquery.density_ratio import BayesClassifier, NaiveBayesKLIEP, NeymanPearsonClassifier
from nnquery.density_ratio._neyman_pearson import rows_needed, threshold_rank


class TestBayes:
    # With nothing missing, class a is 0, 0, 0, 1 and class b is 0, 1, 1, 1, 1.
    X = np.array([0, 0, 0, 1, 0, 1, 1, np.nan, np.nan])[:, None]
    y = tuple("aaaabbbbb")
    missing = {"b": lambda z: z / 2}  # noqa: RUF012

    def test_probabilities_are_those_of_the_complete_table(self):
        model = BayesClassifier(missing=self.missing).fit(self.X, self.y)
        assert_allclose(model.predict_proba([[0], [1]]), [[3 / 4, 1 / 4], [1 / 5, 4 / 5]])
        assert list(model.predict([[0], [1]])) == ["a", "b"]
        assert_allclose(model.score(self.X, self.y), 7 / 9)

    def test_dropping_the_missing_rows_changes_nothing(self):
        X, y = np.tile(self.X[:7], (20, 1)), self.y[:7] * 20
        model = BayesClassifier(missing=self.missing).fit(X, y)
        assert_allclose(model.predict_proba([[0], [1]]), [[3 / 4, 1 / 4], [1 / 5, 4 / 5]])
        assert_allclose(model.score(X, y), 7 / 9)
        with pytest.warns(ReliabilityWarning, match="about 80 were dropped"):
            model.score(np.tile(np.nan_to_num(self.X, nan=1), (20, 1)), self.y * 20)

    def test_priors_move_the_cut(self):
        model = BayesClassifier(missing=self.missing, priors=[0.8, 0.2]).fit(self.X, self.y)
        assert_allclose(model.decision_function([[1]]), np.log((4 / 5) / (1 / 4) / 4))
        assert list(model.predict([[1]])) == ["a"]

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({}, r"numerator is class b.*missing=\{label"),
            ({"missing": {"c": None}}, "The labels are 'a', 'b'"),
            ({"missing": "complete_cases", "priors": [1, 1]}, "sum to 1"),
            ({"ratio": "rbf"}, "must be a KLIEP"),
        ],
    )
    def test_errors(self, options, message):
        with pytest.raises(InputError, match=message):
            BayesClassifier(**options).fit(self.X, self.y)

    def test_a_missing_row_is_not_classified(self):
        with pytest.raises(InputError, match="Only complete rows"):
            BayesClassifier(missing=self.missing).fit(self.X, self.y).predict(self.X)


def classes(rows, seed=0, columns=1):
    y = np.repeat([0, 1], rows)
    return np.random.default_rng(seed).normal(y[:, None], size=(2 * rows, columns)), y


def high_values(z):
    return 0.5 * (z[:, 0] > 0.5)


class TestNeymanPearson:
    @pytest.mark.parametrize("rows", [0, 1, 2, 21, 22, 59, 150])
    @pytest.mark.parametrize(
        ("alpha", "delta"), [("0.1", "0.1"), ("0.05", "0.05"), ("0.5", "0.25")]
    )
    def test_the_rank_is_the_least_valid_one_in_exact_arithmetic(self, rows, alpha, delta):
        p = Fraction(alpha)
        chances = [comb(rows, j) * (1 - p) ** j * p ** (rows - j) for j in range(rows + 1)]
        least = next(k for k in range(1, rows + 2) if sum(chances[k:]) <= Fraction(delta))
        assert threshold_rank(rows, float(alpha), float(delta)) == least
        assert (rows >= rows_needed(float(alpha), float(delta))) == (least <= rows)

    def test_too_few_rows_says_how_many_are_needed(self):
        with pytest.raises(InputError, match=r"59 calibration rows.*gives 58.*takes 118 rows"):
            NeymanPearsonClassifier().fit(*classes(117))
        assert NeymanPearsonClassifier().fit(*classes(118)).calibration_rows_ == 59

    def test_the_rows_needed_allow_for_thinning(self):
        model = NeymanPearsonClassifier(missing={0: high_values}, max_missing=0.5)
        with pytest.raises(InputError, match=r"after missing rows and thinning.*average 236 rows"):
            model.fit(*classes(60))

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"alpha": 0}, "alpha must be"),
            ({"delta": 1}, "delta must be"),
            ({"calibration": "half"}, "calibration must be"),
            ({"null_class": 2}, "null_class must be"),
            ({"missing": {0: high_values}}, r"give max_missing.*is 0.5"),
            ({"missing": {0: high_values}, "max_missing": 0.4}, "is not a bound"),
            ({"missing": {0: high_values}, "max_missing": 1}, "max_missing must be"),
        ],
    )
    def test_errors(self, options, message):
        with pytest.raises(InputError, match=message):
            NeymanPearsonClassifier(**options).fit(*classes(300))

    def test_thinning_is_seeded(self):
        X, y = classes(500)
        X[(y == 0) & (np.random.default_rng(1).uniform(size=1_000) < high_values(X))] = np.nan

        def threshold(seed):
            options = {"missing": {0: high_values}, "max_missing": 0.5, "random_state": seed}
            return NeymanPearsonClassifier(**options).fit(X, y).threshold_

        assert threshold(1) == threshold(1) != threshold(2)

    @pytest.mark.parametrize("null", [0, 1])
    def test_a_tie_goes_to_the_null_class(self, null):
        # A fifth of each class has the other's usual value, too many to reject at alpha = 0.05.
        X, y = np.repeat([0, 1, 0, 1], [160, 40, 40, 160])[:, None], np.repeat([0, 1], 200)
        model = NeymanPearsonClassifier(null_class=null).fit(X, y)
        assert_array_equal(model.predict([[0], [1]]), null)

    def test_the_bound_holds_for_the_second_class_with_partly_missing_rows(self):
        def low_values(z):
            return 0.5 * (z < 0.5)

        options = {"missing": {1: [low_values] * 2}, "max_missing": 0.75, "null_class": 1}
        random, errors = np.random.default_rng(0), []
        for seed in range(1, 151):
            X, y = classes(600, seed, columns=2)
            X[(y[:, None] == 1) & (random.uniform(size=X.shape) < low_values(X))] = np.nan
            model = NeymanPearsonClassifier(
                NaiveBayesKLIEP(), alpha=0.2, delta=0.2, random_state=seed, **options
            )
            mean, *moved = model.fit(X, y).decision_function([[1, 1], [2, 1], [1, 2]])
            errors.append(ndtr(-mean / np.linalg.norm(moved - mean)))
        assert 0.05 < np.mean(np.array(errors) > 0.2) <= 0.2 + 2 * np.sqrt(0.2 * 0.8 / 150)
