"""The weighted companions: aggregates whose last argument is a frequency weight."""

import duckdb

from nnquery._duckdb.udf.functions import define_functions
from nnquery._duckdb.udf.quantiles import group_quantiles

_RANDOM = "A weighted aggregate reads its arguments several times. Draw random ones in a subquery."


def _weight(*values: str) -> str:
    """The weight, or null in a row that takes no part. So 0 times infinity never arises."""
    present = " AND ".join([*(f"{value} IS NOT NULL" for value in values), "weight <> 0"])
    return f"(CASE WHEN {present} THEN weight::DOUBLE END)"


def _checked_weight(*values: str) -> str:
    """The same, or an error if an argument changes between two of the macro's readings of it."""
    changes = " OR ".join(f"{value} IS DISTINCT FROM {value}" for value in (*values, "weight"))
    return f"(CASE WHEN {changes} THEN error('{_RANDOM}') ELSE {_weight(*values)} END)"


def _centred_sum(a: str, b: str, w: str) -> str:
    """The sum of w (a - mean a) (b - mean b), in one pass.

    Raw sums of squares cancel when the values lie far from 0. DuckDB's covariance does not.
    """
    a, b = f"{a}::DOUBLE", f"{b}::DOUBLE"
    counted = f"FILTER ({w} IS NOT NULL)"
    is_constant = " OR ".join(f"min({v}) {counted} = max({v}) {counted}" for v in sorted({a, b}))
    # Rounding would leave a constant some spread. The 0 here is NaN beside NaN or infinity.
    return f"""(CASE WHEN {is_constant} THEN abs(0 * sum(0 * {a} + 0 * {b} + {w}))
        ELSE count({w}) * (
            covar_pop({w} * {a}, {b})
            - avg({a} + 0 * {w}) * covar_pop({w}, {b})
            - covar_pop({w}, {a}) * covar_pop({w}, {b}) / avg({w})) END)"""


def _squares(a: str, w: str) -> str:
    """Rounding can leave a sum of squares just below 0. Negative weights can make it truly so."""
    squares = _centred_sum(a, a, w)
    return f"(CASE WHEN {squares} >= 0 THEN {squares} WHEN min({w}) > 0 THEN 0 END)"


def _per_degree_of_freedom(total: str, *values: str) -> str:
    # Shares that add up to one row can round to just over 1.
    rows = f"fsum({_checked_weight(*values)})"
    return f"CASE WHEN {rows} > 1 + 1e-9 THEN {total} / (fsum({_weight(*values)}) - 1) END"


def _quantiles(levels: str) -> str:
    rows = f"list({{'x': x::DOUBLE, 'weight': weight::DOUBLE}}) FILTER ({_CHECKED} IS NOT NULL)"
    return f"__nnw_quantiles({rows}, {levels}::DOUBLE[])"


_W_X, _W_XY, _CHECKED = _weight("x"), _weight("x", "y"), _checked_weight("x")
_VARIANCE = _per_degree_of_freedom(_squares("x", _W_X), "x")
_COVARIANCE = _per_degree_of_freedom(_centred_sum("x", "y", _W_XY), "x", "y")
_SPREADS = f"(sqrt({_squares('x', _W_XY)}) * sqrt({_squares('y', _W_XY)}))"
# The list names the two parts, so that their SQL is not written out for each use.
_CORRELATION = f"""list_transform(
    [{{'cross': {_centred_sum("x", "y", _W_XY)}, 'spreads': {_SPREADS}}}],
    lambda __nnw: CASE
        WHEN __nnw['spreads'] = 0 THEN 'NaN'::DOUBLE
        WHEN abs(__nnw['cross']) > __nnw['spreads'] THEN sign(__nnw['cross'])
        ELSE __nnw['cross'] / __nnw['spreads'] END)[1]"""

# Each name, and its parameters and body as CREATE MACRO takes them.
COMPANIONS = {
    "nnw_count": f"""(weight) AS coalesce(fsum({_checked_weight()}), 0),
        (x, weight) AS coalesce(fsum({_CHECKED}), 0)""",
    "nnw_sum": f"(x, weight) AS sum(x::DOUBLE * {_CHECKED})",
    "nnw_avg": f"(x, weight) AS sum(x::DOUBLE * {_W_X}) / nullif(sum({_CHECKED}), 0)",
    "nnw_var": f"(x, weight) AS {_VARIANCE}",
    "nnw_stddev": f"(x, weight) AS sqrt({_VARIANCE})",
    "nnw_covar": f"(x, y, weight) AS {_COVARIANCE}",
    "nnw_corr": f"""(x, y, weight) AS
        CASE WHEN fsum({_checked_weight("x", "y")}) > 1 + 1e-9 THEN {_CORRELATION} END""",
    "nnw_median": f"(x, weight) AS {_quantiles('[0.5]')}[1]",
    "nnw_quantile": f"""(x, level DOUBLE, weight) AS {_quantiles("[level]")}[1],
        (x, level DOUBLE[], weight) AS {_quantiles("level")}""",
}


def define_companions(connection: duckdb.DuckDBPyConnection) -> None:
    """Define the companions for this connection alone. Doing so again is harmless."""
    define_functions(connection, {"__nnw_quantiles": (group_quantiles, "DOUBLE[]")})
    connection.execute(
        ";".join(f"CREATE OR REPLACE TEMP MACRO {name}{body}" for name, body in COMPANIONS.items())
    )
