"""Further covariates, which are computed from the table's where a fit lacks them."""

from collections.abc import Mapping, Sequence

from nnquery._learning.grids import Column
from nnquery._learning.residuals import Residuals
from nnquery._matching.learned.differences import Difference, lacking_differences
from nnquery._matching.learned.time_parts import Instants, TimePart, lacking_parts

Derived = TimePart | Difference


def lacking_covariates(
    columns: Mapping[str, Column],
    derived: Mapping[str, Derived],
    instants: Instants,
    fits: Sequence[Residuals],
) -> dict[str, Derived]:
    """By name, those that some fits call for. Their `columns` include the `derived` so far."""
    given = {name: column for name, column in columns.items() if name not in derived}
    found: list[Derived] = [
        *lacking_parts(columns, instants, fits),
        *lacking_differences(given, fits),
    ]
    return {each.name: each for each in found if each.name not in columns}


def with_derived(
    columns: Mapping[str, Column], derived: Mapping[str, Derived]
) -> dict[str, Column]:
    """Some columns, and then those that are computed from them."""
    added = {n: each.read(*map(columns.__getitem__, each.columns)) for n, each in derived.items()}
    return {**columns, **added}
