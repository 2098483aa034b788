"""What a query means: sides, strata, groups and unmatched recipients.

A pair (i, j) is row i of the query standing on the values of row j. Own filters and keys look at
i, and all that is borrowed looks at j.
"""

from collections import defaultdict
from functools import cache

from tests.reference.aggregates import Sample, aggregate_value
from tests.reference.expressions import (
    Column,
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
        self.matched = {*self.options.get("on", []), *self.options.get("exact", [])}
        self.filters = [part for condition in question.filters for part in conjuncts(condition)]
        self.keys = list(question.keys.values())
        self.columns_read = cache(lambda expression: columns_read(expression, self.rows.missing))
        self.is_borrowed = cache(self._is_borrowed)
        self._match = cache(lambda *arguments: Match(self.rows, self.options, *arguments))
        self.correction = cache(lambda name: Correction(self.matches[name], self._read_by(name)))
        self.matches = {name: self._match_for(output) for name, output in question.outputs.items()}
        self.unmatched = {name: self._unmatched_in(name) for name in question.outputs}
        self.any_unmatched = set().union(*self.unmatched.values())
        self.pairs = {name: self._pairs_by_group(name) for name in question.outputs}

    def table(self, host):
        """{keys: {output: value}}. The host engine decides what an aggregate of no rows is."""
        groups = {group for pairs in self.pairs.values() for group in pairs}
        if not self.keys:
            groups.add(())
        elif self._nulls_unmatched():
            # An unmatched recipient never vanishes. At worst its borrowed keys are null.
            groups |= {
                tuple(
                    None if self.is_borrowed(key) else self._on_its_side(key, i, i)
                    for key in self.keys
                )
                for i in self.any_unmatched
                if not any(self._may_join(i, group) for group in groups)
            }
        return {
            group: {name: self.value(name, group, host) for name in self.question.outputs}
            for group in groups
        }

    def value(self, name, group, host):
        if self._nulls_unmatched() and any(self._may_join(i, group) for i in self.unmatched[name]):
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
        pairs = self.pairs[name].get(group, [])
        if self.is_corrected(name) and aggregate.function not in _NEVER_CORRECTED:
            pairs = [
                (i, j, share)
                for i, shares in self.correction(name).edges.items()
                for j, share in shares.items()
                if self.is_in(group, i, j)
            ]
        inner = cache(lambda part: self.combined(part, name, group, "polars"))
        return Sample(
            (self.arguments(aggregate, i, j, inner), self.rows.weights[i] * share, share)
            for i, j, share in pairs
            if self.passes(conjuncts(aggregate.condition), i, j)
        )

    def arguments(self, aggregate, i, j, inner=None):
        own, donor = self.rows.values[i], self.rows.values[j]
        return tuple(
            evaluate(operand, donor, own, self.rows.missing, inner)
            for operand in aggregate.operands
        )

    def is_corrected(self, name):
        return self.options.get("debias", False) and self.matches[name] is not None

    def is_in(self, group, i, j):
        return self.passes(self.filters, i, j) and self.group_of(i, j) == group

    def passes(self, conditions, i, j):
        return all(self._on_its_side(condition, i, j) for condition in conditions)

    def group_of(self, i, j):
        return tuple(self._on_its_side(key, i, j) for key in self.keys)

    def _on_its_side(self, expression, i, j):
        row = self.rows.values[j if self.is_borrowed(expression) else i]
        return evaluate(expression, row, self.rows.values[i], self.rows.missing)

    def _is_borrowed(self, expression):
        if self.options.get("keys") == "donor":
            return True
        return not self.columns_read(expression).isdisjoint(self.rows.missing)

    def _match_for(self, output):
        """The match of a borrowed output, or None for an own one."""
        aggregates = aggregates_in(output)
        selectors = self.filters + self.keys
        selectors += [part for each in aggregates for part in conjuncts(each.condition)]
        missing = frozenset(self.rows.missing)
        needed = missing & set().union(*map(self.columns_read, [output, *selectors]))
        if self.options.get("keys") == "donor":
            return self._match(needed or missing, ())
        if not needed:
            return None
        operands = [operand for each in aggregates for operand in each.operands]
        for expression in operands + list(filter(self.is_borrowed, selectors)):
            if strangers := self.columns_read(expression) - missing - self.matched:
                raise Refused(*sorted(strangers))
        own = [selector for selector in selectors if not self.is_borrowed(selector)]
        return self._match(needed, tuple(part for each in own for part in self._strata(each)))

    def _strata(self, selector):
        unmatched = self.columns_read(selector) - self.matched
        if not self.options.get("auto_exact", True) or unmatched & self.rows.recipients_only:
            return []
        if any(is_recipient_test(node, self.rows.missing) for node in walk(selector)):
            return [Column(name) for name in sorted(unmatched)]
        return [selector] if unmatched else []

    def _unmatched_in(self, name):
        match = self.matches[name]
        return set() if match is None else {i for i in self._read_by(name) if not match.edges[i]}

    def _read_by(self, name):
        """The recipients that some aggregate's own filters keep."""
        own_filters = [
            [
                part
                for part in self.filters + conjuncts(each.condition)
                if not self.is_borrowed(part)
            ]
            for each in aggregates_in(self.question.outputs[name])
        ]
        return [
            i
            for i in self.matches[name].recipients
            if any(self.passes(conditions, i, i) for conditions in own_filters)
        ]

    def _pairs_by_group(self, name):
        if self.matches[name] is None:
            dropped = set() if self._nulls_unmatched() else self.any_unmatched
            kept = [i for i in range(len(self.rows)) if self.rows.in_query[i] and i not in dropped]
            edges = {i: {i: 1} for i in kept}
        else:
            edges = self.matches[name].edges
        pairs = defaultdict(list)
        for i, shares in edges.items():
            for j, share in shares.items():
                if self.passes(self.filters, i, j):
                    pairs[self.group_of(i, j)].append((i, j, share))
        return dict(pairs)

    def _may_join(self, i, group):
        return all(
            self.is_borrowed(key) or self._on_its_side(key, i, i) == value
            for key, value in zip(self.keys, group, strict=True)
        )

    def _nulls_unmatched(self):
        return self.options.get("unmatched", "null") == "null"


def donor_weights(table, question):
    """Each donor's weight, in input order, and the recipients that have no donor."""
    rows = read(table, question)
    match = Match(rows, question.options, rows.missing, strata=())
    edges = match.edges
    if question.options.get("debias"):
        edges = Correction(match, match.recipients).edges
    weights = [
        sum(rows.weights[i] * shares.get(j, 0) for i, shares in edges.items()) for j in match.donors
    ]
    return weights, [i for i, shares in match.edges.items() if not shares]
