"""Density ratios, and classifiers built on them, when data is missing not at random."""

from nnquery._extras import require as _require

_require("sklearn", "shift")

from nnquery.density_ratio._bayes import BayesClassifier  # noqa: E402
from nnquery.density_ratio._kliep import KLIEP  # noqa: E402
from nnquery.density_ratio._learn_missingness import learn_missingness  # noqa: E402
from nnquery.density_ratio._naive_bayes import NaiveBayesKLIEP  # noqa: E402
from nnquery.density_ratio._neyman_pearson import NeymanPearsonClassifier  # noqa: E402

__all__ = [
    "KLIEP",
    "BayesClassifier",
    "NaiveBayesKLIEP",
    "NeymanPearsonClassifier",
    "learn_missingness",
]
