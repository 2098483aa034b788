"""Tables whose hidden values are known."""

import numpy as np
import polars as pl

Y = pl.col("y")


def hidden(table, log_odds, random):
    """The table with `y` null in some rows, and those rows as they were."""
    lacks = pl.Series(random.uniform(size=table.height) < 1 / (1 + np.exp(-log_odds)))
    return table.with_columns(y=pl.when(~lacks).then(Y)), table.filter(lacks)


def people(rows=900, seed=0, idle=4):
    """The old earn more and answer less often. `zone` and `band` matter, and `idle` do not."""
    random = np.random.default_rng(seed)
    age, band = random.normal(size=rows), random.integers(0, 3, rows)
    zone = random.choice(["north", "south", "west"], rows)
    y = 10 + 3 * age + band + 2 * (zone == "west") + random.normal(size=rows)
    columns = {f"idle_{n}": random.normal(size=rows) for n in range(idle)}
    table = pl.DataFrame({"age": age, "band": band, "zone": zone, **columns, "y": y})
    return hidden(table, 0.7 * age - 0.7, random)


def findings(caught):
    return {found.kind: found for each in caught for found in each.message.findings}


def learned(table, column="y", on="*", **options):
    return table.nnw.missing(column, on=on, scale="learned", **options)
