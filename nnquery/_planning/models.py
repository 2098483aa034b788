"""A regression, as a query with one output."""

from collections.abc import Sequence
from dataclasses import replace

from nnquery._errors import InputError, suggest
from nnquery._planning.options import Intervals, Options, read_intervals
from nnquery._planning.query import Call, Output, Query, Term

REGRESSION = "regression"
FAMILIES = ("linear", "logistic", "poisson")


def model_intervals(options: Options, asked: Intervals | None, level: object) -> Intervals:
    """A model describes a population, unless its query has asked for another target."""
    asked = asked or read_intervals(options, target="population")
    return asked if level is None else read_intervals(options, level, asked.target)


def with_model(query: Query, named: Sequence[tuple[str, Term]], family: object) -> Query:
    """A query, with intervals, whose output is the regression of one term on the others.

    Each recipient counts as its donors' whole rows. So every column that the model reads must be
    matched: beside a borrowed value, an unmatched one would have its slope shrunk towards 0.
    """
    if not isinstance(family, str) or family not in FAMILIES:
        raise InputError(f"`family` cannot be {family!r}. {suggest(str(family), FAMILIES)}")
    options, (names, terms) = query.options, zip(*named, strict=True)
    text = f"{names[0]} ~ {' + '.join(names[1:]) or 1}"
    call = Call(REGRESSION, text, terms, parameters=(("family", family), ("names", names)))
    read = [name for term in terms for name in sorted(term.reads)]
    shared = (name for term in (*query.filters, *query.keys) for name in term.reads)
    if options.keys == "donor" or not {*read, *shared}.isdisjoint(options.columns):
        others = {*options.columns, *options.on, *options.exact, *options.recipient_only}
        others |= {options.weight or "", *options.applies_columns}
        joined = tuple(name for name in dict.fromkeys(read) if name not in others)
        options = replace(options, on=options.on + joined, joined=joined)
    return replace(query, options=options, outputs=(Output(text, (call,), interval=True),))
