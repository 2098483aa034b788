"""A regression's table of coefficients."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from scipy.special import stdtr

from nnquery._aggregates.regression import Model
from nnquery._aggregates.weighted_rows import WeightedRows
from nnquery._arrays import Bools, Floats, Members
from nnquery._execution.groups import Grouping
from nnquery._execution.result import Estimate, Result
from nnquery._execution.run import Run
from nnquery._execution.weighted import Weighting
from nnquery._findings import Findings
from nnquery._findings.intervals import InfiniteVariance, Remark
from nnquery._inference.design.refitting import refitted
from nnquery._inference.design.variance import replicated_se, variance_of
from nnquery._inference.intervals import add_findings
from nnquery._inference.leverage import few_events, with_deciding_units
from nnquery._inference.score import Score
from nnquery._inference.tails import few_rows
from nnquery._inference.variance import critical_value, is_for_population
from nnquery._planning.plan import PlannedCall

FIGURES = ("estimate", "se", "low", "high", "p_value")
SCHEMA = pl.Schema({"term": pl.String(), **dict.fromkeys(FIGURES, pl.Float64())})


def coefficient_table(result: Result) -> tuple[list[pl.Series], pl.DataFrame]:
    """From a model's result: the keys and the figures, with a row for each group and term."""
    (terms,) = result.outputs[0].calls
    group = np.repeat(np.arange(len(terms)), terms.list.len().to_numpy())
    table = (
        terms.explode(empty_as_null=False).struct.unnest()
        if len(terms)
        else pl.DataFrame(schema=SCHEMA)
    )
    return [key[group] for key in result.keys], table


def estimate_model(
    run: Run,
    call: PlannedCall,
    weighting: Weighting | None,
    grouping: Grouping,
    rows: WeightedRows,
    is_known: Bools,
    findings: Findings,
) -> Estimate:
    """For each result row, a list of its terms with their figures."""
    assert run.plan.query.intervals is not None
    model = Model.of(rows.parameters["family"], rows.parameters["names"], rows.values)
    headcount, terms = rows.value().to_numpy(), model.terms
    columns = model.read(rows.values)
    fitted, inverses, is_rebased = _fits(model, rows, columns, grouping, is_known & (headcount > 0))
    is_absent, fitted = np.isnan(fitted), np.nan_to_num(fitted)
    estimates = np.where(is_absent | is_rebased, np.nan, fitted @ model.to_own_units.T)
    directions, slopes = model.to_own_units @ inverses, (~is_absent).sum(axis=1) - 1
    figures = np.full((grouping.size, len(terms), len(FIGURES)), np.nan)
    (part,), variances = call.parts, {}
    for position in np.flatnonzero(~is_absent.all(axis=0)).tolist():
        score = Score(part, model, fitted, directions[:, position])
        variance = variance_of(run, weighting, grouping, [score], slopes)
        if len(terms) > 1:
            variance = with_deciding_units(run, weighting, grouping, score, rows, columns, variance)
        variances[position] = variance
    if linear := {n: each.deviations for n, each in variances.items() if each.deviations.size}:
        moves = refitted(run, weighting, grouping, score, rows, inverses, linear)
        for position, variance in variances.items():
            se = replicated_se(run, moves[:, position], variance.unreplicated)
            variances[position] = replace(variance, se=se)
    of_events = few_events(model, rows, columns[0], slopes + 1)
    for position, variance in variances.items():
        # With as many terms as rows the fit is perfect, and says nothing of its error.
        se = np.where(headcount > slopes + 1, variance.se, np.nan)
        remarks = [*variance.remarks, Remark(~np.isfinite(se), InfiniteVariance)]
        if len(terms) > 1 and not part.is_own:
            remarks.append(few_rows(headcount, remarks))
        if len(terms) > 1 and model.family != "linear":
            remarks.append(of_events.within(variance.borrows | is_for_population(run)))
        null = is_absent[:, position] | is_rebased[:, position]
        null = add_findings(remarks, null, terms[position], grouping, findings)
        estimate, se = estimates[:, position], np.where(null, np.nan, se)
        # The slopes use up rows, but not the few donors that may carry this term's variance.
        of_rows = np.where(variance.borrows | (run.samples is None), variance.effective, np.inf)
        freedom = np.maximum(np.fmin(variance.freedom, of_rows - 1 - slopes), 1)
        half = critical_value(freedom, run.plan.query.intervals.level) * se
        with np.errstate(all="ignore"):
            p_value = 2 * stdtr(freedom, -np.abs(estimate / se))
        figures[:, position] = np.transpose(
            [estimate, se, estimate - half, estimate + half, p_value]
        )
    return Estimate([_listed(terms, figures)])


def _fits(
    model: Model, rows: WeightedRows, columns: Sequence[Floats], grouping: Grouping, wanted: Bools
) -> tuple[Floats, Floats, Bools]:
    """Each result row's coefficients, its inverse information, and which terms are rebased."""
    width = len(model.terms)
    coefficients, inverses = (
        np.full((rows.size, width), np.nan),
        np.zeros((rows.size, width, width)),
    )
    members, is_rebased = Members(rows.group, rows.size), np.zeros((rows.size, width), np.bool_)

    def where(group: int) -> str:
        return grouping.named(np.arange(rows.size) == group).in_groups

    for group in np.flatnonzero(wanted).tolist():
        own = members[group]
        fit = model.fit([c[own] for c in columns], rows.weight[own], partial(where, group))
        coefficients[group], inverses[group] = fit.coefficients, fit.inverse
        is_rebased[group] = fit.is_rebased
    return coefficients, inverses, is_rebased


def _listed(terms: Sequence[str], figures: Floats) -> pl.Series:
    groups = len(figures)
    columns = dict(zip(FIGURES, figures.reshape(-1, len(FIGURES)).T, strict=True))
    table = pl.DataFrame({"term": [*terms] * groups, **columns}, SCHEMA).fill_nan(None)
    by_group = table.select(group=pl.int_range(pl.len()) // len(terms), terms=pl.struct(pl.all()))
    return by_group.group_by("group", maintain_order=True).agg("terms")["terms"]
