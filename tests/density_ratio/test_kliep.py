"""The fitted ratio, against hand-worked values and a general-purpose optimiser."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import expit, logsumexp
from threadpoolctl import threadpool_info, threadpool_limits

from nnquery import InputError, LimitError, ReliabilityWarning
from nnquery._settings import configure
from nnquery.density_ratio import KLIEP, _sketch


def samples(above=300, below=400, columns=2, shift=0.5, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(shift, 0.8, (above, columns)), random.normal(0, 1, (below, columns))


def kernels(centers, width):
    return lambda z: np.exp(-cdist(z, centers, "sqeuclidean") / (2 * width**2))


def waves(z):
    return np.column_stack([np.sin(z[:, 0]), z[:, 1]])


CENTERS = np.array([[0, 0], [1, 1], [-1, 0.5], [1, -1]])
EVERY_MAP = ["linear", "quadratic", "rbf", waves]


def test_two_values_give_the_ratio_of_their_frequencies():
    model = KLIEP().fit([0, 1, 1, 1], [0, 0, 1, 1])
    assert_allclose(model.predict([0, 1]), [0.5, 1.5])
    assert_allclose(model.predict_log([0, 1]), np.log([0.5, 1.5]))
    assert_allclose(model.score([0, 1, 1, 1], [0, 1]), np.log(0.5) / 4 + np.log(1.5) * 3 / 4)


def test_missing_draws_are_made_up_for_in_both_samples():
    # The numerator's one 1 stands for three, and the denominator's one 0 for two.
    model = KLIEP().fit(
        [0, 1, None, None], [0, None, 1, 1], lambda z: 2 / 3 * z, lambda z: (1 - z) / 2
    )
    assert_allclose(model.predict([0, 1]), [0.5, 1.5])


@pytest.mark.parametrize("features", EVERY_MAP)
def test_three_new_rows_get_three_values_in_their_order(features):
    numerator, denominator = samples(50, 30)
    model = KLIEP(features).fit(numerator, denominator)
    new = np.array([[0.0, 0.0], [1.0, 0.5], [-1.0, 0.0]])
    ratio = model.predict(new)
    assert ratio.shape == (3,)
    assert np.isfinite(ratio).all()
    assert len(set(ratio)) == 3
    assert_allclose(model.predict(new[[2, 0, 1]]), ratio[[2, 0, 1]])
    assert_allclose(model.predict(denominator).mean(), 1, rtol=1e-12)


@pytest.mark.parametrize("ridge", [0, 0.05])
@pytest.mark.parametrize(
    ("options", "features"),
    [
        ({}, lambda z: z),
        ({"features": "quadratic"}, lambda z: np.c_[z, z[:, 0] ** 2, z.prod(axis=1), z[:, 1] ** 2]),
        ({"features": "rbf", "centers": CENTERS, "width": 1.3}, kernels(CENTERS, 1.3)),
        ({"features": waves}, waves),
    ],
)
def test_the_fit_is_the_maximum_of_the_weighted_objective(options, features, ridge):
    random = np.random.default_rng(1)
    functions = (lambda z: 0.7 * expit(z[:, 0]), lambda z: 0.5 * (z[:, 1] < 0))
    given, seen, weights = [], [], []
    for rows, function in zip(samples(), functions, strict=True):
        absent = random.uniform(size=len(rows)) < function(rows)
        given.append(np.where(absent[:, None], np.nan, rows))
        seen.append(rows[~absent])
        weights.append(1 / (1 - function(seen[-1])))
    # The penalty falls on the products of centred columns.
    middle = np.mean([np.average(z, 0, w) for z, w in zip(seen, weights, strict=True)], axis=0)
    origin = middle if options.get("features") == "quadratic" else 0
    above, below = (features(rows - origin) for rows in seen)

    def normaliser(theta):
        return logsumexp(below @ theta, b=weights[1] / weights[1].sum())

    def loss(theta):
        gain = np.average(above @ theta, weights=weights[0])
        return normaliser(theta) - gain + ridge / 2 * theta @ theta

    theta = minimize(loss, np.zeros(above.shape[1]), jac="3-point", tol=1e-10).x
    expected = above @ theta - normaliser(theta)
    model = KLIEP(ridge=ridge, standardize=False, **options).fit(*given, *functions)
    assert_allclose(model.predict_log(seen[0]), expected, atol=1e-6)
    assert_allclose(features(seen[0]) @ model.coef_ + model.intercept_, expected, atol=1e-6)
    assert_allclose(np.average(model.predict(seen[1]), weights=weights[1]), 1)


@pytest.mark.parametrize("features", ["linear", "quadratic", "rbf"])
def test_neither_origin_nor_units_matter(features):
    numerator, denominator = samples(120, 120)

    def fitted(move):
        model = KLIEP(features, centers=10, ridge=0.01)
        model.fit(move(numerator), move(denominator), lambda _: 0.6 * (numerator[:, 0] > 1))
        return model.predict_log(move(numerator))

    assert_allclose(fitted(lambda z: z * [1e-6, 1e4] + [5, 1e9]), fitted(lambda z: z), atol=1e-6)


def test_repeated_and_constant_columns_change_nothing():
    plain = samples()
    padded = [np.c_[z, 2 * z[:, 0], np.full(len(z), 0.1)] for z in plain]
    assert_allclose(KLIEP().fit(*padded).predict(padded[0]), KLIEP().fit(*plain).predict(plain[0]))


def test_cross_validation_finds_a_narrow_width_only_where_one_is_needed():
    random = np.random.default_rng(0)

    def peaks():
        return random.normal(random.choice([-1, 0, 1], 500), 0.1)

    bumpy = KLIEP("rbf", centers=30).fit(peaks(), random.uniform(-1.5, 1.5, 500))
    smooth = KLIEP("rbf", centers=30).fit(*samples(500, 500, columns=1))
    assert bumpy.width_ < smooth.width_ / 2
    # The true ratios' objectives are 0.884 and 0.168.
    assert bumpy.score(peaks(), np.linspace(-1.5, 1.5, 2_000)) > 0.75
    assert smooth.score(*samples(20_000, 20_000, columns=1, seed=1)) > 0.14
    results = bumpy.cv_results_
    chosen = results.row((results["objective"] - results["se"]).arg_max())
    assert chosen[:2] == (bumpy.width_, bumpy.ridge_)


def test_cross_validation_keeps_the_ratio_of_like_samples_flat():
    random = np.random.default_rng(0)
    model = KLIEP("rbf", centers=30).fit(*random.normal(size=(2, 300, 2)))
    assert np.abs(model.predict_log(random.normal(size=(500, 2)))).mean() < 0.05


def test_the_seed_fixes_the_centres_and_folds():
    def fitted(seed):
        return KLIEP("rbf", centers=8, width=1, random_state=seed).fit(*samples()).predict(CENTERS)

    assert_array_equal(fitted(1), fitted(1))
    assert not np.allclose(fitted(1), fitted(2))


@pytest.mark.parametrize(
    ("options", "numerator", "denominator"),
    [
        ({}, [5, 6, 7], [0, 1, 2]),
        ({}, [2, 2, 2], [0, 1, 2]),
        ({}, [1, 2], [0, 0, 0]),
        ({}, [[0.6, 0.6]], [[0, 0], [1, 0], [0, 1]]),
        ({}, [[0.5, 0.5]], [[0, 0], [1, 0], [0, 1]]),
        ({"features": "quadratic"}, [-3, 3], [-1, 0, 0.5, 1]),
        ({"features": "rbf"}, *samples(40, 40, shift=12)),
        ({"ridge": "cv"}, *samples(40, 40, shift=12)),
    ],
)
def test_separable_samples_are_refused(options, numerator, denominator):
    with pytest.raises(InputError, match=r"separable.*ridge"):
        KLIEP(**options).fit(numerator, denominator)


def test_a_fixed_ridge_gives_separable_samples_a_ratio():
    low, high = KLIEP(ridge=1).fit([5, 6, 7], [0, 1, 2]).predict([0, 6])
    assert low < 1 < high < np.inf


@pytest.mark.parametrize("features", ["linear", "quadratic"])
def test_a_placeholder_that_flattens_the_ratio_is_warned_of(features):
    above, below = samples(2_000, 2_000)
    below[0, 1] = 99
    with pytest.warns(ReliabilityWarning, match="in column 1 is 99 in 1 row"):
        KLIEP(features).fit(above, below)


def test_a_ratio_that_rests_on_a_few_rows_is_warned_of():
    with pytest.warns(ReliabilityWarning, match="denominator's 200 observed rows"):
        KLIEP().fit([0.99, 1], np.linspace(0, 1, 200))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "rfb"}, "Did you mean 'rbf'"),
        ({"ridge": -1}, "ridge must be"),
        ({"ridge": []}, "ridge must be"),
        ({"cv": 1}, "cv must be"),
        ({"ridge": "cv", "cv": 301}, "needs 301 observed rows"),
        ({"standardize": "yes"}, "True or False"),
        ({"random_state": "x"}, "random_state"),
        ({"features": "rbf", "width": 0}, "width must be"),
        ({"features": "rbf", "centers": 0}, "centers must be"),
        ({"features": "rbf", "centers": [[0, np.nan]]}, "1 row of centers"),
        ({"features": lambda z: z[:1]}, "one row of features for each row"),
        ({"features": lambda z: z * np.nan}, "must be finite"),
        ({"features": lambda z: z - z.mean(axis=0)}, "each row alone"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        KLIEP(**options).fit(*samples())


def test_too_many_features_are_refused():
    with pytest.raises(LimitError, match="5,150 features"):
        KLIEP("quadratic").fit(*samples(columns=100))


class TestLargeFits:
    @pytest.fixture
    def heavy_tails(self):
        numerator, denominator = np.random.default_rng(0).standard_t(3, (2, 20_000, 2))
        return numerator + 0.5, denominator * 1.2

    @pytest.mark.parametrize(("width", "ridge"), [(1, 1e-3), (0.1, 1e-2), (4, 1e-5)])
    def test_short_cuts_cost_far_less_than_sampling_error(
        self, heavy_tails, width, ridge, monkeypatch
    ):
        numerator, denominator = heavy_tails
        model = KLIEP("rbf", centers=40, width=width, ridge=ridge)
        quick = model.fit(*heavy_tails).predict_log(numerator)
        assert_allclose(model.predict(denominator).mean(), 1, rtol=1e-5)
        monkeypatch.setattr(_sketch, "_LEAST_RIDGE_TO_SKETCH", np.inf)
        exact = model.fit(*heavy_tails).predict_log(numerator)
        assert 0 < np.sqrt(np.mean((quick - exact) ** 2)) < 0.1 / np.sqrt(len(numerator))

    def test_exact_steps_take_over_when_the_sketch_fails(self, heavy_tails, monkeypatch):
        model = KLIEP("rbf", centers=40, width=1, ridge=1e-3)
        monkeypatch.setattr(_sketch, "_SKETCHED_STEPS", 1)
        rescued = model.fit(*heavy_tails).predict_log(CENTERS)
        monkeypatch.setattr(_sketch, "_LEAST_RIDGE_TO_SKETCH", np.inf)
        assert_allclose(rescued, model.fit(*heavy_tails).predict_log(CENTERS), atol=1e-4)

    def test_the_thread_count_changes_nothing(self):
        def fitted(threads):
            with configure(threads=threads):
                return KLIEP("rbf", width=1, ridge=1e-3).fit(*samples(45_000, 45_000)).coef_

        assert_array_equal(fitted(1), fitted(2))


def test_overlapping_fits_leave_blas_as_they_found_it():
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        list(pool.map(lambda seed: KLIEP(ridge="cv").fit(*samples(seed=seed)), range(8)))
        assert threadpool_info() == before


def test_a_remote_row_gets_the_ratio_that_no_kernel_touches():
    model = KLIEP("rbf", centers=CENTERS, width=1, ridge=0.1).fit(*samples())
    assert_allclose(model.predict_log([[1e200, 0], [50, -50]]), model.intercept_)


def test_samples_that_could_be_paired_wrongly_are_refused():
    first, second = np.random.default_rng(0).normal(size=(2, 50, 2))
    with pytest.raises(InputError, match="looks like labels"):
        KLIEP().fit(first[:, 0], np.arange(50) % 2)
    with pytest.raises(InputError, match="different orders"):
        KLIEP().fit(pd.DataFrame(first), pd.DataFrame(second)[[1, 0]])
