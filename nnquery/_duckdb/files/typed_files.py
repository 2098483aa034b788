"""Parquet and JSON files. Left to itself, DuckDB would cut later values to the first ones' type."""

import re
from contextlib import suppress
from itertools import compress, filterfalse

import pyarrow as pa
import pyarrow.parquet as pq

from nnquery._duckdb.files.csv_columns import csv_columns
from nnquery._duckdb.files.frames import as_enum
from nnquery._duckdb.files.reading import Reader, Table, hides_file_numbers, unless_among
from nnquery._duckdb.quoting import identifier, literal
from nnquery._errors import InputError
from nnquery._findings import report
from nnquery._findings.files import NOT_A_DATE, DatesGuessed, KeysDiffer
from nnquery._orders import parquet_orders
from nnquery._table.paths import is_url


def json_table(reader: Reader) -> Table:
    """The records, with types from all of them."""
    layout = reader.options.date_format
    has_time = re.search("%-?[HIMSTXc]", layout or "")
    given: dict[str, object] = {"timestampformat" if has_time else "dateformat": layout}
    given |= {"sample_size": -1, "maximum_sample_files": -1}
    types = reader.types(rows := reader.call("read_json", **given))
    if list(types) == ["json"] and _is_one_list_each(reader):
        # After a byte-order mark, the reader takes a list of records for one value.
        given["format"] = "array"
        types = reader.types(rows := reader.call("read_json", **given))
    if len(reader.paths) > 1:
        _check_keys(reader, types, rows)
    mixed = dict.fromkeys(_mixed_scalars(reader, types, rows), "VARCHAR")
    if texts := ", ".join(_as_text(reader, name) for name in mixed if types[name] == "JSON"):
        # The number of a row's file is no part of `*`, and the keys of folders need it.
        number = "" if hides_file_numbers(types) else ", file_index"
        rows = f"(SELECT * REPLACE ({texts}){number} FROM {rows})"
    columns = {
        name: unmarked(reader, identifier(name), sql_type) for name, sql_type in types.items()
    }
    for name, sql_type in types.items():
        if sql_type == "VARCHAR":
            columns[name] = f"nfc_normalize({columns[name]})"
        elif sql_type.startswith(("DATE", "TIMESTAMP")):
            _check_dates(reader, name, reader.call("read_json", **given, columns={name: "VARCHAR"}))
    # A number in quotes, or a mark among numbers, is read as in a CSV file.
    return columns | csv_columns(reader, mixed, rows), rows


def _is_one_list_each(reader: Reader) -> bool:
    values = reader.call("read_json_objects", format="unstructured")
    query = f"SELECT count(*), bool_and(json_type(json) = 'ARRAY') FROM {values}"
    return reader.connection.execute(query).fetchall() == [(len(reader.paths), True)]


def _mixed_scalars(reader: Reader, types: dict[str, str], rows: str) -> list[str]:
    """The columns whose values are of several JSON types, none a list or an object; and those of
    text with some dates in the layout that was given.
    """
    tests = {"JSON": "bool_and(json_type({0}) NOT IN ('ARRAY', 'OBJECT'))"}
    if layout := reader.options.date_format:
        # Given a layout, the reader leaves ISO times as text.
        is_iso = "count(TRY_CAST({0} AS TIMESTAMPTZ)) = count({0})"
        tests["VARCHAR"] = "count(try_strptime({0}, {1})) > 0 OR " + is_iso
    if not (names := [name for name, sql_type in types.items() if sql_type in tests]):
        return []
    items = (tests[types[name]].format(identifier(name), literal(layout or "")) for name in names)
    [found] = reader.connection.execute(f"SELECT {', '.join(items)} FROM {rows}").fetchall()
    return list(compress(names, found))


def _as_text(reader: Reader, name: str) -> str:
    """A select item with JSON values as text, in which numbers have the flags' decimal mark."""
    column, mark = identifier(name), literal(reader.options.decimal or ".")
    text = f"({column} ->> '$')"
    return f"if(json_type({column}) = 'DOUBLE', replace({text}, '.', {mark}), {text}) AS {column}"


def _check_keys(reader: Reader, types: dict[str, str], rows: str) -> None:
    """A key that some files spell in another way would leave their values missing."""
    if hides_file_numbers(types):
        return
    filled = ", ".join(f"list(count({identifier(name)}) > 0) OVER ()" for name in types)
    query = f"SELECT {filled} FROM {rows} GROUP BY file_index LIMIT 1"
    first_with: dict[tuple[bool, ...], str] = {}
    for found in reader.connection.execute(query).fetchall():
        for name, has in zip(types, found, strict=True):
            other = first_with.get(tuple(not each for each in has))
            if any(has) and other and (types[name] == "VARCHAR") == (types[other] == "VARCHAR"):
                report(KeysDiffer(reader.name, other, name))
            if any(has):
                first_with.setdefault(tuple(has), name)


def _check_dates(reader: Reader, name: str, texts: str) -> None:
    layout = reader.options.date_format
    if layout is not None and "%Y" not in layout:
        return
    year = "^" * (layout is None) + "[0-9]{4}"
    query = f"FROM {texts} WHERE NOT regexp_matches(#1, '{year}') LIMIT 1"
    for (text,) in reader.connection.execute(query).fetchall():
        if layout is not None:
            raise InputError(NOT_A_DATE % (f"Column {name!r} of {reader.name!r}", text))
        report(DatesGuessed(reader.name, name, text))


def parquet_table(reader: Reader) -> Table:
    """The first file's columns, each in the type that DuckDB gives all the files together."""
    rows = reader.call("read_parquet", union_by_name=True)
    types = reader.types(rows)
    first = reader.types(reader.first().call("read_parquet"))
    columns = {name: unmarked(reader, identifier(name), types[name]) for name in first}
    if "VARCHAR" in types.values():
        orders = parquet_orders([path for path in reader.paths if not is_url(path)])
        columns |= {name: as_enum(columns[name], orders[name]) for name in first if name in orders}
    if len(reader.paths) > 1:
        query = f"SELECT lower(name), count(*) FROM parquet_schema({reader.files}) GROUP BY ALL"
        files = dict(reader.connection.execute(query).fetchall())
        faults = _changed_by_union(reader, types)
        for name in (name for name in first if files[name.lower()] < len(reader.paths)):
            faults[name] = (
                f"Some files of {reader.name!r} have no column {name!r}. Add it, or leave them out."
            )
        for name in faults.keys() & first.keys():
            columns[name] = f"CAST(error({literal(faults[name])}) AS {types[name]})"
    return columns, rows


def _changed_by_union(reader: Reader, types: dict[str, str]) -> dict[str, str]:
    """An error for each column whose values DuckDB would round or misread, to give it one type."""
    stored: dict[str, dict[pa.DataType, None]] = {}
    for path in filterfalse(is_url, reader.paths):
        with suppress(pa.ArrowException):  # Arrow lacks some types of Polars.
            for field in pq.read_schema(path):
                stored.setdefault(field.name.lower(), {})[field.type] = None
    faults = {}
    for name, union in types.items():
        found = list(stored.get(name.lower(), ()))
        scales = [each.scale for each in found if pa.types.is_decimal(each)]
        kept = re.fullmatch(r"DECIMAL\(\d+,(\d+)\)", union)
        is_rounded = kept is not None and int(kept[1]) < max(scales, default=0)
        # It reads a duration as a bare count of the file's own unit.
        if is_rounded or sum(map(pa.types.is_duration, found)) > 1:
            faults[name] = (
                f"{name!r} is {found[0]} in one file of {reader.name!r} and {found[1]} in another, "
                "and one type would change its values. Write the files with one type."
            )
    return faults


def unmarked(reader: Reader, column: str, sql_type: str) -> str:
    """The SQL of a column, without the marks of `--missing`."""
    marks = reader.options.missing
    if marks and sql_type == "VARCHAR":
        return unless_among(column, literal(marks), column)
    if sql_type.endswith(("INT", "INTEGER", "FLOAT", "DOUBLE")) or sql_type.startswith("DECIMAL"):
        return reader.options.unless_code(column, f"CAST({column} AS VARCHAR)")
    return column
