"""The table as batches of bounded size, over which every pass runs."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nnquery import _limits
from nnquery._arrays import Bools, Floats
from nnquery._distinct import Distinct
from nnquery._errors import InputError
from nnquery._execution.engine import Table
from nnquery._execution.memory import Remembering
from nnquery._matching.columns import checked_weights, is_absent, is_true
from nnquery._planning.plan import Field, Marker, Plan

T = TypeVar("T")

BATCH_VALUES = 8_000_000
# Columns that a batch adds to the scan.
PATTERN, ROW = "pattern", "row"

CHANGED = (
    "The table gave different rows when it was read again. A large table is read several times, so "
    "first store one that is sampled, random or being written to."
)


class Patterns:
    """Which missing columns a row lacks, as bits. One more bit marks the recipients of `onto`."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._columns = plan, plan.missing_columns
        _limits.check_limit(
            len(self._columns), _limits.MISSING_COLUMNS, "missing columns", "Split the query."
        )
        self._marker = 1 << len(self._columns) if plan.options.source == "onto" else 0

    def mask(self, columns: Iterable[str]) -> int:
        """The bits of which a donor of these columns has none."""
        return sum(1 << self._columns.index(name) for name in columns) | self._marker

    def lacked(self, pattern: int) -> frozenset[str]:
        """The columns that a row with this pattern lacks."""
        if pattern & self._marker:
            return frozenset(self._plan.options.columns)
        return frozenset(name for bit, name in enumerate(self._columns) if pattern >> bit & 1)

    def of(self, frame: pl.DataFrame) -> NDArray[Any]:
        """Each row's pattern."""
        plan = self._plan
        flags = [is_absent(frame[plan.column(name)]) for name in self._columns]
        if self._marker:
            flags.append(is_true(frame[plan.names[Field(Marker.IS_RECIPIENT)]]))
        dtype: type[np.integer] = np.uint8 if len(flags) <= 8 else np.int64
        pattern = flags[0].astype(dtype)
        for bit, flag in enumerate(flags[1:], 1):
            pattern |= flag.astype(dtype) << bit
        return pattern

    def is_recipient(self, pattern: NDArray[Any]) -> Bools:
        """Whether each row is a recipient."""
        return np.asarray(np.not_equal(pattern & self._marker if self._marker else pattern, 0))


class Batch(Remembering):
    """Consecutive rows of the table, less those of weight 0.

    Attributes:
        scanned: the number of rows, those of weight 0 included.
        frame: the plan's fields, the pattern, and the row's number in the batch.
    """

    def __init__(self, plan: Plan, frame: pl.DataFrame) -> None:
        super().__init__()
        self.plan, self.scanned = plan, frame.height
        frame = frame.with_row_index(ROW)
        if (name := plan.options.weight) is not None:
            weights = checked_weights(name, frame[plan.column(name)])
            frame = frame if weights.all() else frame.filter(weights > 0)
        self.pattern = Patterns(plan).of(frame)
        self.frame = frame.with_columns(pl.Series(PATTERN, self.pattern))

    @cached_property
    def covered(self) -> pl.DataFrame:
        """The rows that the query is about."""
        return keep_rows(self.frame, is_covered(self.plan, self.frame))

    @cached_property
    def cells(self) -> Distinct:
        """The covered rows, by all that decides to which groups and aggregates they count."""
        return Distinct(cell_columns(self.plan, self.covered), self.covered.height)


def is_covered(plan: Plan, frame: pl.DataFrame) -> Bools:
    """Whether each row is of the source, and passes the own filters."""
    options = plan.options
    if options.source == "all_rows":
        covered = np.ones(frame.height, dtype=np.bool_)
    else:
        covered = Patterns(plan).is_recipient(frame[PATTERN].to_numpy())
    for selector in plan.selectors:
        covered &= is_true(frame[plan.names[selector]])
    return covered


def cell_columns(plan: Plan, frame: pl.DataFrame) -> list[pl.Series]:
    """The columns that define a cell: the pattern, then the plan's cell fields."""
    return [frame[PATTERN], *(frame[plan.names[field]] for field in plan.cell_fields)]


def weights_of(plan: Plan, frame: pl.DataFrame) -> Floats | None:
    """The rows' survey weights, if there are any."""
    name = plan.options.weight
    return None if name is None else frame[plan.column(name)].cast(pl.Float64).to_numpy()


def scaling_weights(plan: Plan, frame: pl.DataFrame) -> Floats | None:
    """The weights for scaling. Those of just one of `onto`'s tables have no unit in the other."""
    options = plan.options
    is_one_sided = options.weight in (*options.recipient_only, *options.columns)
    return None if is_one_sided else weights_of(plan, frame)


def keep_rows(frame: pl.DataFrame, kept: Bools) -> pl.DataFrame:
    """Filter a frame, with no copy if every row stays."""
    return frame if kept.all() else frame.filter(kept)


class Batches:
    """Runs passes over a table. A table that fits in one batch is read only once."""

    def __init__(self, plan: Plan, table: Table) -> None:
        self._plan, self._table = plan, table
        self._only: Batch | None = None
        self._rows: int | None = None

    @property
    def is_single(self) -> bool:
        """Whether the first pass found just one batch."""
        return self._only is not None

    def map(self, task: Callable[[Batch], T]) -> Iterator[T]:
        """The task's result for each batch, in order. There is at least one."""
        if self._only is not None:
            yield task(self._only)
            return
        rows = 0
        for frame, is_last in self._frames():
            batch = Batch(self._plan, frame)
            if is_last and not rows:
                self._only = batch
            rows += frame.height
            result = task(batch)
            del batch, frame
            yield result
        if self._rows not in (None, rows):
            raise InputError(CHANGED)
        self._rows = rows

    def _frames(self) -> Iterator[tuple[pl.DataFrame, bool]]:
        fields = {name: field for field, name in self._plan.names.items()}
        size = max(BATCH_VALUES // max(len(fields), 5), 1)
        held: list[pl.DataFrame] = []
        rows = 0
        for frame in self._table.scan(fields):
            held.append(frame)
            rows += frame.height
            while rows > size:
                joined = pl.concat(held)
                held, rows = [joined.slice(size)], rows - size
                yield joined.head(size).rechunk(), False
        yield pl.concat(held).rechunk(), True
