"""The columns that a FROM clause offers, and which of them a name or a star means."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from nnquery._duckdb import syntax
from nnquery._duckdb.files import is_file
from nnquery._duckdb.syntax import Node, fold
from nnquery._errors import InputError

_FILTERING_JOINS = ("SEMI", "ANTI")


class Named(NamedTuple):
    """A column of a table in FROM. Its value is a resolved expression."""

    table: str
    name: str
    value: Node


@dataclass(frozen=True)
class Namespace:
    """The columns of a FROM clause.

    Attributes:
        listed: each table's, in order.
        starred: those that `*` or a bare name can mean. USING makes one of two.
    """

    listed: tuple[Named, ...]
    starred: tuple[Named, ...]

    @classmethod
    def of(cls, table: str, columns: Iterable[tuple[str, Node]]) -> "Namespace":
        """One table's."""
        listed = tuple(Named(table, name, value) for name, value in columns)
        return cls(listed, listed)

    def of_table(self, table: str) -> list[Named]:
        """The columns of the table that has this alias."""
        return [column for column in self.listed if fold(column.table) == fold(table)]

    def names_of(self, node: Node) -> list[str]:
        """The bare names that stand for an expression."""
        plain = syntax.aliased(node, "")
        return [column.name for column in self.starred if column.value == plain]

    def find(self, parts: list[str]) -> tuple[Node, list[str]] | None:
        """What the first parts of a dotted name stand for, and the parts left over."""
        if found := self._qualified(parts):
            return found
        columns = _called(self.starred, parts[0])
        if len(columns) > 1:
            choices = " or ".join(f"{column.table}.{column.name}" for column in columns)
            if "__nnw_" in choices or not all(column.table for column in columns):
                choices = "an alias after each subquery, and before the column"
            raise InputError(f"Several tables have a column {parts[0]!r}. Write {choices}.")
        if columns:
            return columns[0].value, parts[1:]
        # A schema, and a database, may come before the table.
        return self._qualified(parts[1:]) or self._qualified(parts[2:])

    def joined(self, right: "Namespace", join: Node) -> tuple["Namespace", list[Node]]:
        """The columns of a join, and the conditions that its USING or NATURAL stands for."""
        shared = join["using_columns"]
        if join["ref_type"] == "NATURAL":
            shared = [column.name for column in self.starred if _called(right.starred, column.name)]
        starred, hidden, conditions = list(self.starred), [], []
        for name in shared:
            (ours,), (theirs,) = (_only(side.starred, name) for side in (self, right))
            is_inexact = join["ref_type"] == "ASOF" and name == shared[-1]
            comparison = "GREATERTHANOREQUALTO" if is_inexact else "EQUAL"
            conditions.append(syntax.comparison(comparison, ours.value, theirs.value))
            either = syntax.operator("OPERATOR_COALESCE", ours.value, theirs.value)
            value = {"RIGHT": theirs.value, "FULL": either}.get(join["join_type"], ours.value)
            starred[starred.index(ours)] = ours._replace(value=value)
            hidden.append(theirs)
        starred += [column for column in right.starred if column not in hidden]
        return Namespace(self.listed + right.listed, tuple(starred)), conditions

    def _qualified(self, parts: list[str]) -> tuple[Node, list[str]] | None:
        columns = _called(self.of_table(parts[0]), parts[1]) if len(parts) > 1 else []
        return (columns[0].value, parts[2:]) if columns else None


def only_filters(join: Node) -> bool:
    """Whether a join's right side picks rows, and gives no columns."""
    return join["join_type"] in _FILTERING_JOINS


def tables_of(table: Node) -> Iterator[Node]:
    """The tables in a FROM clause that give it columns."""
    if table["type"] != "JOIN":
        yield table
        return
    yield from tables_of(table["left"])
    if not only_filters(table):
        yield from tables_of(table["right"])


def file_named(table: Node) -> str | None:
    """The path, if a table is given by the name of a file."""
    path = ".".join(syntax.table_path(table))
    return path if is_file(path) else None


def alias_of(table: Node) -> str:
    """The name that qualifies a table's columns. A subquery may have none."""
    if table["alias"]:
        return str(table["alias"])
    if path := file_named(table):
        return PurePath(path).name.partition(".")[0]
    if table["type"] == "TABLE_FUNCTION":
        return syntax.function_name(table["function"]) or ""
    return ["", *syntax.table_path(table)][-1]


def _called(columns: Iterable[Named], name: str) -> list[Named]:
    return [column for column in columns if fold(column.name) == fold(name)]


def _only(columns: Iterable[Named], name: str) -> list[Named]:
    if len(found := _called(columns, name)) != 1:
        raise InputError(
            f"To join with USING or NATURAL, each side needs one column {name!r}, and one side "
            f"has {len(found)}. Write the condition with ON."
        )
    return found
