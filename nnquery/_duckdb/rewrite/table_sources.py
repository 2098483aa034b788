"""The sources that are ordinary tables. Each gives the SQL that takes its place after FROM."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from nnquery._answers import bare_plan, pairs
from nnquery._answers.weights import weigh_donors
from nnquery._duckdb.listings import paired_rows, weighted_donors
from nnquery._duckdb.names import ROW, WEIGHT, require_unused
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.rewrite.sources import Source
from nnquery._duckdb.rewrite.table import DuckTable
from nnquery._duckdb.values import FLOATS
from nnquery._findings import Findings
from nnquery._planning.plan import Field, Plan
from nnquery._planning.planner import make_plan
from nnquery._planning.query import Query

# A table of up to so many rows is copied whole. Of a larger one, the recipients stream.
COPIED_ROWS = 1 << 20


def match_plan(source: Source) -> Plan:
    """The plan of the match alone."""
    source.table().require_comparable(())
    options = source.options
    if options.source == "weights":
        options = replace(options, source="all_rows" if options.rows == "all" else "missing")
    return make_plan(Query(options))


def weights_table(source: Source, *, is_run: bool) -> tuple[str, Findings]:
    """`nnw_weights`: the donors, in input order, with their weights."""
    require_unused(source.columns, [WEIGHT])
    rows, is_whole = _numbered(source, is_run=is_run)
    numbers, weights, findings = np.zeros(0, dtype=np.int64), np.zeros(0), Findings()
    if is_run:
        recipients = []
        if not is_whole:
            lacks = _is_recipient(source)
            rows = source.scope.drawn(_numbering(f"{source.rows.sql} WHERE NOT ({lacks})"))
            recipients = [_table(source, f"(FROM {source.rows.sql} WHERE {lacks})")]
        with closing(_InTurn([_table(source, rows, ROW), *recipients])) as table:
            _, numbers, weights, _, findings = weigh_donors(bare_plan(source.options), table)
    donors = source.scope.session.hold(pa.table({ROW: numbers.astype(np.int64), WEIGHT: weights}))
    joined = weighted_donors(rows, donors, source.options.asked_where)
    return f"({joined} ORDER BY {ROW} ASC)", findings


def pairs_table(source: Source, *, is_run: bool) -> tuple[str, Findings]:
    """`nnw_pairs`: a row for each recipient and donor, in input order."""
    require_unused(source.columns, pairs.SCHEMA)
    options, (rows, is_whole) = source.options, _numbered(source, is_run=is_run)
    if not is_whole:
        if pairs.lists_every_recipient(options):
            counted = f"SELECT count(*) FROM {source.rows.sql} WHERE {_is_recipient(source)}"
            pairs.check_pairs(source.scope.relation(counted).fetchall()[0][0])
        rows = source.scope.drawn(_numbering(source.rows.sql))
    found, findings = pairs.SCHEMA.to_frame(), Findings()
    if is_run:
        with closing(_table(source, rows, ROW)) as table:
            found, findings = pairs.find_pairs(bare_plan(options), table)
    listed = source.scope.session.hold(found.to_arrow())
    return f"({paired_rows(rows, listed, options.columns, options.asked_where)})", findings


def diagnosis_table(source: Source, plan: Plan) -> str:
    """`nnw_diagnose`: the summary of the match."""
    from nnquery._diagnostics import diagnose
    from nnquery._duckdb.rewrite.selection import judged_as

    schema = {name: judged_as(sql_type) for name, sql_type in source.rows.types.items()}
    with closing(source.table()) as table:
        summary = diagnose(plan, table, schema).summary
    return f"(FROM {source.scope.session.hold(summary.to_arrow())})"


def _numbered(source: Source, *, is_run: bool) -> tuple[str, bool]:
    """The table's first rows, and whether those are all.

    They are read once and numbered: a view need not give its rows in the same order twice.
    """
    if not is_run:
        return f"({_numbering(source.rows.sql)})", True
    rows = source.scope.drawn(_numbering(f"(FROM {source.rows.sql} LIMIT {COPIED_ROWS + 1})"))
    [(count,)] = source.scope.relation(f"SELECT count(*) FROM {rows}").fetchall()
    return rows, count <= COPIED_ROWS


def _numbering(rows: str) -> str:
    return f"SELECT *, row_number() OVER () - 1 AS {ROW} FROM {rows}"


def _is_recipient(source: Source) -> str:
    """The condition, never null, that a row lacks a value that it was asked for."""
    types, tests = source.rows.types, []
    for name in source.options.columns:
        value = identifier(name)
        test = f"nullif({value}, 'NaN') IS NULL" if types[name].id in FLOATS else f"{value} IS NULL"
        # The core refuses a condition that is no Boolean.
        if (asked := source.options.asked_where.get(name)) and types[asked].id == "boolean":
            test += f" AND {identifier(asked)} IS TRUE"
        tests.append(f"({test})")
    return " OR ".join(tests)


def _table(source: Source, rows: str, order: str | None = None) -> DuckTable:
    return DuckTable(source.scope, rows, source.rows.types, source.options, order)


class _InTurn:
    """The rows of some tables, one after the other."""

    def __init__(self, tables: Sequence[DuckTable]) -> None:
        self._tables, self.threads = tables, tables[0].threads

    def scan(self, fields: Mapping[str, Field]) -> Iterator[pl.DataFrame]:
        for table in self._tables:
            yield from table.scan(fields)

    def close(self) -> None:
        for table in self._tables:
            table.close()
