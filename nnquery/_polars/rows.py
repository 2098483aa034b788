"""The rows that a query has kept so far, for the steps that work on their own values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple, Self

import polars as pl

from nnquery._planning.plan import Field, Marker
from nnquery._planning.query import Term
from nnquery._polars import compat
from nnquery._polars.nodes import Node
from nnquery._polars.scope import Scope
from nnquery._polars.sources import Source
from nnquery._polars.terms import make_term

if TYPE_CHECKING:
    from nnquery._table.interface import Table

POSITION = "position"


class Need(IntEnum):
    """What a query's steps must read before it can be planned."""

    NOTHING = 0
    OTHER_TABLE = 1
    ROWS = 2
    ROWS_IN_MEMORY = 3


class Ordering(NamedTuple):
    """One key of a `sort`, in the table's own columns."""

    node: Node
    descending: bool
    nulls_last: bool


@dataclass(frozen=True)
class Rows:
    """A source's rows, after some steps.

    Steps are first taken without reading, which checks them and gives their types: a join or a
    window then has no values. If any has a `need`, all are taken again, live.

    Attributes:
        filters: written in terms of the table's own columns, since later steps change the scope.
        order: the keys of every `sort`, the latest first. The table itself is never reordered.
        read: the table's columns that were read for a window or a join.
    """

    source: Source
    scope: Scope
    filters: tuple[Node, ...] = ()
    order: tuple[Ordering, ...] = ()
    is_live: bool = False
    need: Need = Need.NOTHING
    read: frozenset[str] = frozenset()

    def needing(self, need: Need, nodes: Sequence[Node] = ()) -> Self:
        """These rows, noting that some expressions are computed from them beforehand."""
        read = self.read.union(*(self.scope.inline(node).columns for node in nodes))
        return replace(self, need=max(self.need, need), read=read)

    def term(self, node: Node) -> Term:
        """An expression of the scope, for the planner."""
        term = self._term(self.scope.inline(node))
        # A joined column or a window is better known by its name than by how it is looked up.
        return replace(term, text=self._name(node)) if term.native.has_lookup else term

    def is_own(self, node: Node) -> bool:
        """Whether an expression of the scope borrows nothing."""
        return self._is_own(self.term(node))

    @property
    def has_borrowed_filter(self) -> bool:
        """Whether which rows are kept depends on the match."""
        return not all(self._is_own(self._term(node)) for node in self.filters)

    def own_values(
        self, nodes: Sequence[Node], *, whole_table: bool = False
    ) -> tuple[pl.DataFrame, list[pl.Expr]]:
        """A frame of the rows that the own filters keep, and some expressions rewritten for it.

        Args:
            whole_table: give every row of the table, with nulls where a value is missing.
        """
        names: dict[Term, str] = {}

        def name(term: Term) -> str:
            return names.setdefault(term, f"term_{len(names)}")

        def column(part: Node) -> pl.Expr | None:
            if part.is_constant:
                return part.expr
            is_row_wise = self.scope.is_row_wise(part.expr)
            return pl.col(name(self.term(part))).alias(part.name) if is_row_wise else None

        exprs = [node.replace(column) for node in nodes]
        order = [name(self._term(each.node)) for each in self.order]
        frame = self._scan(names, whole_table)
        if order:
            _, descending, nulls_last = zip(*self.order, strict=True)
            by = [pl.col(each).alias(f"by_{position}") for position, each in enumerate(order)]
            frame = frame.sort(
                by, descending=descending, nulls_last=nulls_last, maintain_order=True
            )
        return frame, exprs

    def empty_table(self) -> "Table":
        """The table with its hidden columns and no rows, which gives the types of a result."""
        nulls = (pl.lit(None, dtype).alias(name) for name, dtype in self.scope.hidden.items())
        return replace(
            self.source, frame=self.source.frame.lazy().with_columns(nulls)
        ).empty_table()

    def _scan(self, names: dict[Term, str], whole_table: bool) -> pl.DataFrame:
        options = self.source.options
        guards = [term for term in map(self._term, self.filters) if self._is_own(term)]
        conditions = [Field(term, tuple(guards[:place])) for place, term in enumerate(guards)]
        if options.source == "onto":
            conditions.append(Field(Marker.IS_RECIPIENT))
        else:
            lacks = pl.any_horizontal(compat.column(name).is_null() for name in options.columns)
            covered = lacks if options.source == "missing" else lacks | True
            conditions.append(Field(self._term(Node(covered))))
        fields = {f"kept_{place}": field for place, field in enumerate(conditions)}
        kept = [] if whole_table else [pl.col(name).cast(pl.Boolean) for name in fields]
        for term, name in names.items():
            # A guard would blank a donor's value.
            fields[name] = Field(term, () if whole_table else tuple(guards))
        table = self.source.local_table() if self.is_live else self.empty_table()
        batches, start = [], 0
        for batch in table.scan(fields):
            numbered = batch.with_row_index(POSITION, start).filter(True, *kept)
            batches.append(numbered.select(POSITION, *names.values()))
            start += batch.height
        return pl.concat(batches)

    def _name(self, node: Node) -> str:
        return (
            node.column
            if node.column is not None and node.column in self.scope.schema
            else node.text
        )

    def _term(self, node: Node) -> Term:
        return make_term(node, self.source.options.columns)

    def _is_own(self, term: Term) -> bool:
        options = self.source.options
        return options.keys != "donor" and term.reads.isdisjoint(options.columns)

    @property
    def covers_table(self) -> bool:
        """Whether these are all the table's rows, so that every donor is among them."""
        return self.source.options.source == "all_rows" and not self.filters
