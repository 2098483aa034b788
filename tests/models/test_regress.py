"""`regress`, against scikit-learn on the donors' weights, a sandwich by hand, and the truth."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

import nnquery
from tests.models.tables import people
from tests.reference import raking

pytestmark = pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
x, y, z = pl.col("x"), pl.col("y"), pl.col("z")
PEOPLE = people()
PEERS = {
    "linear": LinearRegression(),
    "logistic": LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12),
    "poisson": PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12),
}


def by_peer(family, donors, outcome, columns):
    outcomes, matrix = donors.select(outcome).to_series(), donors.select(**columns).to_numpy()
    peer = PEERS[family].fit(matrix, outcomes, donors["nnw_weight"])
    return [*np.ravel(peer.intercept_), *np.ravel(peer.coef_)]


def raked(table, on):
    """Every donor with its weight, raked to the recipients' numbers, flags and their products."""
    table = table.with_row_index()
    numbers = table.select(name for name in on if name not in ("level", "event")).to_numpy()
    plain = raking.basis(numbers, np.ones(table.height))
    # Beside a flag only `x`, which the model does not read, is clipped.
    clipped = [plain[:, 1].clip(-raking.CLIP, raking.CLIP), *plain.T[2 : 1 + numbers.shape[1]]]
    rarer = table.drop_nulls("y")["level"].value_counts(sort=True)["level"][1:]
    flags = [(table["level"] == name).to_numpy() for name in rarer]
    if "event" in on:
        flags += [
            (table["event"].to_numpy() - table["event"].mean()) * each for each in (1, *flags)
        ]
    products = (flag * number for flag in flags[:3] for number in clipped)
    cubes = (number * number.clip(-raking.CLIP, raking.CLIP) ** 2 for number in clipped[1:])
    b = np.column_stack([plain, *flags, *cubes, *products])
    used = table.nnw.weights("y", on=on).filter(pl.col("nnw_weight") > 0)
    counts, target = used["nnw_weight"].to_numpy(), b[table["y"].is_null()].sum(axis=0)
    u = raking.raking_exponents(b[used["index"]], counts, target, np.zeros((len(target),) * 2))
    weights = np.ones(table.height)
    weights[used["index"]] += counts * np.exp(u)
    return table.with_columns(nnw_weight=weights).drop_nulls("y")


@pytest.mark.parametrize("options", [{}, {"k": 3, "weight": "w"}, {"debias": True}], ids=str)
@pytest.mark.parametrize(
    ("family", "outcome", "other"),
    [
        ("linear", y, "z"),
        ("logistic", y > 1, "z"),
        ("logistic", "event", "y"),
        ("poisson", "visits", "y"),
    ],
    ids=["linear", "logistic", "logistic on the missing", "poisson on the missing"],
)
def test_it_is_the_weighted_fit_with_the_models_columns_matched(family, outcome, other, options):
    table = people(1_600).with_columns(pl.col("visits").clip(0, 6))
    found = table.nnw.all_rows("y", on="x", **options).regress(outcome, [other, "level"], family)
    on = ["x", "z" if other == "z" else outcome, "level"]
    donors = table.nnw.weights("y", on=on, rows="all", **options)
    donors = raked(table, on) if options.get("debias") else donors
    levels = {name: (pl.col("level") == name).cast(pl.Float64) for name in "bc"}
    assert found["term"].to_list() == ["intercept", other, "level = b", "level = c"]
    expected = by_peer(family, donors, outcome, {"other": other, **levels})
    assert found["estimate"].to_list() == pytest.approx(expected, rel=1e-6)


def test_with_nothing_borrowed_the_error_is_the_sandwich():
    found = PEOPLE.nnw.all_rows("y", on="x").regress("z", ["x", "visits"], level=0.9)
    matrix = np.column_stack([np.ones(400), PEOPLE["x"], PEOPLE["visits"]])
    beta = np.linalg.lstsq(matrix, PEOPLE["z"])[0]
    influences = (matrix * (PEOPLE["z"].to_numpy() - matrix @ beta)[:, None]) @ np.linalg.inv(
        matrix.T @ matrix
    )
    se = np.sqrt((influences**2).sum(axis=0))
    assert found["se"].to_numpy() == pytest.approx(se)
    assert found["high"].to_numpy() == pytest.approx(beta + stats.t.ppf(0.95, 397) * se)
    assert found["p_value"].to_numpy() == pytest.approx(2 * stats.t.sf(np.abs(beta / se), 397))


@pytest.mark.parametrize("debias", [False, True])
@pytest.mark.parametrize("target", ["table", "population"])
def test_a_slope_has_the_error_of_the_same_slope_written_as_aggregates(target, debias):
    """A model's correction also balances products with strata, so there are none then."""
    options = {"k": 2, "debias": debias, "auto_exact": not debias}
    query = PEOPLE.nnw.all_rows("y", on=["x", "z"], **options).with_intervals(target=target)
    slopes = query.group_by("side").regress("y", "x").filter(term="x")
    expected = query.group_by("side").agg(b=pl.cov(x, y) / x.var())
    assert slopes["estimate"].to_numpy() == pytest.approx(expected["b"].to_numpy())
    assert slopes["se"].to_numpy() == pytest.approx(expected["b_se"].to_numpy(), rel=1e-5)


@pytest.mark.parametrize("design", [None, nnquery.Design(psu="cluster")], ids=["rows", "clusters"])
def test_slopes_do_not_use_up_the_few_donors_that_carry_a_variance(design):
    table = people(1200).with_columns(
        kind=(pl.row_index() % 12).cast(pl.String).str.zfill(2), cluster=pl.row_index() // 12
    )
    # In the first level, an outlier is the donor of every row beyond it.
    is_first = pl.col("kind") == "00"
    table = table.with_columns(y=pl.when(~is_first | (x < 0.5)).then(y))
    last = x.filter(y.is_not_null()).max().over("kind")
    table = table.with_columns(y + 60 * (is_first & (x == last)))
    query = table.nnw.all_rows("y", on="x", exact="kind", design=design)
    # The intercept is the first level's mean, and one outlier carries its variance.
    found = query.regress("y", "kind").row(0, named=True)
    mean = query.with_intervals(target="population").select(y.filter(kind="00").mean())
    _, se, _, high = mean.row(0)
    multiple = (found["high"] - found["estimate"]) / found["se"]
    assert multiple == pytest.approx((high - found["estimate"]) / se, rel=0.01)
    assert multiple > 2.2


def test_a_group_is_the_same_as_a_filter():
    query = PEOPLE.nnw.all_rows("y", on="x")
    grouped = query.group_by("side").regress("y", ["x", "level"]).filter(side=1).drop("side")
    assert_frame_equal(grouped, query.filter(side=1).regress("y", ["x", "level"]))


def test_lazy_streamed_and_kept_tables_agree(monkeypatch):
    expected = PEOPLE.nnw.all_rows("y", on="x").regress(y > 1, "z", "logistic")
    assert_frame_equal(
        PEOPLE.nnw.fit("y", on="x").all_rows().regress(y > 1, "z", "logistic"), expected
    )
    monkeypatch.setattr("nnquery._table.batches.BATCH_VALUES", 500)
    lazy = PEOPLE.lazy().nnw.all_rows("y", on="x").regress(y > 1, "z", "logistic")
    assert_frame_equal(lazy.collect(), expected)


def test_terms_follow_an_enum_and_take_their_aliases():
    graded = PEOPLE.cast({"level": pl.Enum(["c", "b", "a"])})
    found = graded.nnw.all_rows("y", on="x").regress(
        "y", ["level", x, (x**2).alias("square"), x**3]
    )
    assert found["term"].to_list()[:5] == ["intercept", "level = b", "level = a", "x", "square"]
    assert found["term"].n_unique() == 6


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["0", "1"])], ids=str)
def test_codes_cast_to_text_keep_their_name_and_so_does_an_alias(dtype):
    query, side = PEOPLE.nnw.all_rows("y", on="x"), pl.col("side").cast(pl.String)
    terms = [side if dtype == pl.String else side.cast(dtype), x.abs().alias("x")]
    assert query.regress("y", terms)["term"].to_list() == ["intercept", "side = 1", "x"]
    assert set(query.describe(terms)["column"]) == {"side", "x"}


def test_far_from_zero_no_digit_is_lost():
    near = PEOPLE.nnw.all_rows("y", on="x").regress("y", "x")
    far = PEOPLE.nnw.all_rows("y", on="x").regress("y", x + 1e8)
    assert far.row(1)[1:] == pytest.approx(near.row(1)[1:], rel=1e-6)


def test_a_what_if_moves_the_intercept_by_the_share_that_is_missing():
    query = PEOPLE.nnw.all_rows("y", on="x")
    plain = query.regress("y", [])["estimate"].item()
    moved = query.regress(pl.when(y.is_null()).then(y - 2).otherwise(y), [])["estimate"].item()
    assert plain - moved == pytest.approx(2 * PEOPLE["y"].null_count() / 400)


def test_a_level_that_a_group_lacks_is_null_there():
    table = PEOPLE.filter((pl.col("side") == 0) | (pl.col("level") != "c"))
    found = table.nnw.all_rows("y", on="x").group_by("side").regress("y", "level")
    assert found.filter(pl.col("estimate").is_null())["side", "term"].rows() == [(1, "level = c")]


@pytest.mark.parametrize("lacking", [["a"], ["a", "b"]], ids="".join)
@pytest.mark.parametrize("design", [None, {"replicates": "^r.$", "method": "bootstrap"}], ids=bool)
def test_a_group_that_lacks_the_first_level_keeps_its_other_slopes(lacking, design):
    factors = np.random.default_rng(0).exponential(size=(10, 400))
    table = PEOPLE.with_columns(pl.Series(f"r{n}", each) for n, each in enumerate(factors))
    table = table.filter((pl.col("side") == 0) | ~pl.col("level").is_in(lacking))
    query = table.nnw.all_rows("y", on="x", design=design)
    model = y > 1, ["level", "x"], "logistic"
    found = query.group_by("side").regress(*model).filter(side=1).drop("side")
    assert found.head(3).drop("term").null_count().row(0) == (3,) * 5
    assert_frame_equal(found.tail(1), query.filter(side=1).regress(*model).tail(1))


@pytest.mark.parametrize("seed", [2, 3])
@pytest.mark.parametrize("lacking", "ac")
def test_corrected_weights_that_cancel_on_a_level_give_no_coefficient(seed, lacking):
    table = people(1000, seed).filter((pl.col("side") == 0) | (pl.col("level") != lacking))
    query = table.nnw.all_rows("y", on="x", debias=True)
    with pytest.raises(nnquery.InputError, match=r"side = 1.* under a filter"):
        query.group_by("side").regress("y", "level")
    assert query.filter(side=1).regress("y", "level")["estimate"].abs().max() < 2


def test_the_plan_names_the_columns_that_join_the_match():
    plan = PEOPLE.nnw.all_rows("y", on="x", exact="side").explain_regress("y", ["z", "side", "x"])
    assert "joined     z: in `on`" in plan
    assert "donor's whole row" in plan


@pytest.mark.parametrize(
    ("outcome", "predictors", "family", "message"),
    [
        ("y", [x, z, (x - 2 * z).alias("both")], "linear", "collinear: `both`"),
        ("y", [pl.col("side") * 0], "linear", "collinear"),
        (y > 1, ["y"], "logistic", "separation"),
        ((y > 1) & (pl.col("level") != "c"), ["level"], "logistic", "separation"),
        (pl.col("visits") * (pl.col("level") != "c"), ["level", "y"], "poisson", "always 0"),
        ("y", ["x"], "logistic", "from 0 to 1"),
        ("y", ["x"], "poisson", "not be negative"),
        ("level", ["y"], "logistic", "compare it with"),
        ("y", [x / 0], "linear", "infinite"),
        ("y", ["x"], "logit", "Did you mean 'logistic'"),
        ("y", [x.alias("intercept")], "linear", "adds its own `intercept`"),
    ],
    ids=range(11),
)
def test_what_has_no_fit_is_refused(outcome, predictors, family, message):
    with pytest.raises(nnquery.InputError, match=message):
        PEOPLE.nnw.all_rows("y", on="x").regress(outcome, predictors, family)


def test_the_chart_has_the_slopes_and_says_its_level():
    model = PEOPLE.nnw.all_rows("y", on="x").regress("y", ["x", "level"])
    text = nnquery.plot_intervals(model).to_json()
    assert "95% intervals" in text
    assert "level = c" in text
    assert "intercept" not in text
    narrow = PEOPLE.nnw.all_rows("y", on="x").regress("y", "x", level=0.8)
    assert "% intervals" not in nnquery.plot_intervals(narrow).to_json()
    assert "80% intervals" in nnquery.plot_intervals(narrow, level=0.8).to_json()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")
def test_the_intervals_cover_the_true_coefficients():
    covered = []
    for seed in range(100):
        query = people(600, seed).nnw.all_rows("y", on="x", debias=True)
        found = query.regress("y", ["x", "z", pl.col("level") == "c"])
        truth = pl.Series([1, 0.8, -0.5, 0.4], dtype=pl.Float64)
        covered += list((found["low"] < truth) & (truth < found["high"]))
    assert 0.91 < np.mean(covered) < 0.985
