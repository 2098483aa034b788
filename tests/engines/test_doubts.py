"""A doubt about an interval is judged by what it can do to that output."""

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.reference.expressions import columns
from tests.reference.questions import all_rows, missing

(y,) = columns("y")
WIDE = [f"x{i}" for i in range(8)]


def shifted(outcome, rows=2_000, width=8, by=0.8, hidden=0.35, seed=0):
    """The recipients' `x0` is shifted. `truth` is `outcome` of the covariates, and noise."""
    random = np.random.default_rng(seed)
    lacks, x = np.arange(rows) < hidden * rows, random.normal(size=(width, rows))
    x[0] += by * lacks
    truth = outcome(x) + random.normal(size=rows)
    values = {"truth": truth, "y": np.where(lacks, np.nan, truth)}
    return pl.DataFrame(dict(zip(WIDE, x, strict=False)) | values)


def doubts(engine, frame, question, **outputs):
    """The findings about intervals, by their kinds."""
    outcome = engine.outcome(frame, question.with_intervals().select(**outputs or {"m": y.mean()}))
    caught = (each for each in outcome.warnings if each.category is nnquery.ReliabilityWarning)
    return {finding.kind: finding for each in caught for finding in each.message.findings}


def test_the_bias_that_is_told_is_near_the_true_one(engine):
    frame, question = shifted(lambda x: 3 * x[0]), missing("y", on=WIDE)
    found = doubts(engine, frame, question)["possible_bias"]
    with pytest.warns(nnquery.ReliabilityWarning, match='scale="learned"'):
        row = engine.row(frame, question.with_intervals().select(m=y.mean()))
    error = abs(row["m"] - frame["truth"].head(700).mean()) / row["m_se"]
    assert error > 4
    assert found.figures["errors"] == pytest.approx(error, abs=1.5)


def test_a_variance_is_biased_through_the_products_of_covariates(engine):
    """The value follows a diagonal, along which the donors fall short of the recipients' tail."""
    random = np.random.default_rng(0)
    x = random.normal(size=(5, 4_000))
    total = x.sum(axis=0)
    lacks = random.random(4_000) < 1 / (1 + np.exp(0.5 - 0.4 * total))
    truth = total + total**2 / 8 + random.normal(size=4_000)
    frame = pl.DataFrame(dict(zip(WIDE, x, strict=False)) | {"y": np.where(lacks, np.nan, truth)})
    question = missing("y", on=WIDE[:5])
    assert doubts(engine, frame, question, v=y.var())["possible_bias"].outputs == ("v",)
    with pytest.warns(nnquery.ReliabilityWarning):
        row = engine.row(frame, question.with_intervals().select(v=y.var()))
    assert row["v_high"] < truth[lacks].var()


def test_an_imbalance_that_the_value_does_not_depend_on_is_no_bias(engine):
    assert doubts(engine, shifted(lambda x: 0 * x[0]), missing("y", on=WIDE)) == {}


def test_each_output_is_judged_by_its_own_dependence(engine):
    """`x0` moves the value's size, and leaves its sign to chance."""
    frame = shifted(lambda x: 0 * x[0]).with_columns(pl.col("y").sign() * (9 + pl.col("x0")))
    found = doubts(engine, frame, missing("y", on=WIDE), size=(y * y).mean(), up=(y > 0).sum())
    assert found["possible_bias"].outputs == ("size",)


@pytest.mark.parametrize(
    ("outcome", "kinds"),
    [(lambda x: x[0], set()), (lambda x: x[0] + 2 * np.sin(2 * x[1]), {"poor_fit"})],
    ids=["linear", "wavy"],
)
def test_a_correction_is_doubted_if_its_regression_misses_the_signal(engine, outcome, kinds):
    frame = shifted(outcome, width=4, by=0.6)
    assert set(doubts(engine, frame, missing("y", on=WIDE[:4], debias=True))) == kinds


@pytest.mark.parametrize("slope", [0, 2])
def test_a_light_group_is_doubted_if_the_others_slopes_are_not_its_own(engine, slope):
    frame = shifted(lambda x: x[1], width=6).with_columns(light=pl.int_range(pl.len()) % 2 == 0)
    added = slope * pl.col("x0") * pl.col("light")
    frame = frame.with_columns(pl.col("y", "truth") + added, w=30 - 29 * pl.col("light"))
    question = missing("y", on=WIDE[:6], weight="w", debias=True).by("light")
    question = question.with_intervals(target="table")
    outcome = engine.outcome(frame, question.select(m=y.mean()))
    found = [f for each in outcome.warnings for f in each.message.findings]
    found = [each for each in found if each.kind == "shared_correction"]
    assert [each.places[0][1].rows for each in found] == [((True,),)] * bool(slope)
    for each in found:
        row = outcome.groups[True,]
        error = (frame.head(700).filter("light")["truth"].mean() - row["m"]) / row["m_se"]
        assert each.figures["errors"] == pytest.approx(error, rel=0.35)


@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")
@pytest.mark.parametrize("seed", range(3))
def test_a_correction_with_nothing_to_fit_has_no_poor_fit(engine, seed):
    """No level is common, so the regression has only its constant."""
    random = np.random.default_rng(seed)
    code = random.integers(800, size=2_500)
    values = random.normal(size=2_500)[code] + random.normal(size=2_500)
    values[random.random(2_500) < 0.3] = np.nan
    frame = pl.DataFrame({"code": [f"p{each}" for each in code], "y": values})
    frame = frame.with_columns(area=pl.col("code").str.slice(1, 1))
    question = missing("y", on=["code"], k=3, debias=True, auto_exact=False).by("area")
    assert "poor_fit" not in doubts(engine, frame, question)


@pytest.mark.parametrize("groups", [2, 10])
def test_an_infinite_mean_has_no_interval_however_many_groups_share_tied_donors(engine, groups):
    row = np.arange(2_000)
    values = np.where(row < 1_000, np.where(row, row % 7, np.inf), np.nan)
    frame = pl.DataFrame({"x": row % 3, "y": values, "g": row % groups})
    question = missing("y", on=["x"], auto_exact=False).with_intervals().by("g")
    outcome = engine.outcome(frame, question.select(m=y.mean()))
    assert "no finite" in outcome.messages(nnquery.ReliabilityWarning)[0]
    assert {(row["m"], row["m_se"]) for row in outcome.groups.values()} == {(np.inf, None)}


def test_a_share_allows_for_its_few_donors(engine):
    frame = shifted(lambda x: x[0], rows=500, width=1, by=0, hidden=0.02)
    question = missing("y", on=["x0"])
    assert "few_donors" in doubts(engine, frame, question)
    assert doubts(engine, frame.with_columns(y=pl.col("y").sign().clip(0)), question) == {}


def in_groups(outcome, recipients=10):
    """20 groups of 200 donors, and so many recipients."""
    random, row = np.random.default_rng(0), np.arange(20 * (200 + recipients))
    group, x = row % 20, random.normal(size=len(row))
    values = np.where(row < 20 * recipients, np.nan, outcome(random, group))
    return pl.DataFrame({"g": group, "x": x, "y": values})


def normal(random, group):
    return 5 + random.normal(size=len(group))


@pytest.mark.parametrize(
    ("output", "outcome", "recipients", "is_doubted"),
    [
        (y.mean(), normal, 4, True),
        (y.mean(), normal, 10, False),
        (y.sum(), normal, 10, False),
        (y.exp().mean(), normal, 10, True),
        (y.mean(), lambda random, group: group + random.lognormal(size=len(group)), 10, True),
        (y.sum(), lambda random, group: 1.0 + (random.random(len(group)) < 0.5), 10, True),
        (y.sum().where(y > 3), normal, 10, True),
        (y.std(), normal, 10, True),
        ((y * y).mean() - y.mean() * y.mean(), normal, 10, True),
        (y.median(), normal, 5, True),
        (y.median(), normal, 12, False),
        (y.quantile(0.9), normal, 25, True),
        (y.quantile(0.9), normal, 60, False),
    ],
)
def test_the_donors_that_are_needed(engine, output, outcome, recipients, is_doubted):
    question = missing("y", on=["x"]).by("g")
    found = doubts(engine, in_groups(outcome, recipients), question, m=output)
    assert ("few_donors" in found) == is_doubted


@pytest.mark.parametrize(("no", "yes"), [(1, 2), (0, 100), (1, -1)])
@pytest.mark.parametrize("source", [missing, all_rows])
@pytest.mark.parametrize("target", ["table", "population"])
def test_a_mean_of_any_two_values_has_the_limits_of_a_share(engine, no, yes, source, target):
    flags = in_groups(lambda random, group: 1.0 * (random.random(len(group)) < 0.05))
    question = source("y", on=["x"]).with_intervals(target=target).by("g").select(m=y.mean())
    coded = flags.with_columns(y=no + (yes - no) * pl.col("y"))
    shares, found = (engine.outcome(each, question).groups for each in (flags, coded))
    for key, share in shares.items():
        expected = sorted(no + (yes - no) * share[end] for end in ("m_low", "m_high"))
        assert [found[key]["m_low"], found[key]["m_high"]] == pytest.approx(expected, abs=1e-6)


def test_a_small_table_cannot_show_that_its_values_are_not_skewed(engine):
    frame = pl.DataFrame({"x": range(40), "y": [n % 7 if n % 4 else None for n in range(40)]})
    frame = frame.with_columns(pl.col("x") ** 2)
    assert doubts(engine, frame, missing("y", on=["x"]))["few_donors"].effective == 10


def test_means_of_ten_effective_donors_cover_unwarned():
    random, group = np.random.default_rng(0), np.arange(12_000) // 10
    x = random.uniform(size=len(group))
    truth = pl.DataFrame({"g": group, "x": x, "y": x + random.normal(size=len(x))})
    lacks = pl.col("g") < 400
    query = truth.with_columns(y=pl.when(~lacks).then("y")).nnw.missing(
        "y", on="x", auto_exact=False
    )
    found = query.with_intervals().group_by("g").agg(m=pl.mean("y"))
    found = found.join(truth.filter(lacks).group_by("g").agg(pl.mean("y")), on="g")
    assert found.select(pl.col("y").is_between("m_low", "m_high").mean()).item() > 0.93


def test_one_donor_that_happens_to_be_like_its_neighbours_leaves_a_small_table_in_doubt(engine):
    values = {"x": [0, 1, 2, 50, 60, 1], "y": [10.0, 10.1, 10.3, 0, 25, None]}
    assert "few_donors" in doubts(engine, pl.DataFrame(values), all_rows("y", on=["x"]))


def test_a_few_borrowed_rows_among_many_cannot_bias_a_mean(engine):
    frame = shifted(lambda x: 3 * x[0], rows=11_378, hidden=7 / 11_378)
    assert "few_donors" in doubts(engine, frame, missing("y", on=WIDE))
    assert doubts(engine, frame, all_rows("y", on=WIDE)) == {}


@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning")
@pytest.mark.parametrize("debias", [False, True])
def test_poor_overlap_is_told_however_many_the_donors(engine, debias):
    frame = shifted(lambda x: np.exp(x[0]), rows=30_000, width=1, by=1.6)
    assert "poor_overlap" in doubts(engine, frame, missing("y", on=["x0"], debias=debias))


@pytest.mark.parametrize("key", [pl.concat_list("g"), pl.struct("g")])
def test_a_doubt_can_name_a_group_whose_key_is_nested(key):
    frame = shifted(lambda x: x[0], rows=200, by=0).with_columns(g=pl.int_range(200) % 20)
    query = frame.with_columns(g=key).nnw.missing("y", on="x0", auto_exact=False).with_intervals()
    with pytest.warns(nnquery.ReliabilityWarning, match="20 groups"):
        query.group_by("g").agg(pl.mean("y"), top=pl.median("y"))


def test_a_sample_of_the_donors_finds_the_bias_in_small_strata(monkeypatch):
    random, row = np.random.default_rng(0), np.arange(24_000)
    x, noise = random.normal(size=(2, len(row)))
    is_hidden = (row % 4 == 0) & (x > 0.5)
    table = pl.DataFrame({"x": x, "s": row // 4, "y": np.where(is_hidden, np.nan, x + noise)})

    def errors():
        with pytest.warns(nnquery.ReliabilityWarning) as caught:
            table.nnw.missing("y", on="x", exact="s").with_intervals().select(pl.mean("y"))
        findings = (finding for each in caught for finding in each.message.findings)
        return next(each.figures["errors"] for each in findings if each.kind == "possible_bias")

    of_all = errors()
    monkeypatch.setattr("nnquery._inference.bias._most_donors", lambda *_: 1_000)
    assert errors() == pytest.approx(of_all, rel=0.1)
