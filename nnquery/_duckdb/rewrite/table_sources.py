"""The sources that are ordinary tables. Each gives the SQL that takes its place after FROM."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa

from nnquery._answers import donor_weights
from nnquery._duckdb.names import ROW, WEIGHT, require_no_weight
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
    require_no_weight(source.columns)
    if not is_run:
        return f"(SELECT *, CAST(NULL AS DOUBLE) AS {WEIGHT} FROM {source.rows.sql})", Findings()
    scope, session = source.scope, source.scope.session
    # Read once and numbered, since a view need not give its rows in the same order twice.
    numbered = f"SELECT *, row_number() OVER () - 1 AS {ROW} FROM {source.rows.sql}"
    rows = session.hold(scope.relation(numbered).materialize())
    with closing(DuckTable(scope, rows, source.rows.types, source.options, ROW)) as table:
        weights, findings = donor_weights(source.options, table)
    kept = np.flatnonzero(~np.isnan(weights))
    donors = session.hold(pa.table({ROW: kept, WEIGHT: weights[kept]}))
    joined = f"SELECT * EXCLUDE ({ROW}) FROM {rows} JOIN {donors} USING ({ROW})"
    return f"({joined} ORDER BY {ROW} ASC)", findings


def diagnosis_table(source: Source, plan: Plan) -> str:
    """`nnw_diagnose`: the summary of the match."""
    from nnquery._diagnostics import summary_table

    with closing(source.table()) as table:
        summary = summary_table(plan, table)
    return f"(FROM {source.scope.session.hold(summary.to_arrow())})"
