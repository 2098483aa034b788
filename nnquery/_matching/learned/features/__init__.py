"""Further covariates, which are computed from the table's where a fit lacks them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from nnquery._learning.grids import Column
from nnquery._learning.residuals import Residuals, tells
from nnquery._matching.learned.features.deviations import Deviation, mostly_between
from nnquery._matching.learned.features.differences import Difference, nearly_equal
from nnquery._matching.learned.features.equalities import Equality, often_equal
from nnquery._matching.learned.features.jumps import Bands, bands_between_jumps
from nnquery._matching.learned.features.keys import Keyed
from nnquery._matching.learned.features.level_bands import LevelBands, best_level_bands
from nnquery._matching.learned.features.map_cells import MapCell, best_cell, coordinates
from nnquery._matching.learned.features.time_parts import Instants, TimePart, lacking_parts
from nnquery._thresholds import NOISE_FOR_FEATURES

__all__ = [
    "Bands",
    "Deviation",
    "Feature",
    "LevelBands",
    "MapCell",
    "lacking_features",
    "merged",
    "with_features",
]

Feature = TimePart | Difference | Equality | Deviation | MapCell | Bands | LevelBands

# Bands by level join one at a time, and each costs another fit.
_MOST_BY_LEVEL = 3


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

    def telling(pairs: Sequence[Feature]) -> Iterator[Feature]:
        for pair in new(pairs).values():
            values = pair.read(*map(given.__getitem__, pair.columns))
            if tells(values, fits, len(pairs)):
                yield pair

    found = new(lacking_parts(columns, instants, fits)) | new(telling(nearly_equal(given)))
    found |= new(cell for pair in coordinates(given) for cell in best_cell(*pair, given, outcomes))
    # What a nearly exact fit leaves is its own error, to which the others would only add.
    if not (noisy := [each for each in outcomes if each.values.var() > NOISE_FOR_FEATURES]):
        return found
    keyed = Keyed.of(given, noisy[0].rows)
    found |= new(telling(often_equal(given))) | new(telling(mostly_between(given, keyed)))
    # Bands come last, since they would take in part of whatever else a fit lacks.
    found = found or new(bands_between_jumps(given, instants, noisy))
    if found or sum(isinstance(each, LevelBands) for each in features.values()) >= _MOST_BY_LEVEL:
        return found
    return new(best_level_bands(given, keyed, noisy))


def merged(found: Iterable[Feature]) -> tuple[Feature, ...]:
    """Those that several models call for, each name once. Bands get all their cuts."""
    named: dict[str, Feature] = {}
    for each in found:
        known = named.setdefault(each.name, each)
        if isinstance(known, Bands) and isinstance(each, Bands):
            named[each.name] = known._replace(cuts=tuple(sorted({*known.cuts, *each.cuts})))
    return tuple(named.values())


def with_features(
    columns: Mapping[str, Column], features: Mapping[str, Feature]
) -> dict[str, Column]:
    """Some columns, and then those that are computed from them."""
    added = {n: each.read(*map(columns.__getitem__, each.columns)) for n, each in features.items()}
    return {**columns, **added}
