"""A user's code, for `mypy --strict`. An ignore comment that is not needed is an error too."""

from typing import assert_type

import duckdb
import polars as pl

import nnquery

income = pl.col("income")


def young(people: pl.DataFrame) -> nnquery.Query[pl.DataFrame]:
    return nnquery.missing(people, "income", on=["age"], k=3).filter(pl.col("age") < 40)


def results(people: pl.DataFrame, lazy: pl.LazyFrame) -> None:
    assert_type(young(people).with_intervals(0.9).select(income.mean()), pl.DataFrame)
    assert_type(young(people).group_by("region"), nnquery.GroupedQuery[pl.DataFrame])
    assert_type(young(people).explain(income.mean()), str)
    assert_type(young(people).diagnose(), nnquery.Report)
    narrow = young(people).join(people, on="id").rename(str.lower).select("region", "income")
    assert_type(narrow, nnquery.Query[pl.DataFrame])
    assert_type(narrow.group_by("region").having(pl.len() > 1).mean(), pl.DataFrame)
    grouped = nnquery.all_rows(lazy, "income", exact="sex").group_by("region")
    assert_type(grouped.agg(total=income.sum()), pl.LazyFrame)
    assert_type(nnquery.onto(people, people, on="age").select(income.mean()), pl.DataFrame)
    assert_type(nnquery.onto(people, lazy, on="age").select(income.mean()), pl.LazyFrame)
    assert_type(nnquery.weights(people, "income", on="age", rows="all"), pl.DataFrame)
    assert_type(nnquery.weights(lazy, "income", on="age"), pl.LazyFrame)
    assert_type(nnquery.sql("SELECT ?", duckdb.connect(), [1]), duckdb.DuckDBPyRelation)
    with nnquery.configure(threads=1):
        nnquery.register(duckdb.connect())


def mistakes(people: pl.DataFrame) -> None:
    nnquery.missing(people, "income", on="age", scale="euclid")  # type: ignore[call-overload]
    nnquery.missing(people, "income", on="age", weights="w")  # type: ignore[call-overload]
    nnquery.weights(people, "income", on="age", keys="donor")  # type: ignore[call-overload]
    young(people).agg(income.mean())  # type: ignore[attr-defined]
    nnquery.sequel("SELECT 1")  # type: ignore[attr-defined]
