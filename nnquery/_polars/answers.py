"""Runs a query's steps, at once or when collected, and shapes the result as Polars would."""

import functools
import itertools
from collections.abc import Sequence

import polars as pl

from nnquery._answers import execute
from nnquery._errors import InputError, NNQueryError
from nnquery._execution.result import Estimate, Result
from nnquery._findings import Findings
from nnquery._findings.meaning import NothingBorrowed
from nnquery._findings.windows import FixedWindow
from nnquery._planning.plan import Plan
from nnquery._polars.deferring import deferred
from nnquery._polars.reader import Reading
from nnquery._polars.steps import INTERVAL_SUFFIXES, Steps


def answer(steps: Steps) -> pl.DataFrame | pl.LazyFrame:
    """The result of a query that has its outputs."""
    if not steps.source.is_lazy:
        return _run(steps)
    if steps.source.is_settled(steps.columns):
        return deferred(lambda: _run(steps), _schema(steps))
    return _answer_when_settled(steps)


def computed(steps: Steps, *, on_rows: bool) -> tuple[pl.DataFrame, Findings]:
    """The result of settled steps. Without `on_rows` the table is taken to be empty."""
    frames, findings = [], Findings()
    for layer in (steps, *steps.layers):
        plan = layer.plan()
        result = layer.source.execute(plan) if on_rows else execute(plan, layer.empty_table())
        frames.append(_shape(layer, plan, result))
        findings.extend(result.findings)
    if steps.source.kept is not None:
        # The planner does not know that a column which `onto` finds values in was to be borrowed.
        listed = set(steps.source.kept.indexer.options.columns) - {*steps.source.options.columns}
        read = (term.reads for each in steps.readings for c in each.calls for term in c.terms())
        if given := sorted(listed.intersection(itertools.chain(*read))):
            findings.add(NothingBorrowed(tuple(given)))
    if steps.windows and steps.intervals and steps.intervals.target == "population":
        findings.add(FixedWindow(tuple(dict.fromkeys(steps.windows))))
    # With no rows, the lists of a `select` need not be of one length.
    frame = pl.concat(frames) if on_rows or steps.keys else frames[0].clear()
    if not steps.keys and (lists := [each.name for each in steps.readings if each.is_list]):
        frame = _one_row_for_each_value(frame, lists)
    return frame if steps.finish is None else steps.finish(frame), findings


def _run(steps: Steps) -> pl.DataFrame:
    frame, findings = computed(steps.settled(), on_rows=True)
    findings.warn()
    return frame


def _schema(steps: Steps) -> pl.Schema:
    return computed(steps, on_rows=False)[0].schema


def _answer_when_settled(steps: Steps) -> pl.LazyFrame:
    """For a lazy `onto`, whose plan and types depend on whether a column holds only nulls."""

    @functools.cache
    def schema() -> pl.Schema:
        try:
            return _schema(steps.settled())
        except NNQueryError:
            # Polars would hide the error's type here. Running the query raises it again.
            columns = (*steps.keys, *steps.outputs)
            dtypes = {name: steps.scope.dtype(node.expr) for name, node in columns}
            for name, _ in steps.outputs if steps.intervals else ():
                dtypes |= {name + suffix: pl.Float64() for suffix in INTERVAL_SUFFIXES}
            return pl.Schema(dtypes)

    return deferred(lambda: _run(steps), schema)


def _shape(steps: Steps, plan: Plan, result: Result) -> pl.DataFrame:
    height = len(result.grouping_set)
    estimates = enumerate(result.outputs)

    def read(reading: Reading) -> tuple[pl.Series, Sequence[pl.Series | None]]:
        if not reading.calls:
            return pl.select(reading.formula.expr).to_series().new_from_index(0, height), [None] * 3
        position, estimate = next(estimates)
        value = _value(reading, result.keys, estimate, plan.keeps_native_type(position))
        if reading.is_native and steps.intervals:
            return value, [pl.repeat(None, height, dtype=pl.Float64, eager=True)] * 3
        return value, (estimate.se, estimate.low, estimate.high)

    columns = {name: key for (name, _), key in zip(steps.keys, result.keys, strict=True)}
    for reading in steps.readings:
        columns[reading.name], interval = read(reading)
        for suffix, part in zip(INTERVAL_SUFFIXES, interval, strict=True):
            if part is not None:
                columns[reading.name + suffix] = part
    frame = pl.DataFrame(columns)
    if steps.conditions:
        frame = frame.filter(*(read(each)[0].cast(pl.Boolean) for each in steps.conditions))
    return frame


def _value(
    reading: Reading, keys: Sequence[pl.Series], estimate: Estimate, keeps_native_type: bool
) -> pl.Series:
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
    return calls[0] if reading.is_plain else reading.formula([*keys, *calls])


def _holds_fractions(dtype: pl.DataType) -> bool:
    """Whether a weighted result can have this type without being rounded to whole units."""
    if isinstance(dtype, pl.List):
        return _holds_fractions(dtype.inner)  # type: ignore[arg-type]
    return dtype.is_float() or isinstance(dtype, pl.Datetime | pl.Duration | pl.Time)


def _one_row_for_each_value(frame: pl.DataFrame, listed: list[str]) -> pl.DataFrame:
    try:
        return frame.explode(listed, empty_as_null=False)
    except pl.exceptions.ShapeError as error:
        raise InputError(
            "The outputs have different numbers of modes, or of other values. Make each one value, "
            "as with `.mode().first()` or `.mode().implode()`."
        ) from error
