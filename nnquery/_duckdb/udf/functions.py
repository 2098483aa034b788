"""Putting Python functions into a DuckDB database."""

import inspect
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import duckdb
from duckdb.func import FunctionNullHandling, PythonUDFType

# Each takes and gives Arrow arrays, and comes with its SQL return type. They must be module-level
# functions: DuckDB keeps calling one after the cursor that registered it is gone.
Functions = Mapping[str, tuple[Callable[..., Any], str]]


def define_functions(
    connection: duckdb.DuckDBPyConnection, functions: Functions, *, pure: bool = True
) -> None:
    """Make the functions callable on this connection. The database file gets none of them.

    A rollback removes a function, yet the connection never accepts its name again. So each is
    created under a unique name, once for the database, and called through a temporary macro.
    """
    defined = connection.execute(
        "SELECT function_name FROM duckdb_functions() "
        "WHERE function_type = 'scalar' AND starts_with(function_name, '__nnw_')"
    ).fetchall()
    for name, (function, return_type) in functions.items():
        unique = next((found for (found,) in defined if found.rpartition("_")[0] == name), None)
        if unique is None:
            unique = f"{name}_{uuid.uuid4().hex}"
            connection.create_function(
                unique,
                function,
                None,
                duckdb.sqltype(return_type),
                type=PythonUDFType.ARROW,
                null_handling=FunctionNullHandling.SPECIAL,
                side_effects=not pure,
            )
        parameters = ", ".join(f'"{word}"' for word in inspect.signature(function).parameters)
        connection.execute(
            f"CREATE OR REPLACE TEMP MACRO {name}({parameters}) AS {unique}({parameters})"
        )
