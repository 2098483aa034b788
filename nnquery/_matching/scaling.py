"""The metrics of a table, with the further passes that medians and covariances need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from nnquery import _limits
from nnquery._arrays import Floats
from nnquery._findings import Finding
from nnquery._matching.axes import Axes, LevelAxis, NumberAxis, level_axes, number_axes
from nnquery._matching.columns import check_measurable
from nnquery._matching.gaps import GappedMetric
from nnquery._matching.learned.fitting import Learning
from nnquery._matching.medians import median_of
from nnquery._matching.metric import (
    FEWER_LEVELS,
    MANY_LEVELS,
    MahalanobisMetric,
    Metric,
    ScaledMetric,
)
from nnquery._matching.profiles import (
    LevelProfile,
    NumberProfile,
    Profile,
    profile_of,
    profile_of_counts,
)
from nnquery._planning.options import Options, Scale
from nnquery._planning.plan import scan_name
from nnquery._remembering import Remembering
from nnquery._search.batches import for_each
from nnquery._table.batches import Batch, Batches, add_each, keep_rows, weights_of
from nnquery._table.columns import is_absent
from nnquery._table.contents import Contents, Role, findings_of
from nnquery._table.counting import counted_values

_MATRIX_VALUES = 2_000_000
_ROWS_FOR_THREADS = 100_000


@dataclass(frozen=True)
class TableProfile:
    """The profile of each covariate, and what it and each missing column hold."""

    profiles: dict[str, Profile]
    contents: dict[str, Contents]

    @classmethod
    def of(
        cls, options: Options, missing: Sequence[str], rows: pl.DataFrame, threads: int = 1
    ) -> "TableProfile":
        """Describe one batch."""
        weights = _scaling_weights(options, rows)
        # The scale of a lone covariate changes no match.
        is_alone = len(options.on) == 1 == len(options.columns) and options.max_distance is None
        role: Role = "unscaled" if options.scale in ("none", "learned") or is_alone else "scaled"
        for name in options.on:
            check_measurable(name, rows[scan_name(name)].dtype)
        names = list(dict.fromkeys([*missing, *options.on]))
        profiles: dict[str, Profile] = {}
        contents: dict[str, Contents] = {}

        def describe(position: int) -> None:
            name = names[position]
            column = rows[scan_name(name)]
            counted = counted_values(column)
            if name not in options.on:
                contents[name] = Contents.of(column, "missing", counted)
                return
            if counted and weights is None:
                profiles[name] = profile_of_counts(*counted, len(column))
            else:
                profiles[name] = profile = profile_of(name, column, weights)
                if isinstance(profile, LevelProfile):
                    counted = profile.values, profile.rows
            contents[name] = Contents.of(column, role, counted)

        for_each(describe, len(names), threads if rows.height > _ROWS_FOR_THREADS else 1)
        return cls({n: profiles[n] for n in options.on}, {n: contents[n] for n in names})

    def __add__(self, other: "TableProfile") -> "TableProfile":
        return TableProfile(
            {name: ours + other.profiles[name] for name, ours in self.profiles.items()},  # type: ignore[operator]
            {name: ours + other.contents[name] for name, ours in self.contents.items()},
        )

    def checked(self) -> list[Finding]:
        """What is suspect in the whole table. What could give no trusted answer is an error."""
        findings = findings_of(self.contents)
        for name, profile in self.profiles.items():
            if isinstance(profile, NumberProfile):
                profile.check(name)
        return findings


class Scaling(Remembering):
    """The metrics of one table: one for each set of missing columns that recipients have."""

    def __init__(self, options: Options, batches: Batches, profile: TableProfile) -> None:
        super().__init__()
        self.options, self._batches, self._profiles = options, batches, dict(profile.profiles)
        self._medians: dict[str, float | None] = {}
        self.learning = Learning(options, batches, profile.profiles)

    def over(self, on: tuple[str, ...], scale: Scale) -> "Scaling":
        """The same table's scaling, for other covariates."""
        if (on, scale) == (self.options.on, self.options.scale):
            return self

        def build() -> Scaling:
            options = replace(self.options, on=on, scale=scale)
            other = Scaling(options, self._batches, TableProfile(self._profiles, {}))
            other._medians = self._medians
            return other

        return self.remember((Scaling, on, scale), build)

    def metric(self, known: tuple[str, ...]) -> Metric:
        """The distance over `on`, and over the missing columns that are `known`."""

        def build() -> Metric:
            axes, scale = self.axes(known), self.options.scale
            if scale == "mahalanobis":
                return MahalanobisMetric(axes, self.covariance(axes, known))
            return ScaledMetric(axes, standardise=scale == "standard")

        return self.remember((Metric, known), build)

    def gapped_metric(self, columns: tuple[str, ...]) -> Metric | None:
        """One distance for recipients that have any of some missing columns, if one can serve."""
        levels = [p for name in columns if isinstance(p := self.profile(name), LevelProfile)]
        scale = self.options.scale
        if scale == "mahalanobis" or any(len(p.values) > MANY_LEVELS for p in levels):
            return None
        return self.remember(
            (GappedMetric, columns),
            lambda: GappedMetric(self.axes(columns), standardise=scale == "standard"),
        )

    def axes(self, known: tuple[str, ...]) -> Axes:
        """Those of `on`, and of the missing columns that are `known`. A constant has none."""
        numbers: list[NumberAxis] = []
        levels: list[LevelAxis] = []
        for name in (*self.options.on, *known):
            profile, column = self.profile(name), scan_name(name)
            if isinstance(profile, LevelProfile):
                levels += level_axes(
                    name, column, profile.without_null() if name in known else profile
                )
            else:
                median = None if name in known or not profile.gaps else self.median(name, profile)
                numbers += number_axes(name, column, profile, median)
        return Axes(tuple(numbers), tuple(levels))

    def profile(self, name: str) -> Profile:
        """That of a covariate, or of a missing column."""
        if name not in self._profiles:
            task = partial(_profile_batch, self.options, name)
            profile = self._batches.total(task, label="scaling")
            if isinstance(profile, NumberProfile):
                profile.check(name)
            self._profiles[name] = profile
        return self._profiles[name]

    def median(self, name: str, profile: NumberProfile) -> float | None:
        """A column's exact median, from its origin."""
        if name in self._medians or not profile.rows:
            return self._medians.get(name)
        self._medians[name] = median = median_of(self._batches, name, profile)
        return median

    def covariance(self, axes: Axes, known: tuple[str, ...]) -> Floats:
        """That of `axes.standardised`, over the rows that have the `known` columns."""
        _limits.check_limit(
            axes.width,
            _limits.MAHALANOBIS_COORDINATES,
            'numbers and levels for scale="mahalanobis"',
            FEWER_LEVELS,
        )
        task = partial(_cross_products, self.options, axes, known)
        rows, products = self._batches.total(task, add_each, "scaling")
        moments = products / (products[0, 0] or 1)
        covariance: Floats = moments[1:, 1:] - np.outer(moments[0, 1:], moments[0, 1:])
        # A column that is constant over these rows has only rounding for a variance.
        varies = np.diag(covariance) > 1e-13 * np.diag(moments)[1:]
        return np.asarray(covariance * np.outer(varies, varies) * (rows / max(rows - 1, 1)))


def _scaling_weights(options: Options, frame: pl.DataFrame) -> Floats | None:
    """The weights for scaling. Those of just one of `onto`'s tables have no unit in the other."""
    is_one_sided = options.weight in (*options.recipient_only, *options.columns)
    return None if is_one_sided else weights_of(options, frame)


def _profile_batch(options: Options, name: str, batch: Batch) -> Profile:
    return profile_of(name, batch.asked[scan_name(name)], _scaling_weights(options, batch.asked))


def _cross_products(
    options: Options, axes: Axes, known: tuple[str, ...], batch: Batch
) -> tuple[int, Floats]:
    """Weighted products of 1 and the standardised columns, over the rows that have `known`."""
    frame = batch.asked
    for name in known:
        frame = keep_rows(frame, ~is_absent(frame[scan_name(name)]))
    products = np.zeros((axes.width + 1, axes.width + 1))
    for piece in frame.iter_slices(_MATRIX_VALUES // (axes.width + 1)):
        matrix = np.column_stack([np.ones(piece.height), axes.standardised(axes.encode(piece))])
        weights = _scaling_weights(options, piece)
        products += matrix.T @ (matrix if weights is None else matrix * weights[:, None])
    return frame.height, products
