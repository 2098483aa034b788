"""How far recipients are from their donors, kept in a size that does not grow with the table."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from nnquery._arrays import Floats, sum_by

QUANTILES = (0.0, 0.25, 0.5, 0.75, 0.9, 0.99, 1.0)
_DIGITS = 3


@dataclass(frozen=True)
class Distances:
    """The number of recipients at each distance, rounded to three significant digits."""

    values: Floats
    counts: Floats

    @classmethod
    def of(cls, distances: Floats, counts: Floats) -> "Distances":
        """Round and count."""
        frame = pl.DataFrame({"value": distances, "count": counts})
        merged = frame.group_by(pl.col("value").round_sig_figs(_DIGITS)).sum().sort("value")
        return cls(merged["value"].to_numpy(), merged["count"].to_numpy())

    def __add__(self, other: "Distances") -> "Distances":
        values, codes = np.unique(np.append(self.values, other.values), return_inverse=True)
        return Distances(values, sum_by(codes, np.append(self.counts, other.counts), len(values)))

    def quantile(self, level: float) -> float | None:
        """The least distance that this share of the recipients do not exceed."""
        if not len(self.values):
            return None
        return float(np.quantile(self.values, level, weights=self.counts, method="inverted_cdf"))

    def table(self) -> pl.DataFrame:
        """The usual quantiles."""
        distances = pl.Series(list(map(self.quantile, QUANTILES)), dtype=pl.Float64)
        return pl.DataFrame({"quantile": QUANTILES, "distance": distances})
