"""The typed functions that start a query."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

import polars as pl

from nnquery._frames import Frame
from nnquery._planning import options as planning
from nnquery._planning.design import Design
from nnquery._planning.options import Scale, read_options
from nnquery._polars.match import Match, fitted
from nnquery._polars.query import Query
from nnquery._polars.selection import with_selection
from nnquery._polars.sources import Source, opened
from nnquery._polars.steps import Steps
from nnquery._polars.two_tables import two_tables

Names = str | Sequence[str]
Covariates = str | pl.Expr | Sequence[str | pl.Expr]


class _MatchOptions(TypedDict, total=False):
    exact: Names | None
    k: int
    weight: str | None
    scale: Scale
    max_distance: float | None
    debias: bool
    learner: Any
    applies: str | Mapping[str, str] | None
    client: Any


class QueryOptions(_MatchOptions, total=False):
    """The keyword options of `missing`, `all_rows` and `fit`."""

    keys: Literal["own", "donor"]
    auto_exact: bool
    unmatched: Literal["null", "drop", "raise"]
    design: Design | None


class OntoOptions(QueryOptions, total=False):
    """The keyword options of `onto`."""

    donor_design: Design | None


class WeightsOptions(_MatchOptions, total=False):
    """The keyword options of `weights` and `pairs`."""

    rows: Literal["missing", "all"]
    unmatched: Literal["raise", "drop"]


@overload
def missing(  # type: ignore[overload-overlap]
    table: pl.LazyFrame,
    column: Names,
    on: Covariates | None = None,
    **options: Unpack[QueryOptions],
) -> Query[pl.LazyFrame]: ...
@overload
def missing(
    table: object, column: Names, on: Covariates | None = None, **options: Unpack[QueryOptions]
) -> Query[pl.DataFrame]: ...
def missing(
    table: object, column: Names, on: Covariates | None = None, **options: Unpack[QueryOptions]
) -> Query[Any]:
    """Query the rows that lack a value. Each borrows it from its nearest rows that have it.

    The estimates assume that, among rows alike in `on` and `exact`, whether the value is missing
    does not depend on the value.

    Args:
        table: a Polars, pandas or Arrow table; or Parquet files, as a path, a directory, a glob or
            a list of those. A LazyFrame gives lazy results.
        column: the column with missing values, or several. Null and NaN are both missing.
        on: the columns that distance is measured on. `on` or `exact` is required. `"*"` and
            selectors leave out the columns that have another role, types with no distance, and
            identifiers, to find which they read the table at once.
        **options: any of those below.

    Keyword Args:
        exact (str | Sequence[str]): columns on which a donor must equal the recipient.
        k (int): the number of donors for each recipient; 1 by default, and 10 under `"learned"`.
            Tied donors share.
        weight (str): a column of survey weights.
        design (Design): the survey's clusters and strata, or its replicate weights, for intervals.
        scale (str): `"standard"` (the default), `"mahalanobis"`, `"none"`, or `"learned"`, which
            measures distance on what the covariates predict, and turns `debias` on.
        learner (regressor): under `"learned"`, a scikit-learn regressor in place of the built-in
            model. Copies of it are fitted.
        max_distance (float): donors further than this, in scaled units, are not used.
        keys (str): `"own"` (the default) filters and groups by each row's own values, and
            `"donor"` by its donor's.
        auto_exact (bool): `False` stops filters and keys on unmatched columns from becoming strata.
        unmatched (str): what a recipient with no donor does. `"null"` (the default) makes its
            group's borrowed results null, `"drop"` leaves it out, and `"raise"` is an error.
        debias (bool): correct for the differences that remain between recipients and donors.
        applies (str | Mapping[str, str]): a Boolean column, or one for each missing column. Where
            it is false the question was never asked: the row is neither donor nor recipient, and
            its value reads as null.
        client (dask.distributed.Client): run on this cluster, whose workers read the files. It
            needs the extra `dask`.

    Raises:
        InputError: if the table or an option cannot be used.

    Examples:
        >>> df = pl.DataFrame({"age": [20, 40, 22, 38, 45], "pay": [10, 40, None, None, None]})
        >>> missing(df, "pay", on="age").select(pl.col("pay").mean()).item()
        30.0
    """
    return Query(Steps.of(_source("missing", table, column, {"on": on, **options})))


@overload
def all_rows(  # type: ignore[overload-overlap]
    table: pl.LazyFrame,
    column: Names,
    on: Covariates | None = None,
    **options: Unpack[QueryOptions],
) -> Query[pl.LazyFrame]: ...
@overload
def all_rows(
    table: object, column: Names, on: Covariates | None = None, **options: Unpack[QueryOptions]
) -> Query[pl.DataFrame]: ...
def all_rows(
    table: object, column: Names, on: Covariates | None = None, **options: Unpack[QueryOptions]
) -> Query[Any]:
    """Query every row: those that have a value keep it, and the others borrow one.

    The arguments and the assumption are those of `missing`.

    Examples:
        >>> df = pl.DataFrame({"age": [20, 40, 22, 38, 45], "pay": [10, 40, None, None, None]})
        >>> all_rows(df, "pay", on="age").select(pl.col("pay").sum()).item()
        140.0
    """
    return Query(Steps.of(_source("all_rows", table, column, {"on": on, **options})))


@overload
def onto(  # type: ignore[overload-overlap]
    donors: pl.LazyFrame,
    recipients: object,
    on: Covariates | None = None,
    **options: Unpack[OntoOptions],
) -> Query[pl.LazyFrame]: ...
@overload
def onto(  # type: ignore[overload-overlap]
    donors: object,
    recipients: pl.LazyFrame,
    on: Covariates | None = None,
    **options: Unpack[OntoOptions],
) -> Query[pl.LazyFrame]: ...
@overload
def onto(
    donors: object,
    recipients: object,
    on: Covariates | None = None,
    **options: Unpack[OntoOptions],
) -> Query[pl.DataFrame]: ...
def onto(
    donors: object,
    recipients: object,
    on: Covariates | None = None,
    **options: Unpack[OntoOptions],
) -> Query[Any]:
    """Query the rows of a second table, which borrow from their nearest rows in the first.

    The missing columns are those of `donors` that `recipients` lacks or holds only nulls in.
    Results are lazy if either table is. If the query reads an unmatched column that both have,
    then asking for a lazy result's schema reads that column of `recipients`.

    Args:
        donors: the table that has the values.
        recipients: the table whose rows are queried.
        on: the columns that distance is measured on, which both tables must have.
        **options: those of `missing`. `weight` may be a column of one table alone. `design` is
            that of `recipients`, and `donor_design` that of `donors`.

    Examples:
        >>> known = pl.DataFrame({"age": [20, 40], "pay": [10, 40]})
        >>> others = pl.DataFrame({"age": [22, 38, 45]})
        >>> onto(known, others, on="age").select(pl.col("pay").mean()).item()
        30.0
    """
    given: dict[str, object] = {"on": on, **options}
    client = given.pop("client", None)
    (first, first_origin), (second, second_origin) = opened(donors), opened(recipients)
    origins = first_origin, second_origin
    return Query(Steps.of(two_tables(first, second, given).placed(origins, client)))


@overload
def weights(  # type: ignore[overload-overlap]
    table: pl.LazyFrame,
    column: Names,
    on: Covariates | None = None,
    **options: Unpack[WeightsOptions],
) -> pl.LazyFrame: ...
@overload
def weights(
    table: object, column: Names, on: Covariates | None = None, **options: Unpack[WeightsOptions]
) -> pl.DataFrame: ...
def weights(
    table: object, column: Names, on: Covariates | None = None, **options: Unpack[WeightsOptions]
) -> Frame:
    """The rows that have a value, in input order, with the weight that each carries.

    The new column, `nnw_weight`, is 0 for a row that is nobody's donor.

    Args:
        table: a table or Parquet files, as for `missing`. A LazyFrame gives a LazyFrame.
        column: the column with missing values. With several, donors have them all.
        on: the columns that distance is measured on.
        **options: those of `missing`, without `keys`, `auto_exact` and `design`, and with these.

    Keyword Args:
        rows (str): `"missing"` (the default) gives the number of recipients that a donor
            represents, and `"all"` adds the donor's own weight.
        unmatched (str): `"raise"` (the default) or `"drop"`.

    Examples:
        >>> df = pl.DataFrame({"age": [20, 40, 22, 38, 45], "pay": [10, 40, None, None, None]})
        >>> weights(df, "pay", on="age")["nnw_weight"].to_list()
        [1.0, 2.0]
    """
    from nnquery._polars.weights import weighted_donors  # Loads NumPy and SciPy.

    return weighted_donors(_source("weights", table, column, {"on": on, **options}))


@overload
def pairs(  # type: ignore[overload-overlap]
    table: pl.LazyFrame,
    column: Names,
    on: Covariates | None = None,
    **options: Unpack[WeightsOptions],
) -> pl.LazyFrame: ...
@overload
def pairs(
    table: object, column: Names, on: Covariates | None = None, **options: Unpack[WeightsOptions]
) -> pl.DataFrame: ...
def pairs(
    table: object, column: Names, on: Covariates | None = None, **options: Unpack[WeightsOptions]
) -> Frame:
    """An ordinary table, with a row for each recipient and each of its donors.

    It has the recipient's own columns, with the donor's values where the recipient has none. Then
    come `nnw_weight`; `nnw_row` and `nnw_donor`, their positions in the input, from 0; and
    `nnw_distance`. Standard errors computed from it are too small, since recipients share donors.

    Args:
        table: a table or Parquet files, as for `missing`. It is read into memory.
        column: the column with missing values. With several, donors have them all.
        on: the columns that distance is measured on.
        **options: those of `weights`. With `rows="all"`, each donor is there once for itself.

    Raises:
        LimitError: there are over 20 million pairs, as there can be when many donors tie.

    Examples:
        >>> df = pl.DataFrame({"age": [20, 40, 30], "pay": [10, 40, None]})
        >>> pairs(df, "pay", on="age").select("age", "pay", "nnw_weight", "nnw_donor").rows()
        [(30, 10, 0.5, 0), (30, 40, 0.5, 1)]
    """
    from nnquery._polars.weights import paired_rows  # Loads NumPy and SciPy.

    return paired_rows(_source("weights", table, column, {"on": on, **options}))


def fit(
    table: object, column: Names, on: Covariates | None = None, **options: Unpack[QueryOptions]
) -> Match:
    """Read a table into memory and match it, once, for any number of questions.

    The arguments and the assumption are those of `missing`. The match is held and queried in this
    process, also if a `client` is given.

    Examples:
        >>> df = pl.DataFrame({"age": [20, 40, 22, 38, 45], "pay": [10, 40, None, None, None]})
        >>> match = fit(df, "pay", on="age")
        >>> match.missing().select(pl.col("pay").mean()).item()
        30.0
        >>> match.onto(pl.DataFrame({"age": [25]})).select(pl.col("pay").mean()).item()
        10.0
    """
    given: dict[str, object] = {"on": on, **options}
    return fitted(_source("missing", table, column, given), given)


def _source(
    rows: planning.Source, table: object, column: Names, given: dict[str, object]
) -> Source:
    client = given.pop("client", None)
    frame, origin = opened(table)
    schema = frame.collect_schema()
    options = read_options(rows, column, with_selection(given, frame), schema)
    return Source(frame, schema, options).placed((origin,), client)
