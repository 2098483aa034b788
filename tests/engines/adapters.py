"""Put one question to either engine, through the public API, written as its users would."""

import operator
import warnings
from dataclasses import dataclass
from decimal import Decimal

import duckdb
import polars as pl

import nnquery
from tests.reference.answers import Answer
from tests.reference.expressions import Aggregate, Column, Literal

INTERVAL_PARTS = ("se", "low", "high")


@dataclass
class Outcome:
    groups: dict
    warnings: list

    def messages(self, category):
        return [str(each.message) for each in self.warnings if each.category is category]


class Engine:
    def groups(self, table, question):
        """{keys: {output: value}}."""
        frame = self.frame(table, question)
        rows = [
            {name: float(cell) if isinstance(cell, Decimal) else cell for name, cell in row.items()}
            for row in frame.iter_rows(named=True)
        ]
        groups = {tuple(row.pop(key) for key in question.keys): row for row in rows}
        assert len(groups) == len(rows), f"a group is repeated in {frame}"
        return groups

    def row(self, table, question):
        return self.groups(table, question)[()]

    def value(self, table, question, output):
        return self.row(table, question.select(value=output))["value"]

    def values(self, table, question, output):
        """{key: value}, for a question with one key."""
        groups = self.groups(table, question.select(value=output))
        return {key: row["value"] for (key,), row in groups.items()}

    def outcome(self, table, question):
        """The groups, with nnquery's warnings recorded. Any other warning stays an error."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", nnquery.MatchWarning)
            warnings.simplefilter("always", nnquery.ReliabilityWarning)
            return Outcome(self.groups(table, question), caught)


class ReferenceEngine(Engine):
    """The brute force, so that a table worked by hand can check it too."""

    host = "polars"

    def groups(self, table, question):
        return Answer(table, question).table(self.host)


class PolarsEngine(Engine):
    host = "polars"

    def source(self, table, question):
        if question.source == "onto":
            return table[0].nnw.onto(table[1], **question.options)
        return getattr(table.nnw, question.source)(question.column, **question.options)

    def frame(self, table, question):
        query = self.source(table, question)
        if question.intervals is not None:
            query = query.with_intervals(**question.intervals)
        return self._aggregated(query, question)

    def native_frame(self, table, question):
        return self._aggregated(table, question)

    def weights_frame(self, table, question):
        return table.nnw.weights(question.column, **question.options, **_rows(question))

    def pairs_frame(self, table, question):
        return table.nnw.pairs(question.column, **question.options, **_rows(question))

    def weights(self, table, question):
        return self.weights_frame(table, question)["nnw_weight"].to_list()

    def _aggregated(self, query, question):
        for condition in question.filters:
            query = query.filter(as_polars(condition))
        keys = [as_polars(key).alias(name) for name, key in question.keys.items()]
        outputs = [as_polars(output).alias(name) for name, output in question.outputs.items()]
        return query.group_by(keys).agg(outputs) if keys else query.select(outputs)


class MatchEngine(PolarsEngine):
    """Polars through `nnquery.fit`. Given a match, it asks that one and fits nothing."""

    def __init__(self, match=None):
        self.match = match

    def source(self, table, question):
        match = self._fitted(table, question)
        if question.source == "onto":
            return match.onto(table[1])
        return getattr(match, question.source)()

    def weights_frame(self, table, question):
        return self._fitted(table, question).weights(**self._covered(table, question))

    def pairs_frame(self, table, question):
        return self._fitted(table, question).pairs(**self._covered(table, question))

    def _covered(self, table, question):
        return {"onto": table[1]} if question.source == "onto" else _rows(question)

    def _fitted(self, table, question):
        if self.match is not None:
            return self.match
        fitted = table[0] if question.source == "onto" else table
        return nnquery.fit(fitted, question.column, **question.options)


class SqlEngine(Engine):
    host = "sql"

    def __init__(self):
        self.connection = duckdb.connect()

    def frame(self, table, question):
        options = question.options | (question.intervals or {})
        if question.source == "onto":
            leading = [self.load(table[0], "donors"), self.load(table[1], "recipients")]
        else:
            leading = [self.load(table, "people"), question.column]
        return self.sql(_statement(question, _source(question.source, leading, options)))

    def native_frame(self, table, question):
        return self.connection.sql(_statement(question, self.load(table, "people"))).pl()

    def weights_frame(self, table, question, selected="*"):
        return self._table_function("weights", table, question, selected)

    def pairs_frame(self, table, question, selected="*"):
        return self._table_function("pairs", table, question, selected)

    def _table_function(self, name, table, question, selected):
        leading = [self.load(table, "people"), question.column]
        source = _source(name, leading, question.options | _rows(question))
        return self.sql(f"SELECT {selected} FROM {source}")

    def weights(self, table, question):
        # Polars could not take in a column of DuckDB's intervals.
        return self.weights_frame(table, question, "nnw_weight").to_series().to_list()

    def sql(self, statement):
        return nnquery.sql(statement, connection=self.connection).pl()

    def load(self, frame, name):
        self.connection.register("incoming", frame.to_arrow())
        self.connection.execute(f"CREATE OR REPLACE TABLE {name} AS FROM incoming")
        self.connection.unregister("incoming")
        return name


def _rows(question):
    return {"rows": "all"} if question.source == "all_rows" else {}


_POLARS_CALLS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "coalesce": pl.Expr.fill_null,
    "greatest": pl.max_horizontal,
    "when": lambda condition, then, otherwise: pl.when(condition).then(then).otherwise(otherwise),
}
# Polars has no regression aggregates. These forms hold where neither argument is null.
_POLARS_AGGREGATES = {
    "rows": pl.len,
    "var_pop": lambda y: y.var(ddof=0),
    "std_pop": lambda y: y.std(ddof=0),
    "cov": pl.cov,
    "cov_pop": lambda y, x: pl.cov(y, x, ddof=0),
    "corr": pl.corr,
    "slope": lambda y, x: pl.cov(y, x, ddof=0) / x.var(ddof=0),
    "intercept": lambda y, x: y.mean() - pl.cov(y, x, ddof=0) / x.var(ddof=0) * x.mean(),
    "r2": lambda y, x: pl.corr(y, x) ** 2,
    "skewness": lambda y: y.skew(bias=False),
    "kurtosis": lambda y: y.kurtosis(bias=False),
    "mode": lambda y: y.mode().first(),
    "quantile": lambda y, level: y.quantile(level, "linear"),
    "discrete_quantile": lambda y, level: y.quantile(level, "equiprobable"),
}


def as_polars(expression):
    match expression:
        case Column(name):
            return pl.col(name)
        case Literal(value):
            return pl.lit(value)
    operands = [as_polars(operand) for operand in expression.operands]
    forms = _POLARS_CALLS
    if isinstance(expression, Aggregate):
        forms = _POLARS_AGGREGATES
        if expression.condition is not None:
            operands = [operand.filter(as_polars(expression.condition)) for operand in operands]
            assert operands, "pl.len() takes no filter: count a column instead"
        if expression.level is not None:
            operands.append(expression.level)
    form = forms.get(expression.function) or getattr(pl.Expr, expression.function)
    return form(*operands)


_SQL_CALLS = {
    "not": "(NOT {})",
    "abs": "abs({})",
    "coalesce": "coalesce({}, {})",
    "greatest": "greatest({}, {})",
    "log": "ln({})",
    "exp": "exp({})",
    "is_null": "({} IS NULL)",
    "is_not_null": "({} IS NOT NULL)",
    "when": "CASE WHEN {} THEN {} ELSE {} END",
}
_SQL_AGGREGATES = {
    "rows": "count",
    "mean": "avg",
    "var": "var_samp",
    "std": "stddev_samp",
    "std_pop": "stddev_pop",
    "cov": "covar_samp",
    "cov_pop": "covar_pop",
    "slope": "regr_slope",
    "intercept": "regr_intercept",
    "r2": "regr_r2",
    "any": "bool_or",
    "all": "bool_and",
    "quantile": "quantile_cont",
    "discrete_quantile": "quantile_disc",
}


def as_sql(expression):
    match expression:
        case Column(name):
            return _quoted(name)
        case Literal(value):
            return _constant(value)
    operands = [as_sql(operand) for operand in expression.operands]
    if not isinstance(expression, Aggregate):
        form = _SQL_CALLS.get(expression.function, f"({{}} {expression.function} {{}})")
        return form.format(*operands)
    if expression.level is not None:
        operands.append(repr(expression.level))
    function = _SQL_AGGREGATES.get(expression.function, expression.function)
    call = f"{function}({', '.join(operands) or '*'})"
    if expression.condition is None:
        return call
    return f"{call} FILTER (WHERE {as_sql(expression.condition)})"


def _statement(question, source):
    selected = [f"{as_sql(key)} AS {_quoted(name)}" for name, key in question.keys.items()]
    for name, output in question.outputs.items():
        selected.append(f"{as_sql(output)} AS {_quoted(name)}")
        if question.intervals is not None:
            selected += [
                f"nnw_{part}({as_sql(output)}) AS {_quoted(f'{name}_{part}')}"
                for part in INTERVAL_PARTS
            ]
    statement = f"SELECT {', '.join(selected)} FROM {source}"
    if question.filters:
        statement += f" WHERE {' AND '.join(map(as_sql, question.filters))}"
    if question.keys:
        statement += f" GROUP BY {', '.join(str(i + 1) for i in range(len(question.keys)))}"
    return statement


def _source(name, leading, options):
    arguments = [_constant(value) for value in [*leading, options.get("on", [])]]
    arguments += [f"{key} := {_constant(value)}" for key, value in options.items() if key != "on"]
    return f"nnw_{name}({', '.join(arguments)})"


def _quoted(name):
    return '"' + name.replace('"', '""') + '"'


def _constant(value):
    if isinstance(value, list):
        return f"[{', '.join(map(_constant, value))}]"
    if isinstance(value, dict):
        fields = (f"{_constant(key)}: {_constant(each)}" for key, each in value.items())
        return f"{{{', '.join(fields)}}}"
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return "NULL" if value is None else repr(value)
