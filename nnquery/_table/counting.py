"""One pass over a column of a few whole numbers, which then gives all that is asked of it.

Ages, years, codes and answers on a scale are such columns, also where gaps have made them floats.
"""

from typing import cast

import numpy as np
import polars as pl

from nnquery._arrays import Floats, sum_by

_LONG, _WIDEST, _LARGEST = 1 << 12, 1 << 16, 1 << 24
_BLOCK = 1 << 15
_TYPES = (pl.Int64, pl.Float64, pl.Int32, pl.Float32, pl.Int16, pl.Int8)


def counted_values(series: pl.Series) -> tuple[pl.Series, Floats] | None:
    """A long column's values in order and their rows, if they are whole and in a narrow range.

    Gaps are left out.
    """
    if len(series) < _LONG or series.dtype not in _TYPES:
        return None
    is_float = series.dtype.is_float()
    if is_float and (np.modf(series.head(64).to_numpy())[0] > 0).any():
        return None
    least, most = cast(float | None, series.min()), cast(float, series.max())
    if least is None or not -_LARGEST < least <= most < _LARGEST:
        return None
    if most - least > min(_WIDEST, len(series)):
        return None
    values = (series.drop_nulls() if series.has_nulls() else series).to_numpy()
    origin = 0 if 0 <= least <= most - least + _LONG else int(least)
    rows = np.zeros(int(most) - origin + 1)
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK]
        with np.errstate(invalid="ignore"):
            whole = block.astype(np.intp, copy=False)
        if is_float and not (whole == block).all():
            if not (whole == block)[is_number := ~np.isnan(block)].all():
                return None
            whole = whole[is_number]
        rows += sum_by(whole - origin if origin else whole, None, len(rows))
    present = np.flatnonzero(rows)
    return pl.Series((present + origin).astype(values.dtype)), rows[present]
