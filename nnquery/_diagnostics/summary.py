"""A diagnosis in a few figures."""

from typing import cast

import polars as pl

from nnquery._diagnostics.balance import balance_labels
from nnquery._diagnostics.diagnosis import Diagnosis
from nnquery._diagnostics.frames import RANKED_DIGITS
from nnquery._diagnostics.judgement import worst_bias
from nnquery._diagnostics.verdict import headline, remarks
from nnquery._errors import listing
from nnquery._thresholds import MOST_BIAS, POOR_OVERLAP

Figure = tuple[str, float | None, str]
_SCHEMA = {"measure": pl.String, "value": pl.Float64, "note": pl.String}


def summary_of(diagnosis: Diagnosis) -> pl.DataFrame:
    """A row for each figure. The last counts the concerns, and its note is the verdict."""
    verdict = " ".join([headline(diagnosis), *map(str, diagnosis.findings), *remarks(diagnosis)])
    figures = [
        *_counts(diagnosis),
        *_concentration(diagnosis),
        *_likeness(diagnosis),
        *_prediction(diagnosis),
        *_design(diagnosis),
        ("concerns", len(diagnosis.findings), verdict),
    ]
    return pl.DataFrame(figures, schema=_SCHEMA, orient="row").fill_nan(None)


def _counts(diagnosis: Diagnosis) -> list[Figure]:
    strata = diagnosis.strata
    notes = {
        "recipients": "rows that borrow",
        "unmatched": "recipients with no donor",
        "donors": "rows that have the value",
        "donors_used": "donors that some recipient is matched to",
    }
    return [(name, cast(int, strata[name].sum()), note) for name, note in notes.items()]


def _concentration(diagnosis: Diagnosis) -> list[Figure]:
    weights, total = diagnosis.weights, diagnosis.weights.sum()
    largest = weights.max() / total if total else None
    return [
        ("effective_donors", diagnosis.signs.effective[0], "equal donors worth as much"),
        ("largest_share", largest, "of the borrowed weight, on one donor"),
    ]


def _likeness(diagnosis: Diagnosis) -> list[Figure]:
    signs, distances, balance = diagnosis.signs, diagnosis.distances, diagnosis.balance
    figures: list[Figure] = []
    for name in balance.columns:
        if name.startswith("smd_"):
            sizes, note = balance[name].abs(), "largest standardised mean difference"
            worst = sizes.round_sig_figs(RANKED_DIGITS).arg_max()
            if worst is not None and sizes[worst]:
                note += f": {balance_labels(balance.slice(worst, 1)).item()}"
            figures.append((name, None if worst is None else sizes[worst], note))
    bias = f"of the mean, in standard errors; doubtful from {MOST_BIAS:g}"
    poor = f"doubtful from {POOR_OVERLAP:g}"
    if diagnosis.plan.options.debias:
        bias = "not estimated, since `debias` corrects for it"
    return [
        *figures,
        ("bias", worst_bias(diagnosis.judgement.overall, 1)[0], bias),
        ("renyi2", signs.renyi[0], f"1 if recipients are spread as donors are; {poor}"),
        ("median_distance", distances.quantile(0.5), "from a recipient to its donors"),
        ("largest_distance", distances.quantile(1), "the same, for the worst matched"),
    ]


def _prediction(diagnosis: Diagnosis) -> list[Figure]:
    found = diagnosis.predictors
    least = min(found, key=lambda each: each.explained, default=None)
    column, explained = ("the value", None) if least is None else (least.column, least.explained)
    omitted = dict.fromkeys(name for each in found for name in each.omitted or ())
    return [
        ("explained", explained, f"of the variance of {column}, by the covariates"),
        (
            "omitted",
            len(omitted) if any(each.omitted is not None for each in found) else None,
            "unused columns that predict it and its absence"
            + f": {listing(omitted, 3)}" * bool(omitted),
        ),
    ]


def _design(diagnosis: Diagnosis) -> list[Figure]:
    """With several missing columns, the worst of each figure."""
    if not diagnosis.plan.designs:
        return []
    effects, variances = diagnosis.judgement.design_effects, diagnosis.judgement.overall
    freedom = min((each.freedom[0] for each in variances), default=None)
    return [
        (
            "design_effect",
            max(effects, default=None),
            "the mean's variance, over that with no design",
        ),
        ("degrees_of_freedom", freedom, "of the mean's interval"),
    ]


def importance_of(diagnosis: Diagnosis) -> pl.DataFrame:
    """A row for each borrowed column and covariate."""
    rows = [(p.column, *pair) for p in diagnosis.predictors for pair in p.importances.items()]
    schema = {"column": pl.String, "covariate": pl.String, "importance": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def omitted_of(diagnosis: Diagnosis) -> pl.DataFrame:
    """A row for each borrowed column, and each unused one that predicts it and its absence."""
    found = diagnosis.predictors
    rows = [(p.column, name, *shares) for p in found for name, shares in (p.omitted or {}).items()]
    schema = {"column": pl.String, "unused": pl.String, "value": pl.Float64, "absence": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")
