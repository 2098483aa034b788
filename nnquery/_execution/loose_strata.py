"""Keeps a learned match close in a query's filters, keys and factors, as a score alone does not.

Each is a stratum if every recipient would still have k donors. If not, it joins the distance with
its covariates.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery._arrays import Bools, sum_by
from nnquery._distinct import Distinct, factorize, look_up
from nnquery._execution.cells import Cells
from nnquery._execution.learned_levels import is_in_bands
from nnquery._learning.residuals import further_explained
from nnquery._matching.axes import LevelAxis, level_axes
from nnquery._matching.learned.axes import Learned
from nnquery._matching.learned.fitting import Donors
from nnquery._matching.profiles import LevelProfile
from nnquery._planning.plan import Field, Plan, PlannedMatch, scan_name
from nnquery._planning.query import Term
from nnquery._remembering import Remembering
from nnquery._table.batches import Batch, Batches, keep_rows
from nnquery._table.columns import nan_as_null
from nnquery._thresholds import AMPLE_STRATUM


class Kept(NamedTuple):
    """The `strata` that hold; and the covariates and the expressions' `axes` in the distance."""

    strata: list[Field]
    close: tuple[str, ...]
    axes: Sequence[LevelAxis] = ()


class LooseStrata(Remembering):
    """Those of one match. `donors` gives all of that match's."""

    def __init__(
        self, plan: Plan, match: PlannedMatch, cells: Cells, batches: Batches, donors: Donors
    ) -> None:
        super().__init__()
        self._plan, self._match, self._cells = plan, match, cells
        self._batches, self._donors = batches, donors

    def kept(self, needed: Bools, learned: Learned, donors: Donors) -> Kept:
        """For the recipients in some cells, given their scores and the `donors` of those."""
        match, on = self._match, self._plan.options.on
        loose = [field for field, _ in match.loose_strata]
        idle = [field for field in match.factors if not self._tells(field, learned, donors())]
        count = self.remember(needed.tobytes(), partial(self._count, needed))
        count = min([count, *map(loose.index, idle)])
        wanted = match.close.union(*(names for _, names in match.loose_strata[count:]))
        close = tuple(name for name in on if name in wanted and name not in learned.absent)
        axes: list[LevelAxis] = []
        # Rows that are near in a time are not near in its hour, or its weekday.
        for field in (f for f in loose[count:] if isinstance(f.source, Term) and f not in idle):
            # That no donor lacks a covariate is no news to rows that do without it.
            asking = field, field.reads_with_guards.isdisjoint(learned.absent)
            axes += self.remember(asking, partial(self._axes_of, *asking))
        return Kept(match.firm_strata(count), close, axes)

    def _tells(self, factor: Field, learned: Learned, donors: pl.DataFrame) -> bool:
        """Whether a factor may tell what the scores do not. If not, its strata only thin donors."""
        values, codes = factorize(nan_as_null(donors[self._plan.names[factor]]))
        if self._values_of(factor).count() > values.count():
            return True  # The donors cannot show it for a value that they lack.
        # It may change only a slope, which the residuals' means miss. Large strata cost little.
        if np.bincount(codes).min() >= AMPLE_STRATUM:
            return True
        pairs = ((codes[each.fitted], each.score.residuals) for each in learned.predictions)
        return any(further_explained(*pair, 1, len(values)) > 0 for pair in pairs)

    def _values_of(self, field: Field) -> pl.Series:
        """The distinct ones in the whole table."""
        task = partial(_values, self._plan.names[field])
        found = self.remember(field, partial(self._batches.total, task, _merged, "reading"))
        return factorize(found.to_series())[0]

    def _axes_of(self, field: Field, even_if_constant: bool) -> list[LevelAxis]:
        """An expression's values as levels. The donors alone scale it, as new rows must not."""
        column = self._plan.names[field]
        donors = self._donors()
        read, *others = (donors[scan_name(name)] for name in field.reads)
        if is_constant := donors[column].n_unique() < 2:
            if not even_if_constant:
                return []
        # A number keeps its bands close. Not so a time: each day has its own weather and events.
        elif not others and read.dtype.is_numeric() and is_in_bands(donors[column], read):
            return []
        values = self._values_of(field)
        rows = sum_by(look_up(donors[column], values), None, len(values))
        rows += is_constant  # It then parts no donors, but shows the recipients that have none.
        name = " where ".join([field.text, *(guard.text for guard in field.guards)])
        axes = level_axes(name, column, LevelProfile(values, rows, rows))
        return [replace(axis, is_of_query=True) for axis in axes]

    def _count(self, needed: Bools) -> int:
        """How many of the loose strata, from the first, leave every recipient enough donors."""
        match = self._match
        if not match.loose_strata:
            return 0
        task = partial(
            _recipients_strata, self._plan.strata_names(match.strata), self._cells, needed
        )
        wanted = self._batches.total(task, _merged, "reading")
        donors = self._donors()

        def sizes(kept: int) -> np.ndarray:
            if not (names := self._plan.strata_names(match.firm_strata(kept))):
                return np.full(wanted.height, donors.height)
            strata = Distinct([nan_as_null(donors[name]) for name in names], donors.height)
            stratum = strata.find([wanted[name] for name in names], wanted.height)
            return np.append(np.bincount(strata.take_codes()), 0)[stratum]

        enough = np.minimum(sizes(0), self._plan.options.k)
        counts = range(len(match.loose_strata))
        return next((n for n in counts if (sizes(n + 1) < enough).any()), len(counts))


def _merged(ours: pl.DataFrame, theirs: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([ours, theirs]).unique()


def _values(column: str, batch: Batch) -> pl.DataFrame:
    return batch.frame[[column]].unique()


def _recipients_strata(names: list[str], cells: Cells, needed: Bools, batch: Batch) -> pl.DataFrame:
    rows = keep_rows(batch.covered[names], needed[cells.of(batch)])
    return pl.DataFrame([nan_as_null(column) for column in rows]).unique()
