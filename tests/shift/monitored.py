"""A classifier with its labelled rows, and the new rows on which it is monitored."""

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression

from tests.shift.tables import classes_of, shifted

X, TARGET = shifted(600, columns=3, by=0.3)
NAMES = ["a", "b", "c"]
VALID, NEW = pl.DataFrame(X, NAMES), pl.DataFrame(TARGET, NAMES)
LABELS = classes_of(X, [0, 1])
MODEL = LogisticRegression().fit(VALID, LABELS)
MAE = "neg_mean_absolute_error"


def with_labels(table, **labels):
    """A table with further columns, each of which takes some labels in turn."""
    return table.with_columns(**{n: np.resize(each, table.height) for n, each in labels.items()})
