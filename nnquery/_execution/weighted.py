"""The weighted table: each cell's weight on the donors' rows, and the aggregates over it."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery import _limits
from nnquery._aggregates.distribution import Distribution
from nnquery._aggregates.families import is_correctable, summarise
from nnquery._aggregates.moments import Moments, arguments_of, powers_of
from nnquery._aggregates.summary import Moves, Sample, Summary, as_floats
from nnquery._arrays import Bools, Floats, Ints, Members, renumber, sum_rows_by
from nnquery._execution.cells import Cells
from nnquery._execution.correction import Correction, Projection
from nnquery._execution.flows import Flows
from nnquery._execution.groups import Groups
from nnquery._execution.lending import Lent, read_call
from nnquery._execution.linking import Block, Borrowing
from nnquery._planning.plan import PlannedCall

# Up to this many pairs of a group and a donor, a correction is written out pair by pair.
EXPLICIT_PAIRS = 2_000_000


class Entries(NamedTuple):
    """Weight that cells give to rows of `Lent`, or to parcels of them. None is all ones."""

    cell: Ints
    row: Ints
    weight: Floats | None
    headcount: Floats | None

    def where(self, kept: Bools) -> "Entries":
        """Some of the entries."""
        if kept.all():
            return self
        weight = None if self.weight is None else self.weight[kept]
        count = (
            weight
            if self.headcount is self.weight or self.headcount is None
            else self.headcount[kept]
        )
        return Entries(
            self.cell[kept], self.row[kept], weight, None if self.headcount is None else count
        )


class Parcels(NamedTuple):
    """The rows of each pool that have one borrowed key, summarised once for all who use them.

    Attributes:
        rows: with `parcel` and `part`, a row of `Lent` and its share of its pool. None
            stands for every row, each counted once; the entries then hold the shares.
        key: each parcel's borrowed key.
        entries: the flows to the parcels.
    """

    rows: Ints | None
    parcel: Ints
    part: Floats | None
    size: int
    key: Ints | None
    entries: Entries


def reach(lent: Lent, borrowing: Borrowing) -> Iterator[tuple[Ints, Ints | None]]:
    """The pairs of a cell and a borrowed key that a match gives weight to, under the filters."""
    direct = [_own_entries(lent, borrowing)]
    for block, tally in borrowing.blocks:
        if block.matcher.pools.site_of is None:
            direct.append(_entries(lent, block, tally.flows))
        else:
            parcels = _parcels(lent, block, tally.flows, lent.passes)
            yield parcels.entries.cell, _at(parcels.key, parcels.entries.row)
    for entries in direct:
        kept = entries.where(lent.passes[entries.row])
        yield kept.cell, _at(lent.key_of, kept.row)


class WeightedTable:
    """One match's weights, with the corrections for one output's rows if `debias` is on."""

    def __init__(
        self,
        borrowing: Borrowing,
        corrections: Sequence[Correction],
        cells: Cells,
        lent: Lent,
        groups: Groups,
    ) -> None:
        self.borrowing, self.corrections = borrowing, corrections
        self.cells, self.lent, self.groups = cells, lent, groups

    def summarise(self, call: PlannedCall, nested: Mapping[PlannedCall, pl.Series]) -> Summary:
        """An aggregate's summary for each group. `nested` has the values of those inside it."""
        cells, lent = self.cells.selected_by([call]), self.lent
        corrections = self.corrections if is_correctable(call.call) else ()
        own = _own_entries(lent, self.borrowing)
        direct = [own.where(cells[own.cell])]
        flows = [(block, tally.flows.within(cells)) for block, tally in self.borrowing.blocks]
        if call.blends:
            direct += [_entries(lent, *pair) for pair in flows]
            direct += [self._corrective_entries(c, cells) for c in corrections]
            return reduce(operator.add, (self._blended(call, part, nested) for part in direct))
        counts, values = lent.read(call)
        parts = []
        for block, block_flows in flows:
            if block.matcher.pools.site_of is None:
                direct.append(_entries(lent, block, block_flows))
            else:
                parts.append(self._pooled(call, _parcels(lent, block, block_flows, counts), values))
        direct = [part for part in direct if len(part.cell)] or direct[: not parts]
        parts += [self._direct(call, part, counts, values) for part in direct]
        summary = reduce(operator.add, parts)
        for correction in corrections:
            summary = self._corrected(summary, call, correction, cells, counts, values)
        return summary

    def is_raked(self, call: PlannedCall) -> bool:
        """Whether an aggregate has the raked weights whole, of which none is negative."""
        selected = self.cells.selected_by([call])
        return self.groups.own_size == self.lent.variants == 1 and all(
            c.converged and selected[c.imbalance.flows.cell].all() for c in self.corrections
        )

    def projection(
        self, correction: Correction, counts: Bools, values: Sequence[Floats], label_of_key: Ints
    ) -> Projection:
        """A correction's totals over the rows that count, by variant and then by key's label."""
        lent, labels = self.lent, len(label_of_key)
        variant, donor = np.divmod(
            np.arange(lent.variants * len(correction.donors)), len(correction.donors)
        )
        rows = variant * lent.donors + correction.block.rows_of(correction.donors)[donor]
        kept = counts[rows]
        rows = rows[kept]
        label = variant[kept] * labels + (
            0 if lent.key_of is None else label_of_key[lent.key_of[rows]]
        )
        return Projection(
            correction, donor[kept], label, lent.variants * labels, [v[rows] for v in values]
        )

    def _located(self, entries: Entries, key_of: Ints | None) -> tuple[Ints, Entries]:
        """The entries' groups. A correction's entries for a group with no other weight are lost."""
        group = self.groups.find(entries.cell, _at(key_of, entries.row))
        if group.min(initial=0) >= 0:
            return group, entries
        return group[group >= 0], entries.where(group >= 0)

    def _direct(
        self, call: PlannedCall, entries: Entries, counts: Bools, values: list[pl.Series]
    ) -> Summary:
        counted = entries if counts.all() else entries.where(counts[entries.row])
        group, (_, rows, weight, count) = self._located(counted, self.lent.key_of)
        sample = Sample(group, [series[rows] for series in values], weight, count)
        return summarise(call.call, sample, self.groups.size)

    def _pooled(self, call: PlannedCall, parcels: Parcels, values: list[pl.Series]) -> Summary:
        gathered = values if parcels.rows is None else [v.gather(parcels.rows) for v in values]
        sample = Sample(parcels.parcel, gathered, parcels.part, parcels.part)
        group, (_, parcel, weight, count) = self._located(parcels.entries, parcels.key)
        summary = summarise(call.call, sample, parcels.size)
        return summary.regroup(Moves(parcel, group, weight, count), self.groups.size)

    def _blended(
        self, call: PlannedCall, entries: Entries, nested: Mapping[PlannedCall, pl.Series]
    ) -> Summary:
        group, entries = self._located(
            entries.where(self.lent.passes[entries.row]), self.lent.key_of
        )
        counts, values = read_call(
            call,
            len(group),
            lambda field: self.lent.column(field).gather(entries.row),
            lambda inner: nested[inner].gather(group),
        )
        _, _, weight, count = entries.where(counts)
        sample = Sample(group[counts], [series.filter(counts) for series in values], weight, count)
        return summarise(call.call, sample, self.groups.size)

    def _coefficients(self, correction: Correction, cells: Bools) -> Floats:
        """A correction's coefficients, indexed by variant and by own keys."""
        owns, variants = self.groups.own_size, self.lent.variants
        codes = self.lent.variant_of_cell * owns + self.groups.own_of_cell
        totals = sum_rows_by(codes[cells], correction.coefficients[cells], variants * owns)
        return totals.reshape(variants, owns, correction.width)

    def _corrective_entries(self, correction: Correction, cells: Bools) -> Entries:
        chosen = np.flatnonzero(cells & correction.block.cells)
        variant, own = self.lent.variant_of_cell[chosen], self.groups.own_of_cell[chosen]
        _, examples = np.unique(variant * self.groups.own_size + own, return_index=True)
        _limits.check_limit(
            len(examples) * len(correction.donors),
            _limits.WEIGHTED_ROWS,
            "rows in the weighted table",
            "With `debias`, nesting needs one for each group and donor. Use fewer groups.",
        )
        coefficients = self._coefficients(correction, cells)[variant[examples], own[examples]]
        cell = np.repeat(chosen[examples], len(correction.donors))
        donor = np.tile(correction.block.rows_of(correction.donors), len(examples))
        weight = correction.additions(coefficients).ravel()
        return Entries(cell, self.lent.rows(cell, donor), weight, np.zeros(len(cell)))

    def _corrected(
        self,
        summary: Summary,
        call: PlannedCall,
        correction: Correction,
        cells: Bools,
        counts: Bools,
        values: list[pl.Series],
    ) -> Summary:
        groups = self.groups
        keys = np.arange(groups.key_size)
        by_variant = list(enumerate(self._coefficients(correction, cells)[:, groups.own]))
        if isinstance(summary, Moments):
            projection = self.projection(correction, counts, arguments_of(call.call, values), keys)
            for variant, coefficients in by_variant:
                labels = variant * len(keys) + groups.key
                totals = projection.powers(labels, powers_of(call.call), summary.centres)
                summary = summary.corrected({p: _dots(t, coefficients) for p, t in totals.items()})
            return summary
        if groups.own_size * len(correction.donors) <= EXPLICIT_PAIRS:
            return summary + self._direct(
                call, self._corrective_entries(correction, cells), counts, values
            )
        # Too many pairs: correct each group's distribution only at the values that it borrows.
        assert isinstance(summary, Distribution)
        steps = summary.steps
        group = steps["group"].to_numpy()
        is_last = np.diff(group, append=-1) != 0
        limits = np.where(is_last, np.inf, as_floats(call.call, steps["value"]))
        projection = self.projection(correction, counts, [as_floats(call.call, values[0])], keys)
        running = np.zeros(len(group))
        for variant, coefficients in by_variant:
            below = projection.up_to(variant * len(keys) + groups.key[group], limits)
            running += _dots(below, coefficients[group])
        added = running - np.where(np.roll(is_last, 1), 0, np.roll(running, 1))
        entries = steps.drop("share").with_columns(pl.col("weight") + pl.Series(added))
        return replace(summary, entries=entries)


def _dots(left: Floats, right: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", left, right))


def _at(codes: Ints | None, rows: Ints) -> Ints | None:
    return None if codes is None else codes[rows]


def _own_entries(lent: Lent, borrowing: Borrowing) -> Entries:
    rows = lent.rows(borrowing.own_cells, borrowing.own_donors)
    return Entries(borrowing.own_cells, rows, borrowing.own_weights, None)


def _entries(lent: Lent, block: Block, flows: Flows) -> Entries:
    """An entry for each flow and each donor in its pool."""
    pools = block.matcher.pools
    if pools.site_of is None:
        rows = lent.rows(flows.cell, block.rows_of(flows.pool))
        return Entries(flows.cell, rows, flows.weight, flows.headcount)
    flows = flows.merged()
    flow, donor, part = pools.expand(flows.pool)
    rows = lent.rows(flows.cell[flow], block.rows_of(donor))
    return Entries(flows.cell[flow], rows, flows.weight[flow] * part, flows.headcount[flow] * part)


def _parcels(lent: Lent, block: Block, flows: Flows, counts: Bools) -> Parcels:
    pools = block.matcher.pools
    assert pools.site_of is not None
    is_plain = lent.variants == 1 and lent.key_of is None and block.donors is None
    if is_plain and pools.masses is None and counts.all():
        sizes = pools.sizes[flows.pool]
        entries = Entries(flows.cell, flows.pool, flows.weight / sizes, flows.headcount / sizes)
        return Parcels(None, pools.site_of, None, pools.sites, None, entries)
    # A source is a pool in one variant.
    wanted = lent.variant_of_cell[flows.cell] * pools.count + flows.pool
    sources = lent.variants * pools.count
    is_wanted = np.zeros(sources, dtype=np.bool_)
    is_wanted[wanted] = True
    pieces = []
    for variant, kind in np.ndindex(lent.variants, pools.kinds):
        first = variant * pools.count + kind * pools.sites
        donors = np.flatnonzero(is_wanted[first:][pools.site_of])
        rows = block.rows_of(donors) + variant * lent.donors
        if not counts.all():
            donors, rows = donors[counts[rows]], rows[counts[rows]]
        pieces.append((rows, pools.site_of[donors] + first, pools.part_of(donors, kind)))
    rows, source, part = (
        pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
    )
    if lent.key_of is None and counts.all():
        entries = Entries(flows.cell, wanted, flows.weight, flows.headcount)
        return Parcels(rows, source, part, sources, None, entries)
    keys = max(lent.keys.size, 1)
    key = 0 if lent.key_of is None else lent.key_of[rows]
    codes, parcel = renumber(source * keys + key, sources * keys)
    members = Members(codes // keys, sources)
    _limits.check_limit(
        int(members.sizes[wanted].sum()),
        _limits.WEIGHTED_ROWS,
        "rows in the weighted table",
        "The borrowed key has many values among tied donors. Round it, or use fewer groups.",
    )
    flow, used = members.of(wanted)
    entries = Entries(flows.cell[flow], used, flows.weight[flow], flows.headcount[flow])
    return Parcels(
        rows, parcel, part, len(codes), None if lent.key_of is None else codes % keys, entries
    )
