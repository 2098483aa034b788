"""A model's own prediction, as columns to match on."""

from typing import Any

import numpy as np
import polars as pl

from nnquery.shift._tables import Features

PREDICTION = "prediction"


def predictions(
    model: Any, source: Features, target: Features, weight: list[str]
) -> list[pl.DataFrame]:
    """For both tables: each class's probability, or else the decision function or the prediction.

    Of two classes only the second has a column.
    """
    method = next(
        (name for name in ("predict_proba", "decision_function") if hasattr(model, name)), "predict"
    )
    frames = []
    for table in (each.in_form_of(source, model, weight) for each in (source, target)):
        given = getattr(model, method)(table)
        columns = []
        # A classifier with several outputs gives a list, with one matrix for each.
        for part in given if isinstance(given, list) and np.ndim(given[0]) == 2 else [given]:
            matrix = np.asarray(part).reshape(table.shape[0], -1)
            columns += list(matrix.T[int(method == "predict_proba" and matrix.shape[1] == 2) :])
        names = [f"{PREDICTION} {n}" for n in range(len(columns))] if columns[1:] else [PREDICTION]
        frames.append(pl.DataFrame(dict(zip(names, map(pl.Series, columns), strict=True))))
    return frames
