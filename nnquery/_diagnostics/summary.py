"""A diagnosis in a few figures."""

from typing import cast

import polars as pl

from nnquery._diagnostics.balance import balance_labels
from nnquery._diagnostics.diagnosis import Diagnosis
from nnquery._diagnostics.frames import RANKED_DIGITS
from nnquery._diagnostics.verdict import caveats, concerns_of, headline, renyi_limit
from nnquery._inference import reliability

Figure = tuple[str, float | None, str]
_SCHEMA = {"measure": pl.String, "value": pl.Float64, "note": pl.String}


def summary_of(diagnosis: Diagnosis) -> pl.DataFrame:
    """A row for each figure. The last counts the concerns, and its note is the verdict."""
    concerns = concerns_of(diagnosis)
    verdict = " ".join([headline(diagnosis, concerns), *concerns, *caveats(diagnosis)])
    figures = [
        *_counts(diagnosis),
        *_concentration(diagnosis),
        *_likeness(diagnosis),
        ("concerns", len(concerns), verdict),
    ]
    return pl.DataFrame(figures, schema=_SCHEMA, orient="row").fill_nan(None)


def _counts(diagnosis: Diagnosis) -> list[Figure]:
    strata = diagnosis.strata
    notes = {
        "recipients": "rows that borrow",
        "unmatched": "recipients with no donor",
        "donors": "rows that can lend",
        "donors_used": "donors that do",
    }
    return [(name, cast(int, strata[name].sum()), note) for name, note in notes.items()]


def _concentration(diagnosis: Diagnosis) -> list[Figure]:
    weights, total = diagnosis.weights, diagnosis.weights.sum()
    needed = f"doubtful under {reliability.LEAST_EFFECTIVE_DONORS}"
    largest = weights.max() / total if total else None
    return [
        ("effective_donors", diagnosis.signs.effective[0], f"equal donors worth as much; {needed}"),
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
    limit = f"doubtful from {reliability.MOST_BIAS:g}"
    if diagnosis.plan.options.debias:
        limit = "before `debias`"
    return [
        *figures,
        ("bias", signs.bias[0], f"imbalance left, relative to noise; {limit}"),
        (
            "renyi2",
            signs.renyi[0],
            f"1 if recipients are spread as donors are; doubtful from {renyi_limit(diagnosis):g}",
        ),
        ("median_distance", distances.quantile(0.5), "from a recipient to its donors"),
        ("largest_distance", distances.quantile(1), "the same, for the worst matched"),
    ]
