"""The table as batches of bounded size, over which every pass runs."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nnquery import _limits, _progress
from nnquery._arrays import Bools, Floats
from nnquery._distinct import Distinct
from nnquery._errors import InputError
from nnquery._planning.plan import Field, Marker, Plan
from nnquery._remembering import Remembering
from nnquery._table.columns import checked_weights, is_absent, is_true
from nnquery._table.interface import Table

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


def batch_rows(plan: Plan) -> int:
    """The most rows that a batch has."""
    return max(BATCH_VALUES // max(len(plan.names), 5), 1)


def scanned_fields(plan: Plan) -> dict[str, Field]:
    """What a table is asked for."""
    return {name: field for field, name in plan.names.items()}


def add_each(ours: Sequence[Any], theirs: Sequence[Any]) -> Any:
    """The sums of two lists' items."""
    return [a + b for a, b in zip(ours, theirs, strict=True)]


class Batches(ABC):
    """Runs passes over a table.

    A task may run in another process, so it must give all that it finds as its result. The
    `label` says on the progress bar what the pass is for.
    """

    is_single = False

    @abstractmethod
    def map(self, task: Callable[[Batch], T], label: str = "summing") -> Iterator[T]:
        """The task's result for each batch, in order. There is at least one."""

    def total(
        self,
        task: Callable[[Batch], T],
        add: Callable[[T, T], T] = operator.add,
        label: str = "summing",
    ) -> T:
        """The sum of the task's results. They are added in order, but in any brackets."""
        parts = self.map(task, label)
        total = next(parts)
        for part in parts:
            total = add(total, part)
            del part  # `reduce` would hold both its operands through the next batch.
        return total


@runtime_checkable
class Partitioned(Protocol):
    """A table that runs passes itself, where its rows are."""

    def batches(self, plan: Plan) -> Batches:
        """Its batches."""
        ...


def batches_of(plan: Plan, table: Table) -> Batches:
    """The way to run passes over a table."""
    return table.batches(plan) if isinstance(table, Partitioned) else ScannedBatches(plan, table)


class ScannedBatches(Batches):
    """Batches in this process. A table that fits in one is read only once.

    Attributes:
        is_single: whether the first pass found just one batch.
    """

    def __init__(self, plan: Plan, table: Table) -> None:
        self._plan, self._table = plan, table
        self._only: Batch | None = None
        self._rows: int | None = None
        self._rows_with_gaps = 0

    def map(self, task: Callable[[Batch], T], label: str = "summing") -> Iterator[T]:
        _progress.begin(label, self._rows)
        if self._only is not None:
            _progress.take_up(self._only.scanned)
            results = [task(self._only)]
            _progress.begin("computing")
            yield results.pop()
            return
        rows = rows_with_gaps = 0
        with closing(self._frames()) as frames:
            for frame, is_last in frames:
                _progress.take_up(frame.height)
                batch = Batch(self._plan, frame)
                if is_last and not rows:
                    self._only, self.is_single = batch, True
                rows += frame.height
                rows_with_gaps += int(np.count_nonzero(batch.pattern))
                # Neither a batch nor its result may be held here while the next is made.
                results = [task(batch)]
                del batch, frame
                yield results.pop()
        # A sample of a fixed size keeps its number of rows, but seldom its number of gaps.
        if self._rows is not None and (rows, rows_with_gaps) != (self._rows, self._rows_with_gaps):
            raise InputError(CHANGED)
        self._rows, self._rows_with_gaps = rows, rows_with_gaps
        _progress.begin("computing")

    def _frames(self) -> Generator[tuple[pl.DataFrame, bool], None, None]:
        most = batch_rows(self._plan)
        # A stream's buffers and the running totals need room too, so its batches are smaller.
        streamed = -(-most // 2)
        size = most if self._rows is None else streamed
        held: list[pl.DataFrame] = []
        rows = 0

        def take() -> pl.DataFrame:
            joined = pl.concat(held)
            held[:] = [joined.slice(size)]
            return joined.head(size).rechunk()

        for frame in self._table.scan(scanned_fields(self._plan)):
            _progress.pulse()
            held.append(frame)
            rows += frame.height
            while rows > size:
                size = streamed
                rows -= size
                yield take(), False
        yield take(), True
