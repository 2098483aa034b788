"""Aggregate queries over rows whose value is missing, by nearest-neighbour weights."""

from nnquery._errors import (
    InputError,
    LimitError,
    MatchWarning,
    NNQueryError,
    ReliabilityWarning,
    UnsupportedQueryError,
)

__all__ = [
    "InputError",
    "LimitError",
    "MatchWarning",
    "NNQueryError",
    "ReliabilityWarning",
    "UnsupportedQueryError",
]
