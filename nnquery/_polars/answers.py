"""Runs a query's steps, at once or when collected, and shapes the result as Polars would."""

import functools
from collections.abc import Sequence

import polars as pl

from nnquery._answers import execute
from nnquery._errors import InputError, NNQueryError
from nnquery._execution.result import Estimate, Result
from nnquery._planning.plan import Plan
from nnquery._polars.deferring import deferred
from nnquery._polars.reader import Reading
from nnquery._polars.steps import INTERVAL_SUFFIXES, Steps


class _Job:
    """Steps that have been read and planned."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps.settled()
        self._readings = self._steps.read_outputs()
        self._plan = self._steps.plan(self._readings)

    def run(self) -> pl.DataFrame:
        result = self._steps.source.execute(self._plan)
        frame = _shape(self._steps, self._readings, self._plan, result)
        result.findings.warn()
        return frame

    def schema(self) -> pl.Schema:
        result = execute(self._plan, self._steps.source.empty_table())
        return _shape(self._steps, self._readings, self._plan, result).schema


def answer(steps: Steps) -> pl.DataFrame | pl.LazyFrame:
    """The result of a query that has its outputs."""
    if not steps.source.is_lazy:
        return _Job(steps).run()
    if steps.source.is_settled(steps.columns):
        job = _Job(steps)
        return deferred(job.run, job.schema())
    return _answer_when_settled(steps)


def _answer_when_settled(steps: Steps) -> pl.LazyFrame:
    """For a lazy `onto`, whose plan and types depend on whether a column holds only nulls."""
    steps.read_outputs()  # What is refused for any data is refused now.
    job = functools.cache(lambda: _Job(steps))

    def schema() -> pl.Schema:
        try:
            return job().schema()
        except NNQueryError:
            # Polars would hide the error's type here. Running the query raises it again.
            columns = (*steps.keys, *steps.outputs)
            dtypes = {name: steps.scope.dtype(node.expr) for name, node in columns}
            for name, _ in steps.outputs if steps.intervals else ():
                dtypes |= {name + suffix: pl.Float64() for suffix in INTERVAL_SUFFIXES}
            return pl.Schema(dtypes)

    return deferred(lambda: job().run(), schema)


def _shape(steps: Steps, readings: Sequence[Reading], plan: Plan, result: Result) -> pl.DataFrame:
    height = len(result.grouping_set)
    columns = {name: key for (name, _), key in zip(steps.keys, result.keys, strict=True)}
    estimates = enumerate(result.outputs)
    for reading in readings:
        if not reading.calls:
            constant = pl.select(reading.formula.expr).to_series()
            columns[reading.name] = constant.new_from_index(0, height)
            continue
        position, estimate = next(estimates)
        columns[reading.name] = _value(reading, estimate, plan.keeps_native_type(position))
        parts = (estimate.se, estimate.low, estimate.high)
        for suffix, part in zip(INTERVAL_SUFFIXES, parts, strict=True):
            if part is not None:
                columns[reading.name + suffix] = part
    frame = pl.DataFrame(columns)
    listed = [reading.name for reading in readings if reading.is_modes]
    return frame if steps.keys or not listed else _one_row_for_each_mode(frame, listed)


def _value(reading: Reading, estimate: Estimate, keeps_native_type: bool) -> pl.Series:
    calls = []
    for call, values, dtype in zip(reading.calls, estimate.calls, reading.dtypes, strict=True):
        if keeps_native_type or _holds_fractions(dtype):
            try:
                values = values.cast(dtype)
            except pl.exceptions.InvalidOperationError as error:
                raise InputError(
                    f"`{call.text}` is too large for {dtype}. Cast its argument to a wider type."
                ) from error
        calls.append(values)
    return calls[0] if reading.is_plain else reading.formula(calls)


def _holds_fractions(dtype: pl.DataType) -> bool:
    """Whether a weighted result can have this type without being rounded to whole units."""
    if isinstance(dtype, pl.List):
        return _holds_fractions(dtype.inner)  # type: ignore[arg-type]
    return dtype.is_float() or isinstance(dtype, pl.Datetime | pl.Duration | pl.Time)


def _one_row_for_each_mode(frame: pl.DataFrame, listed: list[str]) -> pl.DataFrame:
    try:
        return frame.explode(listed, empty_as_null=False)
    except pl.exceptions.ShapeError as error:
        raise InputError(
            "The outputs have different numbers of modes. Use `.mode().first()` or "
            "`.mode().implode()`."
        ) from error
