"""Which missing columns each row lacks, or was never asked for, as the bits of one integer."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nnquery import _limits
from nnquery._arrays import Bools
from nnquery._planning.plan import Field, Marker, Plan, Presence, scan_name
from nnquery._table.columns import checked_applies, is_absent, is_true

Pattern = NDArray[Any]


class Patterns:
    """The meaning of each bit.

    There is one for each missing column that the row lacks, and one for each column of `applies`
    that is false. `onto` has two more: for its second table, and for the rows there that borrow.
    The last are for the gaps of the `dividing` covariates, which make no row a recipient.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, self._options, self._columns = plan, plan.options, plan.missing_columns
        names = (*self._columns, *self._options.applies_columns)
        _limits.check_limit(
            len(names), _limits.MISSING_COLUMNS, "missing columns", "Split the query."
        )
        self._lacks = {name: 1 << bit for bit, name in enumerate(self._columns)}
        self._skips = {
            name: 1 << bit
            for bit, name in enumerate(self._options.applies_columns, len(self._columns))
        }
        is_onto = self._options.source == "onto"
        self._borrows = is_onto << len(names)
        self._second = self._borrows << bool(self._skips)
        covariates = dict.fromkeys(each.covariate for each in self._options.dividing)
        first = self._second.bit_length() or len(names)
        self.gaps = {name: 1 << bit for bit, name in enumerate(covariates, first)}

    def of(self, frame: pl.DataFrame) -> Pattern:
        """Each row's pattern."""
        asked = {name: checked_applies(name, frame[scan_name(name)]) for name in self._skips}
        flags = [is_absent(frame[scan_name(name)]) for name in self._columns]
        for position, name in enumerate(self._columns):
            if condition := self._options.asked_where.get(name):
                flags[position] = flags[position] & asked[condition]
        flags += [~is_asked for is_asked in asked.values()]
        if self._borrows:
            is_second = is_true(frame[self._plan.names[Field(Marker.IS_RECIPIENT)]])
            if not asked or not self._is_limited(()):
                flags += [is_second] * (1 + bool(asked))
            else:
                flags += [is_second & np.logical_or.reduce(list(asked.values())), is_second]
        flags += [is_absent(frame[scan_name(name)]) for name in self.gaps]
        dtype: type[np.integer] = np.uint8 if len(flags) <= 8 else np.int64
        pattern = flags[0].astype(dtype)
        for bit, flag in enumerate(flags[1:], 1):
            pattern |= flag.astype(dtype) << bit
        return pattern

    def lacked(self, pattern: int) -> frozenset[str]:
        """The columns that a row with this pattern lacks."""
        if pattern & self._borrows:
            return frozenset(n for n in self._options.columns if not pattern & self.skips([n]))
        return frozenset(name for name, bit in self._lacks.items() if pattern & bit)

    def known(self, pattern: int, columns: Iterable[str]) -> tuple[str, ...]:
        """Those of some columns of which a row with this pattern has a value."""
        return tuple(name for name in columns if not pattern & self.unknown(name))

    def unknown(self, column: str) -> int:
        """The bits of which any leaves a row with no value of a missing or dividing column."""
        return self.gaps.get(column) or self.mask([column]) | self.skips([column])

    def mask(self, columns: Iterable[str]) -> int:
        """The bits of which any makes a row borrow, in a match for these columns."""
        columns = tuple(columns)
        lacks = sum(self._lacks.get(name, 0) for name in columns)
        # A row of the second table that borrows other columns may not have been asked for these.
        return lacks if lacks and self._is_limited(columns) else lacks | self._borrows

    def skips(self, columns: Iterable[str]) -> int:
        """The bits of the conditions under which these columns apply. With none named, of all."""
        where = self._options.asked_where
        conditions = {where.get(name) for name in columns} or self._skips.keys()
        return sum(bit for name, bit in self._skips.items() if name in conditions)

    def is_recipient(self, pattern: Pattern) -> Bools:
        """Whether each row lacks a value; for `onto`, whether it is of the second table."""
        return np.asarray((pattern & (self._second or self.mask(self._columns))) != 0)

    def is_complete(self, pattern: Pattern, columns: Iterable[str]) -> Bools:
        """Whether each row has nothing to borrow of some columns."""
        return np.asarray((pattern & self.mask(columns)) == 0)

    def is_asked(self, pattern: Pattern, columns: tuple[str, ...]) -> Bools:
        """Whether any of some columns applies to each row."""
        skips = self.skips(columns)
        if not skips or not self._is_limited(columns):
            return np.ones(len(pattern), dtype=np.bool_)
        return np.asarray((pattern & skips) != skips)

    def is_donor(self, pattern: Pattern, columns: tuple[str, ...]) -> Bools:
        """Whether each row can be a donor in a match for these columns."""
        is_complete = np.asarray((pattern & (self.mask(columns) | self._second)) == 0)
        return is_complete & self.is_asked(pattern, columns) if self._skips else is_complete

    def lends_to(self, pattern: Pattern, columns: tuple[str, ...], recipient: int) -> Bools:
        """Whether each row is a donor that skipped just the questions that a recipient did."""
        skips = self.skips(columns)
        return np.asarray(self.is_donor(pattern, columns) & (pattern & skips == recipient & skips))

    def has_presence(self, pattern: Pattern, presence: Presence) -> Bools:
        """Whether each row lacks, has and was asked what `presence` says."""
        lacks, has = (sum(self._lacks[name] for name in names) for names in presence[:2])
        skips = self.skips(presence.asked) if presence.asked else 0
        return np.asarray((pattern & (lacks | has | skips)) == lacks)

    def _is_limited(self, columns: tuple[str, ...]) -> bool:
        """Whether each of some columns applies only to some rows. With none named, of all."""
        return all(name in self._options.asked_where for name in columns or self._options.columns)
