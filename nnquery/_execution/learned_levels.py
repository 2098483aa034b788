"""Gives a learned match the levels that its outputs need, which only the donors' values show.

A score follows a column's mean, which may tell little of its levels: a mild day is in April or in
October, and not in July. So those get scores of their own. And rows that are near in a time are not
near in a tariff by the hour, so such a factor becomes a stratum.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from nnquery._distinct import factorize
from nnquery._frames import is_text
from nnquery._planning.algebra import is_arithmetic
from nnquery._planning.plan import Field, Part, Plan, PlannedMatch, PlannedOutput, scan_name
from nnquery._remembering import Remembering
from nnquery._table.batches import keep_rows
from nnquery._table.columns import nan_as_null
from nnquery._thresholds import (
    CODE_VALUES,
    DONORS_PER_FACTOR_VALUE,
    KEY_VALUES,
    NEARLY_LINEAR,
    SCORED_LEVELS,
)

T = TypeVar("T")
DonorsOf = Callable[[tuple[str, ...]], pl.DataFrame]

# A correlation that only rounding keeps from 1.
_LINEAR = 1 - 1e-6


def with_levels(plan: Plan, donors_of: DonorsOf) -> Plan:
    """A plan that scans the same fields. Each output's match follows from that output alone."""
    reader = _Reader(plan, donors_of)
    refined = {each: reader.refined(each, each.match) for each in plan.outputs if each.match}
    if all(match == output.match for output, match in refined.items()):
        return plan
    matches = []
    for match in plan.matches:
        used = [new for output, new in refined.items() if output.match == match]
        # A report adds matches that only share an output's search.
        matches += used or [refined[each].search for each in plan.outputs_of(match)] or [match]
    outputs = (replace(each, match=refined.get(each)) for each in plan.outputs)
    return replace(plan, outputs=tuple(outputs), matches=tuple(dict.fromkeys(matches)))


def is_in_bands(values: pl.Series, column: pl.Series) -> bool:
    """Whether a function of a column only cuts it into stretches, as `is_between` does too."""
    codes = factorize(values)[1][column.arg_sort().to_numpy()]
    return bool(np.count_nonzero(np.diff(codes)) <= codes.max() + 2)


class _Reader(Remembering):
    """Looks at the donors' values of each field once."""

    def __init__(self, plan: Plan, donors_of: DonorsOf) -> None:
        super().__init__()
        self._plan, self._donors_of = plan, donors_of

    def refined(self, output: PlannedOutput, match: PlannedMatch) -> PlannedMatch:
        """A borrowed output's match, with its levels."""
        read = self._of_one_column(output, match)
        found = {self._once(self._scored, match.columns, *each) for each in read}
        match = replace(match, levels=tuple(sorted(filter(None, found), key=_text)))
        parts = output.borrowed_parts()
        own = {part.factor for part in parts if part.factor}
        factors = [f for f in own if self._once(self._is_stratum, match.columns, f)]
        order = partial(self._once, self._rank, match.columns)
        if not (factors := sorted(set(factors) - set(match.strata), key=order)):
            return match
        # A model's residuals show only what a factor tells of the mean, and not of a tail.
        is_split = bool(self._plan.conditions or self._plan.borrowed_keys)
        curved = {p.factor for p in parts if is_split or not self._is_of_mean(match, p)}
        factors.sort(key=lambda factor: factor not in curved)
        on = frozenset(self._plan.options.on)
        # What only those read need not be close too.
        spared = _reads(factors) - _reads(f for f in self._values(output) if f not in factors)
        return replace(
            match,
            strata=(*match.strata, *factors),
            loose_strata=(*match.loose_strata, *((f, f.reads & on) for f in factors)),
            close=match.close - spared,
            factors=frozenset(factors) - curved,
        )

    def _rank(self, donors: pl.DataFrame, factor: Field) -> tuple[object, ...]:
        """Fewest values first. Its text only breaks ties, as engines word it differently."""
        sizes = donors[self._plan.names[factor]].unique_counts().sort().to_list()
        return len(sizes), sizes, _text(factor)

    def _is_of_mean(self, match: PlannedMatch, part: Part) -> bool:
        """Whether a part totals only a missing column, or a linear function of one."""
        values = (field.borrowed_for(field.reads) for field in part.values())
        is_linear = partial(self._once, self._is_linear, match.columns)
        return not (part.conditions or part.blends) and all(map(is_linear, values))

    def _is_linear(self, donors: pl.DataFrame, field: Field) -> bool:
        if len(field.reads) != 1 or field not in self._plan.donor_fields:
            return not field.reads
        column, values = donors[scan_name(min(field.reads))], donors[self._plan.names[field]]
        # Each level of a text has a model of its own.
        return is_text(column.dtype) or _is_line(column, values)

    def _once(self, look: Callable[..., T], columns: tuple[str, ...], *asked: Hashable) -> T:
        """What the donors of some columns show. Those of other outputs must have no say."""
        donors = self.remember(columns, partial(self._donors_of, columns))
        return self.remember((look.__name__, columns, asked), partial(look, donors, *asked))

    def _values(self, output: PlannedOutput) -> Iterator[Field]:
        """All that an output computes with, apart from its own keys and filters."""
        plan = self._plan
        yield from (*plan.conditions, *(plan.keys[each] for each in plan.borrowed_keys))
        for part in (part for call in output.all_calls() for part in call.parts):
            fields = *part.values(), *part.conditions, part.factor
            yield from (each for each in fields if isinstance(each, Field))

    def _of_one_column(
        self, output: PlannedOutput, match: PlannedMatch
    ) -> Iterator[tuple[Field, bool]]:
        """The borrowed values that read one missing column alone, and whether each is a key."""
        plan, parts = self._plan, output.borrowed_parts()
        keys = [plan.keys[position] for position in plan.borrowed_keys]
        keys += (f for p in parts if p.call.function in ("histogram", "mode") for f in p.values())
        of_parts = (f for part in parts for f in (*part.values(), *part.conditions))
        for written in (*keys, *plan.conditions, *of_parts):
            if not isinstance(written, Field):
                continue
            cases = [each.field for each in plan.alternatives.get(written, ()) if not each.is_own]
            for field in (each.borrowed_for(each.reads) for each in cases or [written]):
                is_plain_value = isinstance(field.source, str) and written not in keys
                if len(field.reads) == 1 and field.reads <= {*match.columns} and not is_plain_value:
                    yield field, written in keys

    def _scored(self, donors: pl.DataFrame, field: Field, is_key: bool) -> Field | None:
        """What gets scores by level for a borrowed value, if anything does."""
        (name,) = field.reads
        column, values = donors[scan_name(name)], donors[self._plan.names[field]]
        both = pl.DataFrame({"column": column, "values": values})
        column, values = keep_rows(both, nan_as_null(column).is_not_null().to_numpy())
        if values.dtype.is_nested() or not 2 <= (count := values.n_unique()) <= KEY_VALUES:
            return None
        distinct = column.n_unique()
        if is_text(column.dtype):
            return field if is_key and distinct > max(count, SCORED_LEVELS) else None
        if distinct <= CODE_VALUES:
            # The column's own, so that the counts of `y == 1`, `y == 2` and so on add up.
            is_by_level = is_key or count < distinct or not _is_line(column, values, NEARLY_LINEAR)
            return Field(name) if distinct > 2 and is_by_level else None
        if is_key and (distinct <= KEY_VALUES or column.dtype.is_temporal()):
            return field
        # An amount's own score serves what rises or falls with it, and its bands of several values.
        if count == distinct:
            return None if _is_line(column.rank(), values.rank()) else field
        is_served = is_in_bands(values, column) and not _is_flag_of_value(values, column)
        return None if is_served else field

    def _is_stratum(self, donors: pl.DataFrame, factor: Field) -> bool:
        """Whether it has few values, in which rows need not agree for being near."""
        plan, options = self._plan, self._plan.options
        unshared = {*options.columns, *options.recipient_only}
        if not options.auto_exact or factor.tests or factor.reads_with_guards & unshared:
            return False
        if is_arithmetic(plan.query.algebra, factor.source, options.exact):
            return False
        is_known = (values := donors[plan.names[factor]]).is_not_null()
        count = (values := values.filter(is_known)).n_unique()
        if count > max(KEY_VALUES, len(values) // DONORS_PER_FACTOR_VALUE):
            return False
        column, *others = (donors[scan_name(name)].filter(is_known) for name in factor.reads)
        # Where the donors all have one value, recipients may still have another.
        return count < 2 or bool(others) or is_text(column.dtype) or not is_in_bands(values, column)


def _is_line(column: pl.Series, values: pl.Series, least: float = _LINEAR) -> bool:
    """Whether both are numbers, with a correlation over `least` in either direction."""
    if not all(each.dtype.is_numeric() or each.dtype == pl.Boolean for each in (column, values)):
        return False
    both = pl.DataFrame({"column": column, "values": values}).cast(pl.Float64)
    return bool(abs(both.select(pl.corr("column", "values")).item() or 0) > least)


def _is_flag_of_value(values: pl.Series, column: pl.Series) -> bool:
    """Whether a flag is of one value of a column, as `code == 6` is, or of all the others."""
    both = pl.DataFrame({"column": column, "values": values})
    held = both.group_by("values").agg(pl.col("column").n_unique())["column"]
    return len(held) == 2 and 1 in held


def _reads(fields: Iterable[Field]) -> frozenset[str]:
    return frozenset[str]().union(*(field.reads for field in fields))


def _text(field: Field) -> tuple[str, ...]:
    return field.text, *(guard.text for guard in field.guards)
