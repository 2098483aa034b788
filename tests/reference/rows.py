"""A data frame as rows of exact values."""

import math
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import numpy as np
import polars as pl


@dataclass
class Rows:
    """The rows of positive weight."""

    values: list[dict]
    weights: list[Fraction]
    missing: list[str]
    in_query: list[bool]
    may_donate: list[bool]
    recipients_only: frozenset = frozenset()

    def __len__(self):
        return len(self.values)


def read(table, question):
    weight = question.options.get("weight")
    if question.source == "onto":
        return _read_pair(*table, weight)
    missing = [question.column] if isinstance(question.column, str) else list(question.column)
    values, weights = _weighted_rows(table, weight)
    in_query = [
        question.source == "all_rows" or any(row[name] is None for name in missing)
        for row in values
    ]
    return Rows(values, weights, missing, in_query, may_donate=[True] * len(values))


def _read_pair(first, second, weight):
    missing = [
        name
        for name in first.columns
        if name not in second.columns or all(value is None for value in exact(second[name]))
    ]
    donors, donor_weights = _weighted_rows(first, weight if weight in first.columns else None)
    recipients, recipient_weights = _weighted_rows(second, weight)
    if weight not in first.columns and recipients:
        # So that the unit of the recipients' weights does not move the scale.
        donor_weights = [sum(recipient_weights) / len(recipients)] * len(donors)
    blank = dict.fromkeys(first.columns + second.columns)
    return Rows(
        values=[blank | row for row in donors + recipients],
        weights=donor_weights + recipient_weights,
        missing=missing,
        in_query=[False] * len(donors) + [True] * len(recipients),
        may_donate=[True] * len(donors) + [False] * len(recipients),
        recipients_only=frozenset(second.columns) - frozenset(first.columns),
    )


def _weighted_rows(frame, weight):
    rows = [
        dict(zip(frame.columns, values, strict=True))
        for values in zip(*map(exact, frame.iter_columns()), strict=True)
    ]
    rows = [row for row in rows if weight is None or row[weight] != 0]
    return rows, [Fraction(1 if weight is None else row[weight]) for row in rows]


def exact(series):
    """A column's values as the user wrote them: 0.1 is one tenth, and NaN is absent."""
    if series.dtype.is_temporal():
        return series.to_physical().to_list()
    if series.dtype.is_float():
        width = np.float32 if series.dtype == pl.Float32 else np.float64
        return [
            None if value is None or math.isnan(value) else Fraction(str(width(value)))
            for value in series
        ]
    return [Fraction(value) if isinstance(value, Decimal) else value for value in series]
