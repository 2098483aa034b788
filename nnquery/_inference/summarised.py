"""What an output's interval is built from."""

from collections.abc import Sequence
from typing import NamedTuple

from nnquery._aggregates.summary import Summary
from nnquery._execution.groups import Grouping
from nnquery._execution.run import Run
from nnquery._execution.weighted import Weighting
from nnquery._planning.plan import PlannedOutput


class Summarised(NamedTuple):
    """An output in one grouping set, with a summary of each of its aggregates.

    Attributes:
        weighting: None if it borrows nothing.
    """

    run: Run
    weighting: Weighting | None
    grouping: Grouping
    output: PlannedOutput
    summaries: Sequence[Summary]

    def only(self, position: int) -> "Summarised":
        """One of its aggregates, as if that were the output."""
        return self._replace(
            output=self.output.only(position), summaries=[self.summaries[position]]
        )
