"""`df.nnw`: the typed functions as methods. Importing this module registers it."""

from typing import Any, Unpack

import polars as pl

from nnquery._frames import Frame
from nnquery._polars import functions
from nnquery._polars.functions import Covariates, Names, OntoOptions, QueryOptions, WeightsOptions
from nnquery._polars.match import Match
from nnquery._polars.query import Query


class Namespace:
    """Queries over the rows of this frame whose value is missing."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def missing(
        self, column: Names, on: Covariates | None = None, **options: Unpack[QueryOptions]
    ) -> Query[Any]:
        """Query the rows that lack `column`. See `nnquery.missing`."""
        return functions.missing(self._frame, column, on, **options)

    def all_rows(
        self, column: Names, on: Covariates | None = None, **options: Unpack[QueryOptions]
    ) -> Query[Any]:
        """Query every row, with `column` borrowed where it is missing. See `nnquery.all_rows`."""
        return functions.all_rows(self._frame, column, on, **options)

    def onto(
        self, recipients: object, on: Covariates | None = None, **options: Unpack[OntoOptions]
    ) -> Query[Any]:
        """Query the rows of another table, which borrow from this one. See `nnquery.onto`."""
        return functions.onto(self._frame, recipients, on, **options)

    def weights(
        self, column: Names, on: Covariates | None = None, **options: Unpack[WeightsOptions]
    ) -> Frame:
        """The rows that have `column`, with their `nnw_weight`. See `nnquery.weights`."""
        return functions.weights(self._frame, column, on, **options)

    def pairs(
        self, column: Names, on: Covariates | None = None, **options: Unpack[WeightsOptions]
    ) -> Frame:
        """A row for each recipient and each of its donors. See `nnquery.pairs`."""
        return functions.pairs(self._frame, column, on, **options)

    def fit(
        self, column: Names, on: Covariates | None = None, **options: Unpack[QueryOptions]
    ) -> Match:
        """Match once, for any number of questions. See `nnquery.fit`."""
        return functions.fit(self._frame, column, on, **options)


pl.api.register_dataframe_namespace("nnw")(Namespace)
pl.api.register_lazyframe_namespace("nnw")(Namespace)
