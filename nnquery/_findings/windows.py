"""What users are told of a value that was computed from the rows before the query."""

from dataclasses import dataclass

from nnquery._errors import ReliabilityWarning, listing
from nnquery._findings import Finding


@dataclass(frozen=True)
class FixedWindow(Finding):
    """An interval for a population takes as given what another sample would change.

    Attributes:
        expressions: the windows and own aggregates that were computed beforehand.
    """

    kind = "fixed_window"
    _category = ReliabilityWarning
    _rank = 7

    expressions: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"The intervals treat {listing(f'`{each}`' for each in self.expressions)} as fixed, "
            "though another sample from the population would change it, so they may be too narrow "
            'or too wide. They hold for its value in this table, and with target="table".'
        )
