"""Own expressions that work across rows: windows, and aggregates that have no weighted form.

They need no match, so Polars computes them beforehand, on the rows that the query has kept. The
planner then sees row-wise expressions that look the values up.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from nnquery._polars import compat, refusals, spellings
from nnquery._polars.hidden import as_stratum, hidden_name
from nnquery._polars.lookups import lookup
from nnquery._polars.nodes import Node
from nnquery._polars.rows import POSITION, Need
from nnquery._polars.scope import Scope
from nnquery._polars.terms import make_term

if TYPE_CHECKING:
    from nnquery._polars.reader import Reading
    from nnquery._polars.steps import Steps


class Windows:
    """Computes such expressions for one step. `steps` gathers the columns that this adds."""

    def __init__(self, steps: "Steps", step: str) -> None:
        self.steps = steps
        self._step = step
        self._computed: dict[Node, pl.Expr] = {}
        self._looks_up = self._has_looked_up = False
        # The hidden columns that stand for one value of each group.
        self.scalars: set[str] = set()

    @property
    def scope(self) -> Scope:
        """The scope, with the hidden columns so far."""
        return self.steps.scope

    def row_wise(self, exprs: Sequence[pl.Expr]) -> list[tuple[str, Node]]:
        """Each expression's name, and a row-wise form of it."""
        return [
            (name, Node(self._row_wise(node, [])).unnamed)
            for name, node in self.scope.expand(exprs)
        ]

    def keeping_own_values(self, read: Callable[[], "Reading"]) -> "Reading":
        """Read an output, in which an own aggregate inside a borrowed one is of the real rows.

        If the output then needs the donor's whole row, all its aggregates must. So it is read
        again, and those are left to the planner.
        """
        before = self.steps, dict(self._computed)
        self._looks_up, self._has_looked_up = True, False
        reading = read()
        if not self._has_looked_up or self.steps.keeps_known_values(reading):
            return reading
        (self.steps, self._computed), self._looks_up = before, False
        return read()

    def within_groups(self, argument: Node) -> pl.Expr:
        """A borrowed aggregate's argument, with its own windows computed within each group."""
        scope, is_own = self.scope, self.steps.is_own
        if scope.is_row_wise(argument.expr):
            return argument.expr
        can_look_up = self.obstacle(weighted=True) is None

        def condition(node: Node, looks_up: bool) -> pl.Expr:
            parts = node.conjuncts()
            tests = [computed(c, looks_up or (can_look_up and is_own(c))) for c in parts]
            if len(parts) > 1 and any(scope.dtype(c.expr) != pl.Boolean for c in parts):
                return pl.all_horizontal(tests)  # Numbers would be joined bit by bit.
            return functools.reduce(operator.and_, tests)

        def computed(node: Node, looks_up: bool) -> pl.Expr:
            if node.is_constant or scope.is_row_wise(node.expr):
                return node.expr
            if spellings.is_filter(node):
                values, kept = node.operands
                return computed(values, looks_up).filter(condition(kept, looks_up))
            if compat.is_choice(node.expr):
                *branches, test = node.operands
                parts = [computed(each, looks_up) for each in branches]
                return node.with_children([*parts, condition(test, looks_up)])
            if (
                is_own(node)
                and scope.works_across_rows(node)
                and not node.operand_of(pl.Expr.implode)
            ):
                is_declared = spellings.is_declared(node)
                if not is_declared:
                    self._check(node, weighted=True, is_output=True)
                if scope.is_scalar(node.expr) and (looks_up or not (is_declared or self._keys)):
                    self._has_looked_up = True
                    found = self._once(node, lambda: self._row_wise(node, self._keys))
                    self.scalars.update(found.meta.root_names())
                    return found
                if not is_declared:
                    if scope.is_scalar(node.expr) and not all(map(self._is_shared, self._keys)):
                        raise refusals.of_another_group(node)
                    self._check(node, weighted=False)
                    return self._once(node, lambda: self._by_position(node, self._keys, [node]))
            return node.with_children([computed(child, looks_up) for child in node.children])

        return computed(argument, can_look_up and self._looks_up)

    def of_groups(self, node: Node) -> pl.Expr:
        """Each group's value of an aggregate, as an expression of the columns `key_0` and so on."""
        self._check(node, weighted=False, is_output=True)
        keys = [pl.col(f"key_{position}") for position in range(len(self._keys))]
        return self._by_group(node, self._keys, keys)

    def obstacle(self, *, is_output: bool = False, weighted: bool = False) -> str | None:
        """Why Polars cannot compute on the query's rows, if it cannot.

        Args:
            weighted: whether survey weights can be allowed for.
        """
        options = self.steps.source.options
        if self.steps.has_borrowed_filter or not all(map(self.steps.is_own, self._keys)):
            return refusals.AFTER_BORROWING
        if options.weight is not None and not weighted:
            return refusals.UNDER_WEIGHTS
        return refusals.AFTER_DROPPING if is_output and options.unmatched == "drop" else None

    @property
    def _keys(self) -> list[Node]:
        return [node for _, node in self.steps.keys]

    def _row_wise(self, node: Node, partition: list[Node]) -> pl.Expr:
        scope = self.scope
        if scope.is_row_wise(node.expr):
            return node.expr
        if not scope.works_across_rows(node):
            children = [
                child.expr if child.is_constant else self._row_wise(child, partition)
                for child in node.children
            ]
            return node.with_children(children)
        if not self.steps.is_own(node):
            raise refusals.not_row_wise(node, self._step)
        if (parsed := self._by_value(node)) is not None:
            return self._hide(node, parsed)
        if keys := self._partition(node):
            return self._row_wise(node.operands[0], [*partition, *keys]).alias(node.name)
        is_scalar = scope.is_scalar(node.expr)
        self._check(node, weighted=is_scalar)
        if is_scalar:
            return self._hide(node, self._by_group(node, partition, [*map(self._key, partition)]))
        if not partition and (binned := self._by_bin(node)) is not None:
            return self._hide(node, binned)
        return self._by_position(node, partition, reads=[node, *partition])

    def _key(self, key: Node) -> pl.Expr:
        """A key in the table's columns, marked if it is one of the query's and is unmatched."""
        inlined, options = self.scope.inline(key).expr, self.steps.source.options
        if key not in self._keys or self._is_matched(key):
            return inlined
        if self._is_stratum(key):
            return as_stratum(inlined)
        if not self._looks_up or self.steps.term(key).tests:
            return inlined
        # A group's value may be a factor, as a matched column may; but no donor's row gives it.
        matched = [name for name in (*options.on, *options.exact) if name not in options.columns]
        reading = [compat.column(name).is_null() | True for name in matched[:1]]
        return pl.when(*reading).then(as_stratum(inlined)) if reading else inlined

    def _is_matched(self, key: Node) -> bool:
        options = self.steps.source.options
        return self.steps.term(key).reads <= {*options.on, *options.exact}

    def _is_stratum(self, key: Node) -> bool:
        term, options = self.steps.term(key), self.steps.source.options
        only_selects = term.tests or term.reads & options.recipient_only or self._is_matched(key)
        return options.auto_exact and not only_selects

    def _is_shared(self, key: Node) -> bool:
        """Whether every donor has its recipient's value of one of the query's keys."""
        term = self.steps.term(key)
        is_exact = not term.tests and term.reads <= set(self.steps.source.options.exact)
        return is_exact or self._is_stratum(key)

    def _once(self, node: Node, compute: Callable[[], pl.Expr]) -> pl.Expr:
        """One column for equal windows, so that equal filters on them are seen to be equal."""
        if node not in self._computed:
            self._computed[node] = compute()
        return self._computed[node]

    def _check(self, node: Node, *, weighted: bool, is_output: bool = False) -> None:
        if obstacle := self.obstacle(weighted=weighted, is_output=is_output):
            raise refusals.not_computed(node, obstacle)

    def _partition(self, node: Node) -> list[Node]:
        """The keys of a plain `over`, and none of any other node."""
        inner, *keys = node.operands or [node]
        is_over = keys and node.matches(inner.expr.over([key.expr for key in keys]))
        return keys if is_over and all(self.scope.is_row_wise(key.expr) for key in keys) else []

    def _by_group(self, node: Node, partition: list[Node], keys: Sequence[pl.Expr]) -> pl.Expr:
        """An aggregate's value, looked up by its keys. So a donor has its group's too."""
        self._note(node, Need.ROWS, partition)
        names = [f"key_{position}" for position in range(len(partition))]
        dtypes = [self.scope.dtype(key.expr) for key in partition]
        options = self.steps.source.options
        drops = self._step in ("agg", "having") and options.unmatched == "drop"
        if drops or options.weight is not None:
            named = list(zip(names, partition, strict=True))
            found = self.steps.aggregated(named, node, "drop" if drops else "null")
        else:
            found = pl.DataFrame(
                schema={**dict(zip(names, dtypes, strict=True)), "value": self._dtype(node)}
            )
            if self.steps.is_live:
                frame, (expr, *by) = self.steps.own_values([node, *partition])
                by = [key.alias(name) for key, name in zip(by, names, strict=True)]
                with self.scope.explained():
                    rows = frame.with_columns(by).group_by(names).agg(value=expr) if by else None
                    found = frame.select(value=expr) if rows is None else rows
                found = found.cast({"value": self._dtype(node)})
        # A bare literal has no type yet.
        pairs = zip(keys, dtypes, strict=True)
        typed = [key if key.meta.root_names() else key.cast(dtype) for key, dtype in pairs]
        return lookup(typed, found.select(names), found["value"].alias(node.text))

    def _by_value(self, node: Node) -> pl.Expr | None:
        """A date that is read from text with no format, which Polars guesses from the first row."""
        if node.method != "strptime" or not self.scope.is_row_wise(node.operands[0].expr):
            return None
        text = node.operands[0]
        self.steps = self.steps.needing(Need.ROWS, [node])
        rows, (given, expr) = self.steps.own_values([text, node])
        if not self.steps.covers_table:
            # Donors need a value too, but the kept rows come first, and so decide the format.
            rows = pl.concat([rows, self.steps.own_values([text, node], whole_table=True)[0]])
        texts = rows.select(set(expr.meta.root_names()))
        try:
            found = texts.unique(maintain_order=True).select(key=given, value=expr).unique("key")
        except pl.exceptions.PolarsError:  # It may be on rows that a filter has left out.
            return None
        values = found["value"].cast(self._dtype(node)).alias(node.text)
        return lookup([self.scope.inline(text).expr], found.select("key"), values)

    def _by_bin(self, node: Node) -> pl.Expr | None:
        """Bins whose edges come from the rows, as in `qcut`, with the edges fixed.

        Donors outside the query's rows then fall in the same bins, which can so be strata.
        """
        if len(node.operands) != 1 or not self.scope.is_row_wise(node.operands[0].expr):
            return None
        if (binning := compat.binning(node.expr)) is None:
            return None
        self._note(node, Need.ROWS)
        values = self.scope.inline(node.operands[0]).expr
        dtype = self._dtype(node.operands[0])
        if binning.is_on_floats:
            values, dtype = values.cast(pl.Float64).fill_nan(None), pl.Float64()
        bins = pl.DataFrame(schema={"edge": dtype, "value": self._dtype(node)})
        if self.steps.is_live:
            frame, (expr, edge) = self.steps.own_values([node, Node(binning.upper_edge)])
            with self.scope.explained():
                present = frame.select(edge=edge, value=expr, given=pl.col("term_0"))
            present = present.filter(pl.col("given").cast(pl.Float64).is_not_null())
            if binning.is_on_floats:
                present = present.drop_nulls("edge")
            bins = present.select("edge", "value").unique("edge").sort("edge", nulls_last=True)
        # The highest bin that has rows is left open above.
        edges = bins["edge"][: max(bins.height - 1, 0)]
        number = compat.bin_number(values, edges, right_closed=binning.is_right_closed)
        numbers = pl.select(pl.int_range(bins.height, dtype=pl.UInt32))
        return lookup([number], numbers, bins["value"].alias(node.text))

    def _by_position(self, node: Node, partition: list[Node], reads: Sequence[Node]) -> pl.Expr:
        """A window's values as one more column of the table."""
        steps, dtype = self.steps, self._dtype(node)
        if steps.source.client is not None:
            raise refusals.not_computed(node, refusals.ON_A_CLUSTER)
        terms = [steps.term(each) for each in reads]
        if not node.columns or (node.method == "cum_count" and not partition):
            # A row's number follows from the keys of `sort`.
            terms += [make_term(each.node, steps.source.options.columns) for each in steps.order]
        tests = frozenset[str]().union(*(term.tests for term in terms))
        options = steps.source.options
        # What reads no column would be taken for a constant, as a row's number is not.
        names = {name for term in terms for name in term.reads} or (options.on + options.exact)[:1]
        if not steps.covers_table:
            # Like a null test, it has no value that a donor could be made to share.
            tests |= {*options.columns[:1]}
        name = hidden_name(node.text, names, tests)
        self._note(node, Need.ROWS_IN_MEMORY, partition)
        source = steps.source
        if steps.is_live:
            frame, (expr, *by) = steps.own_values([node, *partition])
            assert isinstance(source.frame, pl.DataFrame)
            is_lookup = node.columns and node.method in ("gather", "search_sorted")
            for part in filter(_holds_series, () if is_lookup else (node, *node.children)):
                if pl.select(part.expr).height in {source.frame.height, frame.height} - {1}:
                    raise refusals.not_in_table(part)
            with self.scope.explained():
                values = frame.with_columns(value=expr.over(by) if by else expr)["value"]
            rows = pl.repeat(None, source.frame.height, dtype=pl.UInt32, eager=True)
            rows = rows.scatter(frame[POSITION], pl.int_range(frame.height, eager=True))
            column = values.cast(dtype).gather(rows).alias(name)
            source = replace(source, frame=source.frame.with_columns(column))
        self.steps = replace(self.steps, source=source, scope=self.scope.with_hidden(name, dtype))
        return pl.col(name).alias(node.name)

    def _hide(self, node: Node, definition: pl.Expr) -> pl.Expr:
        name = hidden_name(node.text)
        scope = self.scope.with_hidden(
            name, self.scope.of_table(self.steps.source.schema).dtype(definition), Node(definition)
        )
        self.steps = replace(self.steps, scope=scope)
        return pl.col(name).alias(node.name)

    def _note(self, node: Node, need: Need, partition: Sequence[Node] = ()) -> None:
        steps = self.steps.needing(need, [node, *partition])
        self.steps = replace(steps, windows=(*steps.windows, node.text))

    def _dtype(self, node: Node) -> pl.DataType:
        return self.scope.dtype(node.expr)


def _holds_series(node: Node) -> bool:
    return node.is_constant and any(part.text.startswith("Series") for part in node.walk())
