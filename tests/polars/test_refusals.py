"""What cannot be answered is refused at once, with its cause and a remedy."""

import threading

import polars as pl
import polars.selectors as cs
import pytest

import nnquery
from nnquery import InputError, LimitError, UnsupportedQueryError
from tests.polars.tables import SMALL, x, y

q = pl.col("q")
# Lazy, so each error below is raised before any data is read.
QUERY = SMALL.lazy().nnw.missing("y", on="x")


@pytest.mark.parametrize(
    ("expr", "named", "remedy"),
    [
        (y.first(), ".first()", "no order"),
        (y.filter(x > 1).last(), ".last()", "no order"),
        (y.max_by(x), "max_by", "no order"),
        (y.implode(), ".implode()", "Group by the value"),
        (y.unique().len(), ".unique()", "Group by the value"),
        (y.product(), ".product()", ".log().sum().exp()"),
        *(
            [(y.approx_quantile(0.5), "approx_quantile", "Use `quantile`")]
            if hasattr(y, "approx_quantile")
            else []
        ),
        (y.n_unique(), ".n_unique()", "Group by the value"),
        (y.null_count(), ".null_count()", "is_null()"),
        (y.has_nulls(), ".null_count()", "is_null()"),
        (pl.corr(y, x, method="spearman"), "spearman", "Pearson"),
        (y.rank().mean(), ".rank()", "before the query"),
        (y.cum_sum().max(), ".cum_sum()", "before the query"),
        ((y - y.shift()).mean(), ".shift(", "before the query"),
        (y.sort().mean(), ".sort(", "before the query"),
        (y.fill_null(strategy="mean").sum(), "fill_null", "before the query"),
        (y.mean().over("q"), ".over(", "`group_by`"),
        (y.sum().over("q").mean(), ".over(", "`group_by`"),
        (y.mean().cum_sum(), ".cum_sum()", "The aggregates are"),
        (y.is_in(x.cast(pl.Int64).implode()).sum(), ".implode()", "cannot be listed"),
        (y.map_batches(lambda s: s, pl.Int64).sum(), "python_udf", "is_elementwise"),
        ((y + pl.Series([1, 2, 3, 4])).sum(), "Series", "before the query"),
        (y.mode(maintain_order=True).first(), ".first()", "no order"),
        (y.mode() + 1, ".mode()", "Take one"),
        (y.quantile(x.mean()), ".quantile(", "as a number"),
        ([y, y.mean().alias("mean")], 'col("y")', "not inside an aggregate"),
        (y - y.mean(), 'col("y")', "not inside an aggregate"),
        (y.mean().sum(), ".mean().sum()", "a single value"),
        (pl.corr(y.filter(x > 1), x), ".filter(", "do not line up"),
        ((y * q).sum(), "'q'", 'keys="donor"'),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_an_output_with_no_weighted_form(expr, named, remedy):
    for step in (QUERY.select, QUERY.group_by(key=x > 1).agg):
        with pytest.raises(UnsupportedQueryError) as refusal:
            step(expr)
        assert named in str(refusal.value)
        assert remedy in str(refusal.value)


@pytest.mark.parametrize("step", ["filter", "with_columns", "group_by"])
@pytest.mark.parametrize(
    "part", [y.mean(), y.rank(), y.max().over("q"), x.max().over("y")], ids=str
)
def test_a_step_that_works_across_rows(step, part):
    with pytest.raises(UnsupportedQueryError) as refusal:
        getattr(QUERY, step)(x > part)
    assert str(refusal.value).startswith(f"`{part}` works across rows, and `{step}`")


@pytest.mark.parametrize("outputs", [[], [pl.lit(1)], [cs.temporal().min()]])
def test_a_select_with_no_aggregate(outputs):
    with pytest.raises(UnsupportedQueryError, match="no aggregate"):
        QUERY.select(outputs)


WORKERS = pl.DataFrame({"age": [1, 2], "income": [1.0, None], "region": ["a", "b"]})
INCOMES = WORKERS.nnw.missing("income", on="age")


@pytest.mark.parametrize(
    ("mistake", "meant"),
    [
        (lambda: WORKERS.nnw.missing("incme", on="age"), "income"),
        (lambda: WORKERS.nnw.all_rows("income", on=["Age"]), "age"),
        (lambda: WORKERS.nnw.weights("income", on="age", exat="region"), "exact"),
        (lambda: WORKERS.nnw.onto(WORKERS, on="age", scale="standart"), "standard"),
        (lambda: INCOMES.select(pl.col("incom").mean()), "income"),
        (lambda: INCOMES.select(pl.col("age", "incom").mean()), "income"),
        (lambda: INCOMES.filter(regoin="a"), "region"),
        (lambda: INCOMES.group_by("regon"), "region"),
        (lambda: INCOMES.with_columns(double=pl.col("age") * 2).group_by("duble"), "double"),
        (lambda: INCOMES.with_intervals(target="populaton"), "population"),
    ],
)
def test_a_misspelling_suggests_the_nearest_name(mistake, meant):
    with pytest.raises(InputError, match=f"Did you mean '{meant}'"):
        mistake()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: QUERY.select(y.mean(), y.max()), "alias"),
        (lambda: QUERY.group_by("x").agg(x.mean()), "alias"),
        (lambda: QUERY.with_intervals().select(y.mean(), y_se=y.std()), "'y_se'"),
        (lambda: QUERY.select(y.quantile([0.5, None])), "from 0 to 1"),
        (lambda: QUERY.select({"y": "mean"}), "dictionary"),
        (lambda: QUERY.select(len), "Expected an expression"),
        (lambda: QUERY.filter("x"), "true or false"),
        (lambda: QUERY.group_by(), "at least one key"),
        (lambda: INCOMES.select(pl.col("region") - pl.col("age").sum()), "Polars cannot run"),
        (lambda: nnquery.missing("people.csv", "y", on="x"), "scan_csv"),
        (lambda: nnquery.missing(SMALL, "y", on=x), "column names"),
        (lambda: SMALL.with_columns(nnw_weight=1).nnw.weights("y", on="x"), "already has"),
        (lambda: SMALL.nnw.onto(SMALL.cast({"x": pl.String}), on="x"), "one type in both"),
    ],
)
def test_bad_input(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


def test_a_function_that_cannot_be_copied_works_until_it_must_be():
    lock = threading.Lock()

    def double(values):
        with lock:
            return values * 2

    mean = y.map_batches(double, pl.Int64, is_elementwise=True).mean()
    assert QUERY.select(mean).collect().item() == 50
    with pytest.raises(UnsupportedQueryError, match="to the result after it"):
        QUERY.select(mean + 1)


def plus_one(expr, times):
    for _ in range(times):
        expr = expr + 1
    return expr


@pytest.mark.slow
def test_nesting_up_to_the_limit():
    inside, outside = plus_one(y, 195).mean(), plus_one(y.mean(), 195)
    assert QUERY.select(a=inside, b=outside).collect().row(0) == (220, 220)


def test_nesting_past_the_limit():
    with pytest.raises(LimitError, match="200 levels"):
        QUERY.select(plus_one(y, 1_000).mean())
    with pytest.raises(LimitError, match="200 levels"):
        QUERY.with_columns(plus_one(y, 150)).with_columns(plus_one(y, 150))


def test_steps_that_double_an_expression_stop_at_the_limit():
    def double_often(query):
        for _ in range(60):
            query = query.with_columns(y + y)

    with pytest.raises(LimitError, match="parts in one expression"):
        double_often(QUERY)
