"""A source table and a target table, as the donors and recipients of `onto`."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any, Literal, TypedDict

import numpy as np
import polars as pl

from nnquery import _limits
from nnquery._answers import bare_plan, weigh_donors
from nnquery._answers.weights import DonorWeights
from nnquery._arrays import Floats, effective_rows
from nnquery._errors import InputError, listing, suggest
from nnquery._findings import Finding
from nnquery._findings.shift import FewEffectiveRows, warn_of
from nnquery._planning.options import COLUMN_OPTIONS, Scale, read_onto_options
from nnquery._polars.two_tables import TwoTables, two_tables
from nnquery._thresholds import FEW_EFFECTIVE_DONORS, PREDICTION_K
from nnquery.shift._columns import keys_of, named, paired_names, usable
from nnquery.shift._predictions import PREDICTION, predictions
from nnquery.shift._segments import Segments
from nnquery.shift._tables import Features

Columns = str | int | Sequence[str | int]


class MatchOptions(TypedDict, total=False):
    """The keyword options that every function of `shift` takes."""

    on: Columns | None
    exact: Columns | None
    k: int
    weight: str | int | None
    scale: Scale
    max_distance: float | None
    unmatched: Literal["raise", "drop"]
    debias: bool


OPTIONS = tuple(MatchOptions.__annotations__)


def check_options(options: Mapping[str, object]) -> None:
    """Refuse what is wrong whatever the tables, before a search turns it into NaN scores."""
    for name in options:
        if name not in OPTIONS:
            raise InputError(f"There is no option {name!r}. {suggest(name, OPTIONS)}")
    if options.get("unmatched", "raise") not in ("raise", "drop"):
        raise InputError(f'`unmatched` must be "raise" or "drop", not {options["unmatched"]!r}.')
    others = {name: value for name, value in options.items() if name not in COLUMN_OPTIONS}
    read_onto_options({**others, "on": "any"}, ["any"], ["any"])


class NothingMatched(InputError):
    """No target row has a source row."""


class Pairing:
    """The columns of two tables that are matched, and how.

    Args:
        model: the one that is scored, if any.
        by: what divides the target into groups.

    Attributes:
        findings: what the user must be told of the tables.
        keys: the target's columns that `by` gives, or None.
        segments: those that are not in `exact`, and that rows may borrow within.
        outcome: a name that no matched column has.
    """

    def __init__(
        self,
        source: Features,
        target: Features,
        options: Mapping[str, object],
        *,
        model: Any = None,
        by: object = None,
    ) -> None:
        check_options(options)
        is_learned, given = options.get("scale") == "learned", dict(options)
        if is_learned and model is None:
            raise InputError(
                'scale="learned" learns from a fitted model\'s loss, so it serves '
                "`estimate_score`, `make_scorer` and `cross_val_score` alone. Use another scale."
            )
        self.source_name = source.what
        ours, theirs, self.findings = paired_names(source, target)
        on, exact, weight = (
            named(name, options.get(name), ours, source) for name in COLUMN_OPTIONS
        )
        self.keys = None if by is None else keys_of(by, theirs, target)
        # Labels that were derived from a column may have kept its name.
        columns = [
            key
            for key in self.keys or ()
            if key.name in theirs and key.equals(target.column(theirs.index(key.name)))
        ]
        self._unasked: set[str] = set()
        if options.get("on") is None or ("*" in on and "*" not in ours):
            every = [name for name in ours if name not in (*exact, *weight)]
            self._unasked = set(every) - {*on, *source.taken_by(model)}
            every = usable(every, ours, source) if "*" in on else every
            added = [name for name in on if name != "*"] + [PREDICTION] * is_learned
            on = list(dict.fromkeys([*every, *added]))
        loose = [key for key in columns if key.name not in exact]
        self.segments = Segments(loose, ours, source, () if is_learned else on)
        predicts = model is not None and PREDICTION in on and PREDICTION not in ours
        on = [name for name in on if not (predicts and name == PREDICTION)]
        if not is_learned:
            _limits.check_limit(len(on), _limits.COVARIATES, "covariates", "Choose some with `on`.")
        for table, names in ((source, ours), (target, theirs)):
            if absent := [name for name in (*on, *exact) if name not in names]:
                raise InputError(
                    f"{table.what} has no column {listing(map(repr, absent))}, and both tables "
                    f"need each matched column. Choose those with `on`. {suggest(absent[0], names)}"
                )
        used = dict.fromkeys((*on, *exact, *weight, *self.segments.names))
        frames = [_read(source, ours, used), _read(target, theirs, used)]
        self._predicted: list[str] = []
        if predicts:
            predicted = predictions(model, source, target, weight)
            frames = [
                pl.DataFrame([*frame, *more]) for frame, more in zip(frames, predicted, strict=True)
            ]
            if not on and not is_learned:
                given.setdefault("k", PREDICTION_K)
            self._predicted = predicted[0].columns
            on += self._predicted
        self._donors, self.recipients = frames
        self.outcome = "loss"
        while self.outcome in (*self._donors.columns, *self.recipients.columns):
            self.outcome += "_"
        self._given: dict[str, Any] = {"unmatched": "raise", **given}
        self._given |= {"on": on, "exact": exact, "weight": weight}
        self.options = self.tables(self.recipients, None).options

    def within(self, segments: Sequence[str], later: Sequence[str]) -> "Pairing":
        """The same pairing, in which rows borrow only where they are equal in some keys.

        Args:
            later: the keys of a period that follows the source's. It would be near only the last
                rows, for no good reason, so those are matched on only if they were asked for.
        """
        other, given, idle = copy(self), self._given, self._unasked.intersection(later)
        on = [name for name in given["on"] if name not in idle] or given["on"]
        on = [name for name in on if name not in segments]
        other._given = given | {"on": on, "exact": [*given["exact"], *segments]}
        other.options = other.tables(self.recipients, None).options
        return other

    def is_on_prediction(self, columns: Iterable[str]) -> bool:
        """Whether some columns hold only the prediction, in which rows tie without being copies."""
        return set(columns) <= set(self._predicted)

    def tables(self, recipients: pl.DataFrame, outcome: Floats | None) -> TwoTables:
        """The source rows, with an outcome if they are given one, and some of the target's."""
        added = [] if outcome is None else [pl.Series(self.outcome, outcome)]
        # Any other key would pass for a missing column, in a group where it is null.
        used = {name for option in COLUMN_OPTIONS for name in self._given[option]}
        donors = pl.DataFrame({each.name: each for each in self._donors if each.name in used})
        return two_tables(donors.hstack(added), recipients, self._given)

    def counts(self) -> tuple[Floats, list[Finding]]:
        """How many target rows each source row carries, by a match that is not kept."""
        table = self.tables(self.recipients, None).table()
        return self.counts_in(weigh_donors(bare_plan(self.options), table))

    def pilot_counts(self, recipients: pl.DataFrame) -> Floats:
        """Those of a quick match: on the prediction, if that is among the matched columns."""
        on = self._predicted or self._given["on"]
        quick = {"on": on, "scale": "standard", "k": PREDICTION_K, "max_distance": None}
        tables = two_tables(self._donors, recipients, self._given | quick | {"debias": False})
        return self.counts_in(weigh_donors(bare_plan(tables.options), tables.table()))[0]

    def counts_in(self, found: DonorWeights) -> tuple[Floats, list[Finding]]:
        """The same, given the donors' weights."""
        counts = np.zeros(self._donors.height)
        counts[found.rows] = found.weights
        if not counts.sum() > 0:
            raise NothingMatched(
                f"No row of X_target has both a match in {self.source_name} and a weight above 0. "
                "Raise `max_distance`, or match exactly on fewer columns."
            )
        # Raking's weights are positive, but rounding can leave the least of them just below 0.
        return np.maximum(counts, 0), list(found.findings)

    def judge_size(self, weights: Floats) -> list[Finding]:
        """A finding, if the weights rest on few rows."""
        size = effective_rows(weights)
        return [FewEffectiveRows(self.source_name, size)] if size < FEW_EFFECTIVE_DONORS else []

    def warn(self, findings: Iterable[Finding]) -> None:
        """Give the findings about the tables, and these, as warnings."""
        warn_of([*self.findings, *findings], self.source_name)


def _read(table: Features, names: list[str], used: Iterable[str]) -> pl.DataFrame:
    present = [name for name in used if name in names]
    return table.read([names.index(name) for name in present], present)
