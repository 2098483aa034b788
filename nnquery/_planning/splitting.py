"""Splits an aggregate into parts, so that no value that a row has is replaced by its donor's."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nnquery._planning.branches import Brancher, Condition, check_branches, is_possible
from nnquery._planning.plan import Presence
from nnquery._planning.products import Expander, Product
from nnquery._planning.query import Blend, Call, Term
from nnquery._planning.sides import Sides

_LINEAR = ("count", "sum", "mean")


@dataclass(frozen=True)
class Piece:
    """A `Part`, while its expressions are still terms, and its filters have no side."""

    arguments: tuple[Term | Blend, ...]
    filters: tuple[Condition, ...]
    is_own: bool
    presence: Presence = field(default_factory=Presence)
    factor: Term | None = None
    counts_rows: bool = True


class Split(NamedTuple):
    """An aggregate's pieces, and whether they may cancel."""

    pieces: list[Piece]
    may_cancel: bool = False


def whole(call: Call, *, is_own: bool) -> Piece:
    """An aggregate as one piece."""
    filters = (Condition.written(term) for term in call.filters if isinstance(term, Term))
    return Piece(call.arguments, tuple(filters), is_own)


def reads_known_values(sides: Sides, condition: Term, *, is_filter: bool) -> bool:
    """Whether a borrowed filter or key has to read, from the donor, a value that a row may have."""
    if not sides.is_mixed(condition):
        return False
    branches = Brancher(sides, is_linear=False).branches(condition, is_filter=is_filter)
    return any(sides.is_mixed(branch.term) for branch in branches)


class Splitter:
    """Splits the aggregates of one borrowed output.

    Args:
        is_filtered: whether the query has a borrowed filter or key, so that every row needs donors.
    """

    def __init__(self, sides: Sides, *, is_filtered: bool) -> None:
        self._sides, self._algebra, self._is_filtered = sides, sides.algebra, is_filtered

    def is_own(self, call: Call) -> bool:
        """Whether an aggregate needs no donor."""
        return not self._is_filtered and not any(map(self._sides.missing, call.terms()))

    def keeping_known_values(self, call: Call) -> Split | None:
        """Pieces that take only what a row lacks from its donors; None if there are none."""
        if self.is_own(call):
            return Split([whole(call, is_own=True)])
        sides, pieces = self._sides, []
        is_linear = call.function in _LINEAR and len(call.arguments) == 1 and not _blends(call)
        expander = Expander(sides)
        for piece in self._branches(call, is_linear=is_linear):
            conditions = [c.term for c in piece.filters if sides.missing(c.term)]
            if any(reads_known_values(sides, term, is_filter=True) for term in conditions):
                return None
            found = self._unmixed(call, piece)
            if found is None and is_linear:
                found = self._multiplied_out(call, piece, expander)
            if found is None:
                return None
            pieces += found
        check_branches(len(pieces))
        return Split(pieces, expander.may_cancel)

    def on_donor_row(self, call: Call) -> Split:
        """Pieces that read every value from the donor. Own conditions still test the real row."""
        options = self._sides.options

        def stays_own(terms: Sequence[Term]) -> bool:
            # A donor's value of an unmatched column would say nothing.
            read = frozenset[str]().union(*(term.reads for term in terms))
            return not read or not read <= {*options.on, *options.exact}

        if self.is_own(call):
            piece = whole(call, is_own=False)
            nested = [term for blend in _blends(call) for c in blend.calls for term in c.terms()]
            if stays_own([*_values(call, piece), *nested]):
                return Split([replace(piece, is_own=True)])
        return Split(
            [
                replace(piece, is_own=piece.is_own and stays_own(_values(call, piece)))
                for piece in self._branches(call, is_linear=False)
            ]
        )

    def _branches(self, call: Call, *, is_linear: bool) -> list[Piece]:
        """A piece for each branch that has a value."""
        brancher = Brancher(self._sides, is_linear=is_linear, is_argument=True)
        base = whole(call, is_own=False)
        choices: list[Sequence[tuple[tuple[Condition, ...], Term | Blend]]] = [
            brancher.branches(each) if isinstance(each, Term) else _blended(brancher, each)
            for each in call.arguments
        ]
        pieces: list[Piece] = []
        for chosen in itertools.product(*choices):
            filters = (*base.filters, *(c for conditions, _ in chosen for c in conditions))
            if is_possible(filters) or not pieces:
                piece = Piece(tuple(term for _, term in chosen), _once(filters), is_own=False)
                pieces.append(replace(piece, is_own=not self._needs_donors(call, piece)))
                check_branches(len(pieces))
        if len(pieces) == 1 or dict(call.parameters).get("nulls"):
            return pieces
        is_null = self._sides.is_null
        valued = [
            piece
            for piece in pieces
            if not any(isinstance(term, Term) and is_null(term) for term in piece.arguments)
        ]
        return valued or pieces[:1]

    def _needs_donors(self, call: Call, piece: Piece) -> bool:
        terms = (*_values(call, piece), *(condition.term for condition in piece.filters))
        return self._is_filtered or bool(_blends(call)) or any(map(self._sides.missing, terms))

    def _unmixed(self, call: Call, piece: Piece) -> list[Piece] | None:
        """Pieces in each of which a row has all the values, or lacks them all."""
        sides, values = self._sides, _values(call, piece)
        missing = frozenset[str]().union(*map(sides.missing, values))
        if piece.is_own:
            return [piece]
        if any(map(sides.own, values)):
            return None
        if not sides.several or not missing:
            return [piece]
        if len(missing) > 1 or self._needs_donors(call, replace(piece, arguments=())):
            return None
        return [
            replace(piece, is_own=True, presence=Presence(has=missing)),
            replace(piece, presence=Presence(lacks=missing)),
        ]

    def _multiplied_out(self, call: Call, piece: Piece, expander: Expander) -> list[Piece] | None:
        """A piece that counts the rows in which the argument has a value, and one for each term."""
        sides, algebra, (argument,) = self._sides, self._algebra, _values(call, piece)
        nullable = sides.nullable(argument)
        products = [] if call.function == "count" else expander.products(argument)
        if products is None or any(map(sides.is_mixed, nullable)):
            return None
        # A missing column is null only where it does not apply, which the row itself shows.
        asked = frozenset(t.column for t in nullable if t.column and sides.missing(t))
        present = (Condition(algebra.has_value(t)) for t in nullable if t.column not in asked)
        rows = Piece((), _once((*piece.filters, *present)), False, Presence(asked=asked))
        if call.function == "count":
            return [rows]
        is_conditional = self._needs_donors(call, rows)
        terms = (self._term(rows, product, is_conditional) for product in products)
        return [replace(rows, arguments=(algebra.zero_like(argument),)), *terms]

    def _term(self, rows: Piece, product: Product, is_conditional: bool) -> Piece:
        own, borrowed = product.own, product.borrowed
        piece = replace(rows, presence=rows.presence & product.presence, counts_rows=False)
        if own is not None and borrowed is None and not is_conditional:
            return replace(piece, arguments=(own,), is_own=True)
        if own is not None and not (own.reads or own.tests):
            constant = own if borrowed is None else self._algebra.product(own, borrowed)
            return replace(piece, arguments=(constant,))
        return replace(piece, arguments=(borrowed or self._algebra.constant(1.0),), factor=own)


def _blends(call: Call) -> list[Blend]:
    return [part for part in (*call.arguments, *call.filters) if isinstance(part, Blend)]


def _blended(brancher: Brancher, blend: Blend) -> list[tuple[tuple[Condition, ...], Blend]]:
    """A blend for each combination of its terms' branches."""
    choices = list(map(brancher.branches, blend.terms))
    check_branches(math.prod(map(len, choices)))
    return [
        (
            tuple(condition for branch in chosen for condition in branch.conditions),
            replace(blend, terms=tuple(branch.term for branch in chosen)),
        )
        for chosen in itertools.product(*choices)
    ]


def _values(call: Call, piece: Piece) -> list[Term]:
    """The terms that a piece reads beside its row-wise filters, nested calls aside."""
    parts = (*piece.arguments, *(each for each in call.filters if isinstance(each, Blend)))
    return [term for part in parts for term in (part.terms if isinstance(part, Blend) else [part])]


def _once(conditions: Sequence[Condition]) -> tuple[Condition, ...]:
    return tuple(dict.fromkeys(conditions))
