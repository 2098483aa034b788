"""What to tell a user whose expression has no weighted form."""

import re

from nnquery._aggregates import AGGREGATES
from nnquery._errors import UnsupportedQueryError
from nnquery._polars.nodes import Node

_ADD_FIRST = "add it to the table as a column before the query"
_FROM_WEIGHTS = (
    "Compute it from the donors and their weights, which `weights` gives. Any part that borrows "
    "nothing can be added to the table before the query."
)
AFTER_BORROWING = (
    "a borrowed filter or key has left only a share of each row. Compute it in a step before that "
    f"one, or {_ADD_FIRST}."
)
UNDER_WEIGHTS = (
    "it has no form that allows for the survey weights. Use an aggregate that has one, such as "
    f"`quantile` for the edges of bins; or, to ignore the weights, {_ADD_FIRST}."
)
AFTER_DROPPING = (
    'unmatched="drop" leaves rows out only once they are matched. Use unmatched="null", under '
    "which own outputs count every row."
)
ON_A_CLUSTER = f"the workers each read a part of the table. Leave out `client`, or {_ADD_FIRST}."
# Keyed by a pattern for the method's name, as Polars prints it.
_REMEDIES = {
    "first.*|last.*|head|tail|slice|get|gather.*|item|arg_.*|(min|max)_by": (
        "A query's rows have no order or position. Use `min`, `max` or `quantile`."
    ),
    "implode|list|unique.*|approx_n_unique": (
        "Borrowed values cannot be listed, since each has a weight. Group by the value and take "
        "`pl.len()`, use `value_counts`, or use `weights` to get the donors with their weights."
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
    "over": "Use `group_by` for a value of each group, and a window on the result.",
    "qcut|bin_.*": "Ask for the `quantile` of each edge first, and bin by those numbers.",
    "mean|median|quantile|sum|min|max|std|var": "Ask for it first, and use the number.",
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
        f"`{node.text}` works across rows, and `{step}` allows that only where nothing is "
        f"borrowed. {_remedy(node)} An aggregate can also be used inside another, as in "
        "`y.filter(y > y.mean()).mean()`."
    )


def not_computed(node: Node, obstacle: str) -> UnsupportedQueryError:
    """For an own operation across rows, which needs whole rows of equal weight."""
    return UnsupportedQueryError(f"`{node.text}` works across the query's rows, and {obstacle}")


def not_in_table(node: Node) -> UnsupportedQueryError:
    """For a Series in the place of a column."""
    return UnsupportedQueryError(
        f"`{node.text}` is not in the table, so donors cannot be matched on it: {_ADD_FIRST}."
    )


def window_on_donors(text: str) -> UnsupportedQueryError:
    """For a window in an expression that is computed on the donor's row."""
    return UnsupportedQueryError(
        f"`{text}` is needed on the donors' rows, but is computed over the query's rows, which "
        f"leave donors out. Use it as a filter, key or factor; or {_ADD_FIRST}."
    )


def of_another_group(node: Node) -> UnsupportedQueryError:
    """For a group's own value that would be read on the row of a donor from another group."""
    return UnsupportedQueryError(
        f"`{node.text}` is needed on the donors' rows, and a donor may be of another group. Put "
        f"the keys in `exact`, use `min` or `max`, or {_ADD_FIRST}."
    )


def sorted_by_borrowed(node: Node) -> UnsupportedQueryError:
    """For a `sort` by a borrowed value."""
    return UnsupportedQueryError(
        f"Rows cannot be sorted by `{node.text}`, since a row may have several donors. Sort the "
        "result, or use `min`, `max` or `quantile`."
    )


def not_of_groups(node: Node) -> UnsupportedQueryError:
    """For a condition of `having` that has a value for each row."""
    return UnsupportedQueryError(
        f"`having` takes one value for each group, and `{node.text}` has one for each row. "
        "Aggregate it, or move it to a `filter` before `group_by`."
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
    found = (remedy for pattern, remedy in _REMEDIES.items() if re.fullmatch(pattern, node.method))
    return next(found, _FROM_WEIGHTS)
