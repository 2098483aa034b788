"""Hypothesis strategies for messy tables, and for questions about them.

Values come from coarse grids, so ties are common and every other gap is wide.
"""

import datetime
import operator
from decimal import Decimal

import polars as pl
from hypothesis import assume
from hypothesis import strategies as st

from tests.reference.expressions import ROWS, columns, when
from tests.reference.questions import all_rows, missing, onto

g, q, s, tenths, w, x, y, z = columns("g q s tenths w x y z")

_DAY = datetime.datetime(2020, 2, 26)
COVARIATES = {
    "tenths": (pl.Float64, [0.1, 0.2, 0.3, 0.4, 0.7, 1.1, -0.3]),
    "single": (pl.Float32, [0.1, 0.2, 0.3, 1.5, 2.7]),
    "year": (pl.Int16, [1800, 1801, 1802, 1803, 1810]),
    "price": (pl.Decimal(9, 2), [Decimal(text) for text in ("9.99", "10.00", "10.01", "12.50")]),
    "flag": (pl.Boolean, [False, True]),
    "day": (pl.Date, [_DAY.date() + datetime.timedelta(days) for days in (0, 2, 4, 5)]),
    "moment": (pl.Datetime("us"), [_DAY + datetime.timedelta(0, 0, us) for us in (0, 1, 2, 5)]),
    "clock": (pl.Time, [datetime.time(hour) for hour in (0, 6, 12, 23)]),
    "wait": (pl.Duration("ms"), [datetime.timedelta(hours=hours) for hours in (0, 12, 24, 50)]),
    "town": (pl.String, ["", "Ayr", "ayr", "Bude", "Cork", "Deal", "Ely", "Fife"]),
    "grade": (pl.Enum(["low", "mid", "top", "unused"]), ["low", "mid", "top"]),
    "brand": (pl.Categorical, ["p", "r"]),
}
# With no scaling, only plain numbers have an obvious unit.
PLAIN_NUMBERS = ["tenths", "single", "year", "price", "flag"]

OWN_CONDITIONS = [
    x < 3,
    x >= 1,
    g.eq("a"),
    g.is_null(),
    q > 0,
    x + q > 2,
    (q > 0) & (x < 4),
    (q > 1) | g.eq("b"),
    s.eq("north"),
    y.is_null(),
    y.is_not_null(),
    ~y.is_null(),
    y.is_null() | (q > 1),
]
BORROWED_CONDITIONS = [y > 2, y < x, (y > 0) & (q > 0), (y > 4) | (x < 2), y.is_null() | (y > 3)]
KEYS = [g, q, s, x, x > 2, q > 0, y.is_null(), y, y > 2]
ARGUMENTS = [y, y * x, (y.abs() + 1) / 4, when(y > 1, y), when(y.is_null(), y + 2, y), x, q]
# `tenths` is matched and may have gaps. `g`, `q` and `w` are unmatched.
OWN_BRANCHES = [
    when(x < 3, y),
    when(x < 3, None, y),
    when(g.eq("a"), y),
    when(g.eq("a"), y, 0),
    when(q > 0, 1, y),
    when(g.eq("a"), y, when(q > 0, 2 * y, -1)),
    when((x >= 1) & (y > 2), y),
    when((q > 0) & (y > 2), 1, 0),
    when(y.is_null() & g.eq("b"), 2 * y, y),
    when((q > 0) | (y > 2), y, 1),
    when(y > 2, when(x < 2, y, 3), 1),
    (when(tenths > 0.25, y, 1) - 3).abs(),
]
SUMS_OF_PRODUCTS = [
    y * x,
    tenths * y,
    y + x,
    x - y,
    y + w,
    y / (x + 1),
    x / (y.abs() + 1),
    (y + x) * (y - tenths),
    (y * x + 2) / (x * x + 1),
    (x - 2).abs() * (y - 1).abs() + tenths,
    when(y > 1, y) + x,
    when(y > 1, x, tenths),
    when(g.eq("a"), y * x, x),
    when(y.is_null(), x * y, y),
    y * when(q > 0, x, 1),
    x,
    tenths,
]
OF_THE_WHOLE_ROW = [y.greatest(x), (y - x).abs(), y / (y.abs() + x + 1), when(y > x, y, 0)]
LINEAR = ["count", "sum", "mean"]
UNARY = ["count", "sum", "mean", "var", "var_pop", "std", "median", "min", "max"]


@st.composite
def tables(draw, covariates=()):
    """`x`, `s` and the named covariates to match on; `y` and `z` to borrow; `g`, `q` and `w`."""
    size = draw(st.integers(3, 16))

    def column(dtype, values):
        return pl.Series(
            draw(st.lists(st.sampled_from(values), min_size=size, max_size=size)), dtype=dtype
        )

    absent = draw(st.sampled_from([None, None, float("nan")]))
    frame = {
        "x": column(pl.Int64, [0, 1, 2, 3, 4, 7]),
        "y": column(pl.Float64, [1.0, absent, 2.5, None, -3.0, 4.0, absent, 8.0, 0.0]),
        "z": column(pl.Int32, [1, None, 2, 3, 6]),
        "s": column(pl.String, ["north", "north", "north", "south", None]),
        "g": column(pl.String, ["a", "a", "b", None]),
        "q": column(pl.Int64, [1, 1, 0, 2, None]),
        "w": column(pl.Float64, [1.0, 2.0, 0.5, 3.0, 0.0, 0.1]),
    }
    for name in covariates:
        dtype, values = COVARIATES[name]
        frame[name] = column(dtype, values + [None] * draw(st.integers(0, 1)))
    # The first row can always donate, and the second always needs a donor.
    frame["y"].scatter([0, 1], [5.0, None])
    frame["z"].scatter(0, 2)
    frame["w"].scatter([0, 1], 1.0)
    return pl.DataFrame(frame)


@st.composite
def match_options(draw, scales=("standard", "standard", "mahalanobis", "none"), most=3):
    scale = draw(st.sampled_from(scales))
    names = PLAIN_NUMBERS if scale == "none" else list(COVARIATES)
    return {
        "on": ["x", *draw(st.lists(st.sampled_from(names), unique=True, max_size=most))],
        "scale": scale,
        "k": draw(st.sampled_from([1, 1, 2, 3, 5])),
        **draw(st.sampled_from([{}, {"exact": ["s"]}])),
        **draw(st.sampled_from([{}, {"weight": "w"}])),
        **draw(st.sampled_from([{}, {}, {}, {"max_distance": 1}, {"max_distance": 2.5}])),
    }


@st.composite
def matches(draw):
    """A table, and a question that has options alone."""
    options = draw(match_options())
    frame = draw(tables(options["on"][1:]))
    if len(options["on"]) > 1 and draw(st.booleans()):
        options["on"] = options["on"][1:]
    return frame, draw(st.sampled_from([missing, all_rows]))("y", **options, unmatched="drop")


@st.composite
def matches_for_pairs(draw):
    """As `matches`, also with two missing columns, or with rows that were never asked."""
    column = draw(st.sampled_from(["y", "y", ["y", "z"]]))
    scales = ("standard", "none", "mahalanobis") if column == "y" else ("standard", "none")
    options = draw(match_options(scales, most=2)) | {"unmatched": "drop"}
    # Polars could not take in a column of DuckDB's intervals.
    assume("wait" not in options["on"])
    frame = draw(tables_with_rows_never_asked(options["on"][1:]))
    options |= draw(st.sampled_from([{}, {"applies": "asked"}]))
    return frame, draw(st.sampled_from([missing, all_rows]))(column, **options)


@st.composite
def outputs(draw, arguments, conditions):
    argument = draw(st.sampled_from(arguments))
    unary = st.sampled_from(UNARY).map(lambda name: getattr(argument, name)())
    condition = draw(st.sampled_from(conditions))
    return draw(
        st.one_of(
            unary,
            st.sampled_from([0.0, 0.1, 0.25, 0.9, 1.0]).map(argument.quantile),
            st.sampled_from([y.cov(x), y.cov_pop(x), y.corr(x), (y > 2).any(), (y > 2).all()]),
            st.sampled_from([y.sum(), y.mean(), y.count()]).map(lambda it: it.where(condition)),
            st.sampled_from(
                [
                    y.mean().where(condition) - y.mean(),
                    y.count().where(condition) / (y.count() + 1),
                    (y * x).sum() / (x + 1).sum(),
                    y.std_pop() + x.mean(),
                ]
            ),
        )
    )


@st.composite
def _aggregates(draw, names, arguments, conditions):
    aggregate = getattr(draw(st.sampled_from(arguments)), draw(st.sampled_from(names)))()
    return aggregate.where(draw(st.sampled_from([None] * 2 * len(conditions) + conditions)))


def _outputs_with_known_values(conditions):
    """One aggregate, or a sum of two, since one of them may decide which row the other reads."""
    aggregate = st.one_of(
        _aggregates(LINEAR, SUMS_OF_PRODUCTS, conditions),
        _aggregates(LINEAR, SUMS_OF_PRODUCTS + OF_THE_WHOLE_ROW, conditions),
        _aggregates(UNARY, OWN_BRANCHES, conditions),
        st.sampled_from([ROWS, x.max(), q.sum(), y.cov_pop(x), (y / (x + 1)).median()]),
    )
    return aggregate | st.builds(operator.add, aggregate, aggregate)


@st.composite
def _completed(draw, question, chosen_outputs, conditions, keys):
    question = question.using(
        **draw(st.sampled_from([{}, {"unmatched": "drop"}])),
        **draw(st.sampled_from([{}, {}, {}, {"keys": "donor"}, {"auto_exact": False}])),
    )
    filters = draw(st.lists(st.sampled_from(conditions), max_size=2))
    chosen_keys = draw(st.lists(st.sampled_from(keys), unique=True, max_size=2))
    more = draw(st.lists(chosen_outputs, min_size=1, max_size=3))
    return (
        question.where(*filters)
        .by(**{f"key{number}": key for number, key in enumerate(chosen_keys)})
        .select(rows=ROWS, mean=y.mean(), **{f"out{n}": output for n, output in enumerate(more)})
    )


@st.composite
def queries(draw):
    """A table and a whole question, with one missing column."""
    options = draw(match_options(most=1))
    question = draw(st.sampled_from([missing, all_rows]))("y", **options)
    conditions = OWN_CONDITIONS + BORROWED_CONDITIONS
    question = draw(_completed(question, outputs(ARGUMENTS, conditions), conditions, KEYS))
    return draw(tables(options["on"][1:])), question


@st.composite
def queries_with_known_values(draw):
    """Own conditions, factors and addends beside the borrowed value."""
    options = draw(match_options(most=0)) | {"on": ["x", "tenths"]}
    question = draw(st.sampled_from([missing, all_rows]))("y", **options)
    conditions = [x < 3, g.eq("a"), q > 0, y.is_null(), y > 2, (y > 0) & (x > 0), y < x]
    conditions += [(y > 4) | (q > 1), when(g.eq("a"), y, 2 * y) > 3]
    chosen = _outputs_with_known_values(conditions)
    question = draw(_completed(question, chosen, conditions, [g, x > 2, y.is_null(), y > 2]))
    return draw(tables(["tenths"])), question


@st.composite
def tables_with_rows_never_asked(draw, covariates=()):
    """Where `asked` is false, `y` may hold anything."""
    frame = draw(tables(covariates))
    asked = draw(st.lists(st.booleans(), min_size=len(frame) - 2, max_size=len(frame) - 2))
    return frame.with_columns(asked=pl.Series([True, True, *asked]))


@st.composite
def queries_with_rows_never_asked(draw):
    options = draw(match_options(most=1)) | {
        "applies": draw(st.sampled_from(["asked", {"y": "asked"}]))
    }
    question = draw(st.sampled_from([missing, all_rows, all_rows]))("y", **options)
    arguments = [y, y.coalesce(0), y * x, y.coalesce(0) + x, when(y.is_null(), y + 2, y), x]
    conditions = [x < 3, g.eq("a"), y.is_null(), y.is_not_null(), y > 2, y.coalesce(0) < 2]
    chosen = _aggregates(UNARY, arguments, conditions)
    question = draw(_completed(question, chosen, conditions, [g, x > 2, y.is_null(), y > 2]))
    return draw(tables_with_rows_never_asked(options["on"][1:])), question


@st.composite
def queries_on_two_columns(draw):
    options = draw(match_options(scales=("standard", "none"), most=1))
    question = draw(st.sampled_from([missing, all_rows]))(["y", "z"], **options)
    arguments = [y, z, y * z, y + z, y / z * x, when(z.is_null(), y + 1, y), when(z > 1, y), x]
    conditions = [x < 3, g.eq("a"), y > 2, z > 1, z.is_null(), y.is_not_null()]
    chosen = outputs(arguments, conditions)
    question = draw(_completed(question, chosen, conditions, [g, x > 2, z, y.is_null()]))
    return draw(tables(options["on"][1:])), question


@st.composite
def queries_onto(draw, fitted=False):
    """The recipients lack `y`, or hold only nulls in it, and they alone have `q`."""
    options = draw(match_options(("standard", "none"), most=2) if fitted else match_options(most=1))
    donors = draw(tables(options["on"][1:])).drop("q", "z")
    recipients = draw(tables(options["on"][1:])).drop("y", "z")
    if draw(st.booleans()):
        recipients = recipients.with_columns(y=pl.lit(None, pl.Float64))
    conditions = [x < 3, g.eq("a"), q > 0, y > 2]
    chosen = outputs([y, y * x, y - x, when(x < 3, y), when(q > 0, y, 0), x, q], conditions)
    question = onto("y" if fitted else None, **options)
    question = draw(_completed(question, chosen, conditions, [g, q, x > 2, y > 2]))
    return (donors, recipients), question.using(keys="own")
