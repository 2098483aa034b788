"""What the front ends ask of the core: a plan's result, its weights, and the plan as text."""

from nnquery._answers.outputs import execute
from nnquery._answers.weights import bare_plan, weigh_donors
from nnquery._planning.explain import describe_plan
from nnquery._planning.plan import Plan
from nnquery._search import describe_kernel

__all__ = ["bare_plan", "execute", "explain", "weigh_donors"]


def explain(plan: Plan, rows: int | None = None) -> str:
    """A plan as text. `rows` is the table's height, if it is known without reading it."""
    options = plan.options
    stratified = bool(options.exact) or any(match.strata for match in plan.matches)
    dimensions = 2 if options.scale == "learned" else len(options.on) + len(options.informing)
    kernel = describe_kernel(dimensions, rows, stratified) if dimensions else "none is needed"
    return describe_plan(plan, kernel)
