"""The value of each column of a CSV file. DuckDB's sniffer chooses the types.

The reader's marks for missing values apply to every column, so it gives each cell as text, and the
cast is made here. (Its `force_not_null`, which should exempt a column of text, blanks the mark.)

One odd cell makes the sniffer leave a column as text. If it is mostly numbers or dates it is cast
all the same, and that cell raises an error, but only in a query that uses it.
"""

import polars as pl

from nnquery._duckdb.files.reading import Reader, ReaderOptions, unless_among
from nnquery._duckdb.quoting import identifier, literal
from nnquery._findings import report
from nnquery._findings.files import NOT_A_DATE, NOT_A_NUMBER, POINT_IN_DOUBT, ZonesDiffer
from nnquery._table.text import SHORT_ZONE, ZONE, TextForms

_DATES = ("DATE", "TIMESTAMP")
# Only a year that comes first is beyond doubt: the sniffer takes 13-02-24 for 2013. A cast ignores
# any word after the time, so the whole cell must fit.
_YEAR_FIRST = f"[0-9]{{4}}[-/][-/0-9]+((T| +)[0-9:.]+( ?{ZONE}| {SHORT_ZONE})?)?"
_TWELVE_HOURS = "^([0-9]{4}[-/][-/0-9]+[T ]+[0-9:.]+) ?[AaPp][Mm]$"


def csv_columns(
    reader: Reader, types: dict[str, str], rows: str, has_semicolons: bool = False
) -> dict[str, str]:
    """The SQL of each column of `rows`, a table of text, from the sniffed types."""
    options = reader.options
    if options.thousands:
        # Past its first 2,048 rows, the sniffer gives such a column this type, and drops no mark.
        types = {name: "VARCHAR" if each == "BIGNUM" else each for name, each in types.items()}
    # Spreadsheets that write semicolons mean 1234 by 1.234.
    doubts_points = has_semicolons and not (options.decimal or options.thousands)
    in_doubt = ("VARCHAR", *_DATES, *["DOUBLE"] * doubts_points)
    forms = _forms(reader, {n: t for n, t in types.items() if t.startswith(in_doubt)}, rows)

    def value(name: str, sniffed: str) -> str:
        text, cell, sql_type = forms.get(name, TextForms()), _cell(options, name), sniffed
        if sniffed.startswith(("VARCHAR", *_DATES)):
            sql_type = text.sql_type(are_dates=sniffed != "VARCHAR")
        if sql_type == "VARCHAR" or name.lower() in map(str.lower, options.text):
            are_codes = sql_type == "VARCHAR" and text.are_plain_numbers
            # An accent can be stored in two ways, which would otherwise be two levels.
            return (
                f"nfc_normalize({_unless(name, options.marks if are_codes else options.missing)})"
            )
        if sql_type.startswith(_DATES):
            fault, plain = NOT_A_DATE, _plain_date(options, cell)
            if text.rows("local time"):
                _check_zones(reader, name, f"(SELECT {plain} AS time FROM {rows})")
        elif not sql_type.endswith(("INT", "DOUBLE")):
            return f"CAST({cell} AS {sql_type})"
        elif doubts_points and text.may_mark_thousands:
            fault, plain = POINT_IN_DOUBT, f"if(contains({cell}, '.'), NULL, {cell})"
        else:
            fault, plain = NOT_A_NUMBER, options.plain_number(cell)
        subject = literal(f"Column {name!r} of {reader.name!r}")
        error = f"error(printf({literal(fault)}, {subject}, left({cell}, 60)))"
        cast = f"coalesce(TRY_CAST({plain} AS {sql_type}), if({cell} IS NULL, NULL, {error}))"
        if sniffed != "VARCHAR" and fault == NOT_A_NUMBER and not options.thousands:
            cast = f"CAST({plain} AS {sql_type})"
        return f"nullif({cast}, 'NaN')" if sql_type == "DOUBLE" else cast

    return {name: value(name, sql_type) for name, sql_type in types.items()}


def _forms(reader: Reader, types: dict[str, str], rows: str) -> dict[str, TextForms]:
    """What some columns hold, once the flags have been applied to each cell that they fit."""
    options, forms, items = reader.options, dict.fromkeys(types, TextForms()), []
    for name, sql_type in types.items():
        cell = _cell(options, name)
        number = cell if sql_type.startswith(_DATES) else options.plain_number(cell)
        is_finite = f"isfinite(TRY_CAST({number} AS DOUBLE))"
        number = f"CASE {is_finite} WHEN true THEN {number} WHEN false THEN '0.0' END"
        items.append(f"coalesce({_plain_date(options, cell)}, {number}, {cell})")
    if items:
        with reader.connection.sql(f"SELECT {', '.join(items)} FROM {rows}").to_arrow_reader(
            1 << 16
        ) as batches:
            for batch in batches:
                for name, cells in zip(types, batch.columns, strict=True):
                    forms[name] += TextForms.of(pl.Series(cells))
    return forms


def _check_zones(reader: Reader, name: str, times: str) -> None:
    """Times under one abbreviation of a zone can be compared as they stand."""
    query = f"SELECT DISTINCT upper(regexp_extract(time, ' ([A-Za-z].*)', 1)) FROM {times}"
    zones = sorted(zone for (zone,) in reader.connection.execute(query).fetchall() if zone)
    if len(zones) > 1:
        report(ZonesDiffer(reader.name, name, tuple(zones)))


def _unless(name: str, marks: tuple[str, ...]) -> str:
    """A cell's trimmed text, or null if that is empty or one of the marks."""
    trimmed = f"trim({identifier(name)})"
    return unless_among(trimmed, literal(("", *marks)), trimmed)


def _cell(options: ReaderOptions, name: str) -> str:
    """A cell of a column that is not text."""
    number = options.plain_number(identifier(name))
    return options.unless_code(_unless(name, options.marks), number)


def _plain_date(options: ReaderOptions, cell: str) -> str:
    """A cell's date with the year first, or null."""
    clock = f"TRY_CAST(regexp_extract({cell}, {literal(_TWELVE_HOURS)}, 1) AS TIMESTAMP)"
    hours = (
        f"if({cell} ILIKE '%pm', 12 * (hour({clock}) < 12)::INT, -12 * (hour({clock}) = 12)::INT)"
    )
    iso = f"""CASE WHEN regexp_full_match({cell}, {literal(_YEAR_FIRST)}) THEN {cell}
        WHEN {cell} ILIKE '%m' THEN CAST({clock} + to_hours({hours}) AS VARCHAR) END"""
    if (layout := options.date_format) is None:
        return iso
    if "%Y" in layout:
        cell = f"if(regexp_matches({cell}, '[0-9]{{4}}'), {cell}, NULL)"  # Or 99 is the year 99.
    parsed = f"CAST(try_strptime({cell}, {literal(layout)}) AS VARCHAR)"
    return f"coalesce(replace({parsed}, {literal(' 00:00:00' * (':' not in layout))}, ''), {iso})"
