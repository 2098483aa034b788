"""Fits the scores of one missing column: its own, and those of levels that a query reads."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nnquery._arrays import Floats, Ints
from nnquery._distinct import factorize
from nnquery._findings.groups import python_values
from nnquery._learning.basis import Rows
from nnquery._learning.grids import Column, gaps_in
from nnquery._learning.scores import Score, Surroundings, learn_outcome
from nnquery._matching.learned.axes import Prediction
from nnquery._matching.learned.sample import Sample
from nnquery._planning.plan import scan_name
from nnquery._table.columns import nan_as_null
from nnquery._thresholds import (
    DONORS_PAST_KNOT,
    FEWEST_TO_LEARN,
    KEY_VALUES,
    KNOT_RANKS,
    LEVEL_EVIDENCE,
)

# A row, and about as many as it would borrow from.
_NEAR_ROWS = 11


class Levels(NamedTuple):
    """A value that a query reads by level: a missing `column`, or an expression of that alone.

    Attributes:
        scanned: the donors' column that holds it.
        digest: of an expression's values, which may change while its `text` does not.
    """

    column: str
    scanned: str
    text: str
    digest: Hashable = None


def predictions_of(
    name: str,
    sample: Sample,
    rows: Rows,
    learner: Any,
    further: Sequence[Floats] = (),
    by_level: Mapping[Levels, pl.Series] | None = None,
) -> Iterator[Prediction]:
    """`rows` has the sampled donors, then the recipients; as have the `further` coordinates.

    Args:
        by_level: the sampled donors' values of what a query reads by level.
    """
    known = np.flatnonzero(~gaps_in(sample.donors[name]))
    if len(known) < FEWEST_TO_LEARN:
        return
    donors, recipients = rows.take(known), rows.take(slice(len(sample.positions), None))
    both = np.append(known, np.arange(len(sample.positions), rows.size))
    around = Surroundings(recipients, [values[both] for values in further])
    weights, fitted = sample.weights[known], sample.positions[known]
    learn = partial(learn_outcome, donors, weights=weights, learner=learner, around=around)

    def prediction(score: Score, text: str, codes: Column, values: pl.Series) -> Prediction:
        if score.level is not None:
            example = values.slice(int(known[(codes == score.level).argmax()]), 1)
            text += f" = {python_values(example)[0]}"
        return Prediction(name, text, score, fitted, _knots(score, recipients))

    own = learn(outcome := sample.donors[name][known])
    yield from (prediction(score, name, outcome, sample.frame[scan_name(name)]) for score in own)
    for levels, values in (by_level or {}).items():
        if levels.column == name:
            codes = factorize(nan_as_null(values))[1][known]
            adding = (s for s in learn(codes, most_levels=KEY_VALUES) if _adds_to(own, s, codes))
            yield from (prediction(score, levels.text, codes, values) for score in adding)


def _adds_to(scores: Sequence[Score], further: Score, codes: Ints) -> bool:
    """Whether a level's left-out prediction tells of it, among rows alike in a number's score."""
    from scipy.ndimage import uniform_filter1d  # Every query loads this module, and few come here.

    useful = [each for each in scores if each.is_useful]
    if len(useful) != 1 or not further.is_useful:
        return further.is_useful
    has_level = (codes == further.level).astype(np.float64)
    both = np.array([has_level, has_level - further.residuals * further.deviation])
    both = both[:, np.argsort(useful[0].fitted + useful[0].shifts, kind="stable")]
    products = np.prod(both - uniform_filter1d(both, _NEAR_ROWS), axis=0)
    return bool(products.sum() > LEVEL_EVIDENCE * np.linalg.norm(products))


def _knots(score: Score, recipients: Rows) -> Floats:
    """Quantiles of the recipients' scores, with enough donors on either side to rake."""
    ordered = np.sort(score.fitted)
    if not score.is_useful or len(ordered) < 4 * DONORS_PAST_KNOT:
        return np.zeros(0)
    values = score.of(recipients) if recipients.size >= DONORS_PAST_KNOT else ordered
    wanted = np.quantile(values, KNOT_RANKS, method="inverted_cdf")
    knots = np.unique(np.clip(wanted, ordered[DONORS_PAST_KNOT], ordered[-1 - DONORS_PAST_KNOT]))
    return np.asarray(knots[(knots > ordered[0]) & (knots < ordered[-1])])
