"""Distinct values and rows as dense codes in sorted order. Null is a value, and sorts last."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from nnquery._arrays import Ints, positions_in, renumber

_TEXT_SAMPLE = 10_000
_DENSE_RANGE = 1 << 20


def factorize(series: pl.Series) -> tuple[pl.Series, Ints]:
    """The sorted distinct values, and each row's position among them."""
    if (dense := _dense_codes(series)) is not None:
        present, codes = renumber(*dense)
        example = np.empty(len(present), dtype=np.int64)
        example[codes] = np.arange(len(codes))
        values = series.gather(example)
        if series.dtype != pl.Categorical:
            return values, codes
        ordered = values.sort(nulls_last=True)
        return ordered, look_up(values, ordered)[codes]
    # A sample of text usually holds every value, which saves hashing the column twice.
    sample = series.head(_TEXT_SAMPLE) if series.dtype == pl.String else series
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
    if len(series) > 4 * len(values) + 1024 and _dense_codes(series.head(1024)) is not None:
        distinct, codes = factorize(series)
        return _join(distinct, values)[codes]
    return _join(series, values)


def _join(series: pl.Series, values: pl.Series) -> Ints:
    numbered = values.to_frame("value").with_row_index("code")
    found = series.to_frame("value").join(
        numbered, on="value", how="left", nulls_equal=True, maintain_order="left"
    )
    return found["code"].cast(pl.Int64).fill_null(-1).to_numpy(writable=True)


def _dense_codes(series: pl.Series) -> tuple[Ints, int] | None:
    """Codes by subtraction, and their number, where the values are integers in a narrow range."""
    if series.null_count() == len(series):
        return np.zeros(len(series), dtype=np.int64), 1
    physical = series.cast(pl.UInt8) if series.dtype == pl.Boolean else series.to_physical()
    if not physical.dtype.is_integer():
        return None
    least, most = int(physical.min()), int(physical.max())  # type: ignore[arg-type]
    if most - least > max(_DENSE_RANGE, len(series)) or max(-least, most) > 1 << 62:
        return None
    codes = physical.cast(pl.Int64).fill_null(most + 1).to_numpy()
    return (codes - least if least else codes), most - least + 1 + series.has_nulls()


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
            self.columns = [earlier.gather(present // width) for earlier in self.columns]
            self.columns.append(values.gather(present % width))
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
