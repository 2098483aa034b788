"""The feature maps f of the model log r(z) = theta @ f(z) - c."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.introspect import opt_func_info
from numpy.typing import ArrayLike

from nnquery._arrays import Floats
from nnquery._errors import InputError
from nnquery.density_ratio._blocks import Part, map_blocks
from nnquery.density_ratio._input import blaming
from nnquery.density_ratio._missingness import Sample
from nnquery.density_ratio._objective import Features

# In widths. Kernels are held at their value here, 5e-32: subnormal numbers would be slow.
_REMOTE = 12.0
# In widths from the middle. Further out, too many digits of a single-precision exponent cancel.
_SINGLE_PRECISION_REACH = 10.0
# So many kernels are taken at a time, to stay in the processor's cache.
_CACHED_KERNELS = 1 << 17
# NumPy's `exp2` is twice as fast as its `exp` where it is vectorised, and half as fast elsewhere.
_HAS_QUICK_EXP2 = "baseline" not in opt_func_info("^exp2$")["exp2"]["ff"]["current"]
_POWER, _LOG_E = (np.exp2, 1 / math.log(2)) if _HAS_QUICK_EXP2 else (np.exp, 1.0)


@dataclass(frozen=True)
class Scaling:
    """Columns moved to the middle of the data, which keeps the arithmetic precise."""

    center: Floats
    scale: Floats

    @classmethod
    def of(cls, *samples: Sample, standardize: bool) -> "Scaling":
        """The mean and standard deviation of an equal mixture of the samples."""
        # Measured from a row, a constant column has a deviation of exactly 0.
        anchor = samples[0].rows[0]
        with np.errstate(over="ignore", invalid="ignore"):
            means, squares = zip(*(_raw_moments(sample, anchor) for sample in samples), strict=True)
            offset = np.mean(means, axis=0)
            center, variance = anchor + offset, np.maximum(np.mean(squares, axis=0) - offset**2, 0)
        if not np.isfinite(variance).all():
            raise InputError("Some values are too large to square. Rescale their columns.")
        return cls(center, np.where(standardize & (variance > 0), np.sqrt(variance), 1.0))

    def __call__(self, rows: Floats) -> Floats:
        # Column by column: NumPy is slow along an axis as short as a row.
        scaled: Floats = np.subtract(rows, self.center, order="F")
        scaled /= self.scale
        return scaled


def _raw_moments(sample: Sample, origin: Floats) -> tuple[Floats, Floats]:
    """Each column's mean, and its mean square, measured from `origin`."""

    def moments(block: slice) -> tuple[Floats, Floats]:
        with np.errstate(over="ignore", invalid="ignore"):
            spread, weights = (
                np.subtract(sample.rows[block], origin, order="F"),
                sample.weights[block],
            )
            return weights @ spread, weights @ np.square(spread, out=spread)

    # Short blocks: their temporaries are reused, where long ones would each be paged in.
    mean, square = np.sum(map_blocks(moments, len(sample), 8 * len(origin)), axis=0)
    return mean, square


class FeatureMap(ABC):
    """A map from rows to `size` features."""

    size: int
    dtype: type[np.floating] = np.float64
    thread_safe = True

    @abstractmethod
    def __call__(self, rows: Floats) -> Features: ...

    @abstractmethod
    def in_own_units(self, theta: Floats) -> tuple[Floats, float]:
        """The same score as coefficients on the features of unscaled rows, and a constant."""

    def quicker(self) -> "FeatureMap":
        """The same map to about six digits, if giving up the rest saves time."""
        return self

    def matrix(self, rows: Floats) -> Features:
        """All the features, with no temporary of their size."""
        features = np.empty((len(rows), self.size), self.dtype)
        self._by_block(lambda block: self._write(rows[block], features[block]), len(rows))
        return features

    def mean(self, sample: Sample) -> Floats:
        rows, weights = sample.rows, sample.weights.astype(self.dtype, copy=False)
        sums = self._by_block(lambda block: self._total(rows[block], weights[block]), len(rows))
        total: Floats = np.sum(sums, axis=0, dtype=np.float64)
        return total

    def scores(self, rows: Floats, theta: Floats) -> Floats:
        parts = self._by_block(lambda block: np.dot(self(rows[block]), theta), len(rows))
        return np.concatenate(parts)

    def _write(self, rows: Floats, out: Features) -> None:
        out[:] = self(rows)

    def _total(self, rows: Floats, weights: Features) -> Floats:
        return np.asarray(np.dot(weights, self(rows)))

    def _by_block(self, work: Callable[[slice], Part], rows: int) -> list[Part]:
        return map_blocks(work, rows, self.size, threaded=self.thread_safe)


class Linear(FeatureMap):
    """The columns."""

    def __init__(self, scaling: Scaling) -> None:
        self.scaling, self.size = scaling, len(scaling.center)

    def __call__(self, rows: Floats) -> Floats:
        return self.scaling(rows)

    def in_own_units(self, theta: Floats) -> tuple[Floats, float]:
        slopes = theta / self.scaling.scale
        return slopes, -float(slopes @ self.scaling.center)


class Quadratic(FeatureMap):
    """The columns, then the products z_i z_j for i <= j."""

    def __init__(self, scaling: Scaling) -> None:
        columns = len(scaling.center)
        self.scaling, self.size = scaling, columns * (columns + 3) // 2

    def __call__(self, rows: Floats) -> Floats:
        scaled = self.scaling(rows)
        left, right = np.triu_indices(rows.shape[1])
        return np.hstack([scaled, scaled[:, left] * scaled[:, right]])

    def in_own_units(self, theta: Floats) -> tuple[Floats, float]:
        center, scale = self.scaling.center, self.scaling.scale
        left, right = np.triu_indices(len(center))
        slopes = theta[: len(center)] / scale
        form = np.zeros((len(center), len(center)))
        form[left, right] = theta[len(center) :] / (scale[left] * scale[right])
        coefficients = np.concatenate([slopes - (form + form.T) @ center, form[left, right]])
        return coefficients, float(center @ form @ center - slopes @ center)


class Radial(FeatureMap):
    """exp(-distance^2 / (2 width^2)) from each centre, on the scaled columns."""

    def __init__(
        self, scaling: Scaling, centers: Floats, width: float, dtype: type[np.floating] = np.float64
    ) -> None:
        self.scaling, self.centers, self.width = scaling, centers, width
        self.size, self.dtype = len(centers), dtype
        points = scaling(centers).T / width
        half_norms = (points**2).sum(axis=0) / 2
        self._reach = float(np.sqrt(2 * half_norms.max()))
        # With two more coordinates on each side, one product gives the whole exponent.
        factors = np.vstack([points, np.ones(self.size), -half_norms]) * _LOG_E
        self._factors = factors.astype(dtype)

    def __call__(self, rows: Floats) -> Features:
        kernels = np.empty((len(rows), self.size), self.dtype)
        self._write(rows, kernels)
        return kernels

    def _write(self, rows: Floats, out: Features) -> None:
        extended, is_remote = self._extended(rows)
        for piece in self._pieces(len(rows)):
            self._kernels(extended[piece], is_remote, out[piece])

    def _total(self, rows: Floats, weights: Features) -> Floats:
        extended, is_remote = self._extended(rows)
        pieces, total = self._pieces(len(rows)), np.zeros(self.size)
        room = np.empty((pieces[0].stop, self.size), self.dtype)
        for piece in pieces:
            own = weights[piece]
            total += np.dot(own, self._kernels(extended[piece], is_remote, room[: len(own)]))
        return total

    def _pieces(self, rows: int) -> list[slice]:
        step = max(_CACHED_KERNELS // self.size, 1)
        return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]

    def _extended(self, rows: Floats) -> tuple[Features, bool]:
        """The rows' side of the product, and whether some row may be remote from some centre."""
        extended = np.empty((rows.shape[1] + 2, len(rows)), self.dtype)
        points, limit = extended[:-2], self._reach + _REMOTE
        centred = np.subtract(rows.T, self.scaling.center[:, None], order="C")
        with np.errstate(over="ignore"):
            np.multiply(centred, 1 / (self.scaling.scale * self.width)[:, None], out=points)
        # Moving a remote row closer changes no kernel, and keeps its square finite.
        np.clip(points, -limit, limit, out=points)
        squares = np.einsum("ij,ij->j", points, points)
        extended[-2], extended[-1] = squares / -2, 1
        return extended.T, bool(np.sqrt(squares.max()) + self._reach > _REMOTE)

    def _kernels(self, extended: Features, is_remote: bool, out: Features) -> Features:
        np.matmul(extended, self._factors, out=out)
        if is_remote:
            np.clip(out, -(_REMOTE**2) / 2 * _LOG_E, 0, out=out)
        return _POWER(out, out=out)

    def quicker(self) -> "Radial":
        if self._reach > _SINGLE_PRECISION_REACH:
            return self
        return Radial(self.scaling, self.centers, self.width, np.float32)

    def in_own_units(self, theta: Floats) -> tuple[Floats, float]:
        return theta, 0.0


class Custom(FeatureMap):
    """The user's function of the unscaled rows. Its output is scaled as columns would be."""

    thread_safe = False

    def __init__(
        self, function: Callable[[Floats], ArrayLike], *samples: Sample, standardize: bool
    ) -> None:
        self._function = function
        mapped = [Sample(self._apply(sample.rows), sample.weights) for sample in samples]
        self.size = mapped[0].rows.shape[1]
        for sample in mapped:
            self._check_size(sample.rows)
        self._output = Linear(Scaling.of(*mapped, standardize=standardize))
        alone = self._apply(samples[0].rows[:2])
        self._check_size(alone)
        drift = np.abs(alone - mapped[0].rows[:2])
        if np.any(drift > 1e-5 * np.abs(mapped[0].rows).max(axis=0)):
            raise InputError(
                "The features function gave a row different features when called on fewer rows. "
                "It must depend on each row alone: fix any means, scales or random draws in it."
            )

    def __call__(self, rows: Floats) -> Floats:
        features = self._apply(rows)
        self._check_size(features)
        return self._output(features)

    def in_own_units(self, theta: Floats) -> tuple[Floats, float]:
        return self._output.in_own_units(theta)

    def _apply(self, rows: Floats) -> Floats:
        result = self._function(rows.copy())
        with blaming("what the features function returned"):
            features = np.asarray(result, dtype=np.float64)
        if features.ndim not in (1, 2) or len(features) != len(rows) or not features.size:
            raise InputError(
                "The features function must return one row of features for each row. "
                f"Given an array of shape {rows.shape}, it returned shape {features.shape}."
            )
        if not np.isfinite(features).all():
            raise InputError("The features function returned NaN or infinity. It must be finite.")
        return features.reshape(len(rows), -1)

    def _check_size(self, features: Floats) -> None:
        if features.shape[1] != self.size:
            raise InputError(
                f"The features function returned {self.size} features, and then "
                f"{features.shape[1]}. It must always return the same ones."
            )
