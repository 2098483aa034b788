"""Further covariates, which are computed from the table's where a fit lacks them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from nnquery._learning.grids import Column
from nnquery._learning.residuals import Residuals
from nnquery._matching.learned.differences import Difference, nearly_equal, tells
from nnquery._matching.learned.map_cells import MapCell, best_cell, coordinates
from nnquery._matching.learned.time_parts import Instants, TimePart, lacking_parts

Feature = TimePart | Difference | MapCell


def lacking_features(
    columns: Mapping[str, Column],
    features: Mapping[str, Feature],
    instants: Instants,
    residuals: Callable[[], Sequence[Residuals]],
) -> dict[str, Feature]:
    """By name, those that some fits call for. Their `columns` include the `features` so far."""
    given = {name: column for name, column in columns.items() if name not in features}
    fits, pairs, found = cache(residuals), nearly_equal(given), list[Feature]()
    if not columns.keys().isdisjoint(instants):
        found += lacking_parts(columns, instants, fits())
    new = (pair for pair in pairs if pair.name not in columns)
    found += (p for p in new if tells(p.read(*map(given.__getitem__, p)), fits(), len(pairs)))
    found += (cell for pair in coordinates(given) for cell in best_cell(*pair, given, fits()))
    return {each.name: each for each in found if each.name not in columns}


def with_features(
    columns: Mapping[str, Column], features: Mapping[str, Feature]
) -> dict[str, Column]:
    """Some columns, and then those that are computed from them."""
    added = {n: each.read(*map(columns.__getitem__, each.columns)) for n, each in features.items()}
    return {**columns, **added}
