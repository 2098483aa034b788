"""Whether recipients have postcodes, dates or other values that too few donors have.

The effect of such a value is unknown. Its rows would borrow from donors whose effect is known to be
small, and so lose the variance between values.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnquery._arrays import Floats
from nnquery._learning.basis import Rows
from nnquery._learning.effects import combined
from nnquery._learning.grids import gaps_in
from nnquery._matching.learned.axes import Learned
from nnquery._matching.learned.level_odds import Names, ValueCounts
from nnquery._thresholds import (
    CLUSTERED_VARIANCE,
    FEWEST_TO_LEARN,
    LEVEL_ODDS_EVIDENCE,
    LOST_VARIANCE,
    LOST_VARIANCE_EVIDENCE,
    MOST_BIAS,
    POOR_OVERLAP,
)

_NEARLY_NESTED = 1.1


def lost_variances(learned: Learned, recipients: Rows) -> Floats:
    """For each effect: the count, sum and squares of the share of variance that rows lose."""
    lost = (
        max(1 - score.explained, score.explained * e.least_error) * e.excess_of(recipients)
        for score, e in learned.effects
    )
    return np.array([(len(shares), shares.sum(), (shares**2).sum()) for shares in lost])


def thin_effects(learned: Learned, lost: Floats) -> set[Names]:
    """The columns by whose effects recipients lose much variance, and more than by chance."""
    return {
        learned.covariates.names_of(effect)
        for (_, effect), (rows, total, squares) in zip(learned.effects, lost, strict=True)
        if total > max(LOST_VARIANCE * rows, LOST_VARIANCE_EVIDENCE * squares**0.5)
    }


def missing_together(learned: Learned, rows: Rows, donors: int, stand_for: float) -> set[Names]:
    """The columns whose values' rows go missing together so much that a mean's variance grows.

    Args:
        rows: so many `donors`, and then recipients, each of which may `stand_for` several.
    """
    signs = _imbalances(learned, rows, donors)
    found = set()
    for _, effect in learned.effects:
        totals = np.bincount(np.unique(effect.values_in(rows), return_inverse=True)[1], signs)
        excess = stand_for * (totals @ totals / (signs @ signs) - 1)
        if 1 + excess * effect.ratio / (1 + effect.ratio) > CLUSTERED_VARIANCE:
            found.add(learned.covariates.names_of(effect))
    return found


def going_with_absence(learned: Learned, rows: Rows, donors: int) -> set[Names]:
    """The columns whose effects rise or fall with absence, beyond what the covariates explain."""
    signs, found = _imbalances(learned, rows, donors), set()
    for _, effect in learned.effects:
        products = signs * effect.amounts[effect.locate(rows)]
        if abs(products.sum()) > LEVEL_ODDS_EVIDENCE * np.linalg.norm(products):
            found.add(learned.covariates.names_of(effect))
    return found


def _imbalances(learned: Learned, rows: Rows, donors: int) -> Floats:
    """For each of the donors, minus the recipients that it stands for; then 1 for each of those."""
    odds = np.ones(donors)
    if learned.absence is not None:
        # With its own effects, the model of absence would explain the very thing that is sought.
        model = replace(learned.absence.model, effects=())
        odds = replace(learned.absence, model=model).odds(rows.take(slice(donors)))
    return np.append(-odds * (rows.size - donors) / odds.sum(), np.ones(rows.size - donors))


def new_values(learned: Learned, recipients: Rows) -> list[ValueCounts]:
    """For each effect, the recipients' values that no donor has."""
    return [
        ValueCounts.of(e.values_in(recipients)[e.is_new(recipients)]) for _, e in learned.effects
    ]


def with_like_donors(learned: Learned, new: Sequence[ValueCounts], recipients: int) -> set[Names]:
    """The columns whose unknown effects lose nothing, since enough donors are alone in a level.

    Left out, those are as little known, and the spread's coordinate leads the recipients to them.
    """
    unknown = {e.columns: n.rows.sum() for (_, e), n in zip(learned.effects, new, strict=True)}
    return {
        learned.covariates.names_of(effect)
        for _, spread in learned.spreads
        for effect, is_alone in spread.lone_donors
        if is_alone.sum() >= FEWEST_TO_LEARN
        and unknown[effect.columns] < POOR_OVERLAP * is_alone.mean() * recipients
    }


def shared_errors(
    learned: Learned, new: Sequence[ValueCounts], recipients: int, of_donors: float
) -> set[Names]:
    """The columns of which so many recipients share an unknown effect that it sways their mean.

    Variances are in units of a left-out row's. An interval allows for each row's, and for the
    share `of_donors` of that again.
    """
    found = set()
    for (_, effect), values in zip(learned.effects, new, strict=True):
        rows, excess = values.rows[~gaps_in(values.values)], effect.excess[-1]
        allowed = (1 + of_donors) * (recipients + excess * rows.sum())
        if excess * (rows @ (rows - 1)) > MOST_BIAS**2 * allowed:
            found.add(learned.covariates.names_of(effect))
    return found


def as_thin(thin: set[Names], names: Names, rows: Rows) -> set[Names]:
    """Those, and each column that parts the rows as finely, and so would take an effect over."""
    found = set(thin)
    for each in thin:
        parts = combined([rows.columns[names.index(name)] for name in each])
        for name, column in zip(names, rows.columns, strict=False):
            alone, both = (len(np.unique(values)) for values in (column, combined([column, parts])))
            found |= {(name,)} if both <= _NEARLY_NESTED * alone else set()
    return found
