"""Joins and windows on Parquet files, on a cluster, and with no needless warning."""

import numpy as np
import polars as pl
import pytest

import nnquery
from tests.polars.shop import ORDERS, REGIONS, assert_same, item, price, quietly, size, start
from tests.scale.conftest import client  # noqa: F401


def steps(query):
    joined = query.join(REGIONS, on="region").filter(size > size.quantile(0.1).over("zone"))
    return joined.group_by("zone").agg(price.mean(), item.first(), bins=price.hist([0, 15, 50]))


def test_files_give_what_their_frame_does(tmp_path):
    ORDERS.write_parquet(path := tmp_path / "orders.parquet")
    assert_same(quietly(lambda: steps(start(path))), quietly(lambda: steps(start())))
    ranked = [start(table).filter(size.rank() < 50).select(price.sum()) for table in (path, ORDERS)]
    assert_same(*ranked)


def test_a_cluster_gives_what_one_process_does(client):  # noqa: F811
    assert_same(quietly(lambda: steps(start(client=client))), quietly(lambda: steps(start())))
    with pytest.raises(nnquery.UnsupportedQueryError, match="Leave out `client`"):
        start(client=client).filter(size.rank() < 50)


def test_steps_on_a_well_matched_table_give_no_warning():
    draw = np.random.default_rng(0)
    table = pl.concat([ORDERS] * 20).with_columns(size=draw.uniform(1, 9, 20 * ORDERS.height))
    query = start(table)
    assert steps(query).height == 2
    assert query.select(price.value_counts(normalize=True)).height == ORDERS["price"].n_unique() - 1
    assert query.group_by_dynamic("day", every="1q").count()["price"].sum() == pytest.approx(3200)
    assert query.drop("day").group_by(size.rank() > 99).median().height == 2
