"""Every aggregate, declared once for both engines.

To add one, add an entry to `AGGREGATES`. A function of moments needs only its formula: its
linearised value, which intervals use, is that formula's derivative.
"""

from collections.abc import Callable, Hashable, Mapping, Sized
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

if TYPE_CHECKING:
    from nnquery._aggregates.moments import Moments

Parameters = Mapping[str, Hashable]


class Call(Protocol):
    """One use of an aggregate, as far as its value depends on it. The planner's calls are these."""

    @property
    def function(self) -> str: ...
    @property
    def text(self) -> str: ...
    @property
    def arguments(self) -> Sized: ...
    @property
    def parameters(self) -> tuple[tuple[str, Hashable], ...]: ...
    @property
    def when_empty(self) -> bool | int | None: ...


@dataclass(frozen=True, kw_only=True)
class Aggregate:
    """An aggregate's weighted form and its spellings.

    Attributes:
        meaning: its value under weights, for the manual.
        family: `moments` are functions of weighted power sums; `distribution` needs the weight
            of each value; `extreme` needs only the least and the greatest; `rows` needs them all.
        formula: for the moments family, the value from `Moments` and the parameters.
        order: the highest power that the formula uses.
        rows_above: from the parameters, the number of rows at or below which the value is null.
        result: `count`; `total` and `location`, which are in the argument's units; `value`,
            which holds values of the argument; or a plain `number`.
        interval_scale: the scale on which its interval is symmetric.
        sql: DuckDB's names for it, each with the parameters that the name implies.
        polars: Polars' names for it.
        refusal_when_borrowed: if it has no borrowed form, why, and what to do.
    """

    meaning: str
    family: Literal["moments", "distribution", "extreme", "rows"] = "moments"
    formula: Callable[..., Any] | None = None
    order: int = 0
    rows_above: Callable[..., float] = lambda **_: 0
    result: Literal["count", "total", "location", "value", "number"] = "number"
    interval_scale: Literal["linear", "log", "fisher"] = "linear"
    sql: Mapping[str, Parameters] = field(default_factory=dict)
    polars: tuple[str, ...] = ()
    refusal_when_borrowed: str = ""


def _names(*names: str, **parameters: Hashable) -> dict[str, Parameters]:
    return dict.fromkeys(names, parameters)


def _unbias(m: "Moments", ddof: int) -> Any:
    return m.rows / (m.rows - ddof)


def _correlation(m: "Moments") -> Any:
    return m.central(1, 1) / (m.central(2, 0) ** 0.5 * m.central(0, 2) ** 0.5)


def _slope(m: "Moments") -> Any:
    return m.central(1, 1) / m.central(0, 2)


def _r_squared(m: "Moments") -> Any:
    # SQL defines the fit of a constant as perfect.
    constant = m.central(2, 0) == 0
    return constant + m.central(1, 1) ** 2 / ((m.central(2, 0) + constant) * m.central(0, 2))


def _skewness(m: "Moments", bias: bool) -> Any:
    plain, n = m.central(3) / m.central(2) ** 1.5, m.rows
    return plain if bias else plain * (n * (n - 1)) ** 0.5 / (n - 2)


def _kurtosis(m: "Moments", bias: bool, fisher: bool = True) -> Any:
    excess, n = m.central(4) / m.central(2) ** 2 - 3, m.rows
    if not bias:
        excess = ((n + 1) * excess + 6) * (n - 1) / ((n - 2) * (n - 3))
    return excess if fisher else excess + 3


AGGREGATES: dict[str, Aggregate] = {
    "count": Aggregate(
        meaning="sum of the weights",
        formula=lambda m, unweighted=False: m.rows if unweighted else m.weight,
        result="count",
        sql=_names("count", "count_star", "regr_count"),
        polars=("len", "count"),
    ),
    "sum": Aggregate(
        meaning="sum of weight times value",
        formula=lambda m: m.total(),
        order=1,
        result="total",
        sql=_names("sum", "fsum", "kahan_sum", "sumkahan", "count_if", "countif"),
        polars=("sum", "dot"),
    ),
    "mean": Aggregate(
        meaning="weighted mean",
        formula=lambda m, argument=0: m.mean(argument),
        order=1,
        result="location",
        sql=_names("avg", "mean", "favg", "regr_avgy") | _names("regr_avgx", argument=1),
        polars=("mean",),
    ),
    "var": Aggregate(
        meaning="weighted variance",
        formula=lambda m, ddof: m.central(2) * _unbias(m, ddof),
        order=2,
        rows_above=lambda ddof: ddof,
        interval_scale="log",
        sql=_names("var_samp", "variance", ddof=1) | _names("var_pop", ddof=0),
        polars=("var",),
    ),
    "std": Aggregate(
        meaning="root of the weighted variance",
        formula=lambda m, ddof: (m.central(2) * _unbias(m, ddof)) ** 0.5,
        order=2,
        rows_above=lambda ddof: ddof,
        result="total",
        interval_scale="log",
        sql=_names("stddev_samp", "stddev", ddof=1) | _names("stddev_pop", ddof=0),
        polars=("std",),
    ),
    "cov": Aggregate(
        meaning="weighted covariance",
        formula=lambda m, ddof: m.central(1, 1) * _unbias(m, ddof),
        order=2,
        rows_above=lambda ddof: ddof,
        sql=_names("covar_samp", ddof=1) | _names("covar_pop", ddof=0),
        polars=("cov",),
    ),
    "corr": Aggregate(
        meaning="weighted Pearson correlation",
        formula=_correlation,
        order=2,
        rows_above=lambda: 1,
        interval_scale="fisher",
        sql=_names("corr"),
        polars=("corr",),
    ),
    "slope": Aggregate(
        meaning="slope of the weighted least-squares line",
        formula=_slope,
        order=2,
        rows_above=lambda: 1,
        sql=_names("regr_slope"),
    ),
    "intercept": Aggregate(
        meaning="its intercept",
        formula=lambda m: m.mean(0) - _slope(m) * m.mean(1),
        order=2,
        rows_above=lambda: 1,
        sql=_names("regr_intercept"),
    ),
    "r2": Aggregate(
        meaning="the share of variance that it explains",
        formula=_r_squared,
        order=2,
        rows_above=lambda: 1,
        sql=_names("regr_r2"),
    ),
    "centred_sum": Aggregate(
        meaning="weighted sum of centred squares or products",
        formula=lambda m, powers: m.weight * m.central(*powers),
        order=2,
        sql=_names("regr_syy", powers=(2, 0))
        | _names("regr_sxy", powers=(1, 1))
        | _names("regr_sxx", powers=(0, 2)),
    ),
    "skewness": Aggregate(
        meaning="from the weighted third moment",
        formula=_skewness,
        order=3,
        rows_above=lambda bias: 1 if bias else 2,
        sql=_names("skewness", bias=False),
        polars=("skew",),
    ),
    "kurtosis": Aggregate(
        meaning="from the weighted fourth moment",
        formula=_kurtosis,
        order=4,
        rows_above=lambda bias, fisher=True: 1 if bias else 3,
        sql=_names("kurtosis", bias=False) | _names("kurtosis_pop", bias=True),
        polars=("kurtosis",),
    ),
    # Parameters: `quantile`, a level or a tuple of levels (which gives a list), and `method`:
    # linear, midpoint, lower, higher, nearest or equiprobable, as Polars defines them; or
    # cumulative, which is equiprobable without the rounding of the level.
    "quantile": Aggregate(
        meaning="the engine's rank rule, on cumulative weight",
        family="distribution",
        result="location",
        sql=_names("median", quantile=0.5, method="linear")
        | _names("quantile_cont", method="linear")
        | _names("quantile_disc", "quantile", method="cumulative"),
        polars=("median", "quantile"),
    ),
    # Parameters: `pick` (least, greatest, or all as a list) and `nulls` (whether null is a value).
    "mode": Aggregate(
        meaning="the value with the most weight",
        family="distribution",
        result="value",
        sql=_names("mode", pick="least"),
        polars=("mode",),
    ),
    # A list of structs of a `value` and its `count`, by value; null for a group with no rows.
    # Parameter: `nulls`, whether null is a value.
    "histogram": Aggregate(
        meaning="the weight of each value",
        family="distribution",
        result="value",
        sql=_names("histogram", "histogram_exact"),
        polars=("value_counts", "hist"),
    ),
    # Parameter: `nans`, which are skipped unless they are the `greatest` value or `spread`.
    "min": Aggregate(
        meaning="least value of positive weight",
        family="extreme",
        result="value",
        sql=_names("min", "bool_and", nans="greatest"),
        polars=("min", "all"),
    ),
    "max": Aggregate(
        meaning="greatest value of positive weight",
        family="extreme",
        result="value",
        sql=_names("max", "bool_or", nans="greatest"),
        polars=("max", "any"),
    ),
    # Parameter: `nulls`. SQL spells it count(DISTINCT x).
    "count_distinct": Aggregate(
        meaning="number of distinct values; own outputs only",
        family="distribution",
        result="count",
        polars=("n_unique",),
        refusal_when_borrowed="Recipients share donors, so borrowed values repeat more than real "
        "ones would. Group by the value instead, to estimate how often each occurs.",
    ),
    # Its argument is whether the value is null.
    "null_count": Aggregate(
        meaning="weight of the rows with a null; own outputs only",
        formula=lambda m: m.total(),
        order=1,
        result="count",
        polars=("null_count",),
        refusal_when_borrowed="No donor lacks the value. Sum `is_null()` instead: of the missing "
        "column itself, that counts the recipients.",
    ),
    # Its arguments are the outcome and the predictors. Parameters: `family`, and their `names`.
    "regression": Aggregate(meaning="the solution of the weighted score equations", family="rows"),
}
