import numpy as np
import polars as pl


def people(rows=400, seed=3, missing=0.3):
    """`y`, `event` and `visits` depend on `x`, `z` and `level`. `y` has gaps, more at high `x`."""
    rng = np.random.default_rng(seed)
    x, z, level = rng.normal(size=rows), rng.normal(size=rows), rng.integers(3, size=rows)
    linear = 0.8 * x - 0.5 * z + 0.4 * (level == 2)
    lacks = rng.random(rows) < missing * 2 / (1 + np.exp(-x))
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "level": np.array(["b", "a", "c"])[level],
            "side": rng.integers(2, size=rows),
            "w": rng.uniform(1, 3, rows),
            "y": pl.Series(1 + linear + rng.normal(size=rows)).scatter(np.flatnonzero(lacks), None),
            "event": rng.random(rows) < 1 / (1 + np.exp(-linear)),
            "visits": rng.poisson(np.exp(linear / 2)),
        }
    )
