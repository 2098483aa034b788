"""The `%%nnsql` cell magic."""

from typing import Any

import duckdb
import polars as pl

from nnquery._duckdb.statement import run_statement
from nnquery._errors import InputError


def load_ipython_extension(ipython: Any) -> None:
    """Add the `%%nnsql` cell magic. IPython calls this on `%load_ext nnquery`."""
    from IPython.core import magic_arguments as arguments

    @arguments.magic_arguments(name="%nnsql")
    @arguments.argument("variable", nargs="?", help="keep the result in this variable too")
    @arguments.argument(
        "-c", "--connection", help="the variable that holds a DuckDB connection to use"
    )
    @arguments.argument("-p", "--params", help="the variable that holds the query's parameters")
    def nnsql(line: str, cell: str) -> pl.DataFrame | None:
        """Run the cell with nnquery.sql, and return a Polars data frame.

        The notebook's data frames can be named as tables.
        """
        given = arguments.parse_argstring(nnsql, line)
        return _run_cell(cell, ipython.user_ns, **vars(given))

    ipython.register_magic_function(nnsql, "cell")


def _run_cell(
    cell: str,
    namespace: dict[str, Any],
    variable: str | None,
    connection: str | None,
    params: str | None,
) -> pl.DataFrame | None:
    if variable is not None and not variable.isidentifier():
        raise InputError(
            f"{variable!r} cannot name a variable. The query starts on the line below %%nnsql."
        )
    for name in (connection, params):
        if name is not None and name not in namespace:
            raise InputError(f"The notebook has no variable {name!r}. Run the cell that sets it.")
    con = duckdb.default_connection() if connection is None else namespace[connection]
    if not isinstance(con, duckdb.DuckDBPyConnection):
        raise InputError(f"{connection!r} is not a DuckDB connection, as --connection needs.")
    values = None if params is None else namespace[params]
    relation = run_statement(cell, con, values, namespace=namespace)
    result = None if relation is None else relation.pl()
    if variable is not None:
        namespace[variable] = result
    return result
