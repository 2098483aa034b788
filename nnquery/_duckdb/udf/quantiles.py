"""The function behind `nnw_median` and `nnw_quantile`, which are the core's `linear` quantile."""

import numpy as np
import polars as pl
import pyarrow as pa

from nnquery._aggregates.distribution import Distribution
from nnquery._aggregates.summary import Sample
from nnquery._errors import InputError
from nnquery._findings import report
from nnquery._findings.sql import WeightsAreShares
from nnquery._planning.query import Call
from nnquery._thresholds import FEW_QUANTILE_ROWS, VALUES_PER_QUANTILE_ROW

_CALL = Call("quantile", "nnw_quantile", parameters=(("method", "linear"),))


def group_quantiles(groups: pa.ChunkedArray, levels: pa.ChunkedArray) -> pa.Array:
    """For each group, a list of (value, weight), its quantiles at a list of levels."""
    rows, wanted = groups.combine_chunks(), levels.to_pylist()
    for each in wanted:
        if each is None or not all(level is not None and 0 <= level <= 1 for level in each):
            raise InputError(
                f"nnw_quantile(value, level, weight) takes levels from 0 to 1, not {each}."
            )
    values, weights = (part.to_numpy(zero_copy_only=False) for part in rows.flatten().flatten())
    if not np.isfinite(weights).all():
        raise InputError("A weight is NaN or infinite. Filter out that row, or correct it.")
    group = np.repeat(np.arange(len(rows)), rows.value_lengths().fill_null(0).to_numpy())
    found = Distribution.of(_CALL, Sample(group, [pl.Series(values)], weights, weights), len(rows))
    sizes = np.bincount(group, minlength=len(rows))
    is_smeared = (found.rows > 0) & (found.rows < FEW_QUANTILE_ROWS)
    is_smeared &= sizes > VALUES_PER_QUANTILE_ROW * np.maximum(found.rows, 1)
    report(*(WeightsAreShares(found.rows[n], int(sizes[n])) for n in is_smeared.nonzero()[0][:1]))
    # Groups may ask for different levels, and for more or fewer of them.
    quantiles = [
        found.quantile(np.array([each[i] if i < len(each) else 0 for each in wanted])).to_list()
        for i in range(max(map(len, wanted), default=0))
    ]
    listed = [
        [quantiles[i][number] for i in range(len(each))] if found.rows[number] > 0 else None
        for number, each in enumerate(wanted)
    ]
    return pa.array(listed, pa.list_(pa.float64()))
