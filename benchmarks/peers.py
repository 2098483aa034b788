"""The recipe that people write by hand, on each of three KD-trees. It ignores ties."""

import numpy as np
import polars as pl

THREADS = pl.thread_pool_size()
# Below this many queries, starting threads costs a peer more than it saves.
FEW = 1_000


def scipy_nearest(donors, recipients):
    from scipy.spatial import KDTree

    return KDTree(donors).query(recipients, workers=-1 if len(recipients) > FEW else 1)[1]


def pykdtree_nearest(donors, recipients):
    from pykdtree.kdtree import KDTree

    return KDTree(donors).query(recipients)[1]


def napf_nearest(donors, recipients):
    from napf import KDT

    threads = THREADS if len(recipients) > FEW else 1
    return KDT(donors, metric=2, nthread=threads).knn_search(recipients, 1, nthread=threads)[1][
        :, 0
    ]


TREES = {"SciPy": scipy_nearest, "pykdtree": pykdtree_nearest, "napf": napf_nearest}


def recipe(table, on, exact, nearest, column="y", key="group"):
    """Standardise, search, gather, group."""
    scaled = table.with_columns((pl.col(*on) - pl.col(*on).mean()) / pl.col(*on).std())
    donors = scaled.filter(pl.col(column).is_not_null())
    recipients = scaled.filter(pl.col(column).is_null())
    if exact:
        donors, recipients = donors.sort(exact), recipients.sort(exact)
    points, queries = (part.select(*on).to_numpy(order="c") for part in (donors, recipients))
    if exact:
        found = _in_strata(points, donors[exact[0]], queries, recipients[exact[0]], nearest)
    else:
        found = nearest(points, queries)
    return recipients.with_columns(donors[column].gather(found)).group_by(key).agg(pl.mean(column))


def _in_strata(points, point_strata, queries, query_strata, nearest):
    strata = query_strata.unique(maintain_order=True).to_numpy()
    bounds = [
        np.searchsorted(codes.to_numpy(), strata, side)
        for codes in (point_strata, query_strata)
        for side in ("left", "right")
    ]
    return np.concatenate(
        [
            start + nearest(points[start:end], queries[a:b])
            for start, end, a, b in zip(*bounds, strict=True)
        ]
    )


def floor(table, on, column="y", key="group"):
    """Reads the same columns and groups them, with no matching."""
    return table.group_by(key).agg(pl.col(*on, column).mean())
