"""The UDF layer: what plain DuckDB SQL has after `register`."""

import duckdb

from nnquery._duckdb.quoting import identifier, literal
from nnquery._duckdb.rewrite.sources import SOURCES
from nnquery._duckdb.udf.functions import define_functions
from nnquery._duckdb.udf.macros import define_companions
from nnquery._duckdb.udf.search import SEARCH_FUNCTIONS
from nnquery._duckdb.udf.tables import TABLE_MACROS, table_sql
from nnquery._errors import InputError
from nnquery._planning.options import ONTO_OPTIONS


def register(con: duckdb.DuckDBPyConnection) -> None:
    """Give a DuckDB connection the tables `nnw_weights` and `nnw_pairs`, and weighted aggregates.

    `nnw_weights(table, column, on)` holds the rows that have `column`, plus `nnw_weight`: how many
    of the rows that lack it each one stands for. `nnw_pairs` takes the same arguments, and lists
    each row that lacks it with each of its donors. The aggregates take the weight last, and read it
    as a frequency: `nnw_count`, `nnw_sum`, `nnw_avg`, `nnw_var`, `nnw_stddev`, `nnw_covar`,
    `nnw_corr`, `nnw_median` and `nnw_quantile`.

    Nothing is written to the database file. Each cursor needs its own call, and a second call is
    harmless. A rollback undoes a call that was made inside the transaction.

    Args:
        con: an open connection or cursor, which may be read-only.

    Examples:
        >>> import duckdb, nnquery
        >>> con = duckdb.connect()
        >>> nnquery.register(con)
        >>> con.sql('''
        ...     WITH t(x, y) AS (VALUES (0, 10), (5, 50), (1, NULL), (2, NULL), (4, NULL))
        ...     SELECT nnw_sum(y, nnw_weight) FROM nnw_weights('t', 'y', ['x'])''').fetchall()
        [(70.0,)]
    """
    if not isinstance(con, duckdb.DuckDBPyConnection):
        raise InputError(
            f"`register` takes a DuckDB connection, not {type(con).__name__!r}. Pass the result "
            "of duckdb.connect() or duckdb.default_connection()."
        )
    define_functions(con, {"__nnw_table_sql": (table_sql, "VARCHAR")})
    define_functions(con, SEARCH_FUNCTIONS, pure=False)
    define_companions(con)
    signposts = (_signpost(source) for source in SOURCES if source not in TABLE_MACROS)
    con.execute(";".join([*TABLE_MACROS.values(), *signposts]))


def _signpost(source: str) -> str:
    """A macro that takes a source's arguments, and fails as soon as it is bound."""
    message = (
        f"{source} needs its query to be rewritten, which plain DuckDB cannot do. Run it with "
        "nnquery.sql(query, connection=con), or use nnw_weights and aggregates such as nnw_avg."
    )
    options = (name for name in (*ONTO_OPTIONS, "level", "target") if name != "on")
    # A body that did not depend on an argument would fail already when the macro is created.
    return f"""
        CREATE OR REPLACE TEMP MACRO {source}(
            "table", "column" := NULL, "on" := NULL,
            {", ".join(f"{identifier(name)} := NULL" for name in options)}
        ) AS TABLE FROM query(error(concat({literal(message)}, left("table"::VARCHAR, 0))))"""
