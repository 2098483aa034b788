"""Turns terms into fields: gives each its guards, adds strata, and refuses what is unmatched."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from nnquery._errors import UnsupportedQueryError, listing
from nnquery._planning.branches import Branch, Brancher, Condition
from nnquery._planning.options import Options
from nnquery._planning.plan import Alternative, Field, Presence
from nnquery._planning.query import Term
from nnquery._planning.sides import Sides


@dataclass
class Scope:
    """The filters in force at some point of a query, and the strata that they and the keys add.

    Attributes:
        shared: the own filters that hold for the donor too.
        borrowed: the borrowed filters that hold for the donor.
        either: those that hold for the row if it has their missing columns, else for its donor.
        partial: filters that some part of the output lacks. They cannot guard a stratum, which
            must also divide the rows that they reject.
        is_own: whether it is an own part's, which has no donors to restrict.
    """

    own: list[Term] = field(default_factory=list)
    shared: list[Term] = field(default_factory=list)
    borrowed: list[Term] = field(default_factory=list)
    either: list[Term] = field(default_factory=list)
    strata: list[Field] = field(default_factory=list)
    partial: frozenset[Term] = frozenset()
    presence: Presence = field(default_factory=Presence)
    is_own: bool = False

    def for_output(self, filters: Sequence[Sequence[Condition]]) -> "Scope":
        """A copy for an output, whose borrowed parts have these filters."""
        sets = [{condition.term for condition in conditions} for conditions in filters]
        partial = set[Term]().union(*sets).difference(set.intersection(*sets) if sets else ())
        return replace(self, strata=self.strata[:], partial=frozenset(partial.difference(self.own)))

    def for_part(self, presence: Presence, *, is_own: bool) -> "Scope":
        """A copy for one part's filters. Strata are not copied: an output shares them."""
        lists = self.own[:], self.shared[:], self.borrowed[:], self.either[:]
        return Scope(*lists, self.strata, self.partial, presence, is_own)


class Fields:
    """Makes the fields of one query.

    Attributes:
        alternatives: see `Plan`.
    """

    def __init__(self, options: Options, sides: Sides | None) -> None:
        self._options, self._sides = options, sides
        self._missing = frozenset(options.columns)
        self._matched = frozenset(options.on + options.exact)
        if len(options.applies_columns) == 1 and self._missing <= options.asked_where.keys():
            self._matched |= {*options.applies_columns}  # It is true of every donor and recipient.
        self.alternatives: dict[Field, tuple[Alternative, ...]] = {}

    def is_borrowed(self, term: Term) -> bool:
        """Whether a filter, key or output needs donors."""
        if term.reads & self._missing:
            return True
        return self._options.keys == "donor" and not term.reads & self._options.recipient_only

    def filters(
        self, conditions: Iterable[Condition], scope: Scope
    ) -> tuple[tuple[Field, ...], tuple[Field, ...]]:
        """The own filters and the borrowed ones. Each joins the scope, to guard what follows."""
        selectors: list[Field] = []
        borrowed: list[Field] = []
        for term, strata, _ in conditions:
            if self.is_borrowed(term):
                borrowed.append(self._with_alternatives(term, scope, is_filter=True))
                continue
            added = [self._stratum(each, scope) for each in strata]
            is_shared = bool(added) and None not in added
            selectors.append(added[0] if strata == (term,) and added[0] else self.own(term, scope))
            scope.own.append(term)
            scope.shared += [term] * is_shared
        return tuple(selectors), tuple(borrowed)

    def key(self, term: Term, scope: Scope) -> Field:
        """The field of a group key."""
        if self.is_borrowed(term):
            return self._with_alternatives(term, scope, is_filter=False)
        return self._stratum(term, scope) or self.own(term, scope)

    def own(self, term: Term, scope: Scope) -> Field:
        """The field of an expression that is evaluated on the real row."""
        return _field(term, [*scope.own, *self._holding(scope, scope.presence.has)])

    def factor(self, term: Term, scope: Scope, within: str) -> Field:
        """The field of an own value that multiplies a borrowed one."""
        self._require_matched(term, within, "depends on what is borrowed, and also reads")
        return self.own(term, scope)

    def borrowed(self, term: Term, scope: Scope, within: str) -> Field:
        """The field of an expression that is evaluated on the donor's row."""
        self._require_matched(term, within, "is computed on the donor's row, but reads")
        either = self._holding(scope, scope.presence.lacks)
        return _field(term, [*scope.shared, *scope.borrowed, *either])

    def refuse_weight(self, term: Term, within: str) -> None:
        """Refuse the survey weight inside a borrowed aggregate, where it would count twice."""
        if (weight := self._options.weight) in term.reads - self._missing - self._matched:
            raise UnsupportedQueryError(
                f"`{within}` reads the survey weight {weight!r}, which every aggregate uses "
                "already. Leave it out: a plain sum is the weighted total, and a plain mean the "
                "weighted mean. To study the weight itself, add it to `on`."
            )

    def _holding(self, scope: Scope, columns: frozenset[str]) -> list[Term]:
        return [term for term in scope.either if term.reads & self._missing <= columns]

    def _stratum(self, term: Term, scope: Scope) -> Field | None:
        """Add strata for an own expression that reads unmatched columns. Gives it, if it is one."""
        only_recipients = term.reads & self._options.recipient_only
        unmatched = term.reads - self._matched - only_recipients
        if not self._options.auto_exact or scope.is_own:
            return None
        if self._options.scale == "learned":
            self._add_loose_strata(term, scope, is_whole=not unmatched)
        if not unmatched:
            return None
        if term.tests or only_recipients:
            # No donor can give the recipient's value of this expression, so match its columns.
            scope.strata.extend(Field(name) for name in sorted(unmatched))
            return None
        scope.strata.append(_field(term, [g for g in scope.shared if g not in scope.partial]))
        return scope.strata[-1]

    def _add_loose_strata(self, term: Term, scope: Scope, *, is_whole: bool) -> None:
        """A score keeps no covariate close, so an own expression that reads one needs strata."""
        covariates = sorted(
            term.reads.intersection(self._options.on).difference(self._options.exact)
        )
        if term.tests or term.reads & self._options.recipient_only:
            scope.strata.extend(map(Field, covariates))
        elif covariates and is_whole:
            # An earlier loose stratum may guard it, since it is dropped whenever that one is.
            strata = {field.source for field in scope.strata}
            guards = [
                g for g in scope.own if g in scope.shared or g in strata or g.column in strata
            ]
            scope.strata.append(_field(term, [g for g in guards if g not in scope.partial]))

    def _with_alternatives(self, term: Term, scope: Scope, *, is_filter: bool) -> Field:
        """The field of a borrowed filter or key, whose own conditions and known values stay own."""
        sides = self._sides
        branches = [Branch((), term)]
        if sides is not None:
            branches = Brancher(sides, is_linear=False).branches(term, is_filter=is_filter)
        if sides is None or (branches[0].term == term and not sides.several):
            borrowed = self.borrowed(term, scope, term.text)
            scope.borrowed += [term] * is_filter
            return borrowed
        partial = scope.partial.union(c.term for branch in branches for c in branch.conditions)
        found = []
        for conditions, value in branches:
            missing = value.reads & self._missing
            inner = replace(scope, partial=partial).for_part(Presence(), is_own=False)
            selectors, _ = self.filters(conditions, inner)
            if sides.several or not missing:
                has = Presence(has=missing)
                own = self.own(value, replace(inner, presence=has))
                found.append(Alternative(selectors, has, own, is_own=True))
            if missing:
                # Of several columns, it is not known which one the row lacks.
                lacks = Presence(lacks=missing if len(missing) == 1 else frozenset())
                donors = self.borrowed(value, replace(inner, presence=lacks), term.text)
                found.append(Alternative(selectors, Presence(), donors, is_own=False))
        # It is never scanned. Its guards tell it from the same term under other filters.
        whole = Field(term, (*scope.own, *scope.borrowed, *scope.either))
        self.alternatives[whole] = tuple(found)
        scope.either += [term] * (is_filter and branches[0].term == term)
        return whole

    def _require_matched(self, term: Term, within: str, relation: str) -> None:
        options = self._options
        if absent := term.reads & options.recipient_only:
            raise UnsupportedQueryError(
                f"`{within}` reads {listing(map(repr, sorted(absent)))} beside a borrowed value, "
                f"and the donors' table has no {listing(map(repr, sorted(absent)))}. Use it in a "
                "filter or key of its own, or add it to the donors' table and to `on` or `exact`."
            )
        if options.keys == "donor":
            return
        self.refuse_weight(term, within)
        if unmatched := term.reads - self._missing - self._matched:
            raise UnsupportedQueryError(
                f"`{within}` {relation} {listing(map(repr, sorted(unmatched)))}, on which donors "
                "are not matched: nothing ties a row's value of it to what the row borrows. Add "
                "the column to `exact` if it has few values, or else to `on`; or compute the "
                'expression beforehand and name that as the missing column; or use keys="donor".'
            )


def _field(term: Term, guards: Sequence[Term]) -> Field:
    return Field(term, tuple(guards)) if term.column is None else Field(term.column)
