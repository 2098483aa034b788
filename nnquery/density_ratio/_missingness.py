"""From a sample with missing draws to its observed rows, weighted to represent all of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from nnquery._arrays import Bools, Floats, Ints
from nnquery._errors import InputError, counted, suggest
from nnquery._findings import report
from nnquery._findings.density_ratio import ImplausibleMissingness
from nnquery._thresholds import IMPLAUSIBLE_COUNT
from nnquery.density_ratio._input import Names, blaming

Missingness = Callable[[Floats], ArrayLike] | Literal["complete_cases"] | None
ColumnMissingness = Sequence[Missingness] | Mapping[Any, Missingness] | Missingness


@dataclass(frozen=True)
class Sample:
    """Observed rows, with weights that sum to 1."""

    rows: Floats
    weights: Floats

    @classmethod
    def of(cls, values: Floats, weights: Floats) -> "Sample":
        """The rows that have any weight."""
        kept = weights > 0
        return cls(values if kept.all() else values[kept], weights[kept] / weights.sum())

    def take(self, chosen: Ints | Bools) -> "Sample":
        return Sample.of(self.rows[chosen], self.weights[chosen])

    def __len__(self) -> int:
        return len(self.weights)


def missing_rows(values: Floats, what: str, remedy: str) -> Bools:
    """Which rows are missing draws. A row must be missing whole or not at all."""
    gaps = np.isnan(values)
    if not gaps.any():
        return np.zeros(len(values), dtype=np.bool_)
    partly = int((gaps.any(axis=1) != gaps.all(axis=1)).sum())
    if partly:
        raise InputError(
            f"There are {counted(partly, 'partly missing row')} in {what}, and a missing draw "
            f"must be NaN or null in every column. {remedy}"
        )
    return gaps[:, 0]


def row_weights(values: Floats, missing: Any, what: str, names: Names) -> Floats:
    """For each row, 1 over its probability of being observed; 0 if it is missing."""
    if isinstance(missing, str) and missing == "complete_cases":
        absent = np.isnan(values).any(axis=1)
    elif missing is None or callable(missing):
        absent = missing_rows(values, what, "Use NaiveBayesKLIEP, or ask for 'complete_cases'.")
    else:
        raise InputError(
            f"The missingness of {what} must be a function or 'complete_cases', not {missing!r}."
        )
    if absent.all():
        raise InputError(f"Every row of {what} is missing (NaN or null), so nothing can be fitted.")
    if missing is None and absent.any():
        raise InputError(
            f"There is NaN or null in {counted(int(absent.sum()), 'row')} of {what}, which has no "
            "missingness function. Give one (from value to probability of going missing), or ask "
            "for 'complete_cases', which is biased unless rows go missing completely at random."
        )
    weights = np.where(absent, 0.0, 1.0)
    if callable(missing):
        weights[~absent] = 1 / (1 - _probabilities(missing, values[~absent], what, names))
        _check_count(weights, what)
    return weights


def by_column(missing: Any, width: int, what: str, names: Names) -> list[Missingness]:
    """One missingness for each column, from a list, or a dict by name or position."""
    if isinstance(missing, Mapping):
        spread: dict[int, Missingness] = {}
        for column, function in missing.items():
            spread[position_of(column, width, names)] = function
        return [spread.get(position) for position in range(width)]
    if isinstance(missing, list | tuple) and len(missing) == width:
        return list(missing)
    # One function for several columns is refused: written for whole rows, it would still run.
    if missing is None or isinstance(missing, str) or (callable(missing) and width == 1):
        return [missing] * width
    raise InputError(
        f"The naive Bayes form needs the missingness of {what} column by column: "
        f"a list of {counted(width, 'function')}, or a dict from column to function."
    )


def position_of(column: Any, width: int, names: Names) -> int:
    """The position of a column given by name or by position."""
    if isinstance(column, str) and names is not None:
        if column in names:
            return names.index(column)
        raise InputError(f"There is no column {column!r}. {suggest(column, names)}")
    if (
        isinstance(column, int | np.integer)
        and not isinstance(column, bool)
        and 0 <= column < width
    ):
        return int(column)
    raise InputError(f"There is no column {column!r}. Give a position from 0 to {width - 1}.")


def _probabilities(function: Any, observed: Floats, what: str, names: Names) -> Floats:
    learned_on = getattr(function, "feature_names_in_", None)
    if learned_on is not None and names is not None and list(learned_on) != names:
        raise InputError(
            f"The missingness function of {what} was learned on the columns {list(learned_on)}, "
            f"and is given {names}. Use the same columns in the same order."
        )
    try:
        result = function(observed)
    except Exception as error:
        error.add_note(
            f"The missingness function of {what} is given all the observed rows at once, as a "
            f"NumPy array of shape {observed.shape}. An example: lambda z: 0.8 * (z[:, 0] > 1)."
        )
        raise
    with blaming(f"what the missingness function of {what} returned"):
        chance = np.asarray(result, dtype=np.float64)
    if chance.shape not in ((), (len(observed),), (len(observed), 1)):
        raise InputError(
            f"The missingness function of {what} must return one probability for each row. "
            f"Given an array of shape {observed.shape}, it returned shape {chance.shape}."
        )
    chance = np.broadcast_to(chance.ravel(), len(observed))
    outside = ~((chance >= 0) & (chance <= 1))
    if outside.any():
        raise InputError(
            f"The missingness function of {what} returned {chance[outside][0]:g}, which is outside "
            "[0, 1]. It must return the probability that a value goes missing."
        )
    if certain := int((chance == 1).sum()):
        raise InputError(
            f"The missingness function of {what} is 1 at {counted(certain, 'observed row')}, "
            "whose weight would be infinite. It must return the probability of going missing, "
            "and every value needs some chance of being observed."
        )
    return chance


def _check_count(weights: Floats, what: str) -> None:
    """Test the function against the data: under the right one, the weights average 1."""
    absent = int((weights == 0).sum())
    excess = weights - 1
    # With no missing row in the table, the user may well have dropped them.
    if not absent or abs(excess.sum()) <= IMPLAUSIBLE_COUNT * np.linalg.norm(excess):
        return
    finding = ImplausibleMissingness(what, float(excess.sum()) + absent, absent)
    if weights.max() == 1:
        raise InputError(str(finding))
    report(finding)
