"""The table as batches of bounded size, over which every pass runs."""

import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl

from nnquery import _progress
from nnquery._arrays import Bools, Floats
from nnquery._distinct import Distinct
from nnquery._planning.options import Options
from nnquery._planning.plan import Field, Plan, scan_name
from nnquery._planning.query import Term
from nnquery._remembering import Remembering
from nnquery._table.columns import checked_weights, is_true
from nnquery._table.interface import Table
from nnquery._table.patterns import Patterns
from nnquery._table.rereading import Fingerprint
from nnquery._thresholds import RUN_ROWS, RUN_VALUES

T = TypeVar("T")

BATCH_VALUES = 8_000_000
# Columns that a batch adds to the scan.
PATTERN, ROW = "pattern", "row"


class Batch(Remembering):
    """Consecutive rows of the table, less those of weight 0.

    Args:
        is_whole: whether they are all its rows. The replicate weights then stay in `sampled` alone,
            where a row's number finds them, and no step copies them.

    Attributes:
        sampled: with a design, the rows as they were scanned.
        scanned: the number of rows, those of weight 0 included.
        frame: the plan's fields, the pattern, and the row's number in the batch.
    """

    def __init__(self, plan: Plan, frame: pl.DataFrame, *, is_whole: bool = False) -> None:
        super().__init__()
        self.plan, self.scanned, self.is_whole = plan, frame.height, is_whole
        self.sampled = frame if plan.designs else pl.DataFrame()
        if is_whole and plan.only_replicates:
            frame = frame[[name for name in frame.columns if name not in plan.only_replicates]]
        frame = frame.with_row_index(ROW)
        if (name := plan.options.weight) is not None:
            weights = checked_weights(name, frame[scan_name(name)])
            frame = frame if weights.all() else frame.filter(weights > 0)
        self.pattern = Patterns(plan).of(frame)
        self.frame = frame.hstack([pl.Series(PATTERN, self.pattern)])

    @cached_property
    def asked(self) -> pl.DataFrame:
        """The donors and the recipients, over which covariates are scaled."""
        plan = self.plan
        return keep_rows(self.frame, Patterns(plan).is_asked(self.pattern, plan.options.columns))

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
    return covered & passes_all(plan, plan.selectors, frame)


def passes_all(plan: Plan, filters: Iterable[Field], frame: pl.DataFrame) -> Bools:
    """Whether each row passes some own filters."""
    passes = np.ones(frame.height, dtype=np.bool_)
    for field in filters:
        passes &= is_true(frame[plan.names[field]])
    return passes


def cell_columns(plan: Plan, frame: pl.DataFrame) -> list[pl.Series]:
    """The columns that define a cell: the pattern, then the plan's cell fields."""
    return [frame[PATTERN], *(frame[plan.names[field]] for field in plan.cell_fields)]


def weights_of(options: Options, frame: pl.DataFrame) -> Floats | None:
    """The rows' survey weights, if there are any."""
    name = options.weight
    return None if name is None else frame[scan_name(name)].cast(pl.Float64).to_numpy()


def keep_rows(frame: pl.DataFrame, kept: Bools) -> pl.DataFrame:
    """Filter a frame, with no copy if every row stays."""
    count = np.count_nonzero(kept)
    if count == len(kept):
        return frame
    # A filter reads every row, and runs a whole query.
    return frame[np.flatnonzero(kept)] if count < len(kept) // 8 + 2_000 else frame.filter(kept)


def batch_rows(plan: Plan, replicate_cost: float = 0.25) -> int:
    """The most rows that a batch has. A replicate weight takes less working memory than a field."""
    fields = len(plan.names) - int(len(plan.only_replicates) * (1 - replicate_cost))
    return max(BATCH_VALUES // max(fields, 5), 1)


def leading_rows(plan: Plan) -> int:
    """How many of the first recipients are searched for runs and copies."""
    if not plan.takes_rows_as_independent:
        return 0
    return min(RUN_ROWS, RUN_VALUES // max(len(plan.names), 1))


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

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def replan(self, plan: Plan) -> None:
        """Make further passes under a plan that scans the same fields."""
        self._plan = plan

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


class ScannedBatches(Batches):
    """Batches in this process. A table that fits in one is read only once.

    Args:
        whole: make one batch of it, whatever its size.

    Attributes:
        is_single: whether the first pass found just one batch.
    """

    def __init__(self, plan: Plan, table: Table, *, whole: bool = False) -> None:
        super().__init__(plan)
        self._table = table
        is_in_memory = getattr(table, "is_in_memory", False)
        self._most = batch_rows(plan, 0) if is_in_memory else batch_rows(plan)
        self._most = sys.maxsize if whole else self._most
        # A stream's buffers need room too, so its batches are smaller.
        self._streamed = self._most if is_in_memory else -(-self._most // 2)
        self._only: Batch | None = None
        self._only_frame = pl.DataFrame()
        # What is computed from a frame in memory may change between readings, but not its columns.
        stored = [name for field, name in plan.names.items() if not isinstance(field.source, Term)]
        self._constant = stored if is_in_memory else []
        self._first_reading: Fingerprint | None = None

    def replan(self, plan: Plan) -> None:
        super().replan(plan)
        if self._only is not None:
            self._only = Batch(plan, self._only_frame, is_whole=True)

    def map(self, task: Callable[[Batch], T], label: str = "summing") -> Iterator[T]:
        if self._only is not None:
            _progress.begin(label, self._only.scanned)
            _progress.take_up(self._only.scanned)
            results = [task(self._only)]
            _progress.begin("computing")
            yield results.pop()
            return
        _progress.begin(label, self._first_reading.rows if self._first_reading else None)
        reading: Fingerprint | None = None
        with closing(self._frames()) as frames:
            for frame, is_last in frames:
                _progress.take_up(frame.height)
                is_whole = is_last and reading is None and self._first_reading is None
                batch = Batch(self._plan, frame, is_whole=is_whole)
                if is_whole:
                    self._only, self._only_frame, self.is_single = batch, frame, True
                else:
                    more = Fingerprint.of(frame, self._constant)
                    reading = more if reading is None else reading + more
                # Neither a batch nor its result may be held here while the next is made.
                results = [task(batch)]
                del batch, frame
                yield results.pop()
        if reading is not None:
            self._first_reading = self._first_reading or reading
            self._first_reading.require_same(reading)
        _progress.begin("computing")

    def _frames(self) -> Generator[tuple[pl.DataFrame, bool], None, None]:
        size = self._most if self._first_reading is None else self._streamed
        held: list[pl.DataFrame] = []
        rows = 0

        def take() -> pl.DataFrame:
            joined = pl.concat(held)
            held[:] = [joined[size:]]
            return joined[:size].rechunk()

        for frame in self._table.scan(scanned_fields(self._plan)):
            _progress.pulse()
            held.append(frame)
            rows += frame.height
            while rows > size:
                size = self._streamed
                rows -= size
                yield take(), False
        yield take(), True
