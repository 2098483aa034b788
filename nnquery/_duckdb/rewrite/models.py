"""`nnw_regress` and `nnw_describe`: ordinary tables, computed from a source's rows."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl
import pyarrow as pa

from nnquery._answers import description, regression
from nnquery._duckdb import syntax, values
from nnquery._duckdb.names import columns_read
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.rewrite.clauses import Clauses, Resolver, inline
from nnquery._duckdb.rewrite.functions import Functions
from nnquery._duckdb.rewrite.selected_rows import SelectedRows
from nnquery._duckdb.rewrite.stars import has_star
from nnquery._duckdb.rewrite.weighted_rows import WeightedRows
from nnquery._duckdb.syntax import Node, fold
from nnquery._errors import InputError, suggest
from nnquery._findings import Findings
from nnquery._planning.models import with_model
from nnquery._planning.options import Intervals, read_intervals
from nnquery._planning.plan import Field
from nnquery._planning.planner import make_plan

# Each function's arguments after the source, and how many of them it cannot do without.
_ARGUMENTS = {
    "nnw_regress": (("outcome", "predictors", "family", "by", "level"), 2),
    "nnw_describe": (("columns", "by", "level"), 0),
}

# The keys, the figures, and what the user is to be told.
_Found = tuple[list[pl.Series], pl.DataFrame, Findings]


class ModelTable:
    """One call of either function, checked and planned. Nothing is matched until `run`.

    Attributes:
        plan: what EXPLAIN shows. A description makes further ones as it finds its levels.
        sql: the table that takes the call's place. It is empty until `run`.
    """

    def __init__(self, call: Node, rows: WeightedRows, functions: Functions) -> None:
        name = syntax.function_name(call) or ""
        self._rows, self._functions, self._given = rows, functions, _given(name, call)
        self._session = rows.scope.session
        key_names, keys = self._listed(self._given.get("by"))
        self._find: Callable[[], _Found]
        if name == "nnw_regress":
            self._schema = regression.SCHEMA
            self._plan_regression(keys)
        else:
            self._schema = description.SCHEMA
            self._plan_description(keys)
        for taken in sorted(self._schema.keys() & set(map(fold, key_names))):
            raise InputError(f"The result has a column {taken!r}. Rename that key in a subquery.")
        self._keys = self._selected.key_columns()
        blank = {key.name: pa.nulls(0) for key in self._keys} | _arrow(self._schema.to_frame())
        self._table = self._session.hold(pa.table(blank))
        named = zip(self._keys, key_names, strict=True)
        items = [f"{key.value} AS {identifier(name)}" for key, name in named]
        self.sql = (
            f"(SELECT {', '.join([*items, *map(identifier, self._schema)])} FROM {self._table})"
        )

    def run(self) -> Findings:
        """Match, estimate, and fill the table."""
        findings, parts = Findings(), []
        for _ in self._selected.runs(findings):
            keys, figures, found = self._find()
            named = (series.alias(key.name) for key, series in zip(self._keys, keys, strict=True))
            parts.append(pl.DataFrame([*named, *figures.cast(self._schema)]))
            findings.extend(found)
        self._session.hold(pa.table(_arrow(pl.concat(parts))), self._table)
        return findings

    def _plan_regression(self, keys: list[Node]) -> None:
        names, outcome = self._listed(self._given["outcome"])
        if len(outcome) != 1:
            raise InputError("A regression has one outcome. Fit a model for each.")
        more, predictors = self._listed(self._given["predictors"])
        selected = self._select([*outcome, *predictors], keys, is_model=True)
        terms = list(map(selected.terms.term, [*outcome, *predictors]))
        # A model describes a population, unless its source asks for another target.
        query = selected.query((), self._intervals(target="population"))
        named = list(zip([*names, *more], terms, strict=True))
        self.plan = make_plan(with_model(query, named, self._constant("family", "linear")))
        table = replace(selected.source, options=self.plan.options).table()
        table.require_comparable([*self.plan.keys, *map(Field, terms)])

        def find() -> _Found:
            result = selected.execute(self.plan)
            return *regression.coefficient_table(result), result.findings

        self._find = find

    def _plan_description(self, keys: list[Node]) -> None:
        is_asked = "columns" in self._given
        names, columns = self._listed(self._given.get("columns"))
        if not is_asked:
            # A step may have renamed them, or changed their units.
            offered = [c for c in self._rows.namespace.starred if c.value not in keys]
            wanted = description.default_columns(self._rows.source.options)
            found = [c for name in wanted for c in offered if columns_read(c.value) == [name]]
            names, columns = [c.name for c in found], [c.value for c in found]
        selected, described = self._select(columns, keys), []
        for name, node in zip(names, columns, strict=True):
            sql_type = selected.terms.type_of(node)
            is_number = sql_type.id in values.NUMBERS
            if is_number or sql_type.id in ("boolean", "varchar", "enum"):
                term = selected.terms.term(node)
                described.append(description.Described(name, term, is_number, is_asked))
            elif is_asked:
                raise description.undescribable(name, sql_type)
        query = selected.query((), self._intervals())
        self.plan = make_plan(query)
        compared = [*self.plan.keys, *(Field(each.term) for each in described)]
        selected.source.table().require_comparable(compared)
        self._find = lambda: description.describe(query, described, selected.execute)

    def _select(
        self, items: list[Node], keys: list[Node], *, is_model: bool = False
    ) -> SelectedRows:
        grouping = (tuple(range(len(keys))),)
        clauses = Clauses(items, list(self._rows.filters), keys, grouping, None, None, [], True)
        self._selected = SelectedRows(self._rows, clauses, self._functions, is_model=is_model)
        for node in (*clauses.filters, *keys, *items):
            self._selected.reader.require_row_wise(node)
        return self._selected

    def _intervals(self, **defaults: object) -> Intervals:
        source = self._rows.source
        asked = {**defaults, **source.interval_options}
        if "level" in self._given:
            asked["level"] = self._constant("level", None)
        return read_intervals(source.options, **asked)

    def _constant(self, name: str, default: object) -> object:
        if name not in self._given:
            return default
        node = self._given[name]
        if node["class"] == "COLUMN_REF":
            return ".".join(node["column_names"])
        return self._rows.scope.constants([node])[0]

    def _listed(self, given: Node | None) -> tuple[list[str], list[Node]]:
        """The names and the resolved expressions of an argument that gives one or a list."""
        if given is None:
            return [], []
        is_list = (
            syntax.function_name(given) == "list_value" or given["type"] == "ARRAY_CONSTRUCTOR"
        )
        listed = syntax.operands(given) if is_list else [given]
        written = [each for node in listed for each in self._spelt_out(node)]
        if not written:
            return [], []
        select = syntax.select([syntax.aliased(node, "") for node in written])
        items = Resolver(self._rows, self._functions).read(select).items
        names = self._rows.scope.relation(select | {"from_table": self._rows.unweighted}).columns
        return names, [syntax.aliased(inline(item, items), "") for item in items]

    def _spelt_out(self, node: Node) -> list[Node]:
        """A string is a column's name, or else an expression. A parameter only ever holds names."""
        if node["class"] == "PARAMETER" or syntax.function_name(node) == "getvariable":
            (value,) = self._rows.scope.constants([node])
            return [syntax.column(str(n)) for n in (value if isinstance(value, list) else [value])]
        if (text := self._session.string(node)) is None:
            return [node]
        if self._rows.namespace.find([text]) is None:
            query = self._session.parse(f"SELECT ({text}\n)") or {}
            items = query.get("select_list", [])
            if len(items) == 1 and query == syntax.select(items) and not has_star(items[0]):
                return list(items)
        return [syntax.column(text)]


def _given(name: str, call: Node) -> dict[str, Node]:
    """The arguments after the source, by their names."""
    (known, required), given = _ARGUMENTS[name], {}
    for position, argument in enumerate(call["arguments"][1:]):
        label = fold(argument["name"]) or (known[position] if position < len(known) else "")
        if label not in known or label in given:
            hint = suggest(label, known) if label not in given else "Give it once."
            raise InputError(f"`{name}` cannot take the argument {label or position + 2!r}. {hint}")
        given[label] = argument["expression"]
    if not given.keys() >= set(known[:required]):
        raise InputError(f"`{name}` takes a source, an outcome and a list of predictors.")
    return given


def _arrow(frame: pl.DataFrame) -> dict[str, pa.ChunkedArray]:
    return {series.name: values.to_arrow(series) for series in frame}
