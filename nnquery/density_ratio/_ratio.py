"""What the two ratio estimators share: options, reading the samples, predicting and scoring."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from nnquery._arrays import Floats
from nnquery._errors import InputError, counted
from nnquery.density_ratio._input import (
    Names,
    blaming,
    is_flat,
    names_of,
    read_table,
    require_complete,
)

_NOT_METADATA = {"numerator": UNUSED, "denominator": UNUSED}


class Ratio(BaseEstimator, ABC):  # type: ignore[misc]
    """An estimate of the numerator's density over the denominator's."""

    # scikit-learn takes every argument that is not called X or y for metadata.
    __metadata_request__fit = _NOT_METADATA
    __metadata_request__score = _NOT_METADATA
    __metadata_request__predict = {"Z": UNUSED}  # noqa: RUF012

    def __init__(
        self,
        features: str | Callable[[Floats], ArrayLike] = "linear",
        *,
        ridge: float | Sequence[float] | str = "auto",
        width: float | Sequence[float] | str = "cv",
        centers: int | ArrayLike = 100,
        standardize: bool = True,
        cv: int = 5,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.features = features
        self.ridge = ridge
        self.width = width
        self.centers = centers
        self.standardize = standardize
        self.cv = cv
        self.random_state = random_state

    def predict(self, Z: Any) -> Floats:
        """The ratio at each row of `Z`, whose rows must be complete."""
        return np.exp(self.predict_log(Z))

    def predict_log(self, Z: Any) -> Floats:
        """The log of the ratio at each row of `Z`. It is finite where the ratio overflows."""
        check_is_fitted(self)
        values = read_table(self, Z, "the rows to predict", reset=False, flat=True)
        require_complete(values, "the rows to predict", "The ratio has no value there: drop them.")
        return self._log_ratio(values)

    @abstractmethod
    def _fit_values(
        self, above: Floats, below: Floats, numerator_missing: Any, denominator_missing: Any
    ) -> Self:
        """As `fit`, on samples that have been read and whose columns have been recorded."""

    @abstractmethod
    def _log_ratio(self, values: Floats) -> Floats: ...

    @abstractmethod
    def _complete_row_weights(
        self, values: Floats, missing: Any, what: str, names: Names
    ) -> Floats:
        """For each row, 1 over its probability of being complete; 0 if it is not."""

    def _read_samples(self, first: Any, second: Any, *, reset: bool) -> tuple[Floats, Floats]:
        """The two samples, given as such or as one table and its labels."""
        if second is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. "
                "Give the denominator sample, or labels for the rows of one table."
            )
        values = read_table(self, first, "the numerator", reset=reset, flat=True)
        with blaming("the denominator"):
            # A series with the name of the table's only column is a sample of it.
            is_sample = names_of(self) == [getattr(second, "name", None)]
            labelled = not (is_flat(first) or is_sample) and is_flat(second)
            labelled = labelled and _are_labels(second, values)
        if labelled:
            return _split(values, np.asarray(second))
        if _called_by_pipeline():
            raise InputError(
                "A pipeline transforms only its first argument, so the two samples would be on "
                "different scales. Give it one table that holds both, and labels for the rows."
            )
        named = hasattr(self, "feature_names_in_")
        if reset and not is_flat(second) and named != _has_names(second):
            raise InputError(
                "Only one of the two samples has column names, so their columns cannot be matched. "
                "Give both in the same form."
            )
        below = read_table(self, second, "the denominator", reset=False, flat=True)
        _refuse_column_of_labels(values, below)
        # scikit-learn checks the order only of names that are strings.
        ours, theirs = (
            list(getattr(each, "columns", ())) * hasattr(each, "iloc") for each in (first, second)
        )
        if ours != theirs and set(ours) == set(theirs):
            raise InputError("The samples have their columns in different orders. Give them one.")
        return values, below

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        # As for scikit-learn's own feature selectors, this says that y has two classes.
        tags.classifier_tags = ClassifierTags(multi_class=False)
        return tags


def _called_by_pipeline() -> bool:
    """Whether the first caller outside this package is a pipeline that has earlier steps."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    if frame is None or frame.f_globals.get("__name__") != Pipeline.__module__:
        return False
    caller = frame.f_locals.get("self")
    return isinstance(caller, Pipeline) and len(caller) > 1


def _has_names(table: Any) -> bool:
    names = getattr(table, "column_names", getattr(table, "columns", [None]))
    return all(isinstance(name, str) for name in names)


def _refuse_column_of_labels(first: Floats, second: Floats) -> None:
    """`fit(X, y)` with two series, or two tables of one column, would pass for two samples."""
    if first.shape == second.shape == (len(first), 1) and np.isin(second, (-1, 0, 1)).all():
        seen = first[~np.isnan(first)]
        if len(np.unique(second)) == 2 and not np.array_equal(seen, seen.round()):
            raise InputError(
                "The second argument looks like labels, but has the first one's shape, as a sample "
                "would. Give the rows as a table or a 2-D array, and the labels as a series or a "
                "1-D array."
            )


def _are_labels(flat: Any, table: Floats) -> bool:
    """Whether a series that follows a table labels its rows, or is a sample of one column."""
    if table.shape[1] > 1:
        return True
    if len(flat) != len(table):
        return False
    distinct = set(np.asarray(flat).tolist())
    if len(distinct) == 2 and distinct.issuperset(table[~np.isnan(table)].tolist()):
        raise ValueError(
            "It could be labels or a sample, since it has the same two values as the first "
            "argument. Give two samples in the same shape, or labels with other values."
        )
    return True


def _split(values: Floats, labels: Any) -> tuple[Floats, Floats]:
    """The rows with the greater label, and the rest."""
    with blaming("the labels"):
        classes = np.unique(labels)
    if len(labels) != len(values) or len(classes) != 2 or np.any(classes != classes):
        raise InputError(
            f"The second argument must be a table with {counted(values.shape[1], 'column')}, or "
            f"labels of two classes for the first one's {counted(len(values), 'row')}. It has "
            f"{counted(len(labels), 'value')} of {len(classes):,} class(es)."
            + (" Cross-validate with StratifiedKFold." if len(classes) == 1 else "")
            + (" Give two samples in the same shape." if len(classes) > 2 else "")
        )
    return values[labels == classes[1]], values[labels == classes[0]]
