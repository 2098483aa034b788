"""Standard errors, edge by edge, as dense matrices with one cell for each row and donor.

z[i, j] is the statistic's linearised value when row i stands on donor j, and d[i, j] is how far
it moves when j is swapped for j's own neighbours.
"""

import math

import numpy as np

from tests.reference.aggregates import discrete_quantile
from tests.reference.expressions import Aggregate, Literal, conjuncts
from tests.reference.raking import share_matrix

VARIANCE_NEIGHBOURS = 2


def variances(answer, name, group=(), neighbours=VARIANCE_NEIGHBOURS):
    """The variance of a borrowed output for each target. For a quantile, that of its rank.

    `fourths` is the sum of the fourth powers of the donors' terms.
    """
    match = answer.matches[name]
    size = len(answer.rows)
    a = np.array(answer.rows.weights, dtype=float)[:, None]
    w = share_matrix(answer.edges[name], size)

    z = linearised(answer.question.outputs[name], answer, name, group)
    by_row = (a * w * z).sum(axis=1)
    residual, adjustment = z, 0
    if answer.is_corrected(name):
        correction = answer.correction(name)
        coefficients = z @ correction.regression.T
        residual = z - coefficients @ correction.basis.T
        by_row += (a * correction.gaps * coefficients).sum(axis=1)
        adjustment = correction.adjustment

    # A value's noise is what is left once all that its recipient was matched on is given. So
    # recipients that know other columns have other contrasts, with the donors' own rows too.
    d, with_own_row = np.zeros((size, size)), np.zeros((size, size))
    for known in {tuple(match.known(i)) for i in match.recipients}:
        v = _neighbour_shares(match, neighbours, known)
        contrast = (residual * v.sum(axis=1) - residual @ v.T) / np.sqrt(1 + (v**2).sum(axis=1))
        alike = [i for i in match.recipients if tuple(match.known(i)) == known]
        d[alike], with_own_row[alike] = contrast[alike], np.diag(a * w * contrast)
    t = a * w * d
    corrected_t = t + a * adjustment * d
    by_donor = corrected_t.sum(axis=0)
    # The two tables of `onto` are separate samples, so the number of recipients is not chance.
    sampled = sum(answer.rows.in_query) if answer.question.source == "onto" else size
    as_if_real = (by_row**2).sum() - by_row.sum() ** 2 / sampled
    shared_donors = (by_donor**2).sum() - (t**2).sum() + 2 * (corrected_t * with_own_row).sum()
    recipients_noise = (a**2 * w * d**2).sum()
    return {
        "population": max(as_if_real + shared_donors, 0),
        "table": (by_donor**2).sum() + recipients_noise,
        "fourths": (by_donor**4).sum(),
    }


def degrees_of_freedom(answer, name, target, group=()):
    """Of a mean or a quantile: the effective donors, or the few that carry the noise."""
    by_donor = np.zeros(len(answer.rows))
    for i, j, share in answer.pairs[name][group]:
        by_donor[j] += answer.rows.weights[i] * share
    sums = variances(answer, name, group)
    effective = by_donor.sum() ** 2 / (by_donor**2).sum()
    return min(max(effective - 1, 1), max(sums[target] ** 2 / sums["fourths"], 4))


def _neighbour_shares(match, count, also_on):
    shares = {j: match.neighbours_of_donor(j, count, also_on) for j in match.donors}
    return share_matrix(shares, len(match.rows))


def linearised(expression, answer, name, group):
    if isinstance(expression, Literal):
        return 0
    if isinstance(expression, Aggregate):
        return _linearised_aggregate(expression, answer, name, group)
    values = [float(answer.combined(part, name, group, "polars")) for part in expression.operands]
    return sum(
        slope * linearised(part, answer, name, group)
        for slope, part in zip(
            _DERIVATIVES[expression.function](*values), expression.operands, strict=True
        )
    )


def _linearised_aggregate(aggregate, answer, name, group):
    match = answer.matches[name]
    value = _linearised_value(aggregate, answer.sample(aggregate, name, group))
    conditions = conjuncts(aggregate.condition)

    def of_pair(i, j):
        if not (answer.is_in(group, name, i, j) and answer.passes(conditions, name, i, j)):
            return 0
        arguments = answer.arguments(aggregate, name, i, j)
        return 0 if None in arguments else value(*map(float, arguments))

    z, on_donors = np.zeros((len(answer.rows), len(answer.rows))), {}
    for i, shares in answer.edges[name].items():
        own = answer.own_part(aggregate, name, i)
        if own not in on_donors:
            on_donors[own] = [of_pair(i, j) for j in match.donors]
        z[i, match.donors] = on_donors[own]
        if i in shares:
            z[i, i] = of_pair(i, i)
    return z


def _linearised_value(aggregate, sample):
    """z as a function of the aggregate's arguments, for a pair that passes the filters."""
    function = aggregate.function
    if function in ("rows", "count"):
        return lambda *_: 1
    if function == "sum":
        return lambda y: y

    total, y_mean = float(sample.total), float(sample.mean(0))
    y_var = float(sample.moment(0, 0))
    if function == "mean":
        return lambda y: (y - y_mean) / total
    if function == "var_pop":
        return lambda y: ((y - y_mean) ** 2 - y_var) / total
    if function == "std_pop":
        return lambda y: ((y - y_mean) ** 2 - y_var) / total / (2 * math.sqrt(y_var))
    if function == "discrete_quantile":
        quantile = float(discrete_quantile(sample, aggregate.level))
        return lambda y: ((y <= quantile) - aggregate.level) / total

    x_mean, x_var, cov = map(float, (sample.mean(1), sample.moment(1, 1), sample.moment(0, 1)))
    if function == "cov_pop":
        return lambda y, x: ((y - y_mean) * (x - x_mean) - cov) / total
    if function == "slope":
        return lambda y, x: (x - x_mean) * (y - y_mean - cov / x_var * (x - x_mean)) / x_var / total
    if function == "corr":
        r = cov / math.sqrt(x_var * y_var)

        def of_correlation(y, x):
            u, v = (x - x_mean) / math.sqrt(x_var), (y - y_mean) / math.sqrt(y_var)
            return (u * v - r * (u * u + v * v) / 2) / total

        return of_correlation
    raise NotImplementedError(function)


_DERIVATIVES = {
    "+": lambda a, b: (1, 1),
    "-": lambda a, b: (1, -1),
    "*": lambda a, b: (b, a),
    "/": lambda a, b: (1 / b, -a / b**2),
    "log": lambda a: (1 / a,),
    "exp": lambda a: (math.exp(a),),
}
