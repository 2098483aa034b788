"""What a query means: strata, groups and unmatched recipients.

A pair (i, j) is row i of the query, borrowing from row j. Own filters, keys and conditions look at
i. So do the other values that i knows, unless the output reads the donor's whole row.
"""

from collections import defaultdict
from functools import cache

from tests.reference import sides
from tests.reference.aggregates import Sample, aggregate_value
from tests.reference.expressions import (
    Column,
    Literal,
    aggregates_in,
    columns_read,
    conjuncts,
    evaluate,
    is_recipient_test,
    walk,
)
from tests.reference.matching import Match
from tests.reference.raking import Correction
from tests.reference.rows import read

_NEVER_CORRECTED = ("min", "max", "any", "all", "mode")


class Refused(Exception):
    """A borrowed expression reads a column that is neither missing nor matched."""


class Answer:
    def __init__(self, table, question):
        self.question, self.options = question, question.options
        self.rows = read(table, question)
        self.missing = frozenset(self.rows.missing)
        self.matched = {*self.options.get("on", []), *self.options.get("exact", [])}
        self.textbook = self.options.get("keys") == "donor"
        self.filters = [part for condition in question.filters for part in conjuncts(condition)]
        self.keys = list(question.keys.values())
        self.columns_read = cache(lambda expression: columns_read(expression, self.missing))
        for method in ("_for_row", "_borrowed_by", "_needs_donor", "_borrows", "_corrected_pairs"):
            setattr(self, method, cache(getattr(self, method)))
        self._match = cache(lambda *arguments: Match(self.rows, self.options, *arguments))
        self.correction = cache(lambda name: Correction(self.matches[name], self._borrowers(name)))
        names = list(question.outputs)
        self.aggregates = {name: aggregates_in(question.outputs[name]) for name in names}
        self.reads_whole_row = {name: self._reads_whole_row(name) for name in names}
        self.matches = {name: self._match_for(name) for name in names}
        self.unmatched = {name: self._unmatched_in(name) for name in names}
        self.any_unmatched = set().union(*self.unmatched.values())
        self.dropped = set() if self._nulls_unmatched() else self.any_unmatched
        self.edges = {name: self._edges_of(name) for name in names}
        self.pairs = {name: self._by_group(name, self.edges[name]) for name in names}

    def table(self, host):
        """{keys: {output: value}}. The host engine decides what an aggregate of no rows is."""
        groups = {
            group
            for by_group in self.pairs.values()
            for group, pairs in by_group.items()
            # A dropped recipient makes no group in an output that has no use for its donors.
            if any(i != j or i not in self.dropped for i, j, _ in pairs)
        }
        if not self.keys:
            groups.add(())
        elif self._nulls_unmatched():
            # An unmatched recipient never vanishes. At worst its borrowed keys are null.
            groups |= {
                tuple(self._own_key(i, key, name, otherwise=None) for key in self.keys)
                for name, unmatched in self.unmatched.items()
                for i in unmatched
                if not any(self._may_join(i, name, group) for group in groups)
            }
        return {
            group: {name: self.value(name, group, host) for name in self.question.outputs}
            for group in groups
        }

    def value(self, name, group, host):
        stranded = self.unmatched[name] if self._nulls_unmatched() else ()
        if any(self._may_join(i, name, group) for i in stranded):
            return None
        return self.combined(self.question.outputs[name], name, group, host)

    def combined(self, expression, name, group, host):
        """The value of an expression of aggregates that is part of the output `name`."""
        return evaluate(
            expression,
            row=None,
            aggregate=lambda part: aggregate_value(part, self.sample(part, name, group), host),
        )

    def sample(self, aggregate, name, group):
        pairs = self.pairs[name]
        corrects = aggregate.function not in _NEVER_CORRECTED and self._borrows(aggregate, name)
        if corrects and self.is_corrected(name):
            pairs = self._corrected_pairs(name)
        inner = cache(lambda part: self.combined(part, name, group, "polars"))
        return Sample(
            (self.arguments(aggregate, name, i, j, inner), self.rows.weights[i] * share, share)
            for i, j, share in pairs.get(group, [])
            if self.passes(conjuncts(aggregate.condition), name, i, j)
        )

    def arguments(self, aggregate, name, i, j, inner=None):
        row = self.rows.values[j]
        if not self._on_donors_row(aggregate, name):
            row = self.rows.values[i] | {each: row[each] for each in self._borrowed_by(i, name)}
        return tuple(
            evaluate(self._for_row(operand, i, name), row, inner) for operand in aggregate.operands
        )

    def own_part(self, aggregate, name, i):
        """All that the aggregate takes from row i. Rows alike in this are alike on any donor."""
        resolved = [self._for_row(part, i, name) for part in self._selectors(aggregate)]
        selected = [
            self._known_to(i, part, name, otherwise=left)
            for part, left in zip(self._selectors(aggregate), resolved, strict=True)
        ]
        operands = [self._for_row(part, i, name) for part in aggregate.operands]
        read = set().union(*map(self.columns_read, operands)) - self._borrowed_by(i, name)
        known = () if self._on_donors_row(aggregate, name) else sorted(read)
        return (*selected, *operands, *((column, self.rows.values[i][column]) for column in known))

    def is_corrected(self, name):
        return self.options.get("debias", False) and self.matches[name] is not None

    def is_in(self, group, name, i, j):
        return self.passes(self.filters, name, i, j) and self._group_of(name, i, j) == group

    def passes(self, conditions, name, i, j):
        return all(self._on_its_side(condition, name, i, j) for condition in conditions)

    def _group_of(self, name, i, j):
        return tuple(self._on_its_side(key, name, i, j) for key in self.keys)

    def _on_its_side(self, selector, name, i, j):
        row = self.rows.values[j if self._needs_donor(selector, i, name) else i]
        return evaluate(self._for_row(selector, i, name), row)

    def _known_to(self, i, selector, name, otherwise):
        known = not self._needs_donor(selector, i, name)
        return self._on_its_side(selector, name, i, i) if known else otherwise

    def _needs_donor(self, selector, i, name):
        read = self.columns_read(self._for_row(selector, i, name))
        return self.textbook or not read.isdisjoint(self._borrowed_by(i, name))

    def _borrowed_by(self, i, name):
        """A donor borrows everything from itself, so that its neighbours can take its place."""
        match = self.matches[name]
        if match is None:
            return frozenset()
        return frozenset(
            match.needed if i in match.donors else self.rows.lacks[i] & {*match.needed}
        )

    def _for_row(self, expression, i, name):
        row = self.rows.values[i]
        borrowed = row.keys() if self.textbook else self._borrowed_by(i, name)
        return sides.for_row(expression, row, self.rows.lacks[i], self.missing, borrowed)

    def _selectors(self, aggregate):
        return self.filters + self.keys + conjuncts(aggregate.condition)

    def _borrowed_selectors(self, aggregate):
        return [
            part for part in self._selectors(aggregate) if self.columns_read(part) & self.missing
        ]

    def _reads_whole_row(self, name):
        return self.textbook or any(
            sides.mixes_sides(each, self._borrowed_selectors(each), self.missing)
            for each in self.aggregates[name]
        )

    def _borrows(self, aggregate, name):
        """An own aggregate follows its output to the donor's row, if that has its columns."""
        parts = [aggregate, *self.filters, *self.keys]
        if self.textbook or any(self.columns_read(part) & self.missing for part in parts):
            return True
        return self.reads_whole_row[name] and all(
            sides.values_read(operand, self.missing) <= self.matched
            for operand in aggregate.operands
        )

    def _on_donors_row(self, aggregate, name):
        return self.reads_whole_row[name] and self._borrows(aggregate, name)

    def _match_for(self, name):
        """The match of a borrowed output, or None for an own one."""
        selectors = [part for each in self.aggregates[name] for part in self._selectors(each)]
        output = self.question.outputs[name]
        needed = self.missing & set().union(*map(self.columns_read, [output, *selectors]))
        if self.textbook:
            return self._match(needed or self.missing, ())
        if not needed:
            return None
        for each in self.aggregates[name]:
            if strangers := self._tied_to_donor(each, name) - self.missing - self.matched:
                raise Refused(*sorted(strangers))
        own = []
        for each in self.aggregates[name]:
            if self._borrows(each, name):
                own += self._own_conditions_of(each)
        strata = dict.fromkeys(part for each in own for part in self._strata(each))
        return self._match(needed, tuple(strata))

    def _own_conditions_of(self, aggregate):
        borrowed = self._borrowed_selectors(aggregate)
        return [part for part in self._selectors(aggregate) if part not in borrowed] + [
            part
            for each in (*aggregate.operands, *borrowed)
            for part in sides.own_conditions(each, self.missing)
        ]

    def _tied_to_donor(self, aggregate, name):
        """The columns that are read on the donor's row, or multiplied by something that is."""
        selectors = self._borrowed_selectors(aggregate)
        is_sum = aggregate.function in sides.LINEAR and not self.reads_whole_row[name]
        reader = sides.tied_to_borrowed if is_sum and not selectors else sides.values_read
        parts = [*aggregate.operands, *selectors] if self._borrows(aggregate, name) else []
        return {column for part in parts for column in reader(part, self.missing)}

    def _strata(self, selector):
        unmatched = self.columns_read(selector) - self.matched
        if not self.options.get("auto_exact", True) or unmatched & self.rows.recipients_only:
            return []
        if any(is_recipient_test(node, self.missing) for node in walk(selector)):
            return [Column(name) for name in sorted(unmatched)]
        return [selector] if unmatched else []

    def _unmatched_in(self, name):
        match = self.matches[name]
        return set() if match is None else {i for i in self._borrowers(name) if not match.edges[i]}

    def _borrowers(self, name):
        """The recipients whose donors some aggregate of the output reads."""
        return [
            i
            for i in self.matches[name].recipients
            if any(self._reads_donor(each, name, i) for each in self.aggregates[name])
        ]

    def _reads_donor(self, aggregate, name, i):
        conditions = self.filters + conjuncts(aggregate.condition)
        operands = [self._for_row(operand, i, name) for operand in aggregate.operands]
        kept = all(self._known_to(i, part, name, otherwise=True) for part in conditions)
        if not kept or Literal(None) in operands:
            return False
        read = {column for each in operands for column in sides.values_read(each, self.missing)}
        return (
            self.textbook
            or any(self._needs_donor(part, i, name) for part in self._selectors(aggregate))
            or bool(
                read if self._on_donors_row(aggregate, name) else read & self._borrowed_by(i, name)
            )
        )

    def _edges_of(self, name):
        """{i: {j: share}}. A row that has no donor, and needs none, stands for itself."""
        match = self.matches[name]
        if match is None:
            covered = [i for i in range(len(self.rows)) if self.rows.in_query[i]]
            return {i: {i: 1} for i in covered if i not in self.dropped}
        selectors = self.filters + self.keys
        return {
            i: shares or {i: 1}
            for i, shares in match.edges.items()
            if i not in self.unmatched[name]
            and (shares or not any(self._needs_donor(part, i, name) for part in selectors))
        }

    def _corrected_pairs(self, name):
        corrected = self.correction(name).edges
        return self._by_group(name, {i: corrected[i] or own for i, own in self.edges[name].items()})

    def _by_group(self, name, edges):
        pairs = defaultdict(list)
        for i, shares in edges.items():
            for j, share in shares.items():
                if self.passes(self.filters, name, i, j):
                    pairs[self._group_of(name, i, j)].append((i, j, share))
        return dict(pairs)

    def _may_join(self, i, name, group):
        return all(
            self._own_key(i, key, name, otherwise=value) == value
            for key, value in zip(self.keys, group, strict=True)
        )

    def _own_key(self, i, key, name, otherwise):
        """Of an unmatched recipient. A key on a listed column counts as unknown, to be safe."""
        listed = self.columns_read(key) & self.missing
        return otherwise if listed else self._known_to(i, key, name, otherwise)

    def _nulls_unmatched(self):
        return self.options.get("unmatched", "null") == "null"
