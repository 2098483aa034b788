"""What to tell a user whose expression has no weighted form."""

import re

from nnquery._aggregates import AGGREGATES
from nnquery._errors import UnsupportedQueryError
from nnquery._polars.nodes import Node

_BEFOREHAND = (
    "If it does not read the missing column, add it to the table as a column before the query. "
    "If it does, compute it from the donors and their weights, which `weights` gives."
)
# Keyed by a pattern for the method's name, as Polars prints it.
_REMEDIES = {
    "first.*|last.*|head|tail|slice|get|gather.*|item|arg_.*|(min|max)_by": (
        "A query's rows have no order or position. Use `min`, `max` or `quantile`."
    ),
    "implode|list|unique.*|value_counts|hist|approx_n_unique": (
        "Borrowed values cannot be listed, since each has a weight. Group by the value and take "
        "`pl.len()`, or use `weights` to get the donors with their weights."
    ),
    "mode.*": "A group can have several modes. Take one, as with `.mode().min()`.",
    "approx_quantile": "Use `quantile`.",
    "product": "Use `.log().sum().exp()`.",
    "spearman.*": "Ranks have no weighted form here. Use Pearson's correlation.",
    "python_udf": (
        "If the function works row by row, say so: `map_batches(..., is_elementwise=True)`."
    ),
    "strptime": "Give the `format`, which Polars would otherwise guess from other rows.",
    "fold|reduce": "Use operators, or a horizontal function such as `pl.sum_horizontal`.",
    "over": f"Use `group_by` for a value of each group. {_BEFOREHAND}",
}


def no_weighted_form(node: Node) -> UnsupportedQueryError:
    """For an operation across rows that is not one of the declared aggregates."""
    names = sorted(name for aggregate in AGGREGATES.values() for name in aggregate.polars)
    return UnsupportedQueryError(
        f"`{node.text}` works across rows, and has no weighted form. {_remedy(node)} "
        f"The aggregates are: {', '.join(names)}."
    )


def not_row_wise(node: Node, step: str) -> UnsupportedQueryError:
    """For an operation across rows in a filter, a key or an added column."""
    return UnsupportedQueryError(
        f"`{node.text}` works across rows, and `{step}` takes only expressions that work row by "
        f"row. {_remedy(node)} An aggregate can also be used inside another, as in "
        "`y.filter(y > y.mean()).mean()`."
    )


def not_aggregated(node: Node) -> UnsupportedQueryError:
    """For an output that would have a value for each row."""
    return UnsupportedQueryError(
        f"`{node.text}` is not inside an aggregate. A query gives no filled-in rows, since "
        "statistics computed from them have false precision. Aggregate it, as with `.mean()`; "
        "group by it; or use `weights` to get the donors with their weights."
    )


def no_rows(node: Node) -> UnsupportedQueryError:
    """For an aggregate whose argument is a single value."""
    return UnsupportedQueryError(
        f"`{node.text}` aggregates a single value, not rows. Remove the outer aggregate, or use "
        "`pl.len()` to count rows."
    )


def misaligned(node: Node) -> UnsupportedQueryError:
    """For operands that keep different rows."""
    return UnsupportedQueryError(
        f"The operands of `{node.text}` are filtered differently, so their rows do not line up. "
        "Give them the same filter, or filter once, after combining them."
    )


def _remedy(node: Node) -> str:
    after_operand = node.text.removeprefix(node.operands[0].text) if node.operands else ""
    method = re.match(r"\.(?:\w+\.)?(\w+)\(", after_operand)
    for pattern, remedy in _REMEDIES.items():
        if method and re.fullmatch(pattern, method[1]):
            return remedy
    return _BEFOREHAND
