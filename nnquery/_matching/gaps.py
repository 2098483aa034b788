"""One distance for recipients that lack different missing columns: each counts those that it has.

A questionnaire has thousands of patterns of gaps, too many for a metric and an index each.
"""

from dataclasses import replace

import numpy as np

from nnquery._arrays import Floats, Ints
from nnquery._matching.axes import Points
from nnquery._matching.metric import ScaledMetric


class GappedMetric(ScaledMetric):
    """A query's gap is NaN, or the level -1. Sites have none, and nor do the penalised axes."""

    has_gaps = True

    def coordinates(self, points: Points) -> Floats:
        matrix, start = super().coordinates(points), len(self.factors)
        for position, corners in self._corners.items():
            matrix[points.levels[position] < 0, start : start + corners.shape[1]] = np.nan
            start += corners.shape[1]
        return matrix

    def slack(self, points: Points) -> Floats:
        return super().slack(replace(points, numbers=list(map(np.nan_to_num, points.numbers))))

    def measure(
        self, left: Points, left_rows: Ints, right: Points, right_rows: Ints
    ) -> tuple[Floats, Floats]:
        queries, sites, rows = (
            left.take(left_rows),
            right.take(right_rows),
            np.arange(len(left_rows)),
        )
        return super().measure(_at_gaps(queries, sites, queries), rows, sites, rows)

    def compare(self, queries: Points, sites: Points, rivals: Points) -> tuple[Floats, Floats]:
        return super().compare(
            _at_gaps(queries, sites, queries), sites, _at_gaps(queries, sites, rivals)
        )


def _at_gaps(queries: Points, fill: Points, points: Points) -> Points:
    """`points`, with the values of `fill` wherever the queries have gaps."""
    gaps = list(map(np.isnan, queries.numbers))
    residues = zip(gaps, fill.residues, points.residues, strict=True)
    return Points(
        points.size,
        list(map(np.where, gaps, fill.numbers, points.numbers)),
        [None if a is None or b is None else np.where(gap, a, b) for gap, a, b in residues],
        list(map(np.where, (codes < 0 for codes in queries.levels), fill.levels, points.levels)),
        None,
    )
