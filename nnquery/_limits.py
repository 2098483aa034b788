"""The stated limits. Each is checked before the memory that it guards is spent."""

from nnquery import _memory
from nnquery._errors import LimitError

COVARIATES = 500
LEARNED_COVARIATES = 4_096
K = 1_000
MISSING_COLUMNS = 60
EXPRESSION_DEPTH = 200
# An expression is evaluated once for each way that its null tests can come out.
TESTED_COLUMNS = 6
# An aggregate is computed once for each way that its own conditions can come out.
BRANCHES = 1_024
# The search visits the subsets of the covariates that have many levels.
MANY_LEVEL_COVARIATES = 10
MAHALANOBIS_COORDINATES = 1_000
GROUPING_SETS = 1_024
OVERLAPPING_WINDOWS = 100  # each is one more run of the query
# The groups of a join that repeats rows. Each has a match of its own.
JOINED_GROUPS = 500
LINKS = 100_000_000
TIED_LINKS = 15_000_000
INDEXED_VALUES = 60_000_000
INTERVAL_PAIRS = 1_000_000_000
QUANTILE_PAIRS = 1_000_000_000
LISTED_PAIRS = 20_000_000
WEIGHTED_ROWS = 100_000_000
MODEL_TERMS = 500
MODEL_VALUES = 200_000_000
DESCRIBED_LEVELS = 100


# A smaller step is not worth asking the system about.
_LARGE_STEP = 100_000_000


def check_limit(size: int, limit: int, what: str, remedy: str, *, bytes_each: int = 0) -> None:
    """Refuse a job that needs more than `limit` of `what`, or more than would fit in memory."""
    if size > limit:
        raise LimitError(f"This needs {size:,} {what}, and the limit is {limit:,}. {remedy}")
    check_memory(size, bytes_each, what, remedy)


def check_memory(size: int, bytes_each: int, what: str, remedy: str) -> None:
    """Refuse a step that would not fit. `bytes_each` is measured, and covers its working memory."""
    if (needed := size * bytes_each) > _LARGE_STEP and needed > (room := _memory.room()):
        raise LimitError(
            f"This needs {size:,} {what}, which would take about {needed / 1e9:.1f} GB, and this "
            f"process has room for {room / 1e9:.1f} GB. {remedy}"
        )
