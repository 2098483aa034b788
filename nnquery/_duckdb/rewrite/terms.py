"""Turns the resolved expressions of one SELECT into the planner's terms, and knows their types."""

from collections.abc import Iterator, Sequence

from duckdb.sqltypes import DuckDBPyType

from nnquery._duckdb import names, syntax
from nnquery._duckdb.rewrite.sources import Source
from nnquery._duckdb.syntax import Node
from nnquery._planning.query import Term


class Terms:
    """The expressions over one source."""

    def __init__(self, source: Source) -> None:
        self.session = source.scope.session
        self._source = source
        self._types = {
            syntax.identity(names.source_column(name)): sql_type
            for name, sql_type in source.rows.types.items()
        }

    def bind(self, row_wise: Sequence[Node], aggregates: Sequence[Node] = ()) -> None:
        """Check and type some expressions, all in one query."""
        nodes = [*row_wise, *aggregates]
        printed = self.session.print_expressions(nodes)
        # Inside `first`, DuckDB itself refuses any aggregate or window that we have not seen.
        items = [f"first({sql})" for sql in printed[: len(row_wise)]] + printed[len(row_wise) :]
        query = f"SELECT {', '.join(items)} FROM {self._source.rows.sql} AS {names.SOURCE}"
        types = self._source.scope.relation(query).types
        self._types.update(zip(map(syntax.identity, nodes), types, strict=True))

    def type_of(self, node: Node) -> DuckDBPyType:
        """The type that DuckDB gives a row-wise expression, or an aggregate that was bound."""
        key = syntax.identity(node)
        if key not in self._types:
            self.bind([node])
        return self._types[key]

    def recipient_test(self, node: Node) -> str | None:
        """The missing column, if an expression asks directly whether the row lacks it."""
        test = names.null_test(node)
        return test.column if test and test.column in self._source.options.columns else None

    def term(self, node: Node, shown: Node | None = None) -> Term:
        """The term of a row-wise expression."""
        node = syntax.aliased(node, "")
        tests: set[str] = set()

        def reads(part: Node) -> Iterator[str]:
            if (tested := self.recipient_test(part)) is not None:
                tests.add(tested)
            elif (name := names.source_name(part)) is not None:
                yield from self._source.joined.get(name, [name])
            else:
                for operand in syntax.operands(part):
                    yield from reads(operand)

        read = frozenset(reads(node))
        text = names.display(self.session, shown or node)
        column = None if names.source_name(node) in self._source.joined else names.source_name(node)
        return Term(
            syntax.identity(_without_steps(node)), text, read, frozenset(tests), node, column
        )

    def is_own(self, node: Node) -> bool:
        """Whether an expression, or an aggregate, reads only the rows' own values."""
        options = self._source.options
        return options.keys == "own" and self.term(node).reads.isdisjoint(options.columns)

    def condition(self, node: Node) -> Term:
        """The term of a condition, which SQL lets be a number."""
        is_boolean = self.type_of(node).id == "boolean"
        return self.term(node if is_boolean else syntax.cast(node, "BOOLEAN"), node)


def _without_steps(node: Node) -> Node:
    """To the planner, a step's column is its expression."""
    node = syntax.mapped(node, _without_steps)
    node.pop(names.STEP_COLUMN, None)
    return node
