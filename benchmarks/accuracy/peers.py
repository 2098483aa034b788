"""Other ways to estimate the statistics of the hidden values. Each gets every other column."""

import atexit
import subprocess
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.accuracy.protocol import STATISTICS, statistics

IMPUTATIONS = FOLDS = 5
# mice makes a column of each level.
MOST_LEVELS_FOR_MICE = 60


def prepared(table):
    """The table under plain names, with a covariate's gaps filled and flagged."""
    columns = []
    for column in table.drop("outcome"):
        if column.dtype == pl.String:
            columns.append(column.fill_null("(absent)"))
            continue
        column = column.cast(pl.Float64)
        columns += [column.fill_null(column.median()), column.is_null().cast(pl.Float64)]
    varying = [column for column in columns if column.n_unique() > 1]
    return pl.DataFrame({f"x{i}": c for i, c in enumerate(varying)}).with_columns(table["outcome"])


def with_categories(table):
    frame = table.to_pandas()
    return frame.astype({c.name: "category" for c in table if c.dtype == pl.String})


def pooled(imputations, cut):
    each = [statistics(values, cut) for values in imputations]
    return {name: float(np.mean([one[name] for one in each])) for name in STATISTICS}


@cache
def r_session():
    script = Path(__file__).with_name("mice.R")
    pipe = subprocess.PIPE
    session = subprocess.Popen(["Rscript", script], stdin=pipe, stdout=pipe, text=True)
    atexit.register(session.communicate)
    return session


def common_levels(column):
    counts = column.value_counts(name="rows").sort("rows", column.name, descending=True)
    kept = counts.head(MOST_LEVELS_FOR_MICE).filter(pl.col("rows") >= 5)[column.name]
    return pl.when(column.is_in(kept.implode())).then(column).otherwise(pl.lit("(other)"))


def mice(draw):
    """R's mice with its default, predictive mean matching."""
    table = prepared(draw.table)
    table = table.with_columns(common_levels(c) for c in table if c.dtype == pl.String)
    with tempfile.TemporaryDirectory() as folder:
        table.write_csv(Path(folder, "table.csv"))
        session = r_session()
        print(folder, file=session.stdin, flush=True)
        session.stdout.readline()
        imputed = pl.read_csv(Path(folder, "imputed.csv"), infer_schema_length=None)
    return pooled(imputed.cast(pl.Float64).to_numpy().T, draw.cut)


def forest(draw):
    """miceforest with its defaults. With one incomplete column, one iteration is all it needs."""
    import miceforest

    frame = with_categories(prepared(draw.table))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        kernel = miceforest.ImputationKernel(frame, num_datasets=IMPUTATIONS, random_state=0)
        kernel.mice(1)
        filled = [
            kernel.complete_data(number)["outcome"].to_numpy() for number in range(IMPUTATIONS)
        ]
    return pooled([values[draw.hidden] for values in filled], draw.cut)


def aipw(draw):
    """Augmented inverse probability weighting, with cross-fitted LightGBM for every nuisance."""
    import lightgbm

    table = prepared(draw.table).drop("outcome")
    levels = [position for position, c in enumerate(table) if c.dtype == pl.String]
    x = table.with_columns(pl.col(pl.String).rank("dense")).cast(pl.Float64).to_numpy()
    seen, y = ~draw.hidden, np.where(draw.hidden, 0, draw.truth)
    folds = np.arange(len(y)) % FOLDS

    leaves = 15 if len(y) < 5_000 else 31

    def cross_fitted(target, rows, **settings):
        settings = {"verbose": -1, "force_col_wise": True, "num_leaves": leaves, **settings}
        predictions = np.zeros(len(y))
        for fold in range(FOLDS):
            train = rows & (folds != fold)
            data = lightgbm.Dataset(x[train], target[train], categorical_feature=levels)
            model = lightgbm.train(settings, data)
            predictions[folds == fold] = model.predict(x[folds == fold])
        return predictions

    # LightGBM's defaults overfit a propensity, which would make this peer look worse than it is.
    gentle = {"num_leaves": 8, "num_iterations": 50}
    chance = cross_fitted(draw.hidden, np.ones_like(seen), objective="binary", **gentle)
    odds = np.minimum(chance / (1 - chance), 20) * seen
    odds /= odds.sum()

    def mean(target, **settings):
        fitted = cross_fitted(target.astype(float), seen, **settings)
        return fitted[draw.hidden].mean() + odds @ (target - fitted)

    centre = mean(y)
    first = np.quantile(y, 0.5, weights=odds, method="inverted_cdf")
    # The augmentation at a first guess of the median moves the rank at which it is read.
    shift = mean(y <= first, num_iterations=50) - odds @ (y <= first)
    found = {
        "mean": centre,
        "std": np.sqrt(max(mean((y - centre) ** 2, num_iterations=50), 0)),
        "median": np.quantile(y, np.clip(0.5 - shift, 0, 1), weights=odds, method="inverted_cdf"),
        "top": mean(y > draw.cut, num_iterations=50),
    }
    return {name: float(value) for name, value in found.items()}


PEERS = {"mice": mice, "miceforest": forest, "boosted AIPW": aipw}
