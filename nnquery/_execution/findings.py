"""What the user must be told of a match."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from nnquery._arrays import Bools
from nnquery._errors import InputError, counted, listing
from nnquery._execution.cells import Cells
from nnquery._execution.linking import FEW_DONORS, RECIPIENTS, Borrowing
from nnquery._planning.plan import Field, Plan
from nnquery._planning.query import Term

_SHOWN = 5


def match_findings(plan: Plan, cells: Cells, borrowing: Borrowing) -> Iterator[str]:
    """The sentences of the match warning. Unmatched recipients are an error, if that was asked."""
    if borrowing.unmatched.any():
        yield _unmatched(plan, cells, borrowing)
    thin = [tally.thin for _, tally in borrowing.blocks]
    if recipients := sum(int(part[RECIPIENTS].sum()) for part in thin):
        yield (
            f"For {counted(recipients, 'recipient')}, the query's filters and keys leave fewer "
            f"than {FEW_DONORS} donors: {_strata(plan, thin)}. Use coarser groups, or move the "
            "column into `on`, which lets rows borrow across groups."
        )
    for block, tally in borrowing.blocks:
        yield from block.support.findings(tally.exposure)
        levels = block.matcher.metric.axes.levels
        for axis, donors, counts in zip(
            levels, block.support.levels, tally.exposure.levels, strict=True
        ):
            bare = np.flatnonzero((donors == 0) & (counts > 0))
            if len(bare) and Field(axis.name) in plan.keys and plan.options.keys == "own":
                yield (
                    f"No donor has {axis.name} = {listing(map(repr, axis.values.gather(bare)))}, "
                    f"so {counted(int(counts[bare].sum()), 'recipient')} must borrow from other "
                    f"groups. Move {axis.name!r} to `exact` to leave such groups null."
                )


def unborrowed_findings(plan: Plan) -> Iterator[str]:
    """Where `onto` borrows nothing, since the second table has the column that was meant."""
    options = plan.options
    if options.source != "onto" or any(output.match is not None for output in plan.outputs):
        return
    read = {
        name
        for output in plan.outputs
        for call in output.all_calls()
        for argument in call.call.arguments
        if isinstance(argument, Term)
        for name in argument.reads
    }
    if shared := read - {*options.on, *options.exact, options.weight} - options.recipient_only:
        yield (
            f"Nothing is borrowed: the second table has values of "
            f"{listing(map(repr, sorted(shared)))}, so the result describes only those. To "
            "estimate a column from the first table, drop it from the second."
        )


def name_groups(plan: Plan, keys: Sequence[pl.Series], rows: Bools) -> str:
    """Some rows of a result, for a message: ` in the groups region = 'north', ...`."""
    if not keys:
        return ""
    chosen = np.flatnonzero(rows)
    names = [
        _combination(
            [(field.text, key[int(row)]) for field, key in zip(plan.keys, keys, strict=True)]
        )
        for row in chosen[:_SHOWN]
    ]
    return f" in {counted(len(chosen), 'group')} ({_some(names, len(chosen))})"


def _unmatched(plan: Plan, cells: Cells, borrowing: Borrowing) -> str:
    options = plan.options
    count, rows = int(borrowing.unmatched.sum()), int(cells.rows.sum())
    stranded = [tally.stranded for _, tally in borrowing.blocks]
    within = (
        "" if options.max_distance is None else f" within max_distance = {options.max_distance:g}"
    )
    where = f", in {_strata(plan, stranded)}" if stranded[0].width > 1 else ""
    share = "under 0.1%" if count < rows / 1000 else f"{count / rows:.1%}"
    cause = (
        f"There is no donor{within} for {counted(count, 'recipient')} ({share} of the rows){where}."
    )
    widen = "match on coarser strata, or move a column to `on`"
    if options.max_distance is not None:
        widen = "raise `max_distance`" + (f", or {widen}" if where else "")
    if options.unmatched == "raise":
        raise InputError(f'{cause} Leave them out with unmatched="drop", or {widen}.')
    if options.unmatched == "drop":
        return f"{cause} They are left out, so the result describes only the other rows."
    return (
        f"{cause} The borrowed results of their groups are null. Leave them out with "
        f'unmatched="drop", or {widen}.'
    )


def _strata(plan: Plan, parts: Sequence[pl.DataFrame]) -> str:
    strata = pl.concat(parts).drop(RECIPIENTS).unique(maintain_order=True)
    texts = {name: field.text for field, name in plan.names.items()}
    names = [
        _combination([(texts[name], value) for name, value in row.items()])
        for row in strata.head(_SHOWN).iter_rows(named=True)
    ]
    return f"the {'stratum' if strata.height == 1 else 'strata'} {_some(names, strata.height)}"


def _combination(values: Sequence[tuple[str, object]]) -> str:
    shown = ((n, "null" if v is None else repr(v) if isinstance(v, str) else v) for n, v in values)
    return ", ".join(f"{name} = {value}" for name, value in shown)


def _some(names: Sequence[str], total: int) -> str:
    return "; ".join(names) + (f"; and {total - len(names):,} more" if total > len(names) else "")
