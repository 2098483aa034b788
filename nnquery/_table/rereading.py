"""The one check that a table which is read twice is the same."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, pairwise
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
        totals: each float column's total, and that of its product with the one before it, or with
            a fraction from the hash, which ties a value to its row. Beside each, that of its sizes.
    """

    rows: int
    hashes: int
    totals: Floats

    @classmethod
    def of(cls, frame: pl.DataFrame, constant: Collection[str] = ()) -> "Fingerprint":
        """That of one frame, less the columns that are known not to change."""
        hashed, floats = [], []
        for column in (column for column in frame if column.name not in constant):
            if column.dtype.is_float():
                values = column.cast(pl.Float64).to_numpy()
                is_finite = np.isfinite(values)
                floats.append(values if is_finite.all() else np.where(is_finite, values, 0))
                column = pl.Series(column.name, is_finite)
            # The codes of a Categorical differ from one process to the next.
            is_coded = isinstance(column.dtype, pl.Categorical)
            hashed.append(column.cast(pl.String) if is_coded else column)
        hashes = np.zeros(0, np.uint64)
        if (rows := pl.DataFrame(hashed)).height:
            hashes = rows.hash_rows().to_numpy()
        with np.errstate(over="ignore", invalid="ignore"):
            products = (a * b for a, b in pairwise([hashes / 2**64, *floats]))
            totals = [(each.sum(), np.abs(each).sum()) for each in chain(floats, products)]
        return cls(frame.height, int(hashes.sum()), np.array(totals).reshape(-1, 2))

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
