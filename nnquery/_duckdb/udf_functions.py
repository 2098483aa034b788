"""Putting Python functions into a DuckDB database."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import duckdb
from duckdb.func import FunctionNullHandling, PythonUDFType

# Each takes and gives Arrow arrays, and comes with its SQL return type. They must be module-level
# functions: DuckDB keeps calling one after the cursor that registered it is gone.
Functions = Mapping[str, tuple[Callable[..., Any], str]]


def define_functions(connection: duckdb.DuckDBPyConnection, functions: Functions) -> None:
    """Create those that the database lacks. All its connections share them; its file has none."""
    # Trying, and catching the error, would abort the user's transaction.
    defined = connection.execute(
        "SELECT function_name FROM duckdb_functions() WHERE function_name IN ?", [list(functions)]
    ).fetchall()
    for name, (function, return_type) in functions.items():
        if (name,) in defined:
            continue
        # After a rollback, the connection remembers a function that the database has lost.
        with contextlib.suppress(duckdb.InvalidInputException):
            connection.remove_function(name)
        connection.create_function(
            name,
            function,
            None,
            duckdb.sqltype(return_type),
            type=PythonUDFType.ARROW,
            null_handling=FunctionNullHandling.SPECIAL,
        )
