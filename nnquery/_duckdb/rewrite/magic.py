"""The `%%nnsql` cell magic."""

import argparse
import keyword
import warnings
from typing import Any, NoReturn

import duckdb
import polars as pl

from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.rewrite.statement import run_statement
from nnquery._duckdb.rewrite.tokens import split_statements
from nnquery._errors import InputError


def load_ipython_extension(ipython: Any) -> None:
    """Add the `%%nnsql` cell magic. IPython calls this on `%load_ext nnquery`.

    Args:
        ipython: the running shell.
    """

    def nnsql(line: str, cell: str) -> pl.DataFrame:
        """Run the cell with nnquery.sql, and return a Polars data frame.

        The notebook's data frames can be named as tables. The first line may name variables:

            %%nnsql [RESULT] [--connection CONNECTION] [--params PARAMETERS]
        """
        words = line.partition("#")[0].split()
        return _run_cell(cell, ipython.user_ns, **vars(_FirstLine().parse_args(words)))

    ipython.register_magic_function(nnsql, "cell")


class _FirstLine(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(add_help=False)
        self.add_argument("variable", nargs="?")
        self.add_argument("-c", "--connection")
        self.add_argument("-p", "--params")

    def error(self, message: str) -> NoReturn:
        raise InputError(
            f"%%nnsql: {message}. Its line takes a name for the result, --connection NAME and "
            "--params NAME. The query starts on the next line."
        )


def _run_cell(
    cell: str,
    namespace: dict[str, Any],
    variable: str | None,
    connection: str | None,
    params: str | None,
) -> pl.DataFrame:
    if variable is not None and (not variable.isidentifier() or keyword.iskeyword(variable)):
        raise InputError(f"{variable!r} cannot name a variable. Choose another for the result.")
    for name in (connection, params):
        if name is not None and name not in namespace:
            raise InputError(f"The notebook has no variable {name!r}. Run the cell that sets it.")
    con = duckdb.default_connection() if connection is None else namespace[connection]
    if not isinstance(con, duckdb.DuckDBPyConnection):
        raise InputError(f"{connection!r} is not a DuckDB connection, as --connection needs.")
    values = None if params is None else namespace[params]
    if not split_statements(cell, con):
        raise InputError("The cell holds no query. Write it on the lines after %%nnsql.")
    with warnings.catch_warnings(record=True) as caught:
        result = _frame(run_statement(cell, con, values, namespace=namespace))
    # Blamed on a line of IPython's, a warning would be shown once and never on a second run.
    for warning in caught:
        warnings.warn_explicit(warning.message, warning.category, "%%nnsql", 1)
    if variable is not None:
        namespace[variable] = result
    return result


def _frame(relation: duckdb.DuckDBPyRelation) -> pl.DataFrame:
    """Polars cannot import an INTERVAL. It becomes a duration, with DuckDB's 30 days a month."""
    spans = [i for i, sql_type in enumerate(relation.types) if sql_type.id == "interval"]
    items = (
        (f"epoch_us(#{i + 1})" if i in spans else f"#{i + 1}") + f" AS {identifier(name)}"
        for i, name in enumerate(relation.columns)
    )
    frame: pl.DataFrame = (relation.project(", ".join(items)) if spans else relation).pl()
    return frame.with_columns(frame[:, i].cast(pl.Duration("us")) for i in spans)
