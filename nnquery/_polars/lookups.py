"""Values that are known beforehand, as row-wise expressions."""

from collections.abc import Sequence

import polars as pl


def literal(value: pl.Series) -> pl.Expr:
    """The one value of a series, exactly and in its type."""
    # Python's own types would cut nanoseconds off.
    for values in (value, value.to_physical()):
        expr = pl.lit(values.to_list()[0], values.dtype)
        expr = expr if values is value else expr.cast(value.dtype)
        if pl.select(expr).to_series().equals(value, check_dtypes=True):
            return expr
    return pl.lit(value).first()


def lookup(keys: Sequence[pl.Expr], known: pl.DataFrame, values: pl.Series) -> pl.Expr:
    """The value beside the row of `known` that equals the keys, or null. A null equals a null.

    Args:
        known: distinct rows, with a column for each key in that key's type.
        values: one for each of them. Messages show the lookup by its name.
    """
    if not keys:
        return literal(values if len(values) else values.extend_constant(None, 1))
    if len(keys) == 1:
        key, old = keys[0], known.to_series().alias("")
    else:
        names = [str(position) for position in range(len(keys))]
        key = pl.struct(each.alias(name) for each, name in zip(keys, names, strict=True))
        old = pl.DataFrame(dict(zip(names, known, strict=True))).to_struct()
    levels, new = pl.lit(old).implode(), pl.lit(values).implode()
    return key.replace_strict(levels, new, default=None, return_dtype=values.dtype)
