"""A known value is never replaced. Each answer was worked by hand, and binds the reference too."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nnquery
from tests.engines.adapters import PolarsEngine, ReferenceEngine, SqlEngine
from tests.engines.comparing import assert_same, ignore_match_warnings
from tests.engines.tables import BY_X, T, simulated, table
from tests.reference.expressions import ROWS, columns, when
from tests.reference.questions import all_rows, missing

g, q, u, v, works, x, x1, y = columns("g q u v works x x1 y")
EVERY_ROW = all_rows("y", on=["x"])
# In T the recipients at 0.1, 0.9, 1.2 and 4 borrow 10, 20, 20 and 50, from donors at 0, 1, 1 and 5.
WITH_Q = T.with_columns(q=pl.Series([1, 2, 3, 9, 9, 9, 9]))
# Only workers have a wage, and no donor is out of work.
WAGES = table([(0, 10), (4, 30)] * 3, [1, 3, 2, 2], works=[True] * 8 + [False] * 2)


@pytest.fixture(scope="module", params=[PolarsEngine, SqlEngine, ReferenceEngine])
def anyone(request):
    return request.param()


def test_an_own_condition_tests_the_rows_real_value(anyone):
    sales = table([(1, 10), (2, 20), (9, 90)], [3])
    question = EVERY_ROW.select(**{str(day): when(x.eq(day), y).sum() for day in (2, 3)})
    assert anyone.row(sales, question) == {"2": 20, "3": 20}


def test_an_own_factor_is_the_rows_real_value(anyone):
    orders = table([(1, 10), (10, 10)], [4])
    assert anyone.value(orders, EVERY_ROW, (x * y).sum()) == 150
    assert anyone.value(orders, EVERY_ROW.using(keys="donor"), (x * y).sum()) == 120


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ((y * x).sum(), 1 + 18 + 24 + 200),
        ((y / x).sum(), 100 + 20 / 0.9 + 20 / 1.2 + 12.5),
        ((x / y).sum(), 0.01 + 0.045 + 0.06 + 0.08),
        ((y - x).mean(), (100 - 6.2) / 4),
        (((y + x) * x).sum(), 243 + 0.01 + 0.81 + 1.44 + 16),
        ((when(y > 15, y) + x).mean(), (90 + 6.1) / 3),
        (when(y > 15, x, 0).sum(), 6.1),
        (x.sum().where(y > 15), 6.1),
        ((y * x).sum() / x.sum(), 243 / 6.2),
        (y.var_pop() + x.max(), 225 + 4),
        (when(x < 0.95, y, 1).sum(), 10 + 20 + 2),
        (when(x < 0.95, 1, y).median(), (1 + 20) / 2),
        (when(x < 0.95, y).max(), 20),
        (when((x < 0.95) & (y > 15), y).count(), 1),
    ],
    ids=range(14),
)
def test_own_values_beside_borrowed_ones(anyone, output, expected):
    assert anyone.value(T, BY_X, output) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (y.cov_pop(x), 290 / 4 - 25 * 7 / 4),
        ((y / (x + 1)).min(), 50 / 6),
        (x.greatest(y - 19.5).sum(), 0 + 1 + 1 + 30.5),
        (y.cov_pop(x) / x.var_pop(), (290 / 4 - 25 * 7 / 4) / (27 / 4 - 49 / 16)),
        (y.cov_pop(x) + (y * x).sum(), 290 / 4 - 25 * 7 / 4 + 290),
        (when(x < 0.95, y + x).max(), 20 + 1),
    ],
    ids=range(6),
)
def test_what_cannot_be_split_reads_the_donors_whole_row(anyone, output, expected):
    question = BY_X.select(whole=output, beside=(y * x).sum())
    assert anyone.row(T, question) == pytest.approx({"whole": expected, "beside": 243})


@pytest.mark.parametrize("anyone", [PolarsEngine(), ReferenceEngine()], ids=["polars", "reference"])
def test_a_nested_aggregate_is_a_constant(anyone):
    """SQL has no nested aggregates."""
    question = BY_X.select(centred=((x - x.mean()) * y).sum(), shares=(x / x.sum() * y).sum())
    assert anyone.row(T, question) == pytest.approx({"centred": 88, "shares": 243 / 6.2})


def test_an_own_value_under_a_borrowed_key_is_shared_between_tied_donors(anyone):
    tied = table([(0, "low"), (2, "high")], [1, 3], w=[1, 3, 4, 10])
    totals = anyone.values(tied, BY_X.using(weight="w").by("y"), x.sum())
    assert totals == {"low": 1, "high": 3 + 30}


def test_a_null_factor_leaves_the_row_out_whatever_its_donor_holds(anyone):
    frame = pl.DataFrame({"x": [0, 9, 0, 9], "u": [1, None, None, 2], "y": [10, 20, None, None]})
    question = missing("y", on=["x", "u"], scale="none").select(
        n=(u * y).count(), sum=(u * y).sum()
    )
    assert anyone.row(frame, question) == {"n": 1, "sum": 40}


@ignore_match_warnings
def test_an_unmatched_condition_in_any_branch_becomes_a_stratum(anyone):
    frame = table([(0, 100), (10, 40)], [1, 9], g=["full", "part", "part", "full"])
    part_time = g.eq("part")
    question = BY_X.select(
        then=when(part_time, y).sum(),
        otherwise=when(part_time, 0, y).sum(),
        nested=when(x > 5, 0, when(part_time, y, 0)).max(),
    )
    assert anyone.row(frame, question) == {"then": 40, "otherwise": 100, "nested": 40}
    assert anyone.row(frame, question.using(auto_exact=False))["then"] == 100


@pytest.mark.sweep
@ignore_match_warnings
@pytest.mark.parametrize("name", ["count", "sum", "mean", "var", "median", "max", "skewness"])
@pytest.mark.parametrize("debias", [False, True])
def test_a_branch_equals_a_filter_in_estimate_and_interval(engine, name, debias):
    frame, condition = simulated(150, 2, seed=3, shift=0.3), g.eq("a") & (x1 < 1)
    question = all_rows("y", on=["x1", "x2"], k=2, weight="w", debias=debias).with_intervals()
    branch = getattr(when(condition, y), name)()
    filtered = getattr(y, name)().where(condition)
    assert_same(
        engine.outcome(frame, question.select(it=branch)).groups,
        engine.outcome(frame, question.select(it=filtered)).groups,
    )


@pytest.mark.parametrize("output", [(y * q).sum(), (y / q).mean(), q.sum().where(y > 15)])
def test_an_unmatched_factor_is_refused_with_the_remedies(engine, output):
    with pytest.raises(nnquery.UnsupportedQueryError, match=r"\bq\b") as refusal:
        engine.value(WITH_Q, BY_X, output)
    assert all(remedy in str(refusal.value) for remedy in ("exact", "on", "donor"))


def test_what_is_not_tied_to_the_borrowed_value_may_read_any_column(anyone):
    question = BY_X.select(ratio=y.sum() / q.sum(), addend=(y + q).sum())
    assert anyone.row(WITH_Q, question) == pytest.approx({"ratio": 100 / 36, "addend": 136})
    beside_a_whole_row = (y + x).max() + q.sum()
    assert anyone.value(WITH_Q, BY_X, beside_a_whole_row) == 55 + 36


@pytest.mark.parametrize("unmatched", ["null", "drop", "raise"])
def test_a_row_whose_known_value_fails_a_condition_needs_no_donor(anyone, unmatched):
    apart = pl.DataFrame({"x": [0, 0, 0], "g": list("aab"), "u": [2, 2, 1], "v": [5.0, None, None]})
    question = missing(["u", "v"], on=["x"], exact=["g"], unmatched=unmatched)
    assert anyone.value(apart, question, v.sum().where(u > 1)) == 5
    assert anyone.value(apart, question.where(u > 1), v.sum()) == 5


def test_a_listed_column_is_own_in_the_rows_that_have_it(anyone):
    health = pl.DataFrame({"x": [50, 50, 50], "u": [20, 32, 31], "v": [4.0, 7.0, None]})
    question = missing(["u", "v"], on=["x"]).select(
        product=(u * v).mean(),
        ratio=v.sum() / u.sum(),
        branch=when(u < 32, v, 0).sum(),
        filtered=v.count().where(u < 32),
        middle=when(u < 32, v).quantile(0.5),
        greatest=when(u < 32, v, 0).max(),
    )
    expected = {"product": 217, "ratio": 7 / 31, "branch": 7, "filtered": 1}
    expected |= {"middle": 7, "greatest": 7}
    assert anyone.row(health, question) == pytest.approx(expected)


@pytest.mark.parametrize("unmatched", ["null", "drop", "raise"])
@pytest.mark.parametrize(
    "output",
    [y.sum().where(works) / ROWS, when(works, y).sum() / ROWS, when(works, y, 0).mean()],
    ids=["filter", "null branch", "zero branch"],
)
def test_only_the_rows_that_an_aggregate_keeps_need_donors(anyone, output, unmatched):
    assert anyone.value(WAGES, EVERY_ROW.using(unmatched=unmatched), output) == pytest.approx(
        160 / 10
    )


@ignore_match_warnings
def test_an_own_branch_keeps_a_row_that_another_output_drops(anyone):
    frame = table([(7, 5)], [3, 1], g=[None, "a", "a"], q=[2, 1, None])
    question = BY_X.using(max_distance=1, unmatched="drop").select(
        spread=when(g.eq("a"), y, when(q > 0, 2 * y, -1)).var(),
        count=when((q > 0) & (y > 2), 1, 0).count(),
    )
    assert anyone.row(frame, question) == {"spread": None, "count": 1}
    assert anyone.groups(frame, question.by("x")) == {}


def test_a_branch_that_needs_a_donor_and_has_none_is_null(engine):
    with pytest.warns(nnquery.MatchWarning):
        assert engine.value(WAGES, EVERY_ROW, when(works, y, 2 * y).sum()) is None


# The fourth and the last two were never asked, and one of them holds a code that says so.
FOLLOW_UP = pl.DataFrame(
    {
        "x": [0, 9, 2, 2, 8, 3, 7],
        "y": [10, 50, None, -99, None, None, None],
        "asked": [True, True, True, False, True, False, False],
    }
)


def test_a_row_that_was_never_asked_is_neither_donor_nor_recipient(anyone):
    outputs = {"rows": ROWS, "count": y.count(), "sum": y.sum(), "min": y.min(), "x": x.sum()}
    recipients = anyone.row(FOLLOW_UP, BY_X.using(applies="asked").select(**outputs))
    assert recipients == {"rows": 2, "count": 2, "sum": 60, "min": 10, "x": 10}
    everyone = anyone.row(FOLLOW_UP, EVERY_ROW.using(applies="asked").select(**outputs))
    assert everyone == {"rows": 7, "count": 4, "sum": 120, "min": 10, "x": 31}


def test_a_row_that_was_never_asked_reads_as_null_and_is_no_recipient(anyone):
    question = EVERY_ROW.using(applies="asked")
    assert anyone.value(FOLLOW_UP, question, y.coalesce(0).mean()) == pytest.approx(120 / 7)
    assert anyone.value(FOLLOW_UP, question.where(y.is_null()), ROWS) == 2
    assert anyone.value(FOLLOW_UP, question.where(y.is_not_null()), ROWS) == 2
    assert anyone.values(FOLLOW_UP, question.by("y"), ROWS) == {10: 2, 50: 2, None: 3}


def test_half_the_rows_were_never_asked(anyone):
    frame = pl.DataFrame({"x": range(121)}).with_columns(
        asked=pl.col("x") % 2 == 0, y=pl.when(pl.col("x") % 4 == 0).then(1)
    )
    assert anyone.value(frame, EVERY_ROW, y.count()) == 121
    assert anyone.value(frame, EVERY_ROW.using(applies="asked"), y.count()) == 61


def test_each_listed_column_may_have_its_own_applies(anyone):
    frame = FOLLOW_UP.with_columns(v=pl.Series([1, 2, 3, 4, None, None, 7]), old=pl.col("x") > 2)
    question = all_rows(["y", "v"], on=["x"], applies={"y": "asked", "v": "old"})
    assert anyone.row(frame, question.select(y=y.sum(), v=v.sum(), n=v.count())) == {
        "y": 120,
        "v": 2 + 4.5 + 7 + 7,
        "n": 4,
    }


def test_weights_leave_out_the_rows_that_were_never_asked(engine):
    donors = engine.weights_frame(FOLLOW_UP, EVERY_ROW.using(applies="asked"))
    assert donors.select("y", "nnw_weight").rows() == [(10, 2), (50, 2)]


@pytest.mark.parametrize(
    ("asked", "applies", "named"),
    [
        (pl.Series([True] * 6 + [None]), "asked", "asked"),
        (pl.Series(["yes"] * 7), "asked", "asked"),
        (FOLLOW_UP["asked"], "askd", "askd"),
        (FOLLOW_UP["asked"], {"income": "asked"}, "income"),
    ],
    ids=["a null", "text", "no such column", "no such missing column"],
)
def test_a_bad_applies_is_an_error_that_names_it(engine, asked, applies, named):
    with pytest.raises(nnquery.NNQueryError, match=rf"\b{named}\b"):
        engine.value(FOLLOW_UP.with_columns(asked=asked), BY_X.using(applies=applies), y.mean())


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
def test_a_quotient_by_a_listed_column_has_the_error_of_the_same_product():
    """The quotient may be null, so complete rows give theirs as a factor and not as an own term."""
    random, y, z = np.random.default_rng(0), pl.col("y"), pl.col("z")
    values = random.normal(2, 1, (600, 3))
    values[:, 2] = np.sign(values[:, 2] - 1)
    values[random.random((600, 3)) < [0, 0.5, 0.1]] = np.nan
    table = pl.DataFrame(values, ["x", "y", "z"])
    query = table.nnw.all_rows(["y", "z"], on="x").with_intervals(target="population")
    found = query.select(quotient=(y / z).mean(), product=(y * z).mean()).row(0, named=True)
    assert found["quotient_se"] == pytest.approx(found["product_se"], rel=1e-9)


@ignore_match_warnings
@pytest.mark.parametrize("applies", [{"y": "a"}, {"y": "a", "z": "b"}], ids=str)
def test_new_rows_that_were_asked_for_one_column_borrow_as_rows_of_the_table_do(applies):
    random, y, z = np.random.default_rng(0), pl.col("y"), pl.col("z")
    rows = pl.DataFrame(random.normal(size=(400, 4)), ["x", "v", "y", "z"]).with_columns(
        a=random.random(400) < 0.7, b=random.random(400) < 0.7
    )
    donors, new = rows.head(300), rows.tail(100).drop("y", "z")
    # A row that was asked for nothing is one of the second table's, but is not missing.
    new, options = new.filter(pl.col("a") | pl.col("b")), {"on": "x", "applies": applies}
    outputs = {
        "y": y.mean(),
        "z": z.sum(),
        "n": y.count(),
        "both": (y * z).mean(),
        "rows": pl.len(),
    }
    stacked = pl.concat([donors, new], how="diagonal").nnw.missing(["y", "z"], **options)
    expected = stacked.select(**outputs).row(0)
    for query in (donors.nnw.onto(new, **options), donors.nnw.fit(["y", "z"], **options).onto(new)):
        assert query.select(**outputs).row(0) == pytest.approx(expected)
    given = ", ".join(f"{name}: '{flag}'" for name, flag in applies.items())
    source = f"nnw_onto('donors', 'new', ['x'], applies := {{{given}}})"
    found = nnquery.sql(f"SELECT avg(y), sum(z), count(y), avg(y * z), count(*) FROM {source}")
    assert found.fetchall()[0] == pytest.approx(expected)


@pytest.mark.parametrize("keys", ["own", "donor"])
@pytest.mark.parametrize("applies", [{"y": "a"}, {"y": "a", "z": "b"}], ids=str)
def test_an_output_of_new_rows_is_the_same_alone_and_beside_others(applies, keys):
    random, y = np.random.default_rng(0), pl.col("y")
    rows = pl.DataFrame(random.normal(size=(900, 4)), ["x", "v", "y", "z"]).with_columns(
        a=random.random(900) < 0.7, b=random.random(900) < 0.7
    )
    new = rows.tail(250).drop("y", "z")
    query = rows.head(650).nnw.onto(new, on=["x", "v"], applies=applies, keys=keys)
    outputs = {"y": y.mean(), "z": pl.mean("z"), "rows": pl.len(), "gaps": y.is_null().sum()}
    together = query.select(**outputs).row(0, named=True)
    assert together == pytest.approx({n: query.select(e).item() for n, e in outputs.items()})
    assert (together["rows"], together["gaps"]) == pytest.approx((250, new["a"].sum()))


@pytest.mark.filterwarnings("ignore::nnquery.ReliabilityWarning")
@pytest.mark.parametrize("digits", [0, 9], ids=["ties", "no ties"])
@pytest.mark.parametrize("debias", [False, True])
@pytest.mark.parametrize("source", [nnquery.missing, nnquery.all_rows])
def test_an_error_is_the_same_beside_an_output_of_another_column(source, debias, digits):
    random, y = np.random.default_rng(0), pl.col("y")
    values = random.normal(size=(1_000, 3)).round(digits)
    values[:, 1:] += random.normal(size=(1_000, 2))
    values[random.random((1_000, 3)) < [0, 0.4, 0.7]] = np.nan
    query = source(pl.DataFrame(values, ["x", "y", "z"]), ["y", "z"], on="x", debias=debias)
    query = query.with_intervals(target="population")
    for ask in (query.filter(y > 1).select, query.group_by(high=y > 1).agg):
        alone, beside = ask(pl.len(), y.mean()), ask(pl.len(), y.mean(), pl.mean("z"))
        assert_frame_equal(beside.select(alone.columns), alone, check_row_order=False)


def two_gaps():
    random = np.random.default_rng(0)
    values = random.normal(size=(2_000, 3))
    values[:, 1:] += values[:, :1]
    values[random.random((2_000, 3)) < [0, 0.3, 0.3]] = np.nan
    return pl.DataFrame(values, ["x", "y", "z"]).with_columns(a=np.arange(2_000) % 10 > 0)


@pytest.mark.parametrize("others", [[], [pl.mean("z")]], ids=["alone", "beside another"])
def test_the_count_of_those_never_asked_is_exact_and_not_doubted(others):
    query = two_gaps().nnw.all_rows(["y", "z"], on="x", applies={"y": "a"}).with_intervals()
    found = query.group_by(high=pl.col("y") > 1).agg(pl.len(), *others)
    assert found.filter(pl.col("high").is_null()).row(0)[:5] == (None, 200, 0, 200, 200)


def test_a_share_of_rows_that_have_another_column_lies_inside_its_limits():
    y, z = pl.col("y"), pl.col("z")
    query = two_gaps().nnw.all_rows(["y", "z"], on="x").with_intervals().filter(y.is_null())
    row = query.select(it=z.filter(y > -1).count() / z.count()).row(0, named=True)
    # The limits err wide, since they allow only the donors of `z` as trials.
    for reach in (row["it"] - row["it_low"], row["it_high"] - row["it"]):
        assert 1.96 < reach / row["it_se"] < 3.5


def test_a_share_that_no_donor_bears_on_is_exact():
    y, query = pl.col("y"), two_gaps().nnw.missing("y", on="x").with_intervals()
    share, se, low, high = query.select(y.filter(pl.col("x") > 1).count() / y.count()).row(0)
    assert (se, low, high) == pytest.approx((0, share, share))
