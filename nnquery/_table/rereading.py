"""The one check that a table which is read twice is the same."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import polars as pl

from nnquery._arrays import Floats
from nnquery._errors import InputError
from nnquery._planning.plan import Field
from nnquery._table.interface import Table

# An engine may add floats in another order each time, so computed ones differ in their last digits.
_ROUNDING = 1e-9


def refuse_changed(*, or_order: bool = False) -> NoReturn:
    """Refuse a table that gave other rows; or, where that matters, another order."""
    raise InputError(
        "The table changed between two readings: it gave different rows"
        f"{', or another order,' * or_order} when it was read again. If it is sampled, random or "
        "being written to, first store it: with `collect` or `sink_parquet` in Polars, or with "
        "CREATE TEMP TABLE in DuckDB."
    )


@dataclass(frozen=True)
class Fingerprint:
    """Some rows' contents, whatever their order and their batches.

    Attributes:
        hashes: the sum of the rows' hashes, in which a float shows only whether it is finite.
        totals: each float column's total, and that of its absolute values.
    """

    rows: int
    hashes: int
    totals: Floats

    @classmethod
    def of(cls, frame: pl.DataFrame, constant: Collection[str] = ()) -> "Fingerprint":
        """That of one frame, less the columns that are known not to change."""
        hashed, totals = [], []
        for column in (column for column in frame if column.name not in constant):
            if column.dtype.is_float():
                values = column.cast(pl.Float64).to_numpy()
                is_finite = np.isfinite(values)
                values = values if is_finite.all() else values[is_finite]
                with np.errstate(over="ignore", invalid="ignore"):
                    totals.append((values.sum(), np.abs(values).sum()))
                column = pl.Series(column.name, is_finite)
            # The codes of a Categorical differ from one process to the next.
            hashed.append(column.cast(pl.String) if column.dtype == pl.Categorical else column)
        rows = pl.DataFrame(hashed)
        hashes = int(rows.hash_rows().to_numpy().sum()) if rows.height else 0
        return cls(frame.height, hashes, np.array(totals).reshape(-1, 2))

    def __add__(self, other: "Fingerprint") -> "Fingerprint":
        hashes = (self.hashes + other.hashes) % 2**64
        with np.errstate(over="ignore", invalid="ignore"):
            return Fingerprint(self.rows + other.rows, hashes, self.totals + other.totals)

    def require_same(self, other: "Fingerprint") -> None:
        """Refuse a second reading that differs."""
        with np.errstate(invalid="ignore"):
            moved = np.abs(self.totals - other.totals) > _ROUNDING * self.totals[:, 1:]
        if (self.rows, self.hashes) != (other.rows, other.hashes) or moved.any():
            refuse_changed()


def read_rows_again(
    table: Table, wanted: Mapping[str, Field], rows: pl.Series, known: Mapping[Field, pl.Series]
) -> pl.DataFrame:
    """More fields of the rows with these ascending numbers, whose `known` ones must not differ."""
    checked = {f"known {position}": field for position, field in enumerate(known)}
    scan = table.scan({**checked, **wanted})
    found = pl.concat(_picked(scan, rows), how="vertical_relaxed")
    if not all(found[name].equals(known[field]) for name, field in checked.items()):
        refuse_changed(or_order=True)
    return found[list(wanted)]


def _picked(batches: Iterable[pl.DataFrame], rows: pl.Series) -> Iterable[pl.DataFrame]:
    numbers, start = rows.cast(pl.Int64).to_numpy(), 0
    for batch in batches:
        first, last = np.searchsorted(numbers, [start, start + batch.height])
        yield batch[numbers[first:last] - start]
        start += batch.height
