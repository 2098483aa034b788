"""The function behind `nnw_median` and `nnw_quantile`.

Its rule is the `linear` one of `_aggregates/distribution.py`, whose summaries can be merged and
regrouped, and so take several times as long.
"""

import numpy as np
import pyarrow as pa

from nnquery._arrays import Floats
from nnquery._errors import InputError

# Shares such as 1/3 do not add up exactly, and must not let a sliver of the next value in.
_SLIVER = 1e-9


def group_quantiles(groups: pa.ChunkedArray, levels: pa.ChunkedArray) -> pa.Array:
    """For each group, a list of (value, weight), its quantiles at a list of levels."""
    rows = groups.combine_chunks()
    values, weights = (part.to_numpy(zero_copy_only=False) for part in rows.flatten().flatten())
    ends = np.cumsum(rows.value_lengths().fill_null(0).to_numpy())
    quantiles = []
    for start, end, wanted in zip([0, *ends], ends, levels.to_pylist(), strict=False):
        if wanted is None or not all(q is not None and 0 <= q <= 1 for q in wanted):
            raise InputError(
                f"nnw_quantile(value, level, weight) takes levels from 0 to 1, not {wanted}."
            )
        quantiles.append(_quantiles(values[start:end], weights[start:end], wanted))
    return pa.array(quantiles, pa.list_(pa.float64()))


def _quantiles(values: Floats, weights: Floats, levels: list[float]) -> list[float] | None:
    """The mean of the sorted values over one unit of weight, which starts at (total - 1) level."""
    if not np.isfinite(weights).all():
        raise InputError("A weight is NaN or infinite. Filter out that row, or correct it.")
    distinct, position = np.unique(values, return_inverse=True)
    cumulative = np.cumsum(np.bincount(position, weights))
    if not len(values) or cumulative[-1] <= 0:
        return None
    total = float(cumulative[-1])
    # Debiased weights can be negative, and a distribution must not fall.
    edges = np.minimum(np.maximum.accumulate(np.append(0.0, cumulative)), total)
    width = min(total, 1.0)
    quantiles = []
    for level in levels:
        start = (total - width) * level
        overlap = np.diff(np.clip(edges - start, 0, width))
        used = overlap > _SLIVER * width
        with np.errstate(invalid="ignore"):
            quantiles.append(float(distinct[used] @ (overlap[used] / overlap[used].sum())))
    return quantiles
