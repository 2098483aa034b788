"""The sources that are ordinary tables. Each gives the SQL that takes its place after FROM."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa

from nnquery._answers import bare_plan, donor_weights, pairs
from nnquery._duckdb.listings import paired_rows, weighted_donors
from nnquery._duckdb.names import ROW, WEIGHT, require_unused
from nnquery._duckdb.rewrite.sources import Source
from nnquery._duckdb.rewrite.table import DuckTable
from nnquery._findings import Findings
from nnquery._planning.plan import Plan
from nnquery._planning.planner import make_plan
from nnquery._planning.query import Query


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
    rows, weights, findings = _numbered(source, is_run=is_run), np.zeros(0), Findings()
    if is_run:
        with closing(_in_order(source, rows)) as table:
            weights, findings = donor_weights(source.options, table)
    kept = np.flatnonzero(~np.isnan(weights))
    donors = source.scope.session.hold(pa.table({ROW: kept, WEIGHT: weights[kept]}))
    joined = weighted_donors(rows, donors, source.options.asked_where)
    return f"({joined} ORDER BY {ROW} ASC)", findings


def pairs_table(source: Source, *, is_run: bool) -> tuple[str, Findings]:
    """`nnw_pairs`: a row for each recipient and donor, in input order."""
    require_unused(source.columns, pairs.SCHEMA)
    options, rows = source.options, _numbered(source, is_run=is_run)
    found, findings = pairs.SCHEMA.to_frame(), Findings()
    if is_run:
        with closing(_in_order(source, rows)) as table:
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


def _numbered(source: Source, *, is_run: bool) -> str:
    """The table, read once and numbered: a view need not give its rows in the same order twice."""
    numbered = f"SELECT *, row_number() OVER () - 1 AS {ROW} FROM {source.rows.sql}"
    return source.scope.drawn(numbered) if is_run else f"({numbered})"


def _in_order(source: Source, numbered: str) -> DuckTable:
    return DuckTable(source.scope, numbered, source.rows.types, source.options, ROW)
