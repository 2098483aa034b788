"""A table with all that makes matching awkward, and queries that use all of it."""

import datetime

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

x, y, z = pl.col("x"), pl.col("y"), pl.col("z")


def people(rows=1_200, seed=0):
    rng = np.random.default_rng(seed)
    shop = rng.integers(8, size=rows)
    # The spread of `x` differs by shop, so scales from one shard would give other neighbours.
    x = rng.normal(size=rows) * (1 + shop)
    age = rng.integers(20, 30, size=rows)

    def with_gaps(values, share):
        return pl.Series(values).scatter(np.flatnonzero(rng.random(rows) < share), None)

    return pl.DataFrame(
        {
            "y": with_gaps(x + age + rng.normal(size=rows), 0.3 + 0.2 * (x > 0)),
            "z": with_gaps(rng.integers(4, size=rows), 0.2),
            "x": x,
            "age": age,
            "patchy": with_gaps(rng.normal(size=rows) + shop, 0.1),
            "day": pl.Series(rng.integers(50, size=rows)).cast(pl.Duration("ms")) * 86_400_000
            + datetime.datetime(2020, 1, 1),
            "job": rng.choice(list("abcdefg"), size=rows),
            "shop": with_gaps([f"shop {number}" for number in shop], 0.05),
            "sex": pl.Series(rng.choice(["m", "f"], size=rows), dtype=pl.Categorical),
            "part_time": rng.random(rows) < 0.3,
            "w": rng.choice([0, 0.5, 1, 3], size=rows),
        }
    )


def with_unreadable_column(frame, name, path):
    """Write a Parquet file in which one column's bytes are spoilt."""
    frame.write_parquet(path, row_group_size=frame.height)
    chunk = pq.read_metadata(path).row_group(0).column(frame.columns.index(name))
    with open(path, "r+b") as file:
        file.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)
    with pytest.raises(pl.exceptions.PolarsError):
        pl.read_parquet(path)
    return path


AGGREGATES = [
    y.mean(),
    y.std().alias("std"),
    y.median().alias("median"),
    y.max().alias("max"),
    (y - y.mean()).abs().mean().alias("nested"),
    pl.len(),
    pl.col("age").mean(),
]
ESTIMATES = [y.mean(), y.quantile(0.3).alias("quantile"), (y.sum() / pl.len()).alias("ratio")]


def plain(query):
    return query.select(AGGREGATES)


def grouped(query):
    return (
        query.filter(pl.col("age") > 21).group_by("part_time", maintain_order=True).agg(AGGREGATES)
    )


def borrowed_key(query):
    return query.filter(y > 15).group_by((y // 10).alias("band"), "sex").agg(y.mean(), pl.len())


def table_intervals(query):
    return query.with_intervals(target="table").group_by("sex").agg(ESTIMATES)


def population_intervals(query):
    query = query.with_intervals(target="population").group_by((y > 25).alias("high"))
    return query.agg(ESTIMATES)


def own_intervals(query):
    return query.with_intervals(target="population").select(y.sum(), pl.col("age").mean())


def python_function(query):
    doubled = y.map_batches(lambda s: 2 * s, return_dtype=pl.Float64, is_elementwise=True)
    return query.select(doubled.mean())


def two_columns(query):
    return query.with_intervals().select(y.mean(), z.mean(), (y * z).sum().alias("both"))


# The function, the missing columns, the options, and the rest of the query.
CASES = {
    "continuous": ("missing", "y", {"on": ["x", "patchy", "day"]}, plain),
    "ties": ("missing", "y", {"on": ["age", "job"], "k": 3}, grouped),
    "ties and weights": ("all_rows", "y", {"on": "age", "k": 2, "weight": "w"}, grouped),
    "mahalanobis": ("missing", "y", {"on": ["x", "age", "sex"], "scale": "mahalanobis"}, plain),
    "borrowed key": ("all_rows", "y", {"on": ["x", "age"]}, borrowed_key),
    "donor keys": ("missing", "y", {"on": "age", "keys": "donor"}, grouped),
    "unmatched": ("missing", "y", {"on": "x", "max_distance": 0.05}, grouped),
    "dropped": (
        "all_rows",
        "y",
        {"on": "x", "max_distance": 0.01, "unmatched": "drop"},
        own_intervals,
    ),
    "table intervals": ("missing", "y", {"on": ["x", "patchy", "job"]}, table_intervals),
    "population": ("all_rows", "y", {"on": "age", "weight": "w", "k": 2}, population_intervals),
    "debias": ("missing", "y", {"on": ["x", "age"], "debias": True}, table_intervals),
    "debias, population": (
        "all_rows",
        "y",
        {"on": "x", "debias": True, "weight": "w"},
        own_intervals,
    ),
    "python function": ("missing", "y", {"on": "x"}, python_function),
    "two columns": ("missing", ["y", "z"], {"on": "x"}, two_columns),
}
