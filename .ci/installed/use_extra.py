"""Uses the extra that is named, where nnquery is installed with that one alone."""

import sys
import warnings

import numpy as np
import polars as pl

import nnquery

x = np.linspace(0, 1, 601)
table = pl.DataFrame({"x": x, "z": x**2, "y": np.where(np.arange(601) % 3 == 1, np.nan, x)})
mean = pl.col("y").mean()
# Each recipient lies halfway between two donors, on a straight line.
TRUTH = x[1::3].mean()


def plot():
    query = table.nnw.missing("y", on="x")
    assert query.diagnose().plot.balance().to_dict()
    assert nnquery.plot_intervals(query.with_intervals().select(mean)).to_dict()


def shift():
    from nnquery.density_ratio import KLIEP
    from nnquery.shift import weights

    found = np.asarray(weights(x[:, None], x[300:, None]))
    assert np.array_equal(found > 0, x >= x[300])
    low, high = KLIEP().fit(x[:, None] ** 0.5, x[:, None]).predict([[0.1], [0.9]])
    assert low < 1 < high


def fast():
    with nnquery.configure(kernel="compiled"):
        assert np.isclose(table.nnw.missing("y", on="x").select(mean).item(), TRUTH)
        assert abs(table.nnw.missing("y", on=["x", "z"]).select(mean).item() - TRUTH) < 1 / 599


def dask():
    from distributed import Client, LocalCluster

    # Even with no dashboard, the scheduler serves HTTP on every interface unless told otherwise.
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        assert np.isclose(table.nnw.missing("y", on="x", client=client).select(mean).item(), TRUTH)


if __name__ == "__main__":
    for category in (nnquery.MatchWarning, nnquery.ReliabilityWarning):
        warnings.simplefilter("error", category)
    {"plot": plot, "shift": shift, "fast": fast, "dask": dask}[sys.argv[1]]()
