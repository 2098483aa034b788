"""What a match gives without a query: the donors' weights, and the table of pairs."""

import math

from tests.reference.matching import Match
from tests.reference.raking import Correction
from tests.reference.rows import read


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


def pairs(table, question):
    """{(position of the row, position of its donor): the missing columns, weight and distance}."""
    rows = read(table, question)
    match = Match(rows, question.options, rows.missing, strata=())
    return {
        (rows.positions[i], rows.positions[j]): {
            **{name: rows.values[j if name in rows.lacks[i] else i][name] for name in rows.missing},
            "nnw_weight": rows.weights[i] * share,
            "nnw_distance": 0 if i == j else math.sqrt(match.squared_distances(i)[j]),
        }
        for i, shares in match.edges.items()
        for j, share in shares.items()
        if rows.values[j][rows.missing[0]] is not None  # Else it was never asked.
    }
