"""A source table and a target table, as the donors and recipients of `onto`."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, Literal, TypedDict

import numpy as np
import polars as pl

from nnquery import _limits
from nnquery._answers import bare_plan, execute, weigh_donors
from nnquery._answers.fitting import fit_match
from nnquery._answers.weights import weights_in
from nnquery._arrays import Floats
from nnquery._errors import InputError, ReliabilityWarning, listing, suggest, warn
from nnquery._execution.run import KeptTable, Run
from nnquery._execution.shard import Shard
from nnquery._findings import Findings, by_category
from nnquery._findings.shift import FewEffectiveRows, PairedByPosition, PoorOverlap
from nnquery._inference import reliability
from nnquery._planning.options import COLUMN_OPTIONS, Intervals, Scale, read_onto_options
from nnquery._polars.scope import Scope
from nnquery._polars.sources import marker_name
from nnquery._polars.steps import Steps
from nnquery._polars.two_tables import two_tables
from nnquery.shift._tables import Features

Columns = str | int | Sequence[str | int]
# Raking leaves weights this far below 0 where it means 0.
_ROUNDING = 1e-9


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


class Pairing:
    """The columns of two tables that are matched, and how.

    Attributes:
        findings: what the user must be told. Each method adds to it.
    """

    def __init__(self, source: Features, target: Features, options: Mapping[str, object]) -> None:
        check_options(options)
        self.findings = Findings()
        self._source_name = source.what
        ours, theirs = self._column_names(source, target)
        on, exact, weight = (_named(name, options, ours, source) for name in COLUMN_OPTIONS)
        if options.get("on") is None:
            on = [name for name in ours if name not in (*exact, *weight)]
        _limits.check_limit(len(on), _limits.COVARIATES, "covariates", "Choose some with `on`.")
        for table, names in ((source, ours), (target, theirs)):
            if absent := [name for name in (*on, *exact) if name not in names]:
                raise InputError(
                    f"{table.what} has no column {listing(map(repr, absent))}, and both tables "
                    f"need each matched column. Choose those with `on`. {suggest(absent[0], names)}"
                )
        used = dict.fromkeys((*on, *exact, *weight))
        self._donors, self._recipients = _read(source, ours, used), _read(target, theirs, used)
        self._given = {"unmatched": "raise", **options, "on": on, "exact": exact, "weight": weight}
        self._tables = two_tables(self._donors, self._recipients, self._given)
        self.options = self._tables.options

    @cached_property
    def _fitted(self) -> tuple[Run, Shard]:
        return fit_match(bare_plan(self.options), self._tables.table(), is_detailed=True)

    def counts(self, *, is_kept: bool = False) -> Floats:
        """How many target rows each source row carries. A kept match serves the other methods."""
        if is_kept:
            found = weights_in(*self._fitted)
        else:
            found = weigh_donors(bare_plan(self.options), self._tables.table())
        self.findings.extend(found.findings)
        counts = np.zeros(self._donors.height)
        counts[found.rows] = found.weights
        if not counts.sum() > 0:
            raise InputError(
                f"No row of X_target has both a match in {self._source_name} and a weight above 0. "
                "Raise `max_distance`, or match exactly on fewer columns."
            )
        counts[(counts < 0) & (counts > -_ROUNDING * counts.mean())] = 0
        return counts

    def judge_size(self, weights: Floats) -> None:
        """Add a finding if the weights rest on few rows."""
        if (size := effective_size(weights)) < reliability.LEAST_EFFECTIVE_DONORS:
            self.findings.add(FewEffectiveRows(self._source_name, size))

    def judge_crowding(self) -> None:
        """Add a finding if the target crowds where the source is scarce, as intervals judge it."""
        _, shard = self._fitted
        (block,), (totals,) = shard.blocks, shard.totals
        pairs, expected = reliability.crowding(block, totals.flows, totals.flows, 1)
        limit = reliability.MOST_RENYI_DEBIASED if self.options.debias else reliability.MOST_RENYI
        if reliability.crowding_beyond_chance(pairs, expected)[0] >= limit:
            self.findings.add(PoorOverlap(self._source_name, float(pairs[0] / expected[0])))

    def interval(self, name: str, losses: Floats, intervals: Intervals) -> list[float]:
        """The standard error and the bounds of the mean loss over the target. NaN if none."""
        column = marker_name([*self._donors.columns, *self._recipients.columns]) + "_loss"
        donors = self._donors.with_columns(pl.Series(column, losses))
        tables = two_tables(donors, self._recipients, self._given)
        steps = Steps(tables, Scope(tables.schema), intervals=intervals)
        steps = steps.aggregate([pl.col(column).mean().alias(name)])
        table = KeptTable(tables.table(), self._fitted[0].fitted)
        result = execute(steps.plan(steps.read_outputs()), table)
        self.findings.extend(by_category(result.findings).get(ReliabilityWarning, ()))
        (mean,) = result.outputs
        return [float(s.to_numpy()[0]) for s in (mean.se, mean.low, mean.high) if s is not None]

    def warn(self) -> None:
        """Give the findings as warnings, with a key to the core's words."""
        key = (
            f"The donors are the rows of {self._source_name}, and the recipients those of X_target."
        )
        for category, findings in by_category(self.findings).items():
            is_of_core = any(type(each).__module__ != PoorOverlap.__module__ for each in findings)
            warn([*findings, *[key] * is_of_core], category)

    def _column_names(self, source: Features, target: Features) -> tuple[list[str], list[str]]:
        """What to call each table's columns. Unless both have names, they pair by position."""
        if source.is_named and target.is_named:
            return source.names, target.names
        _check_order(source, target)
        if source.names == target.names:
            return source.names, target.names
        if len(source.names) != len(target.names):
            raise InputError(
                f"{source.what} has {len(source.names)} columns and X_target has "
                f"{len(target.names)}. Give both the same columns, or give both column names."
            )
        named, bare = (source, target) if source.is_named else (target, source)
        if len(named.names) > 1:
            self.findings.add(PairedByPosition(named.what, bare.what))
        return named.names, named.names


def effective_size(weights: Floats) -> float:
    """Kish's: the number of equally weighted rows whose mean would be as precise."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def _check_order(source: Features, target: Features) -> None:
    """Refuse to pair by position where the labels show that the columns have been reordered."""
    if source.labels != target.labels and set(source.labels) == set(target.labels):
        raise InputError(
            f"{source.what} and X_target have the same columns in different orders, and labels "
            "that are not all strings are paired by position. Give both one order, or string names."
        )


def _named(
    option: str, options: Mapping[str, Any], names: list[str], source: Features
) -> list[str]:
    """An option's names and positions, as names."""
    if (given := options.get(option)) is None:
        return []
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    # Codes or whole weights, one for each row, would pass for positions.
    if len(items) == source.rows > len(names):
        raise InputError(
            f"`{option}` takes columns, not a value for each row. Add the values to the table as a "
            "column, and give its name or position."
        )
    chosen = []
    for item in items:
        is_position = isinstance(item, Integral) and not isinstance(item, bool)
        if is_position and item in source.labels and source.labels.index(item) != item:
            raise InputError(
                f"In `{option}`, {item} could be a position, or the label of another column of "
                f"{source.what}. Give the columns string names."
            )
        if is_position and int(item) in range(-len(names), len(names)):
            item = names[int(item)]
        if not isinstance(item, str):
            raise InputError(
                f"A column is given by its name, or by its position from 0 to {len(names) - 1}, "
                f"not by {item!r}."
            )
        chosen.append(str(item))
    return chosen


def _read(table: Features, names: list[str], used: Iterable[str]) -> pl.DataFrame:
    present = [name for name in used if name in names]
    return table.read([names.index(name) for name in present], present)
