"""Regressions and descriptions of a query's rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from nnquery._answers import description, regression
from nnquery._errors import InputError, UnsupportedQueryError
from nnquery._execution.result import Result
from nnquery._frames import Frame, is_text
from nnquery._planning.models import model_intervals, with_model
from nnquery._planning.plan import Plan
from nnquery._planning.planner import make_plan
from nnquery._polars import compat
from nnquery._polars.deferring import deferred
from nnquery._polars.steps import Steps, recorded


def regress(
    steps: Steps,
    outcome: Sequence[pl.Expr],
    predictors: Sequence[pl.Expr],
    family: str,
    level: object,
) -> Frame:
    """The table of coefficients, after the keys."""
    steps = _with_terms(steps, outcome, predictors, level)
    _require_free(steps, regression.SCHEMA)

    def run() -> pl.DataFrame:
        settled = steps.settled()
        result = settled.source.execute(_plan(settled, family))
        result.findings.warn()
        return _keyed(settled, *regression.coefficient_table(result))

    if not steps.source.is_lazy:
        return run()
    if steps.source.is_settled(steps.columns):
        _plan(steps, family)  # What is refused for any data is refused now.
    keys = {name: steps.scope.dtype(node.expr) for name, node in steps.keys}
    return deferred(run, pl.Schema(keys | regression.SCHEMA))


def explain_regression(
    steps: Steps, outcome: Sequence[pl.Expr], predictors: Sequence[pl.Expr]
) -> str:
    """A regression's plan as text."""
    steps = _with_terms(steps, outcome, predictors, None).settled()
    return steps.source.explain(_plan(steps, "linear"))


def describe(steps: Steps, columns: Sequence[pl.Expr] | None) -> pl.DataFrame:
    """The first table, after the keys. By default it has the missing and the matched columns."""
    _require_free(steps, description.SCHEMA)
    is_asked, keys = columns is not None, dict(steps.keys)
    if columns is None:
        names = description.default_columns(steps.source.options)
        columns = [compat.column(n) for n in names if n in steps.scope.schema and n not in keys]
    steps = _named(steps, columns, "describe").settled()
    described = []
    for name, node in steps.outputs:
        dtype = steps.scope.dtype(node.expr)
        if dtype.is_numeric() or dtype == pl.Boolean or is_text(dtype):
            described.append(
                description.Described(name, steps.term(node), dtype.is_numeric(), is_asked)
            )
        elif is_asked:
            raise description.undescribable(name, dtype)
    found = description.describe(steps.query(), described, partial(_execute, steps))
    found[2].warn()
    return _keyed(steps, *found[:2])


def _execute(steps: Steps, plan: Plan) -> Result:
    source = steps.source
    # The observed rows of `onto` are asked about as one table, which was not fitted.
    is_stacked = source.options.source == "onto" != plan.options.source
    return (replace(source, kept=None) if is_stacked else source).execute(plan)


def _with_terms(
    steps: Steps, outcome: Sequence[pl.Expr], predictors: Sequence[pl.Expr], level: object
) -> Steps:
    if len(steps.scope.expand(outcome)) != 1:
        raise InputError("A regression has one outcome. Fit a model for each.")
    intervals = model_intervals(steps.source.options, steps.intervals, level)
    return _named(replace(steps, intervals=intervals), [*outcome, *predictors], "regress")


@recorded
def _named(steps: Steps, exprs: Sequence[pl.Expr], step: str) -> Steps:
    """With these terms. One keeps its column's name if an alias says so, or it is that as text."""
    kept: list[str | None] = []
    for expr in exprs:
        is_aliased = not expr.meta.eq(expr.meta.undo_aliases())
        for name, node in steps.scope.expand([expr]):
            dtype = steps.scope.dtype(node.expr)
            column, forms = compat.column(name), (dtype, pl.Categorical)
            casts = (each.cast(to) for each in (column, column.cast(pl.String)) for to in forms)
            is_cast = is_text(dtype) and any(map(node.matches, casts))
            kept.append(name if is_aliased or is_cast else None)
    steps = steps.with_terms(exprs, step)
    pairs = zip(kept, steps.outputs, strict=True)
    return replace(steps, outputs=tuple((own or name, node) for own, (name, node) in pairs))


def _plan(steps: Steps, family: str) -> Plan:
    named = [(name, steps.term(node)) for name, node in steps.outputs]
    return make_plan(with_model(steps.query(), named, family))


def _require_free(steps: Steps, schema: pl.Schema) -> None:
    if steps.conditions or steps.layers or steps.finish:
        raise UnsupportedQueryError(
            "`regress` and `describe` take plain groups. Leave out `having`, `sort` and windows of "
            "time; filter and sort the result, and make a period a key with `dt.truncate`."
        )
    if taken := sorted(schema.keys() & dict(steps.keys).keys()):
        raise InputError(f"The result has a column {taken[0]!r}. Give that key another `alias`.")


def _keyed(steps: Steps, keys: Sequence[pl.Series], table: pl.DataFrame) -> pl.DataFrame:
    named = {name: key for (name, _), key in zip(steps.keys, keys, strict=True)}
    return pl.DataFrame(named | table.to_dict())
