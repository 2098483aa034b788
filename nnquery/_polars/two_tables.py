"""The two tables of `onto`, stacked as one source."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import polars as pl

from nnquery._errors import InputError
from nnquery._frames import Frame
from nnquery._planning.options import Options, read_onto_options
from nnquery._polars.compat import column
from nnquery._polars.selection import empty_columns, with_selection
from nnquery._polars.sources import Source, marker_name
from nnquery._polars.stacking import common_type, widened


@dataclass(frozen=True)
class TwoTables(Source):
    """The tables of `onto`, stacked. `frame` has the columns of `schema`, and then a marker.

    It is lazy even if both tables are eager, so that only the columns in use are ever stacked.

    Attributes:
        unsettled: unmatched columns of both tables, which are missing if the second has no value.
    """

    donors: Frame
    recipients: Frame
    unsettled: frozenset[str]

    @property
    def rows(self) -> int | None:
        if isinstance(self.donors, pl.DataFrame) and isinstance(self.recipients, pl.DataFrame):
            return self.donors.height + self.recipients.height
        return None

    def is_settled(self, columns: Collection[str]) -> bool:
        return self.unsettled.isdisjoint(columns)

    def settle(self, columns: Collection[str]) -> "TwoTables":
        names = sorted(self.unsettled.intersection(columns))
        empty = empty_columns(self.recipients, names)
        for name in set(names).difference(empty):
            _check_types(name, self.donors, self.recipients)
        options = self.options.with_empty_columns(empty)
        frame = _stack(self.donors, self.recipients, self.schema, options)
        return replace(self, frame=frame, options=options, unsettled=self.unsettled - {*names})

    def _as_whole(self, position: int, piece: Frame) -> Frame:
        return _conformed(piece, self.schema, self.options, is_recipient=position == 1)


def two_tables(donors: Frame, recipients: Frame, given: Mapping[str, object]) -> TwoTables:
    """The source of `onto`."""
    first, second = donors.collect_schema(), recipients.collect_schema()
    options = read_onto_options(with_selection(given, donors, recipients), first, second)
    used = [name for name in (*options.on, *options.exact, options.weight) if name is not None]
    used += (*options.applies_columns, *options.design_columns)
    shared = [name for name in first if name in second]
    for name in set(used).intersection(shared):
        _check_types(name, donors, recipients)
    unsettled = [name for name in shared if name not in used]
    is_eager = isinstance(recipients, pl.DataFrame)
    empty = empty_columns(recipients, unsettled) if is_eager else []
    options = options.with_empty_columns(empty)

    dtypes = {**first, **{name: second[name] for name in second if name not in first}}
    for name in shared:
        if name not in empty:
            dtypes[name] = common_type(first[name], second[name]) or first[name]
    schema = pl.Schema(dtypes)
    frame = _stack(donors, recipients, schema, options)
    still_open = frozenset(unsettled) - {*empty}
    tables = (donors, recipients)
    return TwoTables(frame, schema, options, *tables, still_open, origins=tables)


def _stack(donors: Frame, recipients: Frame, schema: pl.Schema, options: Options) -> pl.LazyFrame:
    first = _conformed(donors, schema, options, is_recipient=False)
    return pl.concat([first, _conformed(recipients, schema, options, is_recipient=True)])


def _conformed(
    frame: Frame, schema: pl.Schema, options: Options, *, is_recipient: bool
) -> pl.LazyFrame:
    own = frame.collect_schema()

    def values(name: str, dtype: pl.DataType) -> pl.Expr:
        is_used = name in own and not (is_recipient and name in options.columns)
        # A column whose types clash is an error if it is read, and until then is left out.
        if is_used and common_type(dtype, own[name]) is not None:
            return widened(column(name), own[name], dtype)
        is_one = name in (options.weight, *options.applies_columns)
        return pl.lit(1 if is_one else None).cast(dtype).alias(name)

    marker = pl.lit(is_recipient).alias(marker_name(schema))
    added = frame.lazy().with_columns(*(values(*item) for item in schema.items()), marker)
    return added.select(column(name) for name in (*schema, marker_name(schema)))


def _check_types(name: str, donors: Frame, recipients: Frame) -> None:
    first, second = donors.collect_schema()[name], recipients.collect_schema()[name]
    if common_type(first, second) is None:
        raise InputError(
            f"{name!r} is {first} in the donors' table and {second} in the recipients'. Cast it "
            "to one type in both."
        )
