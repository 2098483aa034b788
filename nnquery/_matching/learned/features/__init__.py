"""Further covariates, which are computed from the table's where a fit lacks them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from nnquery._learning.grids import Column
from nnquery._learning.residuals import Residuals, tells
from nnquery._matching.learned.features.differences import Difference, nearly_equal
from nnquery._matching.learned.features.equalities import Equality, often_equal
from nnquery._matching.learned.features.jumps import Bands, bands_between_jumps
from nnquery._matching.learned.features.level_bands import LevelBands, best_level_bands
from nnquery._matching.learned.features.map_cells import MapCell, best_cell, coordinates
from nnquery._matching.learned.features.time_parts import Instants, TimePart, lacking_parts

__all__ = ["Feature", "LevelBands", "MapCell", "lacking_features", "with_features"]

Feature = TimePart | Difference | Equality | MapCell | Bands | LevelBands


def lacking_features(
    columns: Mapping[str, Column],
    features: Mapping[str, Feature],
    instants: Instants,
    fits: Sequence[Residuals],
) -> dict[str, Feature]:
    """By name, those that some fits call for. Their `columns` include the `features` so far."""
    given = {name: column for name, column in columns.items() if name not in features}
    outcomes = [each for each in fits if not each.is_of_absence]

    def new(found: Iterable[Feature]) -> dict[str, Feature]:
        return {each.name: each for each in found if each.name not in columns}

    def plain() -> Iterator[Feature]:
        yield from lacking_parts(columns, instants, fits)
        for pairs in (nearly_equal(given), often_equal(given)):
            for pair in new(pairs).values():
                if tells(pair.read(*map(given.__getitem__, pair.columns)), fits, len(pairs)):
                    yield pair
        for north, east in coordinates(given):
            yield from best_cell(north, east, given, outcomes)

    # Bands come last, since they would take in part of whatever else a fit lacks.
    taken = [each for each in features.values() if isinstance(each, LevelBands)]
    return (
        new(plain())
        or new(bands_between_jumps(given, instants, outcomes))
        or new(best_level_bands(given, taken, outcomes))
    )


def with_features(
    columns: Mapping[str, Column], features: Mapping[str, Feature]
) -> dict[str, Column]:
    """Some columns, and then those that are computed from them."""
    added = {n: each.read(*map(columns.__getitem__, each.columns)) for n, each in features.items()}
    return {**columns, **added}
