"""All that leans on how Polars serialises expressions or prints plans, or that differs by version.

None of it is promised by Polars, so `self_check` tries each piece before the first query.
"""

import io
import itertools
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import polars as pl

from nnquery._errors import UnsupportedQueryError

Schema = Mapping[str, pl.DataType]

# `meta.is_row_separable` is absent before Polars 2, and misses what is nested before 2.2.
_ASKS_DIRECTLY = tuple(map(int, re.findall(r"\d+", pl.__version__)[:2])) >= (2, 2)


def operands(expr: pl.Expr) -> list[pl.Expr]:
    """An expression's operands. Those of a `when` are its value, its `otherwise` and its test."""
    return expr.meta.pop()[::-1]


def is_choice(expr: pl.Expr) -> bool:
    """Whether it is a `when`."""
    parts = operands(expr)
    return len(parts) == 3 and expr.meta.eq(pl.when(parts[2]).then(parts[0]).otherwise(parts[1]))


@lru_cache(maxsize=1024)
def column(name: str) -> pl.Expr:
    """A column by its exact name, which `pl.col` would take for a pattern if it were `^a$`."""
    return _from_json({"Column": name})


def with_operands(expr: pl.Expr, new: Sequence[pl.Expr]) -> pl.Expr:
    """The same operation on as many other operands.

    An operand's bytes are part of its parent's, and are swapped there. JSON would lose infinities.
    """
    if is_choice(expr):
        return pl.when(new[2]).then(new[0]).otherwise(new[1])
    swaps: dict[bytes, list[bytes]] = {}
    for before, after in zip(operands(expr), new, strict=True):
        swaps.setdefault(_serialise(before), []).append(_serialise(after))
    # Longest first, since one operand may also occur inside another.
    longest_first = sorted(swaps.items(), key=lambda swap: -len(swap[0]))
    for pieces in _swapped([(_serialise(expr), False)], longest_first):
        try:
            return pl.Expr.deserialize(io.BytesIO(b"".join(piece for piece, _ in pieces)))
        except pl.exceptions.ComputeError:
            continue
    raise UnsupportedQueryError(f"`{expr}` has to be rewritten, and Polars cannot copy it.")


def function(expr: pl.Expr) -> tuple[str, dict[str, Any]]:
    """The name and settings of a function that has some, such as `hist`. Else both are empty."""
    found = _to_json(expr)
    found = found.get("Function", {}).get("function") if isinstance(found, dict) else None
    name, settings = next(iter(found.items())) if isinstance(found, dict) else ("", None)
    return (name, settings) if isinstance(settings, dict) else ("", {})


class Binning(NamedTuple):
    """How a function such as `qcut` bins its operand.

    Attributes:
        upper_edge: the upper edge of each row's bin.
        is_on_floats: whether values are compared as floats, and NaN is in no bin.
    """

    upper_edge: pl.Expr
    is_right_closed: bool
    is_on_floats: bool


def binning(expr: pl.Expr) -> Binning | None:
    """For `qcut`, `bin_quantiles` and `bin_intervals`, whose edges depend on all the rows."""
    name, settings = function(expr) if re.search(r"\.(qcut|bin\w*)\(", str(expr)) else ("", {})
    if name == "QCut":
        edge = _with_settings(expr, include_breaks=True).struct.field("breakpoint")
        return Binning(edge, not settings["left_closed"], True)
    if name == "Bin" and "Ranks" not in settings["method"]:
        edge = _with_settings(expr, include_intervals=True).struct.field("right")
        return Binning(edge, next(iter(settings["method"].values()))["right_closed"], False)
    return None


def _with_settings(expr: pl.Expr, **settings: object) -> pl.Expr:
    def change(tree: Any) -> None:
        next(iter(tree["Function"]["function"].values())).update(settings)

    return _edited(expr, change, operands(expr))


def with_fixed_types(expr: pl.Expr, dtype: Callable[[pl.Expr], pl.DataType]) -> pl.Expr:
    """With each `pl.dtype_of` answered, since it names columns that `root_names` leaves out."""
    tag = b"OfExpr"
    try:
        raw = expr.meta.serialize()
    except pl.exceptions.ComputeError:  # It holds a Python function that cannot be copied.
        return expr
    if tag not in raw:
        return expr
    for inner in map(_from_json, _found(_to_json(expr), tag.decode())):
        raw = raw.replace(tag + _serialise(inner), tag + _serialise(pl.lit(None, dtype(inner))))
    return pl.Expr.deserialize(io.BytesIO(raw))


def is_row_wise(expr: pl.Expr, schema: Schema) -> bool:
    """Whether each row's value depends on that row alone."""
    # Asked directly, Polars takes any Series for a column, also one that is a list of levels.
    if _ASKS_DIRECTLY and "Series" not in str(expr):
        # `filter` and `drop_nulls` are separable too, but change the length.
        separable = expr.meta.is_row_separable(schema=schema)
        return separable and expr.meta.is_length_preserving(schema=schema)
    # The optimiser moves a filter ahead of an expression only if that is row-wise.
    probe, value = unused("probe", schema), unused("value", schema)
    frame = pl.LazyFrame(schema={**schema, probe: pl.Boolean})
    plan = frame.with_columns(expr.alias(value)).filter(probe).explain()
    return not plan.lstrip().startswith("FILTER")


def is_scalar(expr: pl.Expr, schema: Schema) -> bool:
    """Whether it has one value for all the rows."""
    if _ASKS_DIRECTLY:
        return expr.meta.is_scalar(schema=schema)
    # Of anything else, a group gives a list.
    key, value = unused("key", schema), expr.alias("value")
    frame = pl.LazyFrame(schema={**schema, key: pl.Boolean})
    grouped = frame.group_by(key).agg(value).collect_schema()["value"]
    return grouped != pl.List(frame.select(value).collect_schema()["value"])


def expand(expr: pl.Expr, select: Callable[[pl.Expr], list[str]]) -> list[pl.Expr]:
    """One expression for each output, with no selector left in it.

    Args:
        select: the names of the columns that an expression gives.
    """
    if not expr.meta.has_multiple_outputs():  # This is true of any selector.
        return [expr]
    if not hasattr(expr, "pipe_with_dtype"):
        return _expand(expr, select)
    expanded: list[pl.Expr] = []

    def note(each: pl.Expr, _: pl.DataType) -> pl.Expr:
        expanded.append(each)
        return each

    select(expr.pipe_with_dtype(note))
    return expanded


def bin_number(values: pl.Expr, breaks: pl.Series, *, right_closed: bool) -> pl.Expr:
    """How many of some ascending breaks lie below each value. Before Polars 2, these are floats."""
    if hasattr(values, "bin_intervals"):
        return values.bin_intervals(breaks, labels=False, right_closed=right_closed)
    labels = [str(number) for number in range(len(breaks) + 1)]
    bins = values.cut(breaks.to_list(), labels=labels, left_closed=not right_closed)
    return bins.to_physical().cast(pl.UInt32)


def _expand(expr: pl.Expr, select: Callable[[pl.Expr], list[str]]) -> list[pl.Expr]:
    """`expand`, for a Polars that does not show what it expands an expression to."""
    if not expr.meta.has_multiple_outputs():
        return [expr]
    if not (old := operands(expr)):
        return [column(name) for name in select(expr)]
    if len(old) == 1 and expr.meta.undo_aliases().meta.eq(old[0].meta.undo_aliases()):
        inner = _expand(old[0], select)
        return [each.alias(name) for each, name in zip(inner, select(expr), strict=True)]
    if str(expr).endswith(".struct.field()") and len(structs := _expand(old[0], select)) == 1:
        return [structs[0].struct.field(name) for name in select(expr)]
    choices = [_expand(each, select) for each in old]
    if all(len(each) == 1 for each in choices):
        return [with_operands(expr, [each[0] for each in choices])]
    try:
        takes_them_all = len(select(expr)) == 1
    except pl.exceptions.DuplicateError:
        takes_them_all = False
    if takes_them_all:
        return [_with_inputs(expr, choices)]
    width = next(len(each) for each in choices if len(each) != 1)
    rows = zip(*(each * width if len(each) == 1 else each for each in choices), strict=True)
    return [with_operands(expr, row) for row in rows]


def _with_inputs(expr: pl.Expr, choices: Sequence[Sequence[pl.Expr]]) -> pl.Expr:
    """A function such as `sum_horizontal`, with several operands in the place of each."""
    numbers = itertools.count()
    places = [[{"Column": str(next(numbers))} for _ in each] for each in choices]

    def spread(tree: Any) -> Any:
        if isinstance(tree, dict):
            if set(tree) == {"Column"}:
                return places[int(tree["Column"])][0]
            return {key: spread(value) for key, value in tree.items()}
        if isinstance(tree, list):
            return [
                new
                for item in tree
                for new in (places[int(item["Column"])] if _is_column(item) else [spread(item)])
            ]
        return tree

    return _edited(expr, lambda tree: tree.update(spread(tree)), [*itertools.chain(*choices)])


def _is_column(tree: Any) -> bool:
    return isinstance(tree, dict) and set(tree) == {"Column"}


def _edited(expr: pl.Expr, edit: Callable[[Any], None], new: Sequence[pl.Expr]) -> pl.Expr:
    """Edit the JSON of an operation on columns named "0", "1" and so on, which become `new`."""
    tree = _to_json(with_operands(expr, [column(str(i)) for i in range(len(operands(expr)))]))
    edit(tree)
    edited = _from_json(tree)
    return with_operands(edited, [new[int(each.meta.output_name())] for each in operands(edited)])


def _swapped(
    pieces: list[tuple[bytes, bool]], swaps: Sequence[tuple[bytes, Sequence[bytes]]]
) -> Iterator[list[tuple[bytes, bool]]]:
    """Each way to make the swaps in turn, never inside what an earlier one put in.

    There are several only if an operand's bytes occur by chance: `pl.len()` is the text "Len".
    """
    if not swaps:
        yield pieces
        return
    (old, replacements), *later = swaps
    split: list[tuple[bytes, bool]] = []
    for piece, is_final in pieces:
        first, *rest = [piece] if is_final else piece.split(old)
        split += [(first, is_final), *((part, False) for after in rest for part in (old, after))]
    places = [place for place, piece in enumerate(split) if piece == (old, False)]
    for chosen in itertools.combinations(places, len(replacements)):
        new = dict(zip(chosen, replacements, strict=True))
        yield from _swapped([(new[i], True) if i in new else p for i, p in enumerate(split)], later)


def _found(tree: Any, key: str) -> Iterator[Any]:
    """The outermost values under a key, at any depth."""
    if isinstance(tree, dict) and key in tree:
        yield tree[key]
    elif isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from _found(branch, key)


def unused(name: str, schema: Collection[str]) -> str:
    """A name like this one, which no column has."""
    return unused(name + "_", schema) if name in schema else name


def _serialise(expr: pl.Expr) -> bytes:
    try:
        return expr.meta.serialize()
    except pl.exceptions.ComputeError as error:
        raise UnsupportedQueryError(
            f"`{expr}` has to be rewritten, and Polars cannot copy a Python function in it "
            f"({error}). Apply the function to the table before the query, or to the result "
            "after it."
        ) from error


def _to_json(expr: pl.Expr) -> Any:
    _serialise(expr)  # For its error.
    return json.loads(expr.meta.serialize(format="json"))


def _from_json(tree: Any) -> pl.Expr:
    return pl.Expr.deserialize(io.StringIO(json.dumps(tree)), format="json")
