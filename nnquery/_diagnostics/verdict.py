"""What a diagnosis comes to, in plain words."""

from nnquery._diagnostics.diagnosis import Diagnosis
from nnquery._errors import listing
from nnquery._findings.diagnosis import ASSUMPTION, OmittedColumns


def headline(diagnosis: Diagnosis) -> str:
    """The verdict in a sentence."""
    if not diagnosis.blocks:
        return "The query keeps no recipient, so nothing is borrowed."
    if count := len(diagnosis.findings):
        reasons = "one reason" if count == 1 else f"{count} reasons"
        return f"Treat the estimates with caution, for {reasons}."
    if any(each.omitted for each in diagnosis.predictors):
        return "The match shows no sign of trouble in the columns that it uses."
    return "The match shows no sign of trouble."


def remarks(diagnosis: Diagnosis) -> list[str]:
    """What to add to the match, and what the verdict does not cover."""
    if not diagnosis.blocks:
        return []
    is_learned = diagnosis.plan.options.scale == "learned"
    found = [
        str(OmittedColumns(each.column, tuple(each.omitted), is_learned))
        for each in diagnosis.predictors
        if each.omitted
    ]
    if absent := diagnosis.absent:
        names = listing(f"{name!r} ({rows:,})" for name, rows in absent.items())
        found.append(f"Recipients matched without a covariate that such rows lack: {names}.")
    if judged := diagnosis.judgement.judged:
        is_given = any(output.output.name in judged for output in diagnosis.plan.outputs)
        names = listing(f"`{name}`" for name in judged)
        found += [f"Intervals were judged for the mean of {names} alone."] * (not is_given)
    elif diagnosis.raw_weights.any():
        found.append("No interval was judged. Diagnose some aggregates, in fewer groups if many.")
    return [*found, ASSUMPTION]
