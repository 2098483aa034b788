import numpy as np
import polars as pl

from nnquery import Design

REPLICATES = [f"r{n}" for n in range(8)]
CLUSTERED = Design(psu="psu", strata="stratum")
REPLICATED = Design(psu="cluster", replicates=r"^r\d$", method="fay", rho=0.5)


def clustered(rows=900, seed=5):
    """Six strata of four clusters, which move `y`. It has gaps, more at high `x`."""
    rng = np.random.default_rng(seed)
    cluster, x, w = rng.integers(24, size=rows), rng.normal(size=rows), rng.uniform(1, 3, rows)
    y = x + rng.normal(size=24)[cluster] + rng.normal(size=rows)
    lacks = rng.random(rows) < 0.6 / (1 + np.exp(-x))
    factors = rng.choice([0.5, 1.5], size=(len(REPLICATES), 24))
    return pl.DataFrame(
        {
            "x": x,
            "z": rng.normal(size=rows),
            "g": rng.choice(["a", "b", "c"], size=rows),
            "y": pl.Series(y).scatter(np.flatnonzero(lacks), None),
            "w": w,
            "cluster": cluster,
            "stratum": np.array(list("uvwxyz"))[cluster // 4],
            "psu": cluster % 4,
            "clusters": np.full(rows, 10),
            **{name: w * each[cluster] for name, each in zip(REPLICATES, factors, strict=True)},
        }
    )
