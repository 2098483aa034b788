"""The options of a source, checked once for both engines."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, cast

from nnquery import _limits
from nnquery._errors import InputError, listing, suggest
from nnquery._planning.design import Design, columns_of, read_design, replicates_of
from nnquery._planning.selection import Selection
from nnquery._thresholds import LEARNED_K

Source = Literal["missing", "all_rows", "onto", "weights"]
Scale = Literal["standard", "mahalanobis", "none", "learned"]
Target = Literal["table", "population"]

_MATCH_OPTIONS = (
    *("on", "exact", "k", "weight", "scale", "max_distance"),
    *("unmatched", "debias", "applies"),
)
QUERY_OPTIONS = (*_MATCH_OPTIONS, "keys", "auto_exact", "design")
ONTO_OPTIONS = (*QUERY_OPTIONS, "donor_design")
WEIGHTS_OPTIONS = (*_MATCH_OPTIONS, "rows")
COLUMN_OPTIONS = ("on", "exact", "weight")
DESIGN_OPTIONS = ("design", "donor_design")
_DESIGN_FIELDS = ("cluster", "clusters", "psu", "strata", "fpc", "replicates")


class Dividing(NamedTuple):
    """A `covariate` whose gaps may divide the recipients of a missing `column`, or of any."""

    column: str | None
    covariate: str


@dataclass(frozen=True)
class Options:
    """Which rows a query covers, and how they are matched."""

    source: Source
    columns: tuple[str, ...]
    on: tuple[str, ...] = ()
    exact: tuple[str, ...] = ()
    k: int = 1
    weight: str | None = None
    scale: Scale = "standard"
    max_distance: float | None = None
    keys: Literal["own", "donor"] = "own"
    auto_exact: bool = True
    unmatched: Literal["null", "drop", "raise"] = "null"
    debias: bool = False
    rows: Literal["missing", "all"] = "missing"
    # For `onto`: the columns that only the second table has.
    recipient_only: frozenset[str] = frozenset()
    # The columns that are in `on` only because a regression reads them.
    joined: tuple[str, ...] = ()
    # The Boolean column that says where all the missing columns apply, or pairs of the two.
    applies: str | tuple[tuple[str, str], ...] = ()
    # The missing columns that were named in `on`. They inform the others where they are known.
    informing: tuple[str, ...] = ()
    # Under a learned distance, what the first pass found: see `_execution/dividing.py`.
    dividing: tuple[Dividing, ...] = ()
    # The columns that `"*"` or a selector left out, each with the reason.
    left_out: tuple[tuple[str, str], ...] = ()
    # The design's strata, if those offered them.
    offered_strata: tuple[str, ...] = ()
    has_default_k: bool = False
    learner: Any = field(default=None, compare=False)
    # None; or the table's design; or for `onto`, the recipients' and then the donors'.
    designs: tuple[Design, ...] = field(default=(), hash=False)

    @property
    def design_columns(self) -> tuple[str, ...]:
        """The columns of the designs."""
        return tuple(dict.fromkeys(name for each in self.designs for name in columns_of(each)))

    @property
    def applies_columns(self) -> tuple[str, ...]:
        """The Boolean columns of `applies`."""
        if isinstance(self.applies, str):
            return (self.applies,)
        return tuple(dict.fromkeys(condition for _, condition in self.applies))

    @property
    def roles(self) -> tuple[str | None, ...]:
        """The columns that have a part in the match other than that of a covariate."""
        return (*self.exact, self.weight, *self.applies_columns, *self.design_columns)

    @property
    def sampling_covariates(self) -> tuple[str, ...]:
        """The weight and the strata, which a learned model reads beside `on`.

        They tell how rows were drawn, and so often of the value. Two tables' weights are not alike.
        """
        if self.scale != "learned":
            return ()
        weight = () if self.weight is None or self.source == "onto" else (self.weight,)
        return tuple(dict.fromkeys((*weight, *self.offered_strata)))

    @cached_property
    def asked_where(self) -> dict[str, str]:
        """For each missing column that `applies` limits, the column that is true where it does."""
        if not isinstance(self.applies, str):
            return dict(self.applies)
        # In `onto`, these are missing columns if only the first table has them.
        others = self.applies, self.weight, *self.design_columns
        return dict.fromkeys((name for name in self.columns if name not in others), self.applies)

    def with_empty_columns(self, empty: Iterable[str]) -> "Options":
        """For `onto`: add the missing columns that the second table has, but only with nulls."""
        return replace(self, columns=tuple(dict.fromkeys((*self.columns, *empty))))


@dataclass(frozen=True)
class Intervals:
    """The confidence level, and what the interval is meant to cover."""

    level: float
    target: Target


def read_options(
    source: Source, column: object, given: Mapping[str, object], schema: Collection[str]
) -> Options:
    """Check the options of `missing`, `all_rows` or `weights` against a table's column names."""
    columns = _column_names("column", column, schema)
    if not columns:
        raise InputError("Name at least one column that has missing values.")
    _limits.check_limit(
        len(columns), _limits.MISSING_COLUMNS, "missing columns", "List only those that you use."
    )
    design = read_design("design", given.get("design"), schema, "the table")
    options = _read(source, columns, given, schema, (design,) if design else ())
    if len(columns) > 1:
        on = tuple(name for name in options.on if name not in columns)
        options = replace(options, on=on, informing=tuple(n for n in options.on if n in columns))
    for name in columns:
        if name in (*options.on, *options.exact, options.weight):
            raise InputError(
                f"{name!r} is the missing column, so recipients have no value of it to be matched "
                "or weighted by. Remove it from `on`, `exact` and `weight`."
            )
        if name in options.applies_columns:
            raise InputError(
                f"{name!r} is a missing column, and `applies` must be known in every row. Fill it "
                "first, or name another column."
            )
    return options


def read_onto_options(
    given: Mapping[str, object], donors: Collection[str], recipients: Collection[str]
) -> Options:
    """Check the options of `onto` against the column names of its two tables."""
    columns = tuple(name for name in donors if name not in recipients)
    pair = (
        read_design("design", given.get("design"), recipients, "the recipients' table"),
        read_design("donor_design", given.get("donor_design"), donors, "the donors' table"),
    )
    designs = tuple(design or Design() for design in pair) if any(pair) else ()
    options = _read("onto", columns, given, [*donors, *recipients], designs)
    for name in (*options.on, *options.exact):
        if name not in donors or name not in recipients:
            side = "recipients'" if name in donors else "donors'"
            raise InputError(
                f"The {side} table has no column {name!r}, and both tables need each column of "
                "`on` and `exact`. Add or rename it, or leave it out of the match."
            )
    return replace(options, recipient_only=frozenset(recipients) - frozenset(donors))


def read_intervals(options: Options, level: object = 0.95, target: object = None) -> Intervals:
    """Check the options of an interval. A survey's default target is the population."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"`level` must lie between 0 and 1, such as 0.95, not {level!r}.")
    if target is None:
        target = "table" if options.weight is None and not options.designs else "population"
    return Intervals(float(level), _choice("target", target, ("table", "population")))


def _read(
    source: Source,
    columns: tuple[str, ...],
    given: Mapping[str, object],
    schema: Collection[str],
    designs: tuple[Design, ...],
) -> Options:
    is_table = source == "weights"
    allowed = {"weights": WEIGHTS_OPTIONS, "onto": ONTO_OPTIONS}.get(source, QUERY_OPTIONS)
    for name in given:
        if is_table and name in (*DESIGN_OPTIONS, *_DESIGN_FIELDS):
            raise InputError(
                f"`{source}` has no option {name!r}: a survey's design changes only intervals. "
                "Give it to `missing` or `all_rows`. To keep donors within a stratum, use `exact`."
            )
        if name in _DESIGN_FIELDS:
            raise InputError(
                f"`{source}` has no option {name!r}. Give a survey's design as "
                "design=nnquery.Design(psu=..., strata=...), or in SQL design := {psu: ..., "
                "strata: ...}. To keep donors within a stratum, name its column in `exact`."
            )
        if name not in (*allowed, "learner"):
            raise InputError(f"`{source}` has no option {name!r}. {suggest(name, allowed)}")
    selection = named if isinstance(named := given.get("on"), Selection) else None
    on = _column_names("on", selection.named if selection else named, schema)
    exact = _column_names("exact", given.get("exact"), schema)
    if not on and not exact and not selection:
        raise InputError(
            "There is nothing to match on. Give `on` (columns that distance is measured on), "
            "`exact` (columns on which a donor must equal the recipient), or both."
        )
    weight = _column_names("weight", given.get("weight"), schema)
    if len(weight) > 1:
        raise InputError(f"`weight` takes one column, not {listing(map(repr, weight))}.")
    unmatched = ("raise", "drop") if is_table else ("null", "drop", "raise")

    def choice(name: str, choices: tuple[str, ...]) -> Any:
        return _choice(name, given.get(name, choices[0]), choices)

    scale = choice("scale", ("standard", "mahalanobis", "none", "learned"))
    is_learned = scale == "learned"
    options = Options(
        source,
        columns,
        on=on,
        exact=exact,
        k=_neighbour_count(given.get("k", LEARNED_K if is_learned else 1)),
        weight=weight[0] if weight else None,
        scale=scale,
        max_distance=_distance(given.get("max_distance")),
        keys=choice("keys", ("own", "donor")),
        auto_exact=_flag("auto_exact", given.get("auto_exact", True)),
        unmatched=choice("unmatched", unmatched),
        debias=_flag("debias", given.get("debias", is_learned)),
        rows=choice("rows", ("missing", "all")),
        applies=_applies(given.get("applies"), schema if source == "onto" else columns, schema),
        has_default_k="k" not in given,
        learner=_learner(given.get("learner"), is_learned=is_learned),
        designs=designs,
    )
    if any(options.weight in replicates_of(design) for design in designs):
        raise InputError(
            f"The survey weight {options.weight!r} is also among the design's `replicates`, which "
            "would shrink every standard error. List them without it, or narrow the pattern."
        )
    if selection:
        chosen, reasons = selection.choose({*columns, *on, *filter(None, options.roles)})
        strata = tuple(d.strata for d in designs if d.strata and d.strata in selection.offered)
        left_out = tuple(reasons.items())
        options = replace(options, on=(*on, *chosen), left_out=left_out, offered_strata=strata)
    limit = _limits.LEARNED_COVARIATES if is_learned else _limits.COVARIATES
    remedy = "Match on fewer columns" + ', or use scale="learned"' * (not is_learned)
    _limits.check_limit(len(options.on) + len(exact), limit, "covariates", f"{remedy}.")
    return options


def _learner(given: object, *, is_learned: bool) -> object:
    if given is None:
        return None
    is_estimator = all(hasattr(given, name) for name in ("fit", "predict", "get_params"))
    if isinstance(given, type) or not is_estimator or hasattr(given, "predict_proba"):
        raise InputError(
            "`learner` takes a scikit-learn regressor, such as HistGradientBoostingRegressor(), "
            f"in Python only, and not {given!r}. A regressor serves Boolean and text columns too."
        )
    if not is_learned:
        raise InputError('`learner` has no effect under this scale. Add scale="learned".')
    return given


def _applies(
    given: object, columns: Collection[str], schema: Collection[str]
) -> str | tuple[tuple[str, str], ...]:
    def condition(named: object) -> str:
        names = _column_names("applies", named, schema)
        if len(names) != 1:
            raise InputError(
                "`applies` takes one Boolean column, or a dictionary that gives one for each "
                f"missing column, not {named!r}."
            )
        return names[0]

    if not isinstance(given, Mapping):
        return () if given is None else condition(given)
    for name in given:
        if name not in columns:
            hint = suggest(str(name), columns)
            raise InputError(f"`applies`: {name!r} is not a missing column. {hint}")
    return tuple((name, condition(named)) for name, named in given.items())


def _column_names(option: str, given: object, schema: Collection[str]) -> tuple[str, ...]:
    if given is None:
        return ()
    if isinstance(given, Mapping):
        raise InputError(
            f"`{option}` takes a list of column names, not a dictionary. To make a covariate count "
            'for more, scale the columns yourself, and give scale="none".'
        )
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for name in names:
        if not isinstance(name, str):
            shown = "an array of values" if getattr(given, "shape", ()) else name
            raise InputError(
                f"`{option}` takes column names, as strings, not {shown}. To use an expression or "
                "an array, first add it to the table as a column."
            )
        if name not in schema:
            raise InputError(f"`{option}`: there is no column {name!r}. {suggest(name, schema)}")
    return tuple(dict.fromkeys(cast(list[str], names)))


def _choice(option: str, given: object, choices: tuple[str, ...]) -> Any:
    if not isinstance(given, str) or given not in choices:
        raise InputError(f"`{option}` cannot be {given!r}. {suggest(str(given), choices)}")
    return given


def _flag(option: str, given: object) -> bool:
    # An expression or an array cannot be compared. NumPy's booleans have an empty shape.
    is_scalar = isinstance(given, Real) or getattr(given, "shape", None) == ()
    if not is_scalar or given not in (True, False):
        raise InputError(f"`{option}` must be true or false, not {given!r}.")
    return bool(given)


def _neighbour_count(given: object) -> int:
    if isinstance(given, bool) or not isinstance(given, Integral) or int(given) < 1:
        raise InputError(f"`k` must be a whole number, 1 or more, not {given!r}.")
    _limits.check_limit(
        int(given), _limits.K, "donors for each recipient", "Lower `k`: a large one adds bias."
    )
    return int(given)


def _distance(given: object) -> float | None:
    if given is None:
        return None
    if isinstance(given, bool) or not isinstance(given, Real) or not float(given) >= 0:
        raise InputError(f"`max_distance` must be a number, 0 or more, not {given!r}.")
    return None if math.isinf(given) else float(given)
