"""Parquet and JSON files. Left to itself, DuckDB would cut later values to the first ones' type."""

from nnquery._duckdb.files.frames import as_enum
from nnquery._duckdb.files.reading import Reader, Table, unless_among
from nnquery._duckdb.quoting import identifier, literal
from nnquery._findings import report
from nnquery._findings.files import DatesGuessed
from nnquery._orders import parquet_orders
from nnquery._table.paths import is_url


def json_table(reader: Reader) -> Table:
    """The records, with types from all of them."""
    layout = reader.options.date_format
    rows = reader.call("read_json", sample_size=-1, maximum_sample_files=-1, dateformat=layout)
    types = reader.types(rows)
    columns = {name: _value(reader, name, sql_type) for name, sql_type in types.items()}
    for name, sql_type in types.items():
        if sql_type == "VARCHAR":
            columns[name] = f"nfc_normalize({columns[name]})"
        elif sql_type in ("DATE", "TIMESTAMP") and layout is None:
            texts = f"read_json({reader.files}, columns := {{{literal(name)}: 'VARCHAR'}})"
            query = f"FROM {texts} WHERE NOT regexp_matches(#1, '^[0-9]{{4}}') LIMIT 1"
            for (text,) in reader.connection.execute(query).fetchall():
                report(DatesGuessed(reader.name, name, text))
    return columns, rows


def parquet_table(reader: Reader) -> Table:
    """The first file's columns, each in the type that fits every file."""
    rows = reader.call("read_parquet", union_by_name=True)
    types = reader.types(rows)
    first = reader.types(reader.first().call("read_parquet"))
    columns = {name: _value(reader, name, types[name]) for name in first}
    if "VARCHAR" in types.values():
        orders = parquet_orders([path for path in reader.paths if not is_url(path)])
        columns |= {name: as_enum(columns[name], orders[name]) for name in first if name in orders}
    if len(reader.paths) > 1:
        query = f"SELECT lower(name), count(*) FROM parquet_schema({reader.files}) GROUP BY ALL"
        files = dict(reader.connection.execute(query).fetchall())
        for name in (name for name in first if files[name.lower()] < len(reader.paths)):
            fault = (
                f"Some files of {reader.name!r} have no column {name!r}. Add it, or leave them out."
            )
            columns[name] = f"CAST(error({literal(fault)}) AS {types[name]})"
    return columns, rows


def _value(reader: Reader, name: str, sql_type: str) -> str:
    """A column without the marks of `--missing`."""
    column, marks = identifier(name), reader.options.missing
    if marks and sql_type == "VARCHAR":
        return unless_among(column, literal(marks), column)
    if sql_type.endswith(("INT", "INTEGER", "FLOAT", "DOUBLE")) or sql_type.startswith("DECIMAL"):
        return reader.options.unless_code(column, f"CAST({column} AS VARCHAR)")
    return column
