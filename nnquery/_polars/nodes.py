"""A Polars expression as a tree that can be walked and rebuilt.

Polars gives a node's operands but not its kind, so a node is identified by building the same one
again and comparing. That serialises nothing, and so works on any Python function. Only giving a
node new operands goes through its serialised form.
"""

import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import polars as pl

from nnquery import _limits
from nnquery._errors import LimitError, UnsupportedQueryError

# Each `with_columns` step can double an expression without making it much deeper.
EXPRESSION_PARTS = 20_000

_PRECOMPUTE = (
    "Add parts of it to the table as columns before the query, or use a flat form such as "
    "`pl.sum_horizontal` or `replace_strict`."
)
_LEN = pl.len()
# The second operand of these runs on the elements of a list, not on the rows of the table.
_ELEMENT_SCOPES: tuple[Callable[[pl.Expr, pl.Expr], pl.Expr], ...] = (
    lambda values, body: values.list.eval(body),
    lambda values, body: values.list.agg(body),
    lambda values, body: values.arr.eval(body),
    lambda values, body: values.arr.eval(body, as_list=True),
    lambda values, body: values.arr.agg(body),
)


class Node:
    """An expression and its operands. Nodes are equal if their expressions are."""

    def __init__(self, expr: pl.Expr, level: int = 1) -> None:
        if level > _limits.EXPRESSION_DEPTH:
            raise LimitError(
                f"An expression is nested more than {_limits.EXPRESSION_DEPTH} levels deep, which "
                f"is the limit. {_PRECOMPUTE}"
            )
        self.expr = expr
        self.operands: list[Node] = []
        self.size: int = 1
        for operand in reversed(expr.meta.pop()):
            self.operands.append(Node(operand, level + 1))
            self.size += self.operands[-1].size
            check_size(self.size)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.matches(other.expr)

    def __hash__(self) -> int:
        return hash((self.size, self.columns))

    def matches(self, expr: pl.Expr) -> bool:
        """Whether this is that expression."""
        return bool(self.expr.meta.eq(expr))

    @cached_property
    def text(self) -> str:
        """How messages show it."""
        text = str(self.expr.meta.undo_aliases())
        return text.replace("dyn int: ", "").replace("dyn float: ", "")

    @property
    def name(self) -> str:
        """Its output name. What replaces it keeps this, as `pl.struct` makes field names of it."""
        return self.expr.meta.output_name()

    @cached_property
    def column(self) -> str | None:
        """The column's name, if this is nothing but a column."""
        return self.name if self.expr.meta.is_column() else None

    @cached_property
    def columns(self) -> frozenset[str]:
        """The columns that it reads."""
        return frozenset(self.expr.meta.root_names())

    @property
    def is_len(self) -> bool:
        """Whether this is `pl.len()`, which depends on the rows although it reads no column."""
        return self.matches(_LEN)

    @cached_property
    def is_constant(self) -> bool:
        """Whether its value does not depend on the table."""
        return not self.columns and not any(node.is_len for node in self._walk())

    @cached_property
    def children(self) -> list["Node"]:
        """The operands that are computed from the table's rows."""
        if len(self.operands) == 2 and not self.operands[1].columns:
            values, body = self.operands
            if any(self.matches(scope(values.expr, body.expr)) for scope in _ELEMENT_SCOPES):
                return [values]
        return self.operands

    @cached_property
    def unnamed(self) -> "Node":
        """The node under any `alias` or `name.*` at the top."""
        if len(self.operands) == 1:
            inner = self.operands[0]
            if self.expr.meta.undo_aliases().meta.eq(inner.expr.meta.undo_aliases()):
                return inner.unnamed
        return self

    def operand_of(self, method: Callable[[pl.Expr], pl.Expr]) -> "Node | None":
        """The operand, if this node is `method(operand)`."""
        if len(self.operands) == 1 and self.matches(method(self.operands[0].expr)):
            return self.operands[0]
        return None

    def conjuncts(self) -> list["Node"]:
        """A condition, split at its top-level ANDs."""
        node = self.unnamed
        parts = [operand.expr for operand in node.operands]
        is_and = len(parts) == 2 and node.matches(parts[0] & parts[1])
        if is_and or (parts and node.matches(pl.all_horizontal(parts))):
            return [part for operand in node.operands for part in operand.conjuncts()]
        return [node]

    def replace(self, replacement: Callable[["Node"], pl.Expr | None]) -> pl.Expr:
        """The expression, with each outermost node that has a replacement swapped for it."""
        if (replaced := replacement(self)) is not None:
            return replaced
        return self.with_children([child.replace(replacement) for child in self.children])

    def with_children(self, children: Sequence[pl.Expr]) -> pl.Expr:
        """The same operation on other operands."""
        pairs = list(zip(self.children, children, strict=True))
        if all(old.expr is new for old, new in pairs):
            return self.expr
        pairs += [(body, body.expr) for body in self.operands[len(pairs) :]]
        swaps: dict[bytes, list[bytes]] = {}
        for old, new in pairs:
            swaps.setdefault(self._serialise(old.expr), []).append(self._serialise(new))
        # Longest first, since one operand may also occur inside another.
        longest_first = sorted(swaps.items(), key=lambda swap: -len(swap[0]))
        spliced = _splice(self._serialise(self.expr), longest_first)
        return pl.Expr.deserialize(io.BytesIO(spliced))

    def _serialise(self, expr: pl.Expr) -> bytes:
        try:
            return expr.meta.serialize()
        except pl.exceptions.ComputeError as error:
            raise UnsupportedQueryError(
                f"`{self.text}` has to be rewritten, and Polars cannot copy a Python function in "
                f"it ({error}). Install `cloudpickle` if it is absent; or apply the function to "
                "the table before the query, or to the result after it."
            ) from error

    def _walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child._walk()


def check_size(parts: int) -> None:
    """Refuse an expression of too many nodes."""
    _limits.check_limit(parts, EXPRESSION_PARTS, "or more parts in one expression", _PRECOMPUTE)


def _splice(raw: bytes, swaps: Sequence[tuple[bytes, Sequence[bytes]]]) -> bytes:
    """Make each swap in turn, but never inside what an earlier one put in.

    An operand that occurs several times has a replacement for each time.
    """
    pieces = [(raw, False)]
    for old, replacements in swaps:
        new = itertools.cycle(replacements)
        searched, pieces = pieces, []
        for piece, is_final in searched:
            first, *rest = [piece] if is_final else piece.split(old)
            pieces.append((first, is_final))
            for after in rest:
                pieces += [(next(new), True), (after, False)]
    return b"".join(piece for piece, _ in pieces)
