"""How a survey's sample was drawn."""

import re
import sys
from collections.abc import Collection, Iterable, KeysView, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass, fields, replace
from numbers import Real
from typing import Any, Literal, get_args

from nnquery._errors import InputError, listing, suggest

Lonely = Literal["raise", "adjust", "average", "certainty"]
Method = Literal["jk1", "jkn", "brr", "fay", "bootstrap", "successive_difference"]
COLUMN_FIELDS = ("psu", "strata", "fpc", "replicates")
_RANGES = {
    "rho": "a number from 0 to 2, other than 1",
    "scale": "a number above 0",
    "rscales": "numbers, 0 or more",
}


@dataclass(frozen=True)
class Design:
    """A survey's clusters and strata, or its replicate weights. It changes only the intervals.

    Give it as `design=`, beside the `weight`. The fields mean what they do in R's `survey`.

    Attributes:
        psu: the column of first-stage clusters, whose ids may repeat between strata. It also serves
            for any rows that are not independent, such as a customer's orders.
        strata: the column of design strata. To keep donors within one, use `exact`.
        fpc: a column with the stratum's number of clusters in the population, or with its
            sampling fraction.
        lonely: for a stratum with one cluster. `"raise"` is an error, `"adjust"` measures the
            cluster from 0, `"average"` gives it the other strata's mean variance, and
            `"certainty"` takes it to be the stratum's only one.
        replicates: columns of full replicate weights: a list, a selector, or a regular expression
            that starts with `^` and ends with `$`. Give `psu` too, if the table has it.
        method: how they were made: `"jk1"`, `"jkn"`, `"brr"`, `"fay"`, `"bootstrap"` or
            `"successive_difference"`.
        rho: Fay's coefficient.
        scale: the multiplier of the replicates' squared deviations, if it is not the method's own.
        rscales: a further multiplier for each replicate. `"jkn"` needs them.
        mse: measure the replicates from the estimate, not from their mean.

    Examples:
        >>> Design(psu="school", strata="district")
        Design(psu='school', strata='district')
    """

    _: KW_ONLY
    psu: str | None = None
    strata: str | None = None
    fpc: str | None = None
    lonely: Lonely = "raise"
    replicates: Sequence[str] | str | Any = ()
    method: Method | None = None
    rho: float | None = None
    scale: float | None = None
    rscales: Sequence[float] | float | None = None
    mse: bool = False

    def __post_init__(self) -> None:
        is_unordered = isinstance(self.replicates, Set) and not isinstance(
            self.replicates, KeysView
        )
        if is_unordered and isinstance(self.rscales, Iterable):
            raise InputError("A set has no order to pair with `rscales`. List the `replicates`.")
        for name in ("replicates", "rscales"):
            if isinstance(given := getattr(self, name), Iterable) and not isinstance(given, str):
                object.__setattr__(self, name, tuple(given))
        if not isinstance(self.replicates, tuple | str) and not has_selector(self):
            raise InputError(f"A design's `replicates` are columns, not {self.replicates!r}.")
        for name in replicates_of(self):
            if not isinstance(name, str):
                raise InputError(
                    f"A list of `replicates` holds names, not {name!r}. Give a selector by itself."
                )
        for name in ("psu", "strata", "fpc"):
            if not isinstance(getattr(self, name), str | None):
                raise InputError(
                    f"A design's `{name}` takes one column's name, not {getattr(self, name)!r}. "
                    "Only the first stage is needed. To cross several, join them into one."
                )
        _require_choice("lonely", self.lonely, get_args(Lonely))
        if not isinstance(self.mse, bool):
            raise InputError(f"A design's `mse` must be true or false, not {self.mse!r}.")
        _check_replication(self)

    def __repr__(self) -> str:
        return f"Design({', '.join(f'{name}={value!r}' for name, value in _given(self).items())})"


def has_selector(design: Design) -> bool:
    """Whether its replicates are a Polars expression, which that front end turns into names."""
    return hasattr(type(design.replicates), "meta")


def _given(design: Design) -> dict[str, Any]:
    values = ((each, getattr(design, each.name)) for each in fields(design))
    return {f.name: v for f, v in values if type(v) is not type(f.default) or v != f.default}


def _require_choice(name: str, given: object, choices: Sequence[str]) -> None:
    if not isinstance(given, str) or given not in choices:
        raise InputError(f"A design's `{name}` cannot be {given!r}. {suggest(str(given), choices)}")


def _check_replication(design: Design) -> None:
    given = _given(design)
    if "replicates" not in given:
        for name in sorted({"method", "rho", "scale", "rscales", "mse"}.intersection(given)):
            raise InputError(f"A design's `{name}` is about replicate weights. Give `replicates`.")
        return
    if design.method is None:
        methods = listing(map(repr, get_args(Method)), 6)
        raise InputError(f"A design with `replicates` needs their `method`: {methods}.")
    _require_choice("method", design.method, get_args(Method))
    if design.fpc is not None:
        raise InputError(
            "With `replicates`, a design takes no `fpc`. Put it in `scale` or `rscales`."
        )
    if (design.method == "fay") != (design.rho is not None):
        raise InputError(
            'A design takes `rho` with the method "fay", which needs it, and no other.'
        )
    if design.method == "jkn" and design.rscales is None:
        raise InputError(
            'The method "jkn" needs `rscales`: for each replicate, (n - 1) / n, where n is the '
            "number of clusters in the stratum from which it drops one."
        )
    rscales = design.rscales if isinstance(design.rscales, tuple) else (design.rscales,)
    for name, values in (("rho", [design.rho]), ("scale", [design.scale]), ("rscales", rscales)):
        for value in values if name in given else ():
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            is_idle = is_number and (name, value) in (("rho", 1), ("scale", 0))
            # Fay's factors are `rho` and `2 - rho`, and neither may be negative.
            most = 2 if name == "rho" else sys.float_info.max
            if value is None or not is_number or is_idle or not 0 <= value <= most:
                raise InputError(f"A design's `{name}` must be {_RANGES[name]}, not {value!r}.")


def read_design(option: str, given: object, schema: Collection[str], table: str) -> Design | None:
    """Check a design against a table's columns, and list its replicates. SQL gives a dictionary."""
    if given is None:
        return None
    if isinstance(given, Mapping):
        known = [each.name for each in fields(Design)]
        for name in set(given).difference(known):
            raise InputError(f"`{option}` has no field {name!r}. {suggest(str(name), known)}")
        given = Design(**{name: value for name, value in given.items() if value is not None})
    if not isinstance(given, Design):
        raise InputError(
            f"`{option}` takes a design, not {given!r}: nnquery.Design(psu='school'), or in SQL "
            "{psu: 'school'}."
        )
    design = replace(given, replicates=names) if (names := _listed(given, schema)) else given
    for name in columns_of(design):
        if name not in schema:
            hint = suggest(name, schema)
            raise InputError(f"`{option}`: there is no column {name!r} in {table}. {hint}")
    count = len(replicates_of(design))
    if design.method and (count < 2 or len(set(replicates_of(design))) < count):
        raise InputError(
            f"`{option}`: `replicates` must name two or more different columns of {table}, and "
            f"{given.replicates!r} does not. Give a list, or a pattern such as '^repwt[0-9]+$'."
        )
    if isinstance(design.rscales, tuple) and len(design.rscales) not in (1, count):
        raise InputError(
            f"`{option}` has {count} replicates and {len(design.rscales)} `rscales`. Give one for "
            "each replicate."
        )
    return design


def _listed(design: Design, schema: Collection[str]) -> tuple[str, ...]:
    if isinstance(design.replicates, str):
        return _matching(design.replicates, schema)
    # A pattern that matches nothing stays, to be reported as a column that is not there.
    return tuple(n for each in replicates_of(design) for n in _matching(each, schema) or [each])


def _matching(named: str, schema: Collection[str]) -> tuple[str, ...]:
    if named in schema or not (named.startswith("^") and named.endswith("$")):
        return (named,)
    try:
        return tuple(name for name in schema if re.search(named, name))
    except re.error as error:
        raise InputError(f"`replicates`: {named!r} is no regular expression: {error}.") from None


def replicates_of(design: Design) -> tuple[str, ...]:
    """The replicates of a design that has been read."""
    return design.replicates if isinstance(design.replicates, tuple) else ()


def columns_of(design: Design) -> tuple[str, ...]:
    """All the columns of a design that has been read."""
    named = (design.psu, design.strata, design.fpc, *replicates_of(design))
    return tuple(name for name in named if name is not None)


def multipliers(design: Design) -> list[float]:
    """For each replicate, what its squared deviation counts for in the variance."""
    count, rscales = len(replicates_of(design)), design.rscales
    own_scales = {
        "jk1": (count - 1) / count,
        "jkn": 1,
        "brr": 1 / count,
        "fay": 1 / (count * (1 - (design.rho or 0)) ** 2),
        "bootstrap": 1 / (count - 1),
        "successive_difference": 4 / count,
    }
    each: Any = rscales if isinstance(rscales, tuple) else (1 if rscales is None else rscales,)
    scale = design.scale or own_scales[str(design.method)]
    return [float(scale * rscale) for rscale in each * (count // len(each))]


def describe_design(design: Design) -> str:
    """A design that has been read, in a line."""
    shown = {name: value for name, value in _given(design).items() if name != "rscales"}
    if "replicates" in shown:
        shown["replicates"] = len(replicates_of(design))
    return ", ".join(f"{name}={value}" for name, value in shown.items()) or "independent rows"
