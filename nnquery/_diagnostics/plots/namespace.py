"""`report.plot`."""

from collections.abc import Sequence

from nnquery._diagnostics.diagnosis import Diagnosis
from nnquery._diagnostics.plots.likeness import balance_chart, distances_chart
from nnquery._diagnostics.plots.outcome import outcome_chart
from nnquery._diagnostics.plots.style import Chart, stacked
from nnquery._diagnostics.plots.weights import weights_chart
from nnquery._errors import InputError


class ReportPlots:
    """A report's plots, as Altair charts. Several matches are drawn one under another."""

    def __init__(self, diagnoses: Sequence[Diagnosis]) -> None:
        self._diagnoses = [diagnosis for diagnosis in diagnoses if diagnosis.raw_weights.any()]
        self._is_named = len(diagnoses) > 1
        if not self._diagnoses:
            raise InputError(
                "No recipient has a donor, so there is nothing to plot. See `report.strata`, and "
                "check the query's filters."
            )

    def balance(self) -> Chart:
        """Each covariate's standardised mean difference, before matching and after."""
        return stacked([balance_chart(d, self._notes(d)) for d in self._diagnoses])

    def distances(self) -> Chart:
        """A histogram of how far recipients are from their donors."""
        return stacked([distances_chart(d, self._notes(d)) for d in self._diagnoses])

    def outcome(self, column: str | None = None) -> Chart:
        """The observed values of a missing column against the borrowed ones.

        Args:
            column: which missing column. By default, each that is borrowed.
        """
        borrowed = [(d, name) for d in self._diagnoses for name in d.borrowed_columns]
        chosen = [(d, name) for d, name in borrowed if column in (None, name)]
        if not chosen:
            what = "no column" if column is None else f"no value of {column!r}"
            raise InputError(
                f"This report's recipients borrow {what}. Give `diagnose` an aggregate of a column "
                'that they lack, as in `diagnose(pl.col("income").mean())`.'
            )
        return stacked([outcome_chart(d, name, self._notes(d)) for d, name in chosen])

    def weights(self, x: str, y: str) -> Chart:
        """The donors as points, each with an area in proportion to its weight.

        Of more than 4,000 donors in use, the 1,000 heaviest and a sample of the rest are drawn.

        Args:
            x: a column of the table. One that the match did not use is read from it now.
            y: another, such as the missing column.
        """
        return stacked([weights_chart(d, x, y, self._notes(d)) for d in self._diagnoses])

    def _notes(self, diagnosis: Diagnosis) -> list[str]:
        return [f"The match for {diagnosis.label}"] * self._is_named
