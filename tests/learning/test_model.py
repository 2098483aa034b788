"""The model on arrays, against functions that are known."""

import numpy as np
import pytest
from scipy.sparse import coo_array
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression

from nnquery._learning.basis import Rows, main_effects
from nnquery._learning.leverage import leverages, own_and_unshared
from nnquery._learning.links import Link
from nnquery._learning.model import grids_for
from nnquery._learning.ridge import Ridge
from nnquery._learning.sampling import draw_counted, draw_rows, hash_rows, lowest_distinct
from nnquery._learning.scores import Surroundings, learn_absence, learn_outcome


def rows_of(*columns):
    return Rows(grids_for(columns, len(columns[0])), columns)


def fitted(columns, outcome, weights=None, learner=None):
    """The score from the first half of the rows, and its predictions for the second."""
    rows, half = rows_of(*columns), len(outcome) // 2
    weights = np.ones(half) if weights is None else weights[:half]
    (score,) = learn_outcome(rows.take(slice(half)), outcome[:half], weights, learner)
    return score, score.model.predict(rows.take(slice(half, None)))


def unexplained(predictions, truth):
    truth = truth[len(truth) // 2 :]
    return np.mean((predictions - truth) ** 2) / truth.var()


SHAPES = {
    "line": lambda x: x[0] - x[1],
    "curve": lambda x: np.sin(2 * x[0]) + np.abs(x[1]),
    "product": lambda x: x[0] * x[1] + x[0],
    "corner": lambda x: 1.0 * ((x[0] > 0) & (x[1] > 0) & (x[2] > 0)),
    "factors": lambda x: np.exp(0.4 * (x[0] + x[1] + x[2])),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_it_learns_a_shape_among_idle_columns(shape):
    random = np.random.default_rng(0)
    x = random.normal(size=(8, 3_000))
    truth = SHAPES[shape](x)
    outcome = truth * random.gamma(25, 1 / 25, 3_000)
    assert unexplained(fitted(x, outcome)[1], truth) < (0.25 if shape == "corner" else 0.04)


def test_gaps_and_levels_have_effects_of_their_own():
    random = np.random.default_rng(1)
    number, level = random.normal(size=1_000), random.integers(0, 6, 1_000)
    number[random.uniform(size=1_000) < 0.2] = np.nan
    truth = np.nan_to_num(number, nan=3) + level % 2
    _, predictions = fitted([number, level], truth + random.normal(0, 0.3, 1_000))
    assert unexplained(predictions, truth) < 0.01


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_each_of_a_thousand_codes_has_an_effect(dtype):
    random = np.random.default_rng(2)
    code = random.integers(0, 1_000, 16_000)
    truth = random.normal(size=1_000)[code]
    _, predictions = fitted([code.astype(dtype)], truth + random.normal(0, 0.5, 16_000))
    assert unexplained(predictions, truth) < 0.06


@pytest.mark.parametrize("parts", [(12, 28), (8, 6, 9)])
def test_values_that_tell_only_together_have_an_effect_for_each_combination(parts):
    random = np.random.default_rng(2)
    codes = [random.integers(0, size, 8_000) for size in (*parts, 7, 30)]
    columns = [codes[0], *(code.astype(np.float64) for code in codes[1:])]
    truth = random.normal(size=parts)[tuple(codes[: len(parts)])]
    score, predictions = fitted(columns, truth + random.normal(0, 0.5, 8_000))
    assert [set(e.columns) for e in score.effects if e.columns[1:]] == [set(range(len(parts)))]
    assert unexplained(predictions, truth) < 0.08
    assert score.explained == pytest.approx(0.78, abs=0.04)
    importances = score.importances(rows_of(*columns).take(slice(4_000)))
    assert importances[: len(parts)].min() > 0.5 > 0.05 > importances[len(parts) :].max()


def test_values_are_not_crossed_for_outliers_or_for_effects_that_add_up():
    random = np.random.default_rng(3)
    codes = random.integers(0, 20, (8, 4_000))
    outcome = random.normal(size=20)[codes].sum(axis=0) + random.standard_t(2, 4_000)
    assert not [effect for effect in fitted(codes, outcome)[0].effects if effect.columns[1:]]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("share", [0.003, 0.01])
def test_the_effects_of_repeated_numbers_do_not_run_away_from_a_rare_outcome(share, seed):
    random = np.random.default_rng(seed)
    size = random.normal(size=8000)
    columns = [np.round(size + random.normal(0, 0.05, 8000), 2) for _ in range(4)]
    chance = share * np.exp(2 * size - 2)
    score, found = fitted(columns, 1.0 * (random.random(8000) < chance))
    assert -40 < score.model.least < score.model.most < 15
    assert found.mean() == pytest.approx(share, abs=3 * np.sqrt(share / 4000))


@pytest.mark.parametrize("sums", [-1e4, 1e4])
def test_a_wild_sum_never_lowers_the_loss(sums):
    losses = Link(0, 1, 1.0, is_binary=True).loss(np.array([0.0, 1.0]), np.full(2, sums))
    assert sorted(losses) == [0, 1e4]


def test_many_weak_columns_add_up():
    random = np.random.default_rng(3)
    x = random.normal(size=(200, 1_200))
    truth = random.normal(size=200) @ x
    assert unexplained(fitted(x, truth + random.normal(0, 4, 1_200))[1], truth) < 0.08


def test_survey_weights_decide_whom_it_fits():
    random = np.random.default_rng(4)
    x, is_heavy = random.normal(size=2_000), random.uniform(size=2_000) < 0.5
    outcome = np.where(is_heavy, x, -x) + random.normal(0, 0.1, 2_000)
    _, predictions = fitted([x], outcome, np.where(is_heavy, 9.0, 1.0))
    assert unexplained(predictions, 0.8 * x) < 0.02


def test_the_share_explained_is_of_left_out_rows_and_names_its_columns():
    random = np.random.default_rng(5)
    x = random.normal(size=(30, 1_600))
    score, _ = fitted(x, 2 * x[3] + x[7] + random.normal(0, 5**0.5, 1_600))
    assert score.explained == pytest.approx(0.5, abs=0.06)
    importances = score.importances(rows_of(*x).take(slice(800)))
    assert importances[[3, 7]] == pytest.approx([0.8, 0.2], abs=0.1)
    assert np.delete(importances, [3, 7]).max() < 0.02
    assert np.mean([fitted(x, y)[0].explained for y in random.normal(size=(4, 1_600))]) < 0.02


def test_left_out_predictions_equal_those_of_a_fit_without_the_row():
    random = np.random.default_rng(6)
    x = random.normal(size=(3, 60))
    fit = Ridge(rows_of(*x), x[0] ** 2 + random.normal(size=60), np.ones(60), Link(0, 1))
    fit.add(main_effects(fit.rows.grids, range(3), pooled=False))
    fit.solve(1, 2)
    for row in range(5):
        own = fit.matrix[:, row]
        products = np.linalg.inv(fit.inverse) - np.outer(own, own)
        without = np.linalg.solve(products, fit.matrix @ fit.outcome - own * fit.outcome[row])
        assert fit.left_out(leverages(fit))[row] == pytest.approx(own @ without)


def test_the_unshared_leverage_is_a_rows_own_less_that_on_its_near_rows():
    random = np.random.default_rng(6)
    x = random.normal(size=(12, 90))
    fit = Ridge(rows_of(*x), x.sum(axis=0) + random.normal(size=90), np.ones(90), Link(0, 1))
    fit.add(main_effects(fit.rows.grids, (), pooled=False))
    fit.solve(1, 2)
    hat = fit.matrix.T @ fit.inverse @ fit.matrix
    points = np.column_stack([fit.sums, x[0]])
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, [2, 4, 7, 10]]
    shared = np.maximum(np.take_along_axis(hat, nearest, axis=1).mean(axis=1), 0)
    expected = 1 - (1 - np.maximum(np.diag(hat) - shared, 0)) ** fit.cost_of_choices
    assert own_and_unshared(fit, fit.rows.take(slice(0)), points, ())[1] == pytest.approx(expected)


def test_a_donors_noise_does_not_move_it_along_the_score():
    """Fitted values would rise with it, and left-out ones fall with it among like rows."""
    random, correlations = np.random.default_rng(7), []
    for _ in range(6):
        x, noise = random.normal(size=(60, 600)), random.normal(size=600)
        rows, truth = rows_of(*x), x.sum(axis=0) / 4
        (score,) = learn_outcome(rows, truth + noise, np.ones(600))
        error = score.model.predict(rows) - truth
        correlations.append(np.corrcoef([noise, error, error + score.deviation * score.shifts])[0])
    _, of_fitted, of_shifted = np.mean(correlations, axis=0)
    assert of_fitted > 0.2 > 0.08 > abs(of_shifted)
    cell = random.integers(0, 12, 600)
    (score,) = learn_outcome(rows_of(cell), cell / 4 + noise, np.ones(600))
    assert not score.shifts.any()


def test_a_levels_few_donors_do_not_move_away_from_its_recipients():
    """The levels' scores overlap, but a further coordinate parts them."""
    random = np.random.default_rng(8)
    level, x, noise = np.tile(np.arange(60), 25), *random.normal(size=(2, 1_500))
    rows, outcome = rows_of(level, x), (level / 20 + noise)[:300]
    donors, recipients = rows.take(slice(300)), rows.take(slice(300, None))
    alone, among = (
        learn_outcome(donors, outcome, np.ones(300), around=around)[0].shifts.std()
        for around in (None, Surroundings(recipients, [level % 7 * 1.0]))
    )
    assert among < alone / 5


def test_the_further_weights_give_a_total_of_predictions_from_the_outcomes():
    random = np.random.default_rng(7)
    x = random.normal(size=(3, 600))
    outcome = x[0] + x[1] ** 2 + random.normal(size=600)
    score, predictions = fitted(x, outcome)
    rows, error = rows_of(*x), score.fit_error
    gradient = error.gradients(
        rows.take(slice(300, None)), coo_array(np.ones((1, 300))), np.zeros(0)
    )
    further = error.further_weights(rows.take(slice(300)), gradient)[0]
    assert further.sum() == pytest.approx(300)
    assert further @ outcome[:300] == pytest.approx(predictions.sum(), rel=0.01)


@pytest.mark.parametrize("learner", [None, LinearRegression()])
def test_equal_covariates_give_equal_scores_wherever_they_stand(learner):
    random = np.random.default_rng(8)
    x = random.normal(size=(5, 400))
    score, _ = fitted(x, np.exp(x[0] + x[1] * x[2] / 3), learner=learner)
    rows = rows_of(*x)
    whole = score.of(rows)
    for picked in (np.array([17]), random.integers(0, 400, 1_001), np.full(37, 5)):
        assert np.array_equal(score.of(rows.take(picked)), whole[picked])


def test_a_learner_that_memorises_does_not_see_the_row_that_it_scores():
    random = np.random.default_rng(9)
    x = random.normal(size=(2, 400))
    learner = ExtraTreesRegressor(5)
    score, _ = fitted(x, random.normal(size=400), learner=learner)
    assert score.explained < 0.03
    assert not hasattr(learner, "estimators_")


def test_a_text_outcome_has_a_score_for_each_level():
    random = np.random.default_rng(10)
    x = random.normal(size=600)
    level = np.digitize(x + random.normal(0, 0.3, 600), [-0.5, 0.5]) * 7
    scores = learn_outcome(rows_of(x), level, np.ones(600))
    assert sorted(score.level for score in scores) == [0, 7, 14]
    assert min(score.explained for score in scores) > 0.4
    assert len(learn_outcome(rows_of(x), np.minimum(level, 7), np.ones(600))) == 1


def test_absence_is_scored_only_if_the_covariates_tell_of_it():
    random = np.random.default_rng(11)
    x = random.normal(size=(3, 800))
    rows = rows_of(*x)
    absence = learn_absence(rows, 1.0 * (x[1] + random.logistic(size=800) > 0))
    assert np.corrcoef(absence.of(rows), x[1])[0, 1] > 0.9
    assert learn_absence(rows_of(np.tile([0.0, 0, 1, 1], 200)), np.tile([0.0, 1], 400)) is None


AWKWARD = {
    "constant": lambda x: 0 * x,
    "absent": lambda x: x * np.nan,
    "one value or none": lambda x: np.where(x > 0, 1.0, np.nan),
    "one row apart": lambda x: 1.0 * (x == x.max()),
    "placeholder": lambda x: np.where(x > 1.8, 1e100, x),
    "tiny": lambda x: x * 1e-130,
    "identifier": lambda x: np.argsort(x),
    "itself": lambda x: x,
}


@pytest.mark.parametrize("column", AWKWARD)
@pytest.mark.parametrize("outcome", ["one row apart", "placeholder", "tiny", "itself"])
def test_awkward_columns_give_finite_scores(column, outcome):
    x = np.random.default_rng(12).normal(size=120)
    for columns in ([AWKWARD[column](x)], [AWKWARD[column](x), x, x]):
        rows = rows_of(*columns)
        (score,) = learn_outcome(rows, AWKWARD[outcome](x), np.ones(120))
        assert np.isfinite([score.explained, *score.shifts, *score.model.predict(rows)]).all()


def test_a_sample_ignores_the_order_of_rows_and_keeps_the_shares_of_repeated_ones():
    random = np.random.default_rng(13)
    values = np.concatenate([np.zeros(5_000), np.ones(2_000), random.normal(size=3_000)])
    samples = [v[draw_rows(hash_rows([v], 10_000), 1_000)] for v in (values, values[::-1].copy())]
    assert np.array_equal(*samples)
    assert [(samples[0] == n).mean() for n in (0, 1)] == pytest.approx([0.5, 0.2], abs=0.04)


def test_samples_of_batches_merge_into_that_of_the_table():
    values = np.random.default_rng(14).integers(0, 700, 5_000)
    hashes, ones = hash_rows([values], 5_000), np.ones(5_000, dtype=np.int64)
    whole, counts = lowest_distinct(hashes, ones, 100)
    parts = [(part, *lowest_distinct(part, ones[:1_000], 100)) for part in np.split(hashes, 5)]
    kept = np.concatenate([part[rows] for part, rows, _ in parts])
    rows, merged = lowest_distinct(kept, np.concatenate([part[2] for part in parts]), 100)
    assert np.array_equal(kept[rows], hashes[whole])
    assert np.array_equal(merged, counts)
    assert np.array_equal(counts, np.bincount(values)[values[whole]])
    assert np.array_equal(np.bincount(draw_counted(hashes[whole], counts, 10_000)), counts)


@pytest.mark.parametrize("count", [16, 20, 24])
def test_a_numeric_code_of_few_values_gets_each_ones_effect(count):
    random = np.random.default_rng(count)
    code, x = random.integers(count, size=3_000), random.normal(size=3_000)
    truth = random.normal(size=count)[code] + x
    _, predictions = fitted([1.0 * code, x], truth + random.normal(0, 0.5, 3_000))
    assert unexplained(predictions, truth) < 0.01


def test_two_holidays_among_many_days_get_their_effects_and_an_outlier_none():
    random = np.random.default_rng(0)
    day, (x, noise) = 1.0 * random.integers(120, size=6_000), random.normal(size=(2, 6_000))
    truth = x + 6 * np.isin(day, [40, 85])
    assert unexplained(fitted([day, x], truth + noise / 2)[1], truth) < 0.03
    noise[0] = 100
    assert not fitted([day, x], x + noise)[0].model.effects


def test_the_last_step_solves_for_the_terms_and_an_effect_together():
    """Each school has one size, so by turns the two would barely move."""
    random = np.random.default_rng(0)
    school = random.integers(1, 101, 1_500)
    size, effects = random.normal(size=(2, 101))[:, school]
    rows, outcome = rows_of(size, school), 3 * size + effects + random.normal(0, 0.1, 1_500)
    fit = Ridge(rows, outcome, np.ones(1_500), Link(0, 1))
    fit.add(
        [block for block in main_effects(rows.grids, [], pooled=False) if block.family == "line"]
    )
    fit.solve(3, 2)
    fit.drop_idle()
    (effect,), penalties = fit.effects.found, fit._penalties()
    matrix = np.vstack([fit.matrix, effect.values[:, None] == effect.values_in(rows)])
    penalties = np.append(penalties, np.full(len(effect.values), 1 / effect.ratio))
    expected = np.linalg.solve(matrix @ matrix.T + np.diag(penalties), matrix @ fit.outcome)
    fit.solve(1, 1, "last")
    assert fit.coefficients == pytest.approx(expected[: len(fit.terms)])
