"""Other ways to estimate the recipients' mean and variance, and a tail proportion of all rows."""

import numpy as np
import polars as pl
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.linear_model import LogisticRegression

# KNNImputer compares every pair of rows, which is too slow for 1,000 larger tables.
MOST_ROWS_FOR_KNN = 2_000


def by_hand(values, recipients, everyone, cut):
    """The statistics, from weights that stand for the recipients and for all rows."""
    mean = np.average(values, weights=recipients)
    return {
        "mean": mean,
        "variance": np.average((values - mean) ** 2, weights=recipients),
        "proportion": np.average(values > cut, weights=everyone),
    }


def encoded(design, table):
    """Standardised covariates: levels as indicators, and gaps filled with the mean and flagged."""
    covariates = table.select(*design.on, *design.options.get("exact", []))
    levels = [name for name in covariates.columns if not covariates[name].dtype.is_float()]
    gaps = [c.is_null().alias(f"no {c.name}") for c in covariates if c.null_count()]
    covariates = covariates.to_dummies(levels) if levels else covariates
    x = covariates.with_columns(gaps).cast(pl.Float64).fill_null(strategy="mean").to_numpy()
    return (x - x.mean(axis=0)) / x.std(axis=0)


def estimates(design, table, weights, cut):
    """Each rival's estimates. `weights` are the rows' survey weights, and 0 outside the scope."""
    x, y, lacks = encoded(design, table), table["y"].to_numpy(), table["lacks"].to_numpy()
    responds = LogisticRegression(C=np.inf).fit(x, lacks).predict_proba(x)[~lacks, 0]
    own = weights[~lacks]
    found = {
        "complete cases": by_hand(y[~lacks], own, own, cut),
        "logistic IPW": by_hand(y[~lacks], own * (1 - responds) / responds, own / responds, cut),
    }
    imputers = {"IterativeImputer": IterativeImputer(skip_complete=True)}
    if table.height <= MOST_ROWS_FOR_KNN:
        imputers["KNNImputer"] = KNNImputer()
    for name, imputer in imputers.items():
        filled = imputer.fit_transform(np.column_stack([x, y]))[:, -1]
        found[name] = by_hand(filled, weights * lacks, weights, cut)
    return found
