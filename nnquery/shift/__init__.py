"""Score and train models for rows whose covariates are distributed unlike the labelled rows'.

Each target row hands its weight to its nearest labelled rows. That is right if, among rows alike
in the matched columns, the label behaves the same in both tables.
"""

from nnquery._extras import require as _require

_require("sklearn", "shift")

from nnquery.shift._adapter import ShiftAdapter  # noqa: E402
from nnquery.shift._estimate import estimate_score  # noqa: E402
from nnquery.shift._selection import cross_val_score, make_scorer  # noqa: E402
from nnquery.shift._validation import ScoreEstimate  # noqa: E402
from nnquery.shift._weights import weights  # noqa: E402

__all__ = [
    "ScoreEstimate",
    "ShiftAdapter",
    "cross_val_score",
    "estimate_score",
    "make_scorer",
    "weights",
]
