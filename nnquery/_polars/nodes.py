"""A Polars expression as a tree that can be walked and rebuilt.

Polars gives a node's operands but not its operation, so a node is identified by building it again
and comparing. That serialises nothing, and so works on any Python function. Only giving a node
new operands goes through its serialised form, in `compat`.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import polars as pl

from nnquery import _limits
from nnquery._errors import LimitError
from nnquery._polars import compat
from nnquery._polars.hidden import STRATUM, shown

# Each `with_columns` step can double an expression without making it much deeper.
EXPRESSION_PARTS = 20_000

_PRECOMPUTE = (
    "Add parts of it to the table as columns before the query, or use a flat form such as "
    "`pl.sum_horizontal` or `replace_strict`."
)
_LEN = pl.len()
_LOOKUP = re.compile(
    r"\.replace_strict\(\[Series\.implode\(\), Series\[(.*?)\]\.implode\(\), null\]\)"
)
# The second operand of these runs on the elements of a list, not on the rows of the table.
_ELEMENT_SCOPES: tuple[Callable[[pl.Expr, pl.Expr], pl.Expr], ...] = (
    lambda values, body: values.list.eval(body),
    lambda values, body: values.list.agg(body),
    lambda values, body: values.arr.eval(body),
    lambda values, body: values.arr.eval(body, as_list=True),
    lambda values, body: values.arr.agg(body),
)


class Node:
    """An expression and its operands. Nodes are equal if their expressions are.

    Attributes:
        is_tried: whether it has been seen to give the same values twice.
    """

    def __init__(self, expr: pl.Expr, level: int = 1) -> None:
        if level > _limits.EXPRESSION_DEPTH:
            raise LimitError(
                f"An expression is nested more than {_limits.EXPRESSION_DEPTH} levels deep, which "
                f"is the limit. {_PRECOMPUTE}"
            )
        self.expr = expr
        self.is_tried = False
        self.operands: list[Node] = []
        self.size: int = 1
        for operand in compat.operands(expr):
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
        text = _LOOKUP.sub(r".lookup(\1)", shown(text))
        # A Python function that has been copied has lost its name.
        return re.sub("dyn (int|float): ", "", text).replace(").()", ").python_udf()")

    @property
    def has_lookup(self) -> bool:
        """Whether it looks a value up, as a joined column does."""
        return ".lookup(" in self.text

    @cached_property
    def is_stratum(self) -> bool:
        """Whether it is the mark that `as_stratum` puts on a key."""
        return self.expr.meta.output_name(raise_if_undetermined=False) == STRATUM

    @cached_property
    def has_stratum(self) -> bool:
        """Whether it holds such a mark."""
        return self.is_stratum or any(operand.has_stratum for operand in self.operands)

    @property
    def method(self) -> str:
        """The name of the method that it calls on its first operand, as Polars prints it."""
        rest = self.text.removeprefix(self.operands[0].text) if self.operands else ""
        found = re.match(r"\.(?:\w+\.)?(\w+)\(", rest)
        return found[1] if found else ""

    @property
    def name(self) -> str:
        """Its output name. What replaces it keeps this, as `pl.struct` makes field names of it."""
        return self.expr.meta.output_name()

    @cached_property
    def column(self) -> str | None:
        """The column's name, if this is nothing but a column."""
        is_column = not self.operands and self.columns and self.matches(compat.column(self.name))
        return self.name if is_column else None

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
        return not self.columns and not any(node.is_len for node in self.walk())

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
        if all(old.expr is new for old, new in zip(self.children, children, strict=True)):
            return self.expr
        bodies = [body.expr for body in self.operands[len(children) :]]
        return compat.with_operands(self.expr, [*children, *bodies])

    def walk(self) -> Iterator["Node"]:
        """This node, and every one under it that is computed from the table's rows."""
        yield self
        for child in self.children:
            yield from child.walk()


def check_size(parts: int) -> None:
    """Refuse an expression of too many nodes."""
    _limits.check_limit(parts, EXPRESSION_PARTS, "or more parts in one expression", _PRECOMPUTE)
