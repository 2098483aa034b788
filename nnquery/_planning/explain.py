"""A plan as text."""

from nnquery._planning.design import describe_design
from nnquery._planning.plan import Field, Plan, PlannedMatch

_ROWS = {
    "missing": "the rows that lack {}",
    "all_rows": "all rows; those that lack {} borrow it",
    "onto": "every row of the second table; each borrows {}",
}
_KNOWN_VALUES = {
    None: "",
    "own": "; known values are the row's own",
    "donor": "; every value is from the donor's whole row",
}


def describe_plan(plan: Plan, kernel: str) -> str:
    """Each filter's, key's and output's side, and each match with its strata."""
    options = plan.options
    lines = [("rows", _ROWS[options.source].format(" or ".join(options.columns) or "nothing"))]
    if on := [*options.on, *(f"{name} where known" for name in options.informing)]:
        lines.append(("on", f"{', '.join(on)} (scale: {options.scale})"))
    if options.left_out:
        lines.append(("left out", ", ".join(f"{name} ({why})" for name, why in options.left_out)))
    if options.scale == "learned":
        model = "the built-in model" if options.learner is None else type(options.learner).__name__
        others = ", and the other missing columns where known" * (len(options.columns) > 1)
        others *= options.source != "onto"
        lines.append(
            ("scores", f"each value as {model} predicts it{others}; the odds of its absence")
        )
    if further := [name for name in options.sampling_covariates if name not in options.on]:
        lines.append(("also read", f"{', '.join(further)}: by the model, for how rows were drawn"))
    if options.joined:
        lines.append(
            ("joined", f"{', '.join(options.joined)}: in `on`, since the model reads them")
        )
    if options.exact:
        lines.append(("exact", ", ".join(options.exact)))
    within = "" if options.max_distance is None else f" within {options.max_distance:g}"
    lines.append(("donors", f"{options.k} nearest{within}, ties shared"))
    if options.weight is not None:
        lines.append(("weight", options.weight))
    whose = ("recipients: ", "donors: ") if options.source == "onto" else ("",)
    lines += [
        ("design", w + describe_design(d)) for w, d in zip(whose, options.designs, strict=False)
    ]
    lines += [("applies", f"{name}, where {where}") for name, where in options.asked_where.items()]
    if options.debias:
        moments = "scores" if options.scale == "learned" else "covariate moments"
        lines.append(("debias", f"weights are raked to the recipients' {moments}"))
    lines += [("unmatched", options.unmatched), ("kernel", kernel)]
    lines += [("filter", f"{field.text}: {_own_role(plan, field)}") for field in plan.selectors]
    lines += [("filter", f"{field.text}: borrowed") for field in plan.conditions]
    for position, key in enumerate(plan.keys):
        role = "borrowed" if position in plan.borrowed_keys else _own_role(plan, key)
        lines.append(("key", f"{key.text}: {role}"))
    searches = plan.searches
    lines += [(f"match {n}", _describe_match(match)) for n, match in enumerate(searches, 1)]
    for output in plan.outputs:
        side = "own, from the real rows"
        if output.match is not None:
            number = searches.index(output.match.search) + 1
            side = f"borrowed, by match {number}{_KNOWN_VALUES[output.known_values]}"
        calls = ", ".join(call.call.text for call in output.calls)
        lines.append(("output", f"{output.output.name} from {calls}: {side}"))
    if intervals := plan.query.intervals:
        lines.append(("intervals", f"{100 * intervals.level:g}%, for the {intervals.target}"))
    return "\n".join(f"{label:<10} {text}" for label, text in lines)


def _own_role(plan: Plan, field: Field) -> str:
    if any(field.source == each.source for m in plan.matches for each, _ in m.loose_strata):
        return f"own, a stratum; or in the distance, if one has under {plan.options.k} donors"
    is_stratum = any(field in match.strata for match in plan.matches)
    return "own, a stratum" if is_stratum else "own, selects rows"


def _describe_match(match: PlannedMatch) -> str:
    donors = f"donors have {' and '.join(match.columns)}" if match.columns else "all donors"
    strata = ", ".join(stratum.text for stratum in match.strata)
    close = f"; also in the distance: {', '.join(sorted(match.close))}" * bool(match.close)
    return f"{donors}; " + (f"added strata: {strata}" if strata else "no added strata") + close
