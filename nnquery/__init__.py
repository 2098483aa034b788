"""Aggregate queries over rows whose value is missing, by nearest-neighbour weights."""

from importlib import import_module
from typing import TYPE_CHECKING

from nnquery._errors import (
    InputError,
    LimitError,
    MatchWarning,
    NNQueryError,
    ReliabilityWarning,
    UnsupportedQueryError,
)
from nnquery._findings import Finding
from nnquery._planning.design import Design
from nnquery._polars import namespace as _namespace  # noqa: F401  (registers `df.nnw`)
from nnquery._polars.functions import all_rows, fit, missing, onto, pairs, weights
from nnquery._polars.match import Match
from nnquery._polars.query import GroupedQuery, Query
from nnquery._settings import configure

# These load DuckDB, NumPy or Altair, so each is imported when it is first used.
_LAZY_EXPORTS = {
    "Report": "nnquery._diagnostics",
    "load_ipython_extension": "nnquery._duckdb.rewrite.magic",
    "plot_intervals": "nnquery._diagnostics.plots",
    "register": "nnquery._duckdb.udf.register",
    "sql": "nnquery._duckdb.rewrite.statement",
}

if TYPE_CHECKING:
    from nnquery._diagnostics import Report
    from nnquery._diagnostics.plots import plot_intervals
    from nnquery._duckdb.rewrite.magic import load_ipython_extension
    from nnquery._duckdb.rewrite.statement import sql
    from nnquery._duckdb.udf.register import register

    __version__: str
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name):
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name in _LAZY_EXPORTS:
            return getattr(import_module(_LAZY_EXPORTS[name]), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "Design",
    "Finding",
    "GroupedQuery",
    "InputError",
    "LimitError",
    "Match",
    "MatchWarning",
    "NNQueryError",
    "Query",
    "ReliabilityWarning",
    "Report",
    "UnsupportedQueryError",
    "__version__",
    "all_rows",
    "configure",
    "fit",
    "load_ipython_extension",
    "missing",
    "onto",
    "pairs",
    "plot_intervals",
    "register",
    "sql",
    "weights",
]
