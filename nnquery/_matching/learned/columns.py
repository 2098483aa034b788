"""A frame's columns as the models read them, and a sample of the recipients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import blake2b
from itertools import chain
from typing import cast

import numpy as np
import polars as pl

from nnquery._arrays import Floats, Ints
from nnquery._distinct import factorize
from nnquery._frames import is_text
from nnquery._learning.grids import NULL, Column
from nnquery._learning.sampling import Hashes, draw_counted, hash_rows, lowest_distinct
from nnquery._matching.columns import SECONDS_A_DAY, is_whole, tick_size, ticks
from nnquery._matching.learned.features import Bands, Deviation, Feature, LevelBands, MapCell
from nnquery._matching.learned.features.deviations import KeyTotals
from nnquery._matching.learned.features.time_parts import Instants
from nnquery._planning.plan import Marker, scan_name
from nnquery._table.batches import Batch, Batches, keep_rows
from nnquery._table.columns import is_true
from nnquery._table.patterns import Patterns

_IS_SECOND = Marker.IS_RECIPIENT.value
_UTC = r"(?:Z| ?UTC| ?\+00(?::?00)?)$"


@dataclass(frozen=True)
class Reader:
    """Reads a column as the same numbers, whatever its type in this table or engine.

    Attributes:
        dates: the text columns in which the donors have only ISO dates or times, to read as such.
        instants: those, and the columns whose type is a date, or a date with a time.
        features: further covariates that it computes, by name.
        weight_units: what a survey weight is divided by, so that its own unit changes nothing.
        time_scales: the origin and unit of some times, in seconds.
        origins: what is first taken from whole numbers and times that a float would blur.
        saw_both_tables: whether it was made for `onto`. If not, a second table's rows are new.
    """

    dates: frozenset[str] = frozenset()
    instants: Instants = field(default_factory=dict)
    features: Mapping[str, Feature] = field(default_factory=dict)
    weight_units: Mapping[str, float] = field(default_factory=dict)
    time_scales: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    origins: Mapping[str, int] = field(default_factory=dict)
    saw_both_tables: bool = False

    @classmethod
    def of(cls, donors: pl.DataFrame, names: Sequence[str]) -> "Reader":
        """The reader of some columns."""

        def has_dates(series: pl.Series) -> bool:
            present = series.drop_nulls()
            parts = (present.head(1), present)
            return bool(len(present)) and not any(_dates(part).has_nulls() for part in parts)

        columns = {name: donors[scan_name(name)] for name in names}
        dates = frozenset(n for n, s in columns.items() if is_text(s.dtype) and has_dates(s))
        instants = {
            name: getattr(series.dtype, "time_zone", None)
            for name, series in columns.items()
            if name in dates or series.dtype in (pl.Date, pl.Datetime)
        }
        return cls(dates, instants, origins=_origins(columns))

    def with_standard_times(self, donors: pl.DataFrame, names: Sequence[str]) -> "Reader":
        """For a user's own model: in any fixed unit, some span of time is too large or small."""
        scales = {}
        for name in (
            n for n in names if n in self.dates or donors[scan_name(n)].dtype.is_temporal()
        ):
            # Sorted, so that the order of the rows does not change the rounding.
            times = np.sort(self.read(donors, name))
            if len(times := times[~np.isnan(times)]):
                scales[name] = float(times.mean()), float(times.std()) or 1.0
        return replace(self, time_scales=scales)

    def sources(self, *names: str) -> tuple[str, ...]:
        """The table's columns that some covariates come from."""
        each = (self.features[name].columns if name in self.features else [name] for name in names)
        return tuple(dict.fromkeys(chain.from_iterable(each)))

    def shown(self, *names: str) -> tuple[str, ...]:
        """How messages name some covariates. Nobody can act on cuts or means that are not shown."""
        hidden = Bands | Deviation | LevelBands | MapCell
        is_hidden = any(isinstance(self.features.get(name), hidden) for name in names)
        return self.sources(*names) if is_hidden else names

    def read(self, frame: pl.DataFrame, name: str) -> Column:
        """Codes of levels, or numbers with NaN in their gaps. Times are in seconds."""
        if feature := self.features.get(name):
            columns = [self.read(frame, each) for each in feature.columns]
            if isinstance(feature, Deviation) and _IS_SECOND in frame and not self.saw_both_tables:
                return feature.read(*columns, is_new=is_true(frame[_IS_SECOND]))
            return feature.read(*columns)
        series = frame[scan_name(name)]
        if name in self.dates:
            series = _dates(series)
        elif is_text(series.dtype):
            levels, position = factorize(series)
            codes = np.array([level_code(level) for level in levels.to_list()], dtype=np.int64)
            return codes[position]
        if series.dtype.is_temporal() or isinstance(series.dtype, pl.Extension):
            unit = SECONDS_A_DAY if series.dtype == pl.Date else tick_size(series.dtype)
            # Dividing by a whole number gives one instant the same float in every unit.
            stored = self._from_origin(ticks(series), name)
            seconds = stored * unit if unit >= 1 else stored / round(1 / unit)
            origin, span = self.time_scales.get(name, (0.0, 1.0))
            return np.asarray((seconds - origin) / span)
        values = self._from_origin(series, name)
        if name in self.weight_units:
            # Single precision hides the rounding of the division.
            return (values / self.weight_units[name]).astype(np.float32).astype(np.float64)
        # Only a missing column can be infinite here. Its models then do without that row.
        return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values

    def _from_origin(self, series: pl.Series, name: str) -> Floats:
        if name in self.origins:
            series = series.cast(pl.Int128) - pl.Series([self.origins[name]], dtype=pl.Int128)
        return series.cast(pl.Float64).to_numpy()


def with_table_means(feature: Feature, reader: Reader, batches: Batches) -> Feature:
    """A deviation from the means of all the table's rows; any other feature as it is."""
    if not isinstance(feature, Deviation):
        return feature
    task = partial(_key_totals, feature, reader)
    return feature._replace(known=batches.total(task, label="averaging"))


def _key_totals(deviation: Deviation, reader: Reader, batch: Batch) -> KeyTotals:
    return deviation.totals(*(reader.read(batch.frame, name) for name in deviation.columns))


def _origins(columns: Mapping[str, pl.Series]) -> dict[str, int]:
    """Columns of like values share one, so that those which are equal are read as equal."""
    origins, shared = {}, 0
    for least, name in sorted((_far_origin(series), name) for name, series in columns.items()):
        if least:
            origins[name] = shared = shared if _is_tiny(abs(least - shared), least) else least
    return origins


def _is_tiny(span: int, least: int) -> bool:
    return span < abs(least) >> 36


def _far_origin(series: pl.Series) -> int:
    """The least of some whole numbers or times, if their span is a tiny part of it; or else 0."""
    stored = ticks(series) if is_whole(series.dtype) or series.dtype.is_temporal() else series
    if not stored.dtype.is_integer() or stored.null_count() == len(stored):
        return 0
    least, most = cast(int, stored.min()), cast(int, stored.max())
    return least if most > least and _is_tiny(most - least, least) else 0


def level_code(level: str | None) -> int:
    """A level's code, which is the same in every batch, table, process and version."""
    if level is None:
        return NULL
    return int.from_bytes(blake2b(level.encode(), digest_size=8).digest(), signed=True)


def _dates(series: pl.Series) -> pl.Series:
    """ISO dates, or times in UTC or in no zone. Any other text is null."""
    text = series.cast(pl.String)
    dates = text.str.to_date("%Y-%m-%d", strict=False)
    if dates.null_count() == text.null_count():
        return dates
    plain = text.str.replace(_UTC, "").str.replace(" ", "T", literal=True)
    plain = plain.str.replace(r"T\d\d:\d\d$", "${0}:00")
    times = plain.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False)
    return times.fill_null(dates.cast(times.dtype))


@dataclass(frozen=True)
class RecipientSample:
    """The distinct recipients of lowest hash, with how often each occurs, out of a `total`."""

    hashes: Hashes
    counts: Ints
    columns: Sequence[Column]
    most: int
    total: int

    @classmethod
    def of(
        cls, reader: Reader, names: Sequence[str], lacked: Sequence[str], most: int, batch: Batch
    ) -> "RecipientSample":
        """Those of one batch that lack any of some columns, before any filter of the query."""
        plan, patterns = batch.plan, Patterns(batch.plan)
        # A kept match may be asked for a column that none of its own rows lacked.
        listed = [name for name in lacked if name in plan.missing_columns]
        chosen = patterns.is_recipient(batch.pattern) & ~patterns.is_complete(batch.pattern, listed)
        rows = keep_rows(batch.frame, chosen)
        columns = [reader.read(rows, name) for name in names]
        ones = np.ones(rows.height, dtype=np.int64)
        return cls(hash_rows(columns, rows.height), ones, columns, most, rows.height)._lowest()

    def __add__(self, other: "RecipientSample") -> "RecipientSample":
        return RecipientSample(
            np.concatenate([self.hashes, other.hashes]),
            np.concatenate([self.counts, other.counts]),
            [
                cast(Column, np.concatenate(pair))
                for pair in zip(self.columns, other.columns, strict=True)
            ],
            self.most,
            self.total + other.total,
        )._lowest()

    def drawn(self) -> list[Column]:
        """The columns of the sample, in which a row comes up as often as it should."""
        rows = draw_counted(self.hashes, self.counts, self.most)
        return [column[rows] for column in self.columns]

    def _lowest(self) -> "RecipientSample":
        rows, counts = lowest_distinct(self.hashes, self.counts, self.most)
        columns = [column[rows] for column in self.columns]
        return RecipientSample(self.hashes[rows], counts, columns, self.most, self.total)
