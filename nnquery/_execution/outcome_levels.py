"""Finds the outputs that read a missing number or time by level, as a count by a code does.

A learned score follows a column's mean, which may tell little of its levels: a mild day is in April
or in October, and not in July. Whether a value has few levels shows only in the donors.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from nnquery._distinct import factorize
from nnquery._planning.plan import Field, Plan, PlannedMatch, PlannedOutput, scan_name
from nnquery._table.columns import is_text, nan_as_null
from nnquery._thresholds import CODE_VALUES, KEY_VALUES, SCORED_LEVELS


def with_outcome_levels(plan: Plan, donors: pl.DataFrame) -> Plan:
    """A plan whose matches have their `levels`. Each output has its own, whatever the others."""

    @cache
    def levels_of(field: Field, is_key: bool) -> Field | None:
        (column,) = field.reads
        known = donors.filter(nan_as_null(donors[scan_name(column)]).is_not_null())
        return _levels(field, known[plan.names[field]], known[scan_name(column)], is_key=is_key)

    def refined(output: PlannedOutput) -> PlannedOutput:
        if output.match is None:
            return output
        found = {levels_of(*each) for each in _of_one_column(plan, output, output.match)}
        levels = tuple(sorted(filter(None, found), key=lambda field: field.text))
        return replace(output, match=replace(output.match, levels=levels)) if levels else output

    outputs = {output: refined(output) for output in plan.outputs}
    if all(old is new for old, new in outputs.items()):
        return plan
    matches = []
    for match in plan.matches:
        # A report adds matches that only share an output's search.
        users = [each for each in plan.outputs if each.match == match] or plan.outputs_of(match)
        theirs = filter(None, (outputs[each].match for each in users))
        matches += [replace(match, levels=each.levels) for each in theirs] or [match]
    return replace(plan, outputs=tuple(outputs.values()), matches=tuple(dict.fromkeys(matches)))


def is_in_bands(values: pl.Series, column: pl.Series) -> bool:
    """Whether a function of a column only cuts it into stretches, as `is_between` does too."""
    return _changes_along(values, column) <= 2


def _changes_along(values: pl.Series, column: pl.Series) -> int:
    """How many more times than it must some function of a column changes, as that column rises."""
    codes = factorize(values)[1][column.arg_sort().to_numpy()]
    return int(np.count_nonzero(np.diff(codes)) - codes.max())


def _of_one_column(
    plan: Plan, output: PlannedOutput, match: PlannedMatch
) -> Iterator[tuple[Field, bool]]:
    """The borrowed values that read one missing column alone, and whether each is a key."""
    keys = [plan.keys[position] for position in plan.borrowed_keys]
    of_parts = (f for part in output.borrowed_parts() for f in (*part.values(), *part.conditions))
    for written in (*keys, *plan.conditions, *of_parts):
        if not isinstance(written, Field):
            continue
        cases = [each.field for each in plan.alternatives.get(written, ()) if not each.is_own]
        for field in (each.borrowed_for(each.reads) for each in cases or [written]):
            is_plain_value = isinstance(field.source, str) and written not in keys
            if len(field.reads) == 1 and field.reads <= {*match.columns} and not is_plain_value:
                yield field, written in keys


def _levels(field: Field, values: pl.Series, column: pl.Series, *, is_key: bool) -> Field | None:
    """What gets scores by level, for a field with these `values` in the donors."""
    if values.dtype.is_nested() or not 2 <= (count := values.n_unique()) <= KEY_VALUES:
        return None
    distinct = column.n_unique()
    if is_text(column.dtype):
        return field if is_key and distinct > max(count, SCORED_LEVELS) else None
    if distinct <= CODE_VALUES:
        # The column's own, so that the counts of `y == 1`, `y == 2` and so on add up.
        return Field(min(field.reads)) if distinct > 2 and (is_key or count < distinct) else None
    # The correction's bends serve a threshold.
    return field if is_key or _changes_along(values, column) else None
