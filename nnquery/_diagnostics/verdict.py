"""What a diagnosis comes to, in plain words."""

from collections.abc import Iterator

from nnquery._answers.overcorrection import raking_findings
from nnquery._arrays import Bools, Floats
from nnquery._diagnostics.diagnosis import Diagnosis
from nnquery._findings.groups import Keys
from nnquery._findings.matching import Unmatched
from nnquery._inference import reliability

ASSUMPTION = (
    'No data can prove "missing at random": that among rows alike in the matched columns, those '
    "that lack the value are like those that have it. Every estimate here assumes so. Shift the "
    "borrowed values to see how large a departure would change your conclusion."
)


def renyi_limit(diagnosis: Diagnosis) -> float:
    """The Renyi-2 estimate from which intervals are doubtful."""
    debias = diagnosis.plan.options.debias
    return reliability.MOST_RENYI_DEBIASED if debias else reliability.MOST_RENYI


def concerns_of(diagnosis: Diagnosis) -> list[str]:
    """Each sign of trouble, with its remedy."""
    raking = map(str, raking_findings(diagnosis.corrections.values()))
    concerns = [*_match_findings(diagnosis), *_doubts(diagnosis), *raking]
    return list(dict.fromkeys(concerns))


def headline(diagnosis: Diagnosis, concerns: list[str]) -> str:
    """The verdict in a sentence."""
    if not diagnosis.blocks:
        return "The query keeps no recipient, so nothing is borrowed."
    if concerns:
        reasons = "one reason" if len(concerns) == 1 else f"{len(concerns)} reasons"
        return f"Treat the estimates with caution, for {reasons}."
    return "The match shows no sign of trouble."


def caveats(diagnosis: Diagnosis) -> list[str]:
    """What the verdict does not cover."""
    if not diagnosis.blocks:
        return []
    plan, unjudged = diagnosis.plan, []
    parts = [p for o in plan.outputs if o.match == diagnosis.match for p in o.borrowed_parts()]
    if plan.borrowed_keys or plan.conditions:
        unjudged.append("the groups and rows that borrowed keys and filters pick")
    if any(part.selectors or part.conditions for part in parts):
        unjudged.append("each filtered aggregate on its own")
    if plan.options.debias:
        unjudged.append("how far the correction, and its form, move an estimate")
    left_out = f"Not judged here, but by an interval's warning: {'; '.join(unjudged)}."
    return [*[left_out] * bool(unjudged), ASSUMPTION]


def _match_findings(diagnosis: Diagnosis) -> Iterator[str]:
    for finding in (*diagnosis.run.fitted.findings, *diagnosis.coverage.findings(diagnosis.plan)):
        is_error = isinstance(finding, Unmatched) and finding.policy == "raise"
        yield "The query would be an error. " * is_error + str(finding)


def _doubts(diagnosis: Diagnosis) -> Iterator[str]:
    signs, names = diagnosis.group_signs, [key.text for key in diagnosis.own_keys]

    def where(rows: Bools) -> str:
        return Keys.of(names, diagnosis.own_groups.columns, rows).in_groups

    def figure(values: Floats, rows: Bools) -> str:
        least, most = (f"{value:.3g}" for value in (values[rows].min(), values[rows].max()))
        return least if least == most else f"{least} to {most}"

    if (few := signs.effective < reliability.LEAST_EFFECTIVE_DONORS).any():
        yield (
            f"The borrowed values rest on few donors{where(few)}: in effect "
            f"{figure(signs.effective, few)}, where {reliability.LEAST_EFFECTIVE_DONORS} are "
            "needed. Use larger groups, or a higher `k`."
        )
    if (crowded := signs.sure_renyi >= renyi_limit(diagnosis)).any():
        yield (
            f"The recipients crowd where donors are scarce{where(crowded)}: the Renyi-2 estimate "
            f"is {figure(signs.renyi, crowded)}. Filter to where both are found."
        )
    if not diagnosis.corrections and (biased := signs.bias >= reliability.MOST_BIAS).any():
        yield (
            "The donors' covariates differ from the recipients' by enough to bias an estimate"
            f"{where(biased)}: the bias score is {figure(signs.bias, biased)}. Use `debias`, or "
            "match on fewer covariates."
        )
