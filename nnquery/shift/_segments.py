"""Which labelled rows each group of `by` borrows from."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery._arrays import Ints
from nnquery._distinct import factorize
from nnquery._errors import InputError
from nnquery._frames import is_text
from nnquery._polars.stacking import common_type, widened
from nnquery._table.columns import nan_as_null
from nnquery._thresholds import FEW_EFFECTIVE_DONORS
from nnquery.shift._periods import calendars, period_ranks
from nnquery.shift._tables import Features


class GroupKeys(NamedTuple):
    """The keys of a group that it borrows within, and those that are of a later period.

    Attributes:
        new: each key whose value no labelled row has, with the keys beside which none has it.
    """

    segments: tuple[str, ...]
    later: tuple[str, ...]
    new: dict[str, tuple[str, ...]]


class Segments:
    """The keys that the source has too, so that target rows may borrow within them.

    Args:
        measured: the columns of a distance. There a rare number borrows from the nearest ones.
    """

    def __init__(
        self, keys: Iterable[pl.Series], names: list[str], source: Features, measured: Sequence[str]
    ) -> None:
        self._codes: dict[str, tuple[Ints, Ints]] = {}
        self._periods: dict[str, tuple[Ints, Ints]] = {}
        for key in (key for key in keys if key.name in names):
            if key.dtype.is_nested():
                raise InputError(f"`by`: {key.name!r} is a {key.dtype}. Split it into columns.")
            both = [unnamed(source.column(names.index(key.name))), unnamed(key)]
            if common := common_type(*(each.dtype for each in both)):
                both = [pl.select(widened(pl.lit(s), s.dtype, common)).to_series() for s in both]
            (known, ours), (values, theirs) = map(factorize, both)
            code_of = {value: code for code, value in enumerate(known)}
            codes = np.array([code_of.get(value, -1) for value in values], dtype=np.int64)
            if key.name in measured and not is_text(key.dtype):
                codes[np.bincount(ours)[codes] < FEW_EFFECTIVE_DONORS] = -1
            self._codes[key.name] = ours, codes[theirs]
            if common and (ranks := period_ranks(key.name, known, values)):
                self._periods[key.name] = ranks[0][ours], ranks[1][theirs]
        self.names = [name for name, (_, theirs) in self._codes.items() if (theirs >= 0).any()]
        self._rows, self._calendars = source.rows, calendars(self._periods)

    def of(self, row: int) -> GroupKeys:
        """A target row's keys. One that would leave it no source row is no segment."""
        later = tuple(n for keys in self._calendars if self._is_later(keys, row) for n in keys)
        kept, new, is_alike = list[str](), {}, np.ones(self._rows, dtype=np.bool_)
        for name, (ours, theirs) in self._codes.items():
            if name in later:
                continue
            if (narrower := is_alike & (ours == theirs[row])).any():
                kept.append(name)
                is_alike = narrower
            else:
                new[name] = tuple(kept) if theirs[row] >= 0 else ()
        return GroupKeys(tuple(kept), later, new)

    def _is_later(self, calendar: Sequence[str], row: int) -> bool:
        """Whether its period follows the source's. A month is judged within its year."""
        is_alike = np.ones(self._rows, dtype=np.bool_)
        for ours, theirs in map(self._periods.__getitem__, calendar):
            if theirs[row] != (last := ours[is_alike].max()):
                return bool(theirs[row] > last >= 0)
            is_alike &= ours == last
        return False


def unnamed(key: pl.Series) -> pl.Series:
    """A key's values, with NaN as null. Polars would read a name like `^a$` as a pattern."""
    return nan_as_null(key.alias(""))
