"""Distinct values and rows as dense codes in sorted order. Null is a value, and sorts last.

Many methods of a series, `gather` among them, run a whole query. Indexing does not.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np
import polars as pl

from nnquery._arrays import Ints, positions_in, renumber

_SAMPLE = 10_000
_DENSE_RANGE = 1 << 16
_ENUM_LEVELS = 1 << 14
_FEW = 256


def take(series: pl.Series, rows: Ints) -> pl.Series:
    """Some rows of a series. Often they are its first ones in order, which costs nothing."""
    is_head = len(rows) <= _SAMPLE and (rows == np.arange(len(rows))).all()
    return series.head(len(rows)) if is_head else series[rows]


def factorize(series: pl.Series) -> tuple[pl.Series, Ints]:
    """The sorted distinct values, and each row's position among them."""
    if (dense := _dense_codes(series)) is not None:
        present, codes = renumber(*dense) if dense[1] > 1 else (dense[0][:1], dense[0])
        # The first rows usually hold an example of every value.
        example = np.full(len(present), -1)
        for rows in (min(_SAMPLE, len(codes)), len(codes)):
            if example.min(initial=0) < 0:
                example[codes[:rows]] = np.arange(rows)
        values = take(series, example)
        if not isinstance(series.dtype, pl.Categorical):
            return values, codes
        ordered = values.sort(nulls_last=True)
        return ordered, look_up(values, ordered)[codes]
    if 0 < len(series) <= _FEW and series.dtype == pl.String and not series.has_nulls():
        texts = series.to_list()  # Python orders text by code point, as Polars does.
        places = {text: place for place, text in enumerate(sorted(set(texts)))}
        return pl.Series(series.name, list(places)), np.array([places[text] for text in texts])
    # A sample of text usually holds every value, which saves hashing the column twice.
    sample = series.head(_SAMPLE) if series.dtype == pl.String else series
    values = sample.unique().sort(nulls_last=True)
    codes = look_up(series, values)
    if (unseen := codes < 0).any():
        rest = series.filter(unseen)
        complete = pl.concat([values, rest.unique()]).sort(nulls_last=True)
        codes = look_up(values, complete)[codes]
        codes[unseen] = look_up(rest, complete)
        values = complete
    return values, codes


def look_up(series: pl.Series, values: pl.Series) -> Ints:
    """Each row's position in the distinct `values`, or -1."""
    if series.is_empty() or values.is_empty():
        return np.full(len(series), -1)
    if len(series) == len(values) and series.equals(values):
        return np.arange(len(values))
    if series.dtype == values.dtype and (bounds := _dense_bounds(values)) is not None:
        least, most = bounds
        # Slots for all that is too low, for each value, for all that is too high, and for null.
        table = np.full(most - least + 4, -1)
        table[_slots(values, least, most)] = np.arange(len(values))
        return table[_slots(series, least, most)]
    if series.dtype == values.dtype == pl.String and len(values) <= _ENUM_LEVELS:
        return _look_up_text(series, values)
    numbered = values.to_frame("value").with_row_index("code")
    found = series.to_frame("value").join(
        numbered, on="value", how="left", nulls_equal=True, maintain_order="left"
    )
    return found["code"].cast(pl.Int64).fill_null(-1).to_numpy(writable=True)


def _look_up_text(series: pl.Series, values: pl.Series) -> Ints:
    """A cast to an Enum takes under half the time of a join."""
    texts = values.drop_nulls() if values.has_nulls() else values
    found = series.cast(pl.Enum(texts), strict=False).to_physical().cast(pl.Int64)
    codes = (found.fill_null(-1) if found.has_nulls() else found).to_numpy(writable=True)
    if values.has_nulls():
        place = int(values.is_null().to_numpy().argmax())
        codes += codes >= place
        codes[series.is_null().to_numpy()] = place
    return codes


def _integers(series: pl.Series) -> pl.Series:
    if series.dtype.is_integer() or series.dtype.is_float() or series.dtype == pl.String:
        return series
    return series.cast(pl.UInt8) if series.dtype == pl.Boolean else series.to_physical()


def _dense_bounds(series: pl.Series) -> tuple[int, int] | None:
    """The least and greatest value, where those are stored as integers in a narrow range."""
    stored = _integers(series)
    if not stored.dtype.is_integer() or stored.dtype in (pl.UInt64, pl.Int128, pl.UInt128):
        return None
    least, most = cast(int, stored.min() or 0), cast(int, stored.max() or 0)
    is_narrow = most - least <= max(_DENSE_RANGE, 4 * len(series))
    return (least, most) if is_narrow and max(-least, most) < 1 << 62 else None


def _slots(series: pl.Series, least: int, most: int) -> Ints:
    stored = _integers(series)
    filled = stored.fill_null(0) if stored.has_nulls() else stored
    slots: Ints = filled.to_numpy().astype(np.int64, copy=False).clip(least - 1, most + 1)
    slots -= least - 1
    if stored.has_nulls():
        slots[stored.is_null().to_numpy()] = most - least + 3
    return slots


def _dense_codes(series: pl.Series) -> tuple[Ints, int] | None:
    """Codes by subtraction, and their number."""
    if series.null_count() == len(series):
        return np.zeros(len(series), dtype=np.int64), 1
    if (bounds := _dense_bounds(series)) is None:
        return None
    least, most = bounds
    if series.has_nulls():
        return _slots(series, least, most), most - least + 4
    if least == most:
        return np.zeros(len(series), dtype=np.int64), 1
    codes = _integers(series).to_numpy().astype(np.int64, copy=False)
    return (codes - least if least else codes), most - least + 1


class Distinct:
    """The distinct rows of some columns.

    Attributes:
        codes: each input row's position among them.
        size: their number. With no columns, all rows are equal.
        columns: their values.
    """

    def __init__(self, columns: Sequence[pl.Series], height: int) -> None:
        self.codes: Ints = np.zeros(0 if columns else height, dtype=np.int64)
        self.size = min(height, 1)
        self.columns: list[pl.Series] = []
        self._steps: list[tuple[pl.Series, Ints]] = []
        for column in columns:
            values, codes = factorize(column)
            width = max(len(values), 1)
            if self.size > 1:
                present, self.codes = renumber(self.codes * width + codes, self.size * width)
            else:
                present, self.codes = np.arange(len(values)), codes
            if len(present) != self.size:
                self.columns = [take(earlier, present // width) for earlier in self.columns]
            self.columns.append(values if self.size <= 1 else take(values, present % width))
            self.size = len(present)
            self._steps.append((values, present))

    def find(self, columns: Sequence[pl.Series], height: int) -> Ints:
        """The position of each of some other rows, or -1."""
        found = np.full(height, min(self.size, 1) - 1)
        for step, (column, (values, present)) in enumerate(zip(columns, self._steps, strict=True)):
            codes = look_up(column, values)
            if step:
                combined = np.where((found < 0) | (codes < 0), -1, found * len(values) + codes)
                codes = positions_in(present, combined)
            found = codes
        return found

    def take_codes(self) -> Ints:
        """Hand over `codes`, so that an object that is kept for `find` stays small."""
        codes, self.codes = self.codes, np.zeros(0, dtype=np.int64)
        return codes
