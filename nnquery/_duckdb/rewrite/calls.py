"""Turns the resolved aggregates of a SELECT into the planner's calls."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from nnquery._aggregates import AGGREGATES
from nnquery._duckdb import names, syntax, values
from nnquery._duckdb.rewrite.functions import INTERVAL_FUNCTIONS, Functions
from nnquery._duckdb.rewrite.sources import Source
from nnquery._duckdb.rewrite.terms import Terms
from nnquery._duckdb.rewrite.volatile import varies
from nnquery._duckdb.syntax import Node
from nnquery._errors import InputError, UnsupportedQueryError
from nnquery._planning.query import Call, Term

_SPELLINGS = {
    spelling: (name, parameters)
    for name, aggregate in AGGREGATES.items()
    for spelling, parameters in aggregate.sql.items()
}
_INSTEAD = {
    "approx_quantile": "Use quantile_cont, which is exact.",
    "reservoir_quantile": "Use quantile_cont, which is exact.",
    "sem": "Use nnw_se(avg(...)), which allows for the reuse of donors.",
    "product": "Use exp(sum(ln(...))).",
    "any_value": "Add the column to GROUP BY, or use min.",
    "approx_top_k": "Group by the value, count, and sort.",
    "approx_count_distinct": "Use count(DISTINCT ...) on a column that is not missing.",
}
_IN_GENERAL = (
    "Counts, sums, means, moments, regressions, quantiles, histograms, mode, min and max are "
    "weighted. Any other takes only the rows' own values, with no borrowed filter or key and no "
    "survey weights. Or compute it from the table nnw_pairs(...) or nnw_weights(...)."
)
# These, and any with DISTINCT, depend only on which rows have weight.
_IGNORING_WEIGHTS = re.compile(
    r"arg_?m(in|ax).*|m(in|ax)(_by)?|any_value|arbitrary|first|last|bit_(and|or)|bitstring_agg"
    r"|approx_count_distinct"
)


@dataclass(frozen=True)
class Written:
    """An aggregate as it was written, with its parts sorted out."""

    node: Node
    function: str
    operands: list[Node]
    filters: list[Node]
    parameters: dict[str, Hashable]
    level: Node | None = None
    is_descending: bool = False


def is_plain_moment(call: Node) -> bool:
    """Whether an aggregate is a count, a sum, a mean or such, which the core always computes."""
    known = _SPELLINGS.get(syntax.function_name(call) or "")
    return known is not None and AGGREGATES[known[0]].family == "moments" and not call["distinct"]


class CallReader:
    """Reads the aggregates of one SELECT. `selecting` has its filters and its keys."""

    def __init__(
        self, source: Source, functions: Functions, terms: Terms, selecting: Sequence[Node]
    ) -> None:
        self._selecting = selecting
        self._source = source
        self._functions = functions
        self._session = source.scope.session
        self._terms = terms

    def is_left_to_duckdb(self, node: Node) -> bool:
        """Whether an aggregate is one that the core lacks, and that needs no weights."""
        spelling = syntax.function_name(node) or ""
        needs_weights = not (node["distinct"] or _IGNORING_WEIGHTS.fullmatch(spelling))
        if self._source.options.weight is not None and needs_weights:
            return False
        if is_plain_moment(node) or not all(map(self._terms.is_own, [node, *self._selecting])):
            return False
        try:
            written = self.sort_out(node)
        except UnsupportedQueryError:
            return True
        if written.function == "histogram":
            return True
        self.require_row_wise(written.operands[0])
        return self._terms.type_of(written.operands[0]).id not in values.CARRIED

    def sort_out(self, node: Node) -> Written:
        """An aggregate's parts, if it has a weighted form."""
        spelling = syntax.function_name(node) or ""
        if spelling not in _SPELLINGS or node["export_state"]:
            raise self._no_weighted_form(node, _INSTEAD.get(spelling, _IN_GENERAL))
        function, parameters = _SPELLINGS[spelling]
        operands, orders = syntax.arguments(node), node["order_bys"]["orders"]
        family = AGGREGATES[function].family
        takes_level = function == "quantile" and "quantile" not in parameters
        is_descending = False
        if any(argument["name"] for argument in node["arguments"]):
            raise self._no_weighted_form(node, "Give its arguments by position.")
        if orders and family == "distribution":
            if len(orders) != 1 or len(operands) != takes_level:
                raise self._no_weighted_form(node, "Leave out its ORDER BY.")
            # WITHIN GROUP (ORDER BY value)
            operands = [orders[0]["expression"], *operands]
            is_descending = self._is_descending(orders[0])
        level = operands.pop() if takes_level and len(operands) == 2 else None
        if family != "moments" and len(operands) != 1:
            raise self._no_weighted_form(node, "Give it one value to aggregate.")
        if node["distinct"] and spelling == "count":
            is_split = not all(map(self._terms.is_own, [node, *self._selecting]))
            if is_split and self._terms.is_own(operands[0]):
                raise self._no_weighted_form(node, _IN_GENERAL)
            function = "count_distinct"
        elif node["distinct"] and family != "extreme":
            raise self._no_weighted_form(node, "Group by the value, and aggregate that result.")
        filters = syntax.conjuncts(node["filter"])
        return Written(node, function, operands, filters, dict(parameters), level, is_descending)

    def bind(self, calls: Sequence[Written], left_to_duckdb: Sequence[Node]) -> None:
        """Check and type the expressions, all in one query."""
        inner = [part for call in calls for part in (*call.operands, *call.filters)]
        inner += (part for call in left_to_duckdb for part in syntax.operands(call))
        parts = {syntax.identity(node): node for node in (*self._selecting, *inner)}
        for node in parts.values():
            self.require_row_wise(node)
        for call in (c for c in calls if is_plain_moment(c.node) and c.function != "count"):
            for name in filter(None, map(names.source_name, call.operands)):
                if self._source.rows.types[name].id == "varchar":
                    raise InputError(
                        f"`{names.display(self._session, call.node)}` needs numbers, and {name!r} "
                        "is text. If a mark such as n/a made it so, name that with --missing in "
                        "the command, or TRY_CAST the column in a CTE that the source reads."
                    )
        whole = [*(call.node for call in calls), *left_to_duckdb]
        aggregates = {syntax.identity(node): node for node in whole}
        self._terms.bind(list(parts.values()), list(aggregates.values()))

    def call(self, written: Written) -> Call:
        """The call of an aggregate that was bound."""
        parameters = dict(written.parameters)
        if written.function == "quantile":
            parameters |= self._quantile_parameters(written)
        elif written.is_descending:
            parameters["pick"] = "greatest"
        if written.function in ("mode", "histogram", "count_distinct"):
            parameters["nulls"] = False
        return Call(
            written.function,
            names.display(self._session, written.node),
            tuple(self._argument(node, written.function, parameters) for node in written.operands),
            tuple(map(self._terms.condition, written.filters)),
            tuple(sorted(parameters.items())),
        )

    def _is_descending(self, order: Node) -> bool:
        if order["type"] != "ORDER_DEFAULT":
            return bool(order["type"] == "DESCENDING")
        return self._session.value("current_setting('default_order')").upper().startswith("DESC")

    def _argument(self, node: Node, function: str, parameters: dict[str, Hashable]) -> Term:
        type_id = self._terms.type_of(node).id
        if function == "count" and type_id not in values.NUMBERS:
            # Only the gaps matter, so any type will do.
            case = self._session.template("SELECT CASE WHEN NULL IS NOT NULL THEN 1 END")
            present = case["select_list"][0]
            present["case_checks"][0]["when_expr"] |= {"children": [node], names.TESTS_VALUE: True}
            return self._terms.term(present, node)
        if type_id == "boolean" and AGGREGATES[function].family == "moments":
            return self._terms.term(syntax.cast(node, "INTEGER"), node)
        if type_id == "date" and (function == "mean" or parameters.get("method") == "linear"):
            return self._terms.term(syntax.cast(node, "TIMESTAMP"), node)
        return self._terms.term(node)

    def _quantile_parameters(self, written: Written) -> dict[str, Hashable]:
        method = written.parameters["method"]
        if self._terms.type_of(written.operands[0]).id not in values.NUMBERS | values.TIMES:
            method = "cumulative"
        given = written.parameters.get("quantile", 0.5)
        if written.level is not None:
            (given,) = self._source.scope.constants([written.level])
        is_list = isinstance(given, list)
        listed = given if isinstance(given, list) else [given]
        levels = [float(str(level)) for level in listed]
        if not levels:
            raise self._no_weighted_form(written.node, "Give at least one level.")
        # DuckDB counts a negative level from the top.
        is_reversed = written.is_descending != any(level < 0 for level in levels)
        levels = [1 - abs(level) if is_reversed else abs(level) for level in levels]
        if is_reversed and method == "cumulative":
            method = "exceeding"
        return {"method": method, "quantile": tuple(levels) if is_list else levels[0]}

    def require_row_wise(self, node: Node) -> None:
        """Refuse an expression that does not give each row one value, the same every time."""
        for part in syntax.walk(node):
            name = syntax.function_name(part)
            if part["class"] == "WINDOW":
                problem = "is a window over the source's rows"
            elif self._functions.is_aggregate(part) or name in INTERVAL_FUNCTIONS:
                problem = "is an aggregate inside an aggregate, a filter or a key"
            elif name in names.UNNESTING:
                problem = "changes the number of the source's rows"
            elif varies(part, self._source, self._functions):
                problem = "would change between two readings of the table"
            else:
                continue
            raise UnsupportedQueryError(
                f"`{names.display(self._session, part)}` {problem}. Compute it first, in a CTE or "
                "a table, and give that to the source."
            )

    def _no_weighted_form(self, node: Node, remedy: str) -> UnsupportedQueryError:
        text = names.display(self._session, node)
        return UnsupportedQueryError(f"`{text}` has no weighted form. {remedy}")
