"""Flows as entries of the weighted table: donor by donor, or summed over tied donors."""

from typing import NamedTuple

import numpy as np

from nnquery import _limits
from nnquery._arrays import Bools, Floats, Ints, Members, renumber, times
from nnquery._distinct import Distinct
from nnquery._execution.blocks import Block
from nnquery._execution.donor_values import DonorValues
from nnquery._execution.shard import Shard
from nnquery._matching.flows import Flows
from nnquery._planning.plan import Field, PlannedMatch


class Entries(NamedTuple):
    """Weight that cells give to rows of `DonorValues`, or to parcels of them. None is all ones."""

    cell: Ints
    row: Ints
    weight: Floats | None
    headcount: Floats | None

    def where(self, kept: Bools) -> "Entries":
        """Some of the entries."""
        if kept.all():
            return self
        weight = None if self.weight is None else self.weight[kept]
        count = self.headcount
        if count is not None:
            count = weight if count is self.weight else count[kept]
        return Entries(self.cell[kept], self.row[kept], weight, count)


class Parcels(NamedTuple):
    """The rows of each pool that have one borrowed key, summarised once for all who use them.

    Attributes:
        rows: with `parcel` and `share`, a row of `DonorValues` and its share of its pool. None
            stands for every row, each counted once; the entries then hold the shares.
        key: each parcel's borrowed key.
        entries: the flows to the parcels.
    """

    rows: Ints | None
    parcel: Ints
    share: Floats | None
    size: int
    key: Ints | None
    entries: Entries


def reach(keys: Distinct, shard: Shard) -> list[tuple[Ints, Ints | None]]:
    """The pairs of a cell and a borrowed key that a shard's matches give weight to, each once."""
    values, found = shard.values.numbered_as(keys), []
    direct = [complete_entries(values, shard, match) for match in shard.plan.matches]
    for block, totals in zip(shard.blocks, shard.totals, strict=True):
        if block.matcher.pools.site_of is None:
            direct.append(entries_of(values, block, totals.flows))
        else:
            parcels = parcels_of(values, block, totals.flows, values.passes)
            found.append((parcels.entries.cell, codes_at(parcels.key, parcels.entries.row)))
    for entries in direct:
        kept = entries.where(values.passes[entries.row])
        found.append((kept.cell, codes_at(values.key_of, kept.row)))
    width = max(keys.size, 1)
    codes = [cells * width + (0 if key is None else key) for cells, key in found]
    cell, key = np.divmod(renumber(np.concatenate(codes), shard.cells.size * width)[0], width)
    return [(cell, None if values.key_of is None else key)]


def codes_at(codes: Ints | None, rows: Ints) -> Ints | None:
    """Some rows' codes, if there are any."""
    return None if codes is None else codes[rows]


def complete_entries(
    borrowed: DonorValues, shard: Shard, match: PlannedMatch, factor: Field | None = None
) -> Entries:
    """An entry for each row that is read for itself."""
    donors, cells, weights = rows = shard.complete_rows(match)
    if factor is not None:
        weights = times(shard.factor(factor, rows), weights)
    return Entries(cells, borrowed.rows(cells, donors), weights, None)


def entries_of(borrowed: DonorValues, block: Block, flows: Flows) -> Entries:
    """An entry for each flow and each donor in its pool."""
    pools = block.matcher.pools
    if pools.site_of is None:
        rows = borrowed.rows(flows.cell, block.rows_of(flows.pool))
        return Entries(flows.cell, rows, flows.weight, flows.headcount)
    flows = flows.merged()
    flow, donor, part = pools.expand(flows.pool)
    rows = borrowed.rows(flows.cell[flow], block.rows_of(donor))
    return Entries(flows.cell[flow], rows, flows.weight[flow] * part, flows.headcount[flow] * part)


def parcels_of(borrowed: DonorValues, block: Block, flows: Flows, counts: Bools) -> Parcels:
    """The parcels that some flows reach, of the rows that an aggregate `counts`."""
    pools = block.matcher.pools
    assert pools.site_of is not None
    is_plain = borrowed.variants == 1 and borrowed.key_of is None and block.donors is None
    if is_plain and pools.masses is None and counts.all():
        sizes = pools.sizes[flows.pool]
        entries = Entries(flows.cell, flows.pool, flows.weight / sizes, flows.headcount / sizes)
        return Parcels(None, pools.site_of, None, pools.sites, None, entries)
    # A source is a pool in one variant.
    wanted = borrowed.variant_of_cell[flows.cell] * pools.count + flows.pool
    sources = borrowed.variants * pools.count
    is_wanted = np.zeros(sources, dtype=np.bool_)
    is_wanted[wanted] = True
    pieces = []
    for variant, sharing in np.ndindex(borrowed.variants, pools.sharings):
        first = variant * pools.count + sharing * pools.sites
        donors = np.flatnonzero(is_wanted[first:][pools.site_of])
        rows = block.rows_of(donors) + variant * borrowed.donors
        if not counts.all():
            donors, rows = donors[counts[rows]], rows[counts[rows]]
        pieces.append((rows, pools.site_of[donors] + first, pools.part_of(donors, sharing)))
    rows, source, part = (
        pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
    )
    if borrowed.key_of is None and counts.all():
        entries = Entries(flows.cell, wanted, flows.weight, flows.headcount)
        return Parcels(rows, source, part, sources, None, entries)
    keys = max(borrowed.keys.size, 1)
    key = 0 if borrowed.key_of is None else borrowed.key_of[rows]
    codes, parcel = renumber(source * keys + key, sources * keys)
    members = Members(codes // keys, sources)
    _limits.check_limit(
        int(members.sizes[wanted].sum()),
        _limits.WEIGHTED_ROWS,
        "rows in the weighted table",
        "The borrowed key has many values among tied donors. Round it, or use fewer groups.",
        bytes_each=145,
    )
    flow, used = members.of(wanted)
    entries = Entries(flows.cell[flow], used, flows.weight[flow], flows.headcount[flow])
    return Parcels(
        rows, parcel, part, len(codes), None if borrowed.key_of is None else codes % keys, entries
    )
