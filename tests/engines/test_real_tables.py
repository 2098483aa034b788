"""Real tables, against values that were computed elsewhere."""

import polars as pl
import pytest

from tests.engines.comparing import assert_agrees_with_reference, ignore_match_warnings
from tests.engines.tables import public, shuffled
from tests.fixtures import MATCHING_CASES, matching_problem
from tests.reference.expressions import ROWS, Column, columns
from tests.reference.questions import all_rows, missing

pytestmark = ignore_match_warnings


@pytest.mark.parametrize("case", MATCHING_CASES)
def test_the_mean_agrees_with_r_matching(engine, case):
    assert engine.row(*matching_problem(case))["mean"] == pytest.approx(case["mean"], rel=1e-9)


def test_the_voyages_total_in_any_row_order(engine, shared_file):
    voyages = pl.read_csv(shared_file("voyages2010.csv"), infer_schema_length=None)
    question = all_rows("tslavesd_recon", on=["yearam", "slaarriv"])
    for ordered in (voyages, voyages.reverse(), voyages.sort("slaarriv"), shuffled(voyages, 1)):
        total = engine.value(ordered, question, Column("tslavesd_recon").sum())
        assert total == pytest.approx(11_242_802.23, abs=0.005)


def test_penguins_of_unknown_sex_agree_with_the_reference(engine):
    mass = Column("body_mass_g")
    question = missing("sex", on=["body_mass_g", "bill_depth_mm", "island"], k=3)
    question = question.by("species", "sex").select(count=ROWS, mass=mass.mean())
    assert_agrees_with_reference(engine, public("palmerpenguins", "penguins"), question)


def test_two_incomplete_readings_of_the_air_agree_with_the_reference(engine):
    ozone, sun = columns("Ozone Solar.R")
    question = all_rows(["Ozone", "Solar.R"], on=["Wind", "Temp"]).by("Month")
    question = question.select(ozone=ozone.median(), sun=sun.mean(), both=ozone.corr(sun))
    assert_agrees_with_reference(engine, public("datasets", "airquality"), question)
