"""The first table of a paper: each column's figures, as observed and as estimated."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from nnquery import _limits
from nnquery._distinct import Distinct
from nnquery._errors import InputError
from nnquery._execution.result import Result
from nnquery._findings import Findings
from nnquery._planning.options import Options, read_intervals
from nnquery._planning.plan import Plan
from nnquery._planning.planner import make_plan
from nnquery._planning.query import Call, Output, Query, Term

SCHEMA = pl.Schema(
    dict.fromkeys(("column", "statistic", "level"), pl.String())
    | dict.fromkeys(("observed", "borrowed", "observed_only"), pl.Float64())
    | dict.fromkeys(("estimate", "se", "low", "high"), pl.Float64())
)
_STATISTICS = {
    "mean": ("mean", ()),
    "std": ("std", (("ddof", 1),)),
    **{
        name: ("quantile", (("quantile", level), ("method", "linear")))
        for name, level in (("25%", 0.25), ("median", 0.5), ("75%", 0.75))
    },
}


class Described(NamedTuple):
    """A column to describe. Unless it `is_number`, it is text or Boolean.

    Attributes:
        is_asked: whether the user named it. Otherwise it is left out if it has too many levels.
    """

    name: str
    term: Term
    is_number: bool
    is_asked: bool


class _Line(NamedTuple):
    column: Described
    statistic: str
    level: str | None
    call: Call


def default_columns(options: Options) -> list[str]:
    """The missing columns, and then the matched ones."""
    others = (options.weight, *options.applies_columns)
    # In `onto`, a design's columns are missing ones if only the donors have them.
    missing = (name for name in options.columns if name not in options.design_columns)
    names = dict.fromkeys((*missing, *options.on, *options.exact))
    return [name for name in names if name not in others]


def undescribable(name: str, dtype: object) -> InputError:
    """The error for a column that is neither a number nor levels."""
    return InputError(
        f"{name!r} has type {dtype}, and `describe` takes numbers, text and Booleans. Turn it into "
        "one of those first."
    )


def describe(
    query: Query, columns: Sequence[Described], execute: Callable[[Plan], Result]
) -> tuple[list[pl.Series], pl.DataFrame, Findings]:
    """The keys and the figures, with a row for each column, statistic and group."""
    query = replace(query, intervals=query.intervals or read_intervals(query.options))
    asker = _Asker(query, execute)
    lines = list(asker.lines(columns))
    if not lines:
        raise InputError("There is no column to describe. Name some in `columns`.")
    # Two columns may share a name.
    columns = list(dict.fromkeys(line.column for line in lines))
    outputs = [Output(_title(line), (line.call,), interval=True) for line in lines]
    for each in columns:
        outputs += [_plain(_rows(each)), _plain(asker.where_observed(each, _rows(each)))]
    result = execute(make_plan(replace(query, outputs=tuple(outputs))))
    values = [_floats(estimate.calls[0]) for estimate in result.outputs]
    counts = values[len(lines) :]
    borrowed = {c: a - b for c, a, b in zip(columns, counts[::2], counts[1::2], strict=True)}
    wanted = [(line.column, line.call) for line in lines] + [(c, _rows(c)) for c in columns]
    own = [*values[: len(lines)], *counts[::2]]
    observed = asker.observed(wanted, own, result.keys)
    rows = {each: np.nan_to_num(n) for each, n in zip(columns, observed[len(lines) :], strict=True)}
    height, parts = len(result.grouping_set), []
    for line, estimate, value, alone in zip(lines, result.outputs, values, observed, strict=False):
        labels = ([label] * height for label in (line.column.name, line.statistic, line.level))
        counted = rows[line.column], borrowed[line.column].round(9)
        figures = [*labels, *counted, alone, value, estimate.se, estimate.low, estimate.high]
        parts.append(pl.DataFrame(dict(zip(SCHEMA, figures, strict=True)), SCHEMA).fill_nan(None))
    keys = [key[np.tile(np.arange(height), len(lines))] for key in result.keys]
    return keys, pl.concat(parts), result.findings


class _Asker:
    """Asks about the rows that have a column, whichever rows the query itself covers."""

    def __init__(self, query: Query, execute: Callable[[Plan], Result]) -> None:
        assert query.algebra is not None
        self._query, self._algebra, self._execute = query, query.algebra, execute

    def lines(self, columns: Sequence[Described]) -> Iterator[_Line]:
        """Each column's statistics. Those of text are the shares of the levels that occur."""
        histograms: dict[Described, pl.Series] = {}
        for is_borrowed in (False, True):
            texts = [
                c for c in columns if not c.is_number and bool(self._missing(c)) == is_borrowed
            ]
            calls = [self.where_observed(c, Call("histogram", c.name, (c.term,))) for c in texts]
            everything = replace(
                self._query, filters=(), keys=(), outputs=tuple(map(_plain, calls))
            )
            found = self._ask(everything, of_donors=is_borrowed).outputs if texts else []
            histograms |= {c: each.calls[0] for c, each in zip(texts, found, strict=True)}
        # An expression may give the rows that borrow a level that no observed row has.
        computed = [c for c in histograms if self._missing(c) and c.term.column is None]
        borrowed = dict(zip(computed, self._histograms(computed), strict=True))
        for each in columns:
            if each.is_number:
                for name, (function, parameters) in _STATISTICS.items():
                    call = Call(function, f"{name} of {each.name}", (each.term,), (), parameters)
                    yield _Line(each, name, None, call)
                continue
            levels = _levels(histograms[each])
            if each in borrowed:
                levels = pl.concat([levels, _levels(borrowed[each])]).unique().sort()
            if each.is_asked or len(levels) <= _limits.DESCRIBED_LEVELS:
                what, remedy = f"levels of {each.name!r} in `describe`", "Merge rare levels first."
                _limits.check_limit(len(levels), _limits.DESCRIBED_LEVELS, what, remedy)
                for level, text in zip(levels, levels.cast(pl.String), strict=True):
                    is_level = self._algebra.equals(each.term, level)
                    yield _Line(each, "share", text, Call("mean", is_level.text, (is_level,)))

    def where_observed(self, column: Described, call: Call) -> Call:
        """An aggregate over the rows that borrow nothing of a column."""
        tests = map(self._algebra.is_recipient, self._missing(column))
        return replace(call, filters=tuple(self._algebra.is_true(t, negated=True) for t in tests))

    def observed(
        self,
        wanted: Sequence[tuple[Described, Call]],
        estimates: Sequence[np.ndarray],
        keys: Sequence[pl.Series],
    ) -> list[np.ndarray]:
        """Aggregates over each group's observed rows. An own column's are its estimates."""
        found, height = list(estimates), len(estimates[0])
        asked = [position for position, (column, _) in enumerate(wanted) if self._missing(column)]
        if not asked:
            return found
        outputs = tuple(_plain(self.where_observed(*wanted[position])) for position in asked)
        result = self._ask(replace(self._query, outputs=outputs), of_donors=True)
        groups = Distinct(result.keys, len(result.grouping_set))
        row_of = np.append(np.argsort(groups.codes), -1)[groups.find(keys, height)]
        for position, estimate in zip(asked, result.outputs, strict=True):
            found[position] = np.append(_floats(estimate.calls[0]), np.nan)[row_of]
        return found

    def _histograms(self, columns: Sequence[Described]) -> list[pl.Series]:
        """Each column's, over the query's own rows and groups."""
        if not columns:
            return []
        outputs = tuple(_plain(Call("histogram", c.name, (c.term,))) for c in columns)
        options = replace(self._query.options, debias=False)
        query = replace(self._query, options=options, outputs=outputs, intervals=None)
        return [each.calls[0] for each in self._execute(make_plan(query)).outputs]

    def _missing(self, column: Described) -> list[str]:
        return sorted(column.term.reads.intersection(self._query.options.columns))

    def _ask(self, query: Query, *, of_donors: bool) -> Result:
        options = replace(query.options, unmatched="null", keys="own")
        if of_donors and options.source == "onto":
            # Its two tables are then one, in which the second's rows lack what they borrow.
            calls = (call for output in query.outputs for call in output.calls)
            terms = [*query.filters, *query.keys, *(t for call in calls for t in call.terms())]
            read = [n for n in options.columns if any(n in t.reads | t.tests for t in terms)]
            options = replace(options, columns=tuple(read))
        options = replace(options, source="all_rows") if of_donors else options
        return self._execute(make_plan(replace(query, options=options, intervals=None)))


def _rows(column: Described) -> Call:
    """The number of rows that have a value, whatever their survey weights."""
    return Call(
        "count", f"rows of {column.name}", (column.term,), parameters=(("unweighted", True),)
    )


def _levels(histograms: pl.Series) -> pl.Series:
    return histograms.explode(empty_as_null=False).struct.field("value").drop_nulls()


def _plain(call: Call) -> Output:
    return Output(call.text, (call,))


def _title(line: _Line) -> str:
    return line.call.text if line.level is None else f"{line.column.name} = {line.level}"


def _floats(values: pl.Series) -> np.ndarray:
    return values.cast(pl.Float64).to_numpy()
