"""What a design refuses, and what it warns of."""

import warnings

import numpy as np
import polars as pl
import pytest

import nnquery
from nnquery import Design, InputError
from tests.engines.comparing import ignore_match_warnings
from tests.reference.expressions import ROWS, columns
from tests.reference.questions import all_rows, onto
from tests.surveys.tables import CLUSTERED, REPLICATES, clustered

pytestmark = ignore_match_warnings
SAMPLE = clustered()
x, y = columns("x y")
NESTED = {"psu": "psu", "strata": "stratum"}
FINITE = NESTED | {"fpc": "clusters"}
BRR = {"replicates": REPLICATES, "method": "brr"}


def question(design, **settings):
    return all_rows("y", on=["x"], weight="w", design=design).with_intervals(**settings)


def first_row(name, value):
    return pl.when(pl.int_range(pl.len()) == 0).then(value).otherwise(name).alias(name)


@pytest.mark.parametrize(
    ("design", "change", "message"),
    [
        (NESTED, first_row("psu", None), "`psu`, 'psu', is null in 1 row"),
        (NESTED, first_row("psu", float("nan")), "`psu`, 'psu', is null in 1 row"),
        (NESTED, first_row("stratum", None), "`strata`, 'stratum', is null in 1 row"),
        (FINITE, first_row("clusters", None), "`fpc`, 'clusters', is null"),
        (FINITE, first_row("clusters", 11), "varies within the design stratum stratum = "),
        (FINITE, pl.lit(3).alias("clusters"), "below the number of clusters sampled"),
        (FINITE, pl.lit(-0.5).alias("clusters"), "between 0 and 1"),
        (FINITE, pl.col("clusters").cast(pl.String), "Cast it to a number"),
        (NESTED, first_row("stratum", pl.lit("t")), "one cluster in the design stratum .* 't'"),
        ({"psu": "clusters"}, [], "only one cluster in the table"),
        (BRR, first_row("r3", -1), "replicate weight 'r3' is null, negative or infinite in 1"),
        (BRR, first_row("r3", None), "replicate weight 'r3' is null, negative or infinite in 1"),
        (BRR, pl.col("r3").cast(pl.String), "replicate weight 'r3' has type String"),
        (BRR, pl.col("w") * 100, "multiply each by that weight"),
        ({"psu": "clustr"}, [], "no column 'clustr' in the table. Did you mean 'cluster'"),
        ({"stratum": "stratum"}, [], "no field 'stratum'. Did you mean 'strata'"),
        ("psu", [], "takes a design"),
        (BRR | {"replicates": "^weight.*$"}, [], "two or more different columns"),
        (BRR | {"replicates": ["r1", "r2", "^weight.*$"]}, [], "no column '.weight"),
        (BRR | {"replicates": "^(w|r[0-9])$"}, [], "'w' is also among the design's `replicates`"),
        (BRR | {"rscales": [1, 2]}, [], "8 replicates and 2 `rscales`"),
    ],
)
def test_a_design_that_does_not_suit_the_table(engine, design, change, message):
    with pytest.raises(InputError, match=message):
        engine.value(SAMPLE.with_columns(change), question(design), y.mean())


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"psu": ["school", "class"]}, "Only the first stage"),
        ({"lonely": "fail"}, "`lonely` cannot be 'fail'"),
        ({"method": "brr"}, "Give `replicates`"),
        ({"replicates": 80}, "are columns"),
        ({"replicates": REPLICATES}, "needs their `method`"),
        (BRR | {"method": "BRR"}, "Did you mean 'brr'"),
        (BRR | {"method": "fay"}, "`rho`"),
        (BRR | {"method": "fay", "rho": 1}, "other than 1"),
        (BRR | {"method": "fay", "rho": 30}, "from 0 to 2"),
        (BRR | {"replicates": {"r1", "r2"}, "rscales": [1, 2]}, "no order"),
        (BRR | {"replicates": [pl.col("r1"), pl.col("r2")]}, "holds names"),
        (BRR | {"method": "jkn"}, "needs `rscales`"),
        (BRR | {"scale": 0}, "above 0"),
        (BRR | {"fpc": "clusters"}, "takes no `fpc`"),
        (BRR | {"mse": "yes"}, "true or false"),
    ],
)
def test_fields_that_make_no_design(fields, message):
    with pytest.raises(InputError, match=message):
        Design(**fields)


def test_each_design_of_onto_is_checked_against_its_own_table(engine):
    tables = SAMPLE, SAMPLE.select("x")
    with pytest.raises(InputError, match="no column 'psu' in the recipients' table"):
        engine.value(tables, onto(on=["x"], design=NESTED), y.mean())


def test_weights_take_no_design():
    with pytest.raises(InputError, match="changes only intervals"):
        SAMPLE.nnw.weights("y", on="x", design=CLUSTERED)


def told(engine, frame, asked):
    outcome = engine.outcome(frame, asked)
    return outcome.groups, " ".join(outcome.messages(nnquery.ReliabilityWarning))


def test_a_list_of_replicates_may_hold_patterns(engine):
    listed = BRR | {"replicates": ["^r[0-3]$", "^r[4-9]$"]}
    found, expected = (
        told(engine, SAMPLE, question(each).select(it=y.mean()))[0][()] for each in (listed, BRR)
    )
    assert found == pytest.approx(expected)


def test_an_ordinary_sample_is_told_nothing(engine):
    outputs = {"mean": y.mean(), "total": y.sum(), "rows": ROWS}
    assert not told(engine, SAMPLE, question(NESTED).select(**outputs))[1]


def test_a_group_inside_one_cluster_has_no_interval(engine):
    groups, message = told(engine, SAMPLE, question(NESTED).by("cluster").select(it=x.mean()))
    assert {row["it_se"] for row in groups.values()} == {None}
    assert "all in one cluster" in message


def test_lonely_strata_alone_have_no_variance_to_average(engine):
    cluster = pl.col("cluster")
    sample = SAMPLE.with_columns(stratum=pl.when(cluster < 3).then(cluster).otherwise(3))
    asked = question({"psu": "cluster", "strata": "stratum", "lonely": "average"})
    sample = sample.with_columns(is_lonely=cluster < 3)
    groups, message = told(engine, sample, asked.by("is_lonely").select(it=x.mean()))
    assert groups[True,]["it_se"] is None
    assert groups[False,]["it_se"] > 0
    assert "There is no interval" in message


def test_donors_of_one_cluster_give_no_interval(engine):
    asked = question(NESTED).using(exact=["cluster"]).select(it=y.mean())
    groups, message = told(engine, SAMPLE, asked)
    assert groups[()]["it_se"] is None
    assert "donors of a match stratum are in one cluster" in message
    assert "only one donor" not in message


def test_a_cluster_that_carries_the_variance_is_told(engine):
    sizes = np.where(SAMPLE["cluster"] == 3, 30, 1)
    sample = SAMPLE.with_columns(pl.col("w") * sizes)
    _, message = told(engine, sample, question({"psu": "cluster"}).select(it=x.abs().sum()))
    assert "of the clusters carry its variance" in message


def test_replicates_alone_do_not_give_the_tables_clusters(engine):
    _, message = told(engine, SAMPLE, question(BRR, target="table").select(it=y.mean()))
    assert "Give the design's `psu`" in message


@pytest.mark.parametrize("design", [FINITE, BRR], ids=["clusters", "replicates"])
@pytest.mark.parametrize("rows", [0, 900])
def test_no_rows_give_nulls(engine, design, rows):
    asked = question(design).where(x > 99).select(mean=y.mean(), rows=ROWS, median=y.median())
    (row,) = told(engine, SAMPLE.head(rows), asked)[0].values()
    assert (row["mean_se"], row["median_se"], row["rows"], row["rows_se"]) == (None, None, 0, 0)
    assert not told(engine, SAMPLE.head(rows), asked.by("g"))[0]


@pytest.mark.parametrize(
    ("given", "factor"),
    [
        ({"method": "bootstrap"}, 1 / 39 * 40 / 39),
        ({"method": "jk1", "replicates": "^r[0-9]$"}, 0.9 * 10 / 39),
        ({"method": "jk1"}, None),
        ({"method": "jk1", "scale": 0.1}, None),
    ],
)
def test_replicates_that_do_not_fit_their_method_are_doubted(given, factor):
    """A replicate moves 1 row in 40 by all its weight, and the others by 1 / 39 of it."""
    cluster = pl.int_range(pl.len()) % 40
    table = pl.DataFrame({"x": range(400), "y": [float(n % 7) for n in range(400)], "w": 3.0})
    table = table.with_columns(**{f"r{n}": 3.0 * (cluster != n) * 40 / 39 for n in range(40)})
    design = Design(**{"replicates": "^r[0-9]+$", **given})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        query = table.nnw.all_rows("y", on="x", weight="w", design=design)
        query.with_intervals().select(pl.col("y").mean())
    told = [finding.figures["factor"] for each in caught for finding in each.message.findings]
    assert told == ([] if factor is None else [pytest.approx(factor)])


def test_rows_taken_with_certainty_do_not_put_replicates_off_scale():
    row = pl.int_range(pl.len())
    table = pl.DataFrame({"x": range(400), "y": [float(n % 7) for n in range(400)], "w": 3.0})
    factors = {f"r{n}": pl.when(row < 80).then((row % 40 != n) * 40 / 39) for n in range(40)}
    table = table.with_columns(**{name: 3 * each.otherwise(1) for name, each in factors.items()})
    query = table.nnw.all_rows(
        "y", on="x", weight="w", design=Design(replicates="^r.*$", method="jk1")
    )
    with warnings.catch_warnings(action="error"):
        assert query.with_intervals().select(pl.col("y").mean())["y_se"].item() > 0


def test_replicates_that_are_copies_of_the_weights_are_doubted():
    table = pl.DataFrame({"x": range(40), "y": 1.0, "w": 3.0, "r0": 3.0, "r1": 3.0})
    design = Design(replicates=["r0", "r1"], method="brr")
    query = table.nnw.all_rows("y", on="x", weight="w", design=design).with_intervals()
    with pytest.warns(nnquery.ReliabilityWarning, match="vary 0 times as much"):
        query.select(pl.col("x").mean())
