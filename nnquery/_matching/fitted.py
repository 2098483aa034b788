"""A fitted match: a table's metrics, the indexes of its donors, and the links of its recipients.

It knows no query. What a query adds reaches it as plain rows and columns of strata.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

import numpy as np
import polars as pl

from nnquery._findings import Finding
from nnquery._matching.axes import Axes, LevelAxis, Points
from nnquery._matching.learned.axes import Learned, LearnedAxes
from nnquery._matching.learned.fitting import Donors, Question
from nnquery._matching.matcher import Links, Matcher
from nnquery._matching.metric import Metric, ScaledMetric
from nnquery._matching.new_rows import axes_for_new_rows, metric_for_new_rows
from nnquery._matching.scaling import Scaling, TableProfile
from nnquery._planning.options import Options, Scale
from nnquery._table.batches import ROW, weights_of

T = TypeVar("T")

# How many results of each sort a kept match holds on to, beside those of the fit itself.
KEPT = 8
# One lock serves all matches, so that they can be pickled. It is held only to touch a dictionary.
_LOCK = threading.Lock()


class Cache:
    """The results that were used last. Those that `pin` finds there stay for good."""

    def __init__(self) -> None:
        self._pinned: dict[Hashable, Any] = {}
        self._recent: dict[Hashable, Any] = {}

    def __getstate__(self) -> dict[str, object]:
        with _LOCK:
            return {"_pinned": dict(self._pinned), "_recent": dict(self._recent)}

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        """A result, which is computed unless it is held."""
        with _LOCK:
            found = self._pinned.get(key) or self._recent.get(key)
        found = found or (compute(),)
        with _LOCK:
            if key not in self._pinned:
                found = self._recent[key] = self._recent.pop(key, found)
        return cast(T, found[0])

    def trim(self, most: int) -> None:
        """Forget all but the last few."""
        with _LOCK:
            self._recent = dict(list(self._recent.items())[-most:])

    def pin(self) -> None:
        """Hold on to all the results so far."""
        with _LOCK:
            self._pinned, self._recent = self._pinned | self._recent, {}


@dataclass(frozen=True)
class Indexer:
    """Builds the indexes of donors, and links recipients to them. A `cache` keeps both."""

    options: Options
    threads: int
    cache: Cache | None = None

    def index(
        self,
        metric: Metric,
        donors: pl.DataFrame,
        strata: Sequence[pl.Series],
        k: int,
        recipients: int,
    ) -> Matcher:
        """Some donors, ready to be searched by about so many recipients."""

        def build() -> Matcher:
            options = self.options
            return Matcher(
                metric,
                donors,
                strata,
                metric.axes.lending_weights(weights_of(options, donors)),
                k=k,
                max_distance=options.max_distance,
                expected_queries=recipients,
                threads=self.threads,
            )

        if self.cache is None:
            return build()
        return self.cache.get((metric, digest(donors, strata)), build)

    def links(
        self, matcher: Matcher, recipients: pl.DataFrame, strata: Sequence[pl.Series]
    ) -> tuple[Points, Links]:
        """Some recipients as points, and their links."""

        def search() -> tuple[Points, Links]:
            points = matcher.encode(recipients, strata)
            return points, matcher.link(points)

        if self.cache is None:
            return search()
        return self.cache.get((matcher, digest(recipients, strata)), search)


@dataclass(frozen=True)
class FittedMatch:
    """One table's encoding, with what has been indexed and linked under it.

    Attributes:
        findings: what is suspect in the table's columns.
        new_rows: the profile of the table in hand, if that is the fitted one with rows added.
    """

    scaling: Scaling
    indexer: Indexer
    findings: Sequence[Finding]
    new_rows: TableProfile | None = field(default=None)

    def with_new_rows(self, profile: TableProfile) -> "FittedMatch":
        """The match for a table that has the fitted rows first, and then others."""
        return replace(self, findings=profile.checked(), new_rows=profile)

    def metric(self, known: tuple[str, ...], on: tuple[str, ...], scale: Scale) -> Metric:
        """The distance on some covariates, for recipients that have some of the missing columns."""
        scaling = self.scaling.over(on, scale)
        if self.new_rows is None:
            return scaling.metric(known)
        assert self.indexer.cache is not None
        return metric_for_new_rows(scaling, self.new_rows, self.indexer.cache.get)

    def axes(self, on: tuple[str, ...]) -> Axes:
        """Those of some covariates, for a comparison that needs no distance."""
        scaling = self.scaling.over(on, "standard")
        axes = scaling.axes(())
        return axes if self.new_rows is None else axes_for_new_rows(scaling, axes, self.new_rows)

    def learned(self, question: Question, donors: Donors) -> Learned:
        """The scores for some recipients. Those of a query's levels are not kept for good."""
        learning, cache = self.scaling.learning, self.indexer.cache
        if cache is None or not question.levels:
            return learning.learned(question, donors)
        return cache.get(question, lambda: learning.learn(question, donors))

    def with_scores(self, learned: Learned, close: Metric, keys: Sequence[LevelAxis]) -> Metric:
        """The distance on some scores, the axes of a standard one, and some of a query's `keys`."""

        def build() -> Metric:
            axes = Axes(close.axes.numbers, (*close.axes.levels, *keys))
            return ScaledMetric(LearnedAxes.of(learned, axes), standardise=True)

        # One with keys is never found again, since an expression's values may have changed.
        cache = self.indexer.cache
        return build() if cache is None or keys else cache.get((learned, close), build)


def digest(rows: pl.DataFrame, strata: Sequence[pl.Series]) -> Hashable:
    """Tells some rows of one table, with their strata, from any others."""
    columns = [rows[ROW].cast(pl.Int64), *strata]
    frame = pl.DataFrame({str(position): column for position, column in enumerate(columns)})
    hashes = frame.hash_rows().to_numpy() if rows.height else np.zeros(0, dtype=np.uint64)
    return rows.height, int(hashes.sum()), tuple(map(str, frame.dtypes))
