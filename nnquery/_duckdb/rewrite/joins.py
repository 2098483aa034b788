"""Adds the columns of joined tables to a source's table, which keeps each of its rows once.

A joined column is then a function of the columns that it was joined by, and takes their side.

Where a row finds several partners, the query's keys must tell those apart. The query is then run
once for each value of these keys, and each time the row has just the partner with that value.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from nnquery import _limits
from nnquery._duckdb import names, syntax
from nnquery._duckdb.names import ROW, SOURCE
from nnquery._duckdb.quoting import identifier
from nnquery._duckdb.rewrite.clauses import Clauses
from nnquery._duckdb.rewrite.sources import Rows, Source
from nnquery._duckdb.rewrite.weighted_rows import Join
from nnquery._duckdb.syntax import Node
from nnquery._errors import UnsupportedQueryError

_PARTNER, _KEY, _COUNT = "__nnw_partner", "__nnw_group", "__nnw_partners"
_IS_IN_GROUP = "the row has a partner in this group"
_EQUALITIES = ("COMPARE_EQUAL", "COMPARE_NOT_DISTINCT_FROM")


class JoinedTable:
    """The table that the core reads for one SELECT.

    Attributes:
        source: with the joined columns that are used.
        filters: the SELECT's, less those that became the condition of a join.
        conditions: the expressions that the joins evaluate.
    """

    def __init__(self, source: Source, joins: Sequence[Join], clauses: Clauses) -> None:
        self.source, self.filters = source, list(clauses.filters)
        self._given, self._scope, self._session = source, source.scope, source.scope.session
        self.conditions: list[Node] = []
        self._reads: dict[str, frozenset[str]] = {}
        # The columns of which a row has several values.
        self._multiple: set[str] = set()
        self._repeating: list[str] = []
        self._groups: tuple[str, str, int] | None = None
        if not joins:
            return
        used = set(names.columns_read(*clauses.expressions()))
        for join in reversed(joins):
            if join.type != "window" or join.columns[0] in used:
                used.update([join.columns[-1], *names.columns_read(join.table, *join.conditions)])
        self._start_from(f"(SELECT * {source.table().from_clause})")
        for position, join in enumerate(joins):
            later = {name for each in joins[position + 1 :] for name in each.columns}
            if join.type != "window":
                self._add(join, [name for name in join.columns if name in used], later)
            elif join.columns[0] in used:
                self._add_window(join)
        sql = self._one_group_at_a_time(clauses) if self._multiple else self._plain
        self.source = replace(source, rows=Rows.of(self._scope, sql), joined=self._reads)

    def runs(self) -> Iterator[None]:
        """Make the table ready for each run of the query. The runs have no group in common."""
        if self._groups is None:
            yield
            return
        groups, current, count = self._groups
        for number in range(max(count, 1)):
            one = self._session.relation(f"FROM {groups} WHERE {ROW} = {number + 1}")
            self._session.hold(one.materialize(), current)
            yield

    def _start_from(self, table: str) -> None:
        # Numbering the rows is slow, and needed only if a join repeats them.
        self._plain = table
        self._numbered = f"(SELECT *, row_number() OVER () AS {ROW} FROM {table})"

    def _add_window(self, join: Join) -> None:
        """The table is then kept, since a window may settle ties otherwise each time."""
        (name,), options = join.columns, self._given.options
        read = names.columns_read(join.table)
        is_whole = options.source == "all_rows" and not join.conditions and not self._multiple
        is_weighted = options.weight is not None or options.keys != "own" or self._is_borrowed(read)
        if is_weighted or not is_whole:
            raise UnsupportedQueryError(
                f"`{name}` is a window over the source's rows. That works only on own columns, "
                "over the whole of nnw_all_rows, with no survey weights. Compute it first, in a "
                "CTE, and give that to the source; or put it over the groups."
            )
        # Any other that reads no column is a position, which is not matched.
        if syntax.is_over_everything(join.table):
            self._reads[name] = frozenset()
        elif read:
            self._reads[name] = self._read_by(read)
        window = f"{self._session.print_expression(join.table)} AS {identifier(name)}"
        self._start_from(self._scope.drawn(f"SELECT *, {window} FROM {self._plain} AS {SOURCE}"))

    def _add(self, join: Join, used: list[str], later: Collection[str]) -> None:
        partners = self._partners(join, used)
        choices = [list(join.conditions)]
        if join.type == "inner":
            both = self._scope.relation(f"FROM {self._joined(self._plain, join, partners, [])}")
            texts = {n for n, t in zip(both.columns, both.types, strict=True) if t.id == "varchar"}
            choices = self._choices(join, later, texts)
        for conditions in (each for n, each in enumerate(choices) if each not in choices[:n]):
            is_single = join.type in ("asof", "exists") or not self._multiplies(
                join, partners, conditions
            )
            if is_single:
                break
        else:
            # A borrowed condition stays a filter, so that the groups themselves are own.
            conditions = choices[0] if len(choices) == 1 else choices[-2]
        if self._tests_for_null(join.table, *conditions):
            raise UnsupportedQueryError(
                "A join's condition cannot test a missing column for null. Test it in WHERE, or "
                "in a CASE around the joined column."
            )
        self.conditions += [join.table, *conditions]
        read = set(names.columns_read(join.table, *conditions)) - set(join.columns)
        if not is_single or read & self._multiple:
            self._multiple.update(used)
        self._repeating += [join.label] * (not is_single)
        self._reads |= dict.fromkeys(used, self._read_by(read))
        if join.type == "inner":
            self.filters = [each for each in self.filters if each not in conditions]
        self._numbered, self._plain = (
            self._joined(sql, join, partners, conditions) for sql in (self._numbered, self._plain)
        )

    def _partners(self, join: Join, used: list[str]) -> str:
        """A table with the used columns of a join. Any query is run once, and kept."""
        table = self._session.print_expression(join.table)
        listed, kept = (", ".join(map(identifier, each)) for each in (join.columns, used))
        query = f"SELECT {kept} FROM {table} AS {_PARTNER}({listed})"
        written = join.table["subquery"]["node"]["from_table"]
        path = syntax.table_path(written)
        is_stored = path and not written["sample"] and not self._scope.cte(path[-1])
        if syntax.OUTER in join.table or (is_stored and self._session.is_stored(path[-1])):
            return f"({query})"
        return self._scope.drawn(query)

    def _choices(self, join: Join, later: Collection[str], texts: set[str]) -> list[list[Node]]:
        """The filters that could be an inner join's condition: the fewer, the less it reads."""
        own, borrowed, plain = [], [], []
        for condition in self.filters:
            read = set(names.columns_read(condition))
            is_about_it = read.intersection(join.columns[:-1]) and read.isdisjoint(later)
            if not is_about_it or self._tests_for_null(condition):
                continue
            if self._is_borrowed(read):
                borrowed.append(condition)
                continue
            own.append(condition)
            if condition["type"] in _EQUALITIES or read <= set(join.columns):
                plain.append(condition)
        return [
            _linking(join, plain, texts),
            plain,
            _linking(join, own, texts),
            own,
            own + borrowed,
        ]

    def _multiplies(self, join: Join, partners: str, conditions: list[Node]) -> bool:
        before = self._count(self._plain) if self._multiple else self._rows
        joined = self._joined(self._plain, join, partners, conditions)
        return self._count(f"(SELECT 1 FROM {joined} LIMIT {before + 1})") > before

    def _joined(self, table: str, join: Join, partners: str, conditions: list[Node]) -> str:
        def qualified(node: Node) -> Node:
            name = names.source_name(node)
            if name is not None and name in join.columns:
                return syntax.column(_PARTNER, name)
            return syntax.mapped(node, qualified)

        condition = self._conjunction(list(map(qualified, conditions)))
        rows, other = f"{table} AS {SOURCE}", f"{partners} AS {_PARTNER}"
        if join.type == "exists":
            found = f"EXISTS (FROM {other} WHERE {condition}) AS {identifier(join.columns[-1])}"
            return f"(SELECT *, {found} FROM {rows})"
        return f"(FROM {rows} {'ASOF ' * (join.type == 'asof')}LEFT JOIN {other} ON {condition})"

    def _one_group_at_a_time(self, clauses: Clauses) -> str:
        """The table in which each row has its partner in the current group.

        A row with none may still be a donor, so it takes the values that the whole group shares.
        """

        def tells_apart(node: Node) -> bool:
            read = set(names.columns_read(node))
            is_own = read.isdisjoint(self._given.options.columns)
            return is_own and not read.isdisjoint(self._multiple)

        in_every_set = set.intersection(*map(set, clauses.grouping_sets))
        keys = [clauses.keys[i] for i in sorted(in_every_set) if tells_apart(clauses.keys[i])]
        choosing = list(filter(tells_apart, self.filters))
        key = f"row({', '.join(['0', *self._session.print_expressions(keys)])})"
        passes = self._conjunction(choosing)
        rows = f"FROM {self._numbered} AS {SOURCE}"
        columns = list(map(identifier, sorted(self._multiple)))
        each = ", ".join(f"min({c}) AS {c}" for c in columns)
        shared = ", ".join(f"if(min({c}) = max({c}), min({c}), NULL) AS {c}" for c in columns)
        groups = self._scope.relation(
            f"SELECT {_KEY}, max({_COUNT}), row_number() OVER (ORDER BY {_KEY}) AS {ROW}, {shared} "
            f"FROM (SELECT {key} AS {_KEY}, count(*) AS {_COUNT}, {each} {rows} WHERE {passes} "
            f"GROUP BY {ROW}, 1) GROUP BY {_KEY}"
        ).materialize()
        count, most = groups.aggregate("count(*), coalesce(max(#2), 0)").fetchall()[0]
        if most > 1:
            raise UnsupportedQueryError(
                f"A join would count a row of {self._given.alias} up to {most:,} times in one "
                f"group, since {' or '.join(self._repeating)} repeats its key. Make that unique, "
                "with DISTINCT or GROUP BY; or filter with EXISTS; or group by a joined column "
                "that tells the rows apart, in every grouping set."
            )
        _limits.check_limit(
            count,
            _limits.JOINED_GROUPS,
            "matches, one for each group of a join that repeats rows",
            "Filter the joined table, or use fewer groups.",
        )
        current = self._session.hold(groups)
        self._groups = (self._session.hold(groups), current, count)
        read = self._read_by(names.columns_read(*keys, *choosing))
        self._reads |= {name: self._reads[name] | read for name in self._multiple}
        self._reads[_IS_IN_GROUP] = read
        self.conditions += choosing
        others = [each for each in self.filters if each not in choosing]
        self.filters = [names.source_column(_IS_IN_GROUP), *others]
        flag = identifier(_IS_IN_GROUP)
        is_current = f"{key} IS NOT DISTINCT FROM (SELECT {_KEY} FROM {current})"
        chosen = ", ".join(f"if({flag}, {c}, (SELECT {c} FROM {current})) AS {c}" for c in columns)
        return (
            f"(SELECT * EXCLUDE ({ROW}) REPLACE ({chosen}) FROM "
            f"(SELECT *, CASE WHEN {passes} THEN {is_current} ELSE false END AS {flag} {rows}) "
            f"QUALIFY row_number() OVER (PARTITION BY {ROW} ORDER BY {flag} DESC) = 1)"
        )

    def _conjunction(self, conditions: list[Node]) -> str:
        return " AND ".join(self._session.print_expressions(conditions)) or "true"

    def _read_by(self, columns: Collection[str]) -> frozenset[str]:
        return frozenset().union(*(self._reads.get(name, {name}) for name in columns))

    def _is_borrowed(self, columns: Collection[str]) -> bool:
        return not self._read_by(columns).isdisjoint(self._given.options.columns)

    def _tests_for_null(self, *nodes: Node) -> bool:
        tests = filter(None, map(names.null_test, syntax.walk(*nodes)))
        return any(test.column in self._given.options.columns for test in tests)

    @cached_property
    def _rows(self) -> int:
        return self._count(self._given.rows.sql)

    def _count(self, table: str) -> int:
        return int(self._scope.relation(f"SELECT count(*) FROM {table}").fetchall()[0][0])


def _linking(join: Join, conditions: list[Node], texts: set[str]) -> list[Node]:
    """Without the conditions on the other table alone, which would leave donors no partner."""
    columns = set(join.columns)
    found = [each for each in conditions if not columns.issuperset(names.columns_read(each))]
    # But those may be what keeps a conversion of its key from failing.
    converts = any(
        part["class"] in ("CAST", "FUNCTION")
        and not part.get("is_operator")
        and not columns.isdisjoint(names.columns_read(part))
        for part in syntax.walk(*found)
    )
    converts |= any(len({name in texts for name in names.columns_read(c)}) > 1 for c in found)
    return found if found and not converts else conditions
