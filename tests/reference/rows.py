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
    positions: list[int]
    missing: list[str]
    lacks: list[set]
    """For each row, the missing columns that it was asked for and has no value in."""
    in_query: list[bool]
    may_donate: list[bool]
    sets_scale: list[bool]
    recipients_only: frozenset = frozenset()

    def __len__(self):
        return len(self.values)


def read(table, question):
    if question.source == "onto":
        return _read_pair(*table, question)
    missing = _listed(question.column)
    values, weights, positions = _weighted_rows(table, question.options.get("weight"))
    applies = question.options.get("applies", {})
    if isinstance(applies, str):
        applies = dict.fromkeys(missing, applies)
    lacks = []
    for row in values:
        never_asked = [name for name, flag in applies.items() if not row[flag]]
        lacks.append({name for name in missing if row[name] is None and name not in never_asked})
        row.update(dict.fromkeys(never_asked))
    in_query = [question.source == "all_rows" or bool(lacking) for lacking in lacks]
    asked = [any(name not in applies or row[applies[name]] for name in missing) for row in values]
    return Rows(values, weights, positions, missing, lacks, in_query, asked, sets_scale=asked)


def _read_pair(first, second, question):
    """A question that names its column is put to a match that was fitted on the first table."""
    weight, fitted = question.options.get("weight"), question.column is not None
    absent = [
        name
        for name in first.columns
        if name not in second.columns or all(value is None for value in exact(second[name]))
    ]
    missing = _listed(question.column) if fitted else absent
    donors, donor_weights, donor_positions = _weighted_rows(
        first, weight if weight in first.columns else None
    )
    recipients, recipient_weights, recipient_positions = _weighted_rows(second, weight)
    if weight not in first.columns and recipients:
        # So that the unit of the recipients' weights does not move the scale.
        donor_weights = [sum(recipient_weights) / len(recipients)] * len(donors)
    blank = dict.fromkeys(first.columns + second.columns)
    values = [blank | row for row in donors + recipients]
    in_first = [True] * len(donors) + [False] * len(recipients)
    return Rows(
        values=values,
        weights=donor_weights + recipient_weights,
        positions=donor_positions + recipient_positions,
        missing=missing,
        lacks=[{name for name in missing if row[name] is None} for row in values],
        in_query=[not each for each in in_first],
        may_donate=in_first,
        sets_scale=in_first if fitted else [True] * len(values),
        recipients_only=frozenset(second.columns) - frozenset(first.columns),
    )


def _listed(column):
    return [column] if isinstance(column, str) else list(column)


def _weighted_rows(frame, weight):
    rows = [
        dict(zip(frame.columns, values, strict=True))
        for values in zip(*map(exact, frame.iter_columns()), strict=True)
    ]
    positions = [i for i, row in enumerate(rows) if weight is None or row[weight] != 0]
    rows = [rows[i] for i in positions]
    return rows, [Fraction(1 if weight is None else row[weight]) for row in rows], positions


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
