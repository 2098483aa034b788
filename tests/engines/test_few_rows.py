"""Many donors do not make up for a group's having few rows."""

import warnings

import numpy as np
import polars as pl
import pytest
from scipy import stats

import nnquery
from tests.reference.expressions import columns
from tests.reference.questions import missing

x, y = columns("x y")
GROUPS = 200
pytestmark = pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")


def grouped(size, slope, donors=6_000, step=None):
    """Groups of `size` recipients. The value is standard normal, and `x` is rounded to `step`."""
    random, rows = np.random.default_rng(0), GROUPS * size + donors
    covariate = random.normal(size=rows)
    if step:
        covariate = (covariate / step).round() * step
    value = slope * covariate + np.sqrt(1 - slope**2) * random.normal(size=rows)
    value[donors:] = np.nan
    return pl.DataFrame({"x": covariate, "y": value, "g": np.arange(rows) % GROUPS})


def outcome(engine, frame, output, target="population", **options):
    question = missing("y", on=["x"], auto_exact=False, **options).with_intervals(target=target)
    return engine.outcome(frame, question.by("g").select(it=output))


def coverage(found, truth):
    return np.mean([row["it_low"] <= truth <= row["it_high"] for row in found.groups.values()])


def kinds(found):
    return {finding.kind for each in found.warnings for finding in each.message.findings}


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("options", [{"k": 10}, {"k": 10, "debias": True}])
def test_the_population_mean_of_a_few_recipients_is_covered(engine, size, options):
    assert coverage(outcome(engine, grouped(size, 0.95), y.mean(), **options), 0) > 0.89


def test_three_rows_with_very_many_donors_have_two_degrees_of_freedom(engine):
    donors = pl.DataFrame({"x": np.arange(3_000) % 3}).with_columns(y=10.0 * pl.col("x"), g=0)
    frame = pl.concat([donors, donors.head(3).with_columns(y=None)], how="vertical_relaxed")
    row = outcome(engine, frame, y.mean()).groups[0,]
    half = stats.t.ppf(0.975, 2) * np.sqrt(10**2 + 10**2) / 3
    assert (row["it_low"], row["it_high"]) == pytest.approx((10 - half, 10 + half))


def test_rows_that_do_not_differ_leave_the_degrees_of_freedom_to_the_donors(engine):
    values = [*[-1.0, 0.0, 1.0] * 1_000, None, None]
    row = outcome(engine, pl.DataFrame({"x": 0, "y": values, "g": 0}), y.mean()).groups[0,]
    assert row["it_high"] / row["it_se"] == pytest.approx(1.96, abs=0.01)


def test_a_difference_has_the_degrees_of_freedom_of_its_small_side():
    frame = grouped(3, 0.95)
    is_few = pl.col("g") == 0
    gap = pl.col("y").filter(is_few).mean() - pl.col("y").filter(~is_few).mean()
    query = frame.nnw.missing("y", on="x", k=10, auto_exact=False)
    row = query.with_intervals(target="population").select(it=gap).row(0, named=True)
    assert (row["it_high"] - row["it"]) / row["it_se"] == pytest.approx(4.3, abs=0.1)


def test_a_small_term_leaves_a_formula_its_degrees_of_freedom():
    query = grouped(2, 0.95).nnw.missing("y", on="x", k=10, auto_exact=False)
    rest = pl.col("y").sum() - pl.col("y").filter(pl.col("g") == 0).sum()
    row = query.with_intervals(target="population").select(it=rest).row(0, named=True)
    assert (row["it_high"] - row["it"]) / row["it_se"] < 2.3


def test_two_small_sides_have_welchs_degrees_of_freedom():
    donors = pl.DataFrame({"x": np.arange(3_000) % 3}).with_columns(y=10.0 * pl.col("x"), g=0)
    recipients = donors.head(6).with_columns(y=None, g=pl.int_range(6) // 3)
    table = pl.concat([donors, recipients], how="vertical_relaxed")
    query = table.nnw.missing("y", on="x", auto_exact=False)
    y, is_first = pl.col("y"), pl.col("g") == 0
    outputs = {
        "gap": y.filter(is_first).mean() - y.filter(~is_first).mean(),
        "same": y.sum() / pl.len(),
    }
    row = query.with_intervals(target="population").select(**outputs).row(0, named=True)
    critical = [(row[f"{name}_high"] - row[name]) / row[f"{name}_se"] for name in outputs]
    assert critical == pytest.approx(stats.t.ppf(0.975, [4, 5]))


def test_rows_that_borrow_zeros_count_as_rows(engine):
    donors = pl.DataFrame({"x": np.arange(5_000) % 50}).with_columns(y=pl.col("x") // 49 * 5.0, g=0)
    frame = pl.concat([donors, donors.head(100).with_columns(y=None)], how="vertical_relaxed")
    row = outcome(engine, frame, y.sum()).groups[0,]
    assert (row["it_high"] - row["it"]) / row["it_se"] == pytest.approx(stats.t.ppf(0.975, 99))


def test_a_ratio_in_which_the_excesses_cancel_keeps_its_symmetric_limits():
    x, y = pl.col("x"), pl.col("y")
    query = grouped(8, 0.95, step=0.5).nnw.missing("y", on="x", auto_exact=False).with_intervals()
    found = query.group_by("g").agg(it=pl.cov(x, y) ** 2 / x.var() / y.var())
    assert np.allclose(found["it_high"] + found["it_low"], 2 * found["it"])


def test_the_interval_of_a_covariance_of_two_borrowed_values_allows_for_ties():
    frame = grouped(6, 0, step=0.5).with_columns(z=2 * pl.col("y"))
    query = frame.nnw.missing(["y", "z"], on="x", auto_exact=False)
    found = query.with_intervals(target="population").group_by("g").agg(it=pl.cov("y", "z"))
    assert found["it"].mean() > 2.2
    assert ((found["it_low"] < 2) & (found["it_high"] > 2)).mean() > 0.9


@pytest.mark.parametrize(
    "spread",
    [y.std(), y.var(), y.std() * 2 - 1, (y.std() + y.var()) / 2],
    ids=["std", "var", "formula", "sum"],
)
def test_the_interval_of_a_spread_allows_for_its_running_high_under_ties(engine, spread):
    found = outcome(engine, grouped(12, 0.3, step=0.5), spread)
    assert np.mean([row["it"] for row in found.groups.values()]) > 1.02
    assert coverage(found, 1) > 0.9


def test_the_population_share_of_a_few_recipients_is_covered(engine):
    frame = grouped(3, 0.3, step=0.5).with_columns(y=1.0 * (pl.col("y").fill_nan(None) > 0))
    found = outcome(engine, frame, y.mean())
    assert coverage(found, 0.5) > 0.9


@pytest.mark.parametrize("target", ["table", "population"])
def test_a_spread_or_a_slope_of_a_few_rows_is_doubted_but_not_their_mean(engine, target):
    def told(size, output):
        return kinds(outcome(engine, grouped(size, 0.5), output, target, k=10))

    assert told(5, y.std()) == told(5, y.corr(x)) == {"few_rows"}
    assert told(5, y.mean()) == told(5, x.std()) == told(6, y.std()) == set()


def test_a_populations_spread_is_doubted_also_where_a_few_rows_borrow_nothing():
    frame = grouped(1, 0.5).with_columns(g=pl.int_range(pl.len()) < 3)
    query = frame.nnw.all_rows("y", on="x", auto_exact=False)
    with pytest.warns(nnquery.ReliabilityWarning, match=r"g = True.*so few rows \(3\)"):
        query.with_intervals(target="population").group_by("g").agg(pl.std("y"))
    with warnings.catch_warnings(action="error"):
        query.with_intervals(target="table").group_by("g").agg(pl.std("y"))


def test_rows_that_fail_a_borrowed_filter_do_not_count_towards_a_spread():
    query = grouped(1, 0.999).nnw.missing("y", on="x", k=30).with_intervals()
    with pytest.warns(nnquery.ReliabilityWarning, match=r"so few rows \([2-5]\)"):
        query.filter(pl.col("y").is_between(0, 0.05)).select(pl.std("y"))


def test_a_model_of_a_few_rows_is_doubted():
    query = grouped(5, 0.5).filter(pl.col("y").is_not_nan() | (pl.col("g") == 0))
    with pytest.warns(nnquery.ReliabilityWarning, match=r"so few rows \(5\)"):
        query.nnw.missing("y", on="x", k=10).regress("y", ["x"])


@pytest.mark.parametrize("source", ["missing", "all_rows"])
def test_a_group_in_three_clusters_is_covered_though_its_donors_are_in_many(source):
    random, psu = np.random.default_rng(0), np.repeat(np.arange(3 * GROUPS), 20)
    covariate = random.normal(size=3 * GROUPS)[psu] + random.normal(size=len(psu))
    value = covariate + random.normal(size=len(psu))
    value[random.random(len(psu)) < 0.4] = np.nan
    frame = pl.DataFrame({"x": covariate, "y": value, "psu": psu, "g": psu % GROUPS})
    options = {"on": "x", "k": 10, "auto_exact": False, "design": nnquery.Design(psu="psu")}
    query = getattr(frame.nnw, source)("y", **options).with_intervals()
    found = query.group_by("g").agg(pl.mean("y"))
    assert ((found["y_low"] < 0) & (found["y_high"] > 0)).mean() > 0.88


def test_two_treated_clusters_leave_a_difference_the_degrees_of_freedom_of_their_mean():
    random, psu = np.random.default_rng(0), np.arange(1_800) % 60
    value = np.where(psu < 2, 20 * psu, 0) + random.normal(size=1_800)
    value[random.random(1_800) < 0.2] = np.nan
    frame = pl.DataFrame({"x": random.normal(size=1_800), "y": value, "psu": psu})
    query = frame.nnw.all_rows("y", on="x", design=nnquery.Design(psu="psu")).with_intervals()
    y, is_treated = pl.col("y"), pl.col("psu") < 2
    for only in (y.filter, lambda condition: pl.when(condition).then(y)):
        row = query.select(gap=only(is_treated).mean() - only(~is_treated).mean()).row(
            0, named=True
        )
        assert (row["gap_high"] - row["gap"]) / row["gap_se"] == pytest.approx(12.7, abs=0.5)
