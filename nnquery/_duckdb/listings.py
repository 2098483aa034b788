"""The SQL that joins the core's answer to the rows, for `nnw_weights` and `nnw_pairs`.

Both layers use it. `rows` is a table whose column `ROW` counts from 0, and `asked` gives the column
of `applies` for each missing column that has one.
"""

from collections.abc import Mapping, Sequence

from nnquery._answers.pairs import DISTANCE, DONOR, RECIPIENT
from nnquery._duckdb.names import ROW
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.syntax import fold


def weighted_donors(rows: str, donors: str, asked: Mapping[str, str]) -> str:
    """A query for the rows that `donors` has the numbers of, with their weights."""
    items = [
        f"CASE WHEN {identifier(condition)} THEN {identifier(name)} END AS {identifier(name)}"
        for name, condition in asked.items()
    ]
    replaced = f"REPLACE ({', '.join(items)})" if items else ""
    return f"SELECT * EXCLUDE ({ROW}) {replaced} FROM {rows} JOIN {donors} USING ({ROW})"


def paired_rows(rows: str, pairs: str, missing: Sequence[str], asked: Mapping[str, str]) -> str:
    """A query for each pair's recipient, with its donor's values where it has none."""
    conditions = {fold(name): identifier(condition) for name, condition in asked.items()}
    items = []
    for name in {fold(name): name for name in missing}.values():
        own, value = (f"{side}.{identifier(name)}" for side in ("recipient", "donor"))
        if len(missing) > 1:
            is_nan = f"typeof({own}) IN ('FLOAT', 'DOUBLE') AND {own}::VARCHAR LIKE '%nan'"
            value = f"CASE WHEN {own} IS NULL OR ({is_nan}) THEN {value} ELSE {own} END"
        if fold(name) in conditions:
            value = f"CASE WHEN recipient.{conditions[fold(name)]} THEN {value} END"
        items.append(f"{value} AS {identifier(name)}")
    return f"""
        SELECT recipient.* EXCLUDE ({ROW}) REPLACE ({", ".join(items)}), pair.*
        FROM {pairs} AS pair
            JOIN {rows} AS recipient ON recipient.{ROW} = pair.{RECIPIENT}
            JOIN {rows} AS donor ON donor.{ROW} = pair.{DONOR}
        ORDER BY pair.{RECIPIENT} ASC, pair.{DISTANCE} ASC, pair.{DONOR} ASC"""
