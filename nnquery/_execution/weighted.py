"""The weighted table: each cell's weight on the donors' rows, and the aggregates over it."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery import _limits
from nnquery._aggregates.distribution import Distribution
from nnquery._aggregates.families import is_correctable, summarise
from nnquery._aggregates.moments import Moments, arguments_of, powers_of
from nnquery._aggregates.pooled_quantiles import regrouped
from nnquery._aggregates.summary import Moves, Sample, Summary, as_floats
from nnquery._aggregates.weighted_rows import WeightedRows
from nnquery._arrays import Bools, Floats, Ints, sum_rows_by
from nnquery._correction.regression import Correction, Projection, Regressors
from nnquery._execution.blocks import Block
from nnquery._execution.donor_values import read_part
from nnquery._execution.entries import (
    Entries,
    Parcels,
    codes_at,
    complete_entries,
    entries_of,
    parcels_of,
)
from nnquery._execution.groups import Groups
from nnquery._execution.shard import Shard
from nnquery._planning.plan import Part, PlannedCall, PlannedMatch

# Up to this many pairs of a group and a donor, a correction is written out pair by pair.
EXPLICIT_PAIRS = 2_000_000


class Weighting(NamedTuple):
    """Names an output's weighted table, so that each shard can make its part of it.

    Attributes:
        corrected: with `debias`, the cells whose recipients the weights are balanced for.
    """

    match: PlannedMatch
    groups: Groups
    corrected: Bools | None

    def on(self, shard: Shard) -> "WeightedTable":
        """One shard's part."""
        return WeightedTable(shard, self)


class WeightedTable:
    """One match's weights on a shard's donors."""

    def __init__(self, shard: Shard, weighting: Weighting) -> None:
        match, groups, corrected = weighting
        self.shard, self.match, self.cells, self.groups = shard, match, shard.cells, groups
        self.values, self.blocks = shard.values.numbered_as(groups.keys), shard.linked(match)
        self.corrections = {} if corrected is None else shard.corrections(match, corrected)

    def uncorrected(self) -> "WeightedTable":
        """The same table before `debias`, in which no weight is negative."""
        return Weighting(self.match, self.groups, None).on(self.shard)

    def summarise(self, part: Part, nested: Mapping[PlannedCall, pl.Series]) -> Summary:
        """A borrowed part's summary for each group. `nested` has the values of calls inside it."""
        cells, donor_values = self.cells.selected_by([part]), self.values
        factor = None if part.factor is None else self.shard.plan.factors.index(part.factor)
        corrections = self.corrections.items() if is_correctable(part.call) else ()
        complete = complete_entries(donor_values, self.shard, self.match, part.factor)
        direct = [complete.where(cells[complete.cell])]
        flows = [(block, t.flows.times(factor).within(cells)) for block, t in self.blocks]
        if part.blends:
            direct += [entries_of(donor_values, *pair) for pair in flows]
            direct += [self._corrective_entries(*pair, cells) for pair in corrections]
            return reduce(operator.add, (self._blended(part, each, nested) for each in direct))
        counts, values = donor_values.read(part)
        summaries = []
        for block, block_flows in flows:
            if block.matcher.pools.site_of is None:
                direct.append(entries_of(donor_values, block, block_flows))
            elif len(block_flows.cell):
                parcels = parcels_of(donor_values, block, block_flows, counts)
                summaries.append(self._pooled(part, parcels, values))
        direct = [each for each in direct if len(each.cell)] or direct[: not summaries]
        summaries += [self._direct(part, each, counts, values) for each in direct]
        summary = reduce(operator.add, summaries)
        for block, _ in corrections:
            summary = self._corrected(summary, part, block, factor, cells)
        return summary.by_donor() if isinstance(summary, WeightedRows) else summary

    def is_raked(self, part: Part) -> bool:
        """Whether a part has the raked weights whole, of which none is negative."""
        selected = self.cells.selected_by([part])
        return self.groups.own_size == self.values.variants == 1 and all(
            c.converged and selected[c.imbalance.flows.cell].all()
            for c in self.corrections.values()
        )

    def projection(
        self,
        block: Block,
        correction: Regressors,
        counts: Bools,
        values: Sequence[Floats],
        label_of_key: Ints,
        *,
        only_ranks: bool = False,
    ) -> Projection:
        """A correction's totals over the rows that count, by variant and then by key's label.

        A value that is not finite counts as the others' mean, or it would also spoil the groups
        that do not borrow it.
        """
        borrowed, labels = self.values, len(label_of_key)
        variant, donor = np.divmod(
            np.arange(borrowed.variants * len(correction.donors)), len(correction.donors)
        )
        rows = variant * borrowed.donors + block.rows_of(correction.donors)[donor]
        kept = counts[rows]
        rows = rows[kept]
        label = variant[kept] * labels + (
            0 if borrowed.key_of is None else label_of_key[borrowed.key_of[rows]]
        )
        read = [each[rows] if only_ranks else _finite(each[rows]) for each in values]
        return Projection(correction, donor[kept], label, borrowed.variants * labels, read)

    def _located(self, entries: Entries, key_of: Ints | None) -> tuple[Ints, Entries]:
        """The entries' groups. A correction's entries for a group with no other weight are lost."""
        group = self.groups.find(entries.cell, codes_at(key_of, entries.row))
        if group.min(initial=0) >= 0:
            return group, entries
        return group[group >= 0], entries.where(group >= 0)

    def _direct(
        self, part: Part, entries: Entries, counts: Bools, values: list[pl.Series]
    ) -> Summary:
        counted = entries if counts.all() else entries.where(counts[entries.row])
        group, (_, rows, weight, count) = self._located(counted, self.values.key_of)
        sample = Sample(group, [series[rows] for series in values], weight, count, rows)
        return summarise(part.call, sample, self.groups.size)

    def _pooled(self, part: Part, parcels: Parcels, values: list[pl.Series]) -> Summary:
        gathered = values if parcels.rows is None else [v.gather(parcels.rows) for v in values]
        sample = Sample(parcels.parcel, gathered, parcels.share, parcels.share, parcels.rows)
        group, (_, parcel, weight, count) = self._located(parcels.entries, parcels.key)
        summary = summarise(part.call, sample, parcels.size)
        moves, size = Moves(parcel, group, weight, count), self.groups.size
        return summary.regroup(moves, size) if self.corrections else regrouped(summary, moves, size)

    def _blended(
        self, part: Part, entries: Entries, nested: Mapping[PlannedCall, pl.Series]
    ) -> Summary:
        group, entries = self._located(
            entries.where(self.values.passes[entries.row]), self.values.key_of
        )
        counts, values = read_part(
            part,
            len(group),
            lambda field: self.values.column(field).gather(entries.row),
            lambda field: self.values.passing(field)[entries.row],
            lambda inner: nested[inner].gather(group),
        )
        _, _, weight, count = entries.where(counts)
        sample = Sample(group[counts], [series.filter(counts) for series in values], weight, count)
        return summarise(part.call, sample, self.groups.size)

    def _by_own_keys(self, coefficients: Floats, cells: Bools) -> Floats:
        """Some cells' coefficients of a correction, indexed by variant and by own keys."""
        owns, variants = self.groups.own_size, self.values.variants
        codes = self.values.variant_of_cell * owns + self.groups.own_of_cell
        totals = sum_rows_by(codes[cells], coefficients[cells], variants * owns)
        return totals.reshape(variants, owns, coefficients.shape[1])

    def _corrective_entries(self, block: Block, correction: Correction, cells: Bools) -> Entries:
        chosen = np.flatnonzero(cells & block.cells)
        variant, own = self.values.variant_of_cell[chosen], self.groups.own_of_cell[chosen]
        _, examples = np.unique(variant * self.groups.own_size + own, return_index=True)
        _limits.check_limit(
            len(examples) * len(correction.donors),
            _limits.WEIGHTED_ROWS,
            "rows in the weighted table",
            "With `debias`, this needs one for each group and donor. Use fewer groups.",
            bytes_each=65,
        )
        coefficients = self._by_own_keys(correction.coefficients, cells)
        cell = np.repeat(chosen[examples], len(correction.donors))
        donor = np.tile(block.rows_of(correction.donors), len(examples))
        weight = correction.additions(coefficients[variant[examples], own[examples]]).ravel()
        return Entries(cell, self.values.rows(cell, donor), weight, np.zeros(len(cell)))

    @np.errstate(invalid="ignore")  # An infinite value gives NaN, as it does in any other total.
    def _corrected(
        self, summary: Summary, part: Part, block: Block, factor: int | None, cells: Bools
    ) -> Summary:
        groups, correction = self.groups, self.corrections[block]
        keys, (counts, values) = np.arange(groups.key_size), self.values.read(part)
        by_own_keys = self._by_own_keys(correction.coefficients_under(factor), cells)
        by_variant = list(enumerate(by_own_keys[:, groups.own]))
        if isinstance(summary, Moments):
            projection = self.projection(
                block, correction, counts, arguments_of(part.call, values), keys
            )
            for variant, coefficients in by_variant:
                labels = variant * len(keys) + groups.key
                totals = projection.powers(labels, powers_of(part.call), summary.centres)
                summary = summary.corrected({p: _dots(t, coefficients) for p, t in totals.items()})
            return summary
        is_few = groups.own_size * len(correction.donors) <= EXPLICIT_PAIRS
        if is_few or not isinstance(summary, Distribution):
            entries = self._corrective_entries(block, correction, cells)
            return summary + self._direct(part, entries, counts, values)
        # Too many pairs: correct each group's distribution only at the values that it borrows.
        steps = summary.steps
        group = steps["group"].to_numpy()
        is_last = np.diff(group, append=-1) != 0
        limits = np.where(is_last, np.inf, as_floats(part.call, steps["value"]))
        projection = self.projection(
            block, correction, counts, [as_floats(part.call, values[0])], keys, only_ranks=True
        )
        running = np.zeros(len(group))
        for variant, coefficients in by_variant:
            below = projection.up_to(variant * len(keys) + groups.key[group], limits)
            running += _dots(below, coefficients[group])
        added = running - np.where(np.roll(is_last, 1), 0, np.roll(running, 1))
        moved = steps.drop("share").with_columns(pl.col("weight") + pl.Series(added))
        return replace(summary, entries=moved)


def _finite(values: Floats) -> Floats:
    if (is_finite := np.isfinite(values)).all() or not is_finite.any():
        return values
    return np.where(is_finite, values, values[is_finite].mean())


def _dots(left: Floats, right: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", left, right))
