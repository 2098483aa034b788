"""Files that a query names directly after FROM, read as a source would read them."""

from pathlib import PurePath

import duckdb

from nnquery._duckdb import syntax
from nnquery._duckdb.files import ReaderOptions, file_source, is_file
from nnquery._duckdb.session import Session


def with_file_readers(
    query: str, connection: duckdb.DuckDBPyConnection, options: ReaderOptions
) -> str:
    """A SELECT with our reader in place of each `FROM 'name.csv'`. Other SQL is unchanged."""
    session = Session(connection, {}, {})
    tree = session.parse(query)
    nodes = list(syntax.dicts(tree))
    clauses = (node["cte_map"]["map"] for node in nodes if "cte_map" in node)
    ctes = {syntax.fold(cte["key"]) for clause in clauses for cte in clause}
    files = [
        node
        for node in nodes
        if node.get("type") == "BASE_TABLE"
        and is_file(node["table_name"])
        and syntax.fold(node["table_name"]) not in ctes
    ]
    if tree is None or not files:
        return query
    for node in files:
        path = node["table_name"]
        kept = {key: node[key] for key in ("sample", "column_name_alias")}
        # DuckDB names a file's table after the file.
        kept["alias"] = node["alias"] or PurePath(path).name.split(".")[0]
        node.clear()
        node.update(session.table(file_source(connection, path, options)) | kept)
    return session.print(tree)
