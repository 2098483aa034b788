"""The report that `diagnose()` returns."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import polars as pl

from nnquery import _progress
from nnquery._answers.pairs import check_pairs
from nnquery._diagnostics.diagnosis import Diagnosis
from nnquery._diagnostics.layout import as_html, as_plain_text
from nnquery._diagnostics.summary import importance_of, omitted_of, summary_of
from nnquery._findings import Finding

if TYPE_CHECKING:
    from nnquery._diagnostics.plots import ReportPlots


class Report:
    """How far a match can be trusted. Print it, or read its parts as data frames.

    It comes from `query.diagnose()`, and holds on to the table and its donors. If the aggregates
    given there need several matches, each frame starts with a column `match` that names them.
    Rows are numbered from 0; for `onto`, each in its own table.
    """

    def __init__(self, diagnoses: Sequence[Diagnosis]) -> None:
        self._diagnoses = diagnoses

    def __repr__(self) -> str:
        return "\n\n\n".join(map(as_plain_text, self._diagnoses))

    def _repr_html_(self) -> str:
        return "<hr>".join(map(as_html, self._diagnoses))

    @property
    def verdict(self) -> str:
        """The conclusion in plain words, with what no data can show."""
        return "\n".join(self._named(d, summary_of(d)["note"][-1]) for d in self._diagnoses)

    @property
    def concerns(self) -> list[str]:
        """Each sign of trouble, with its remedy. A sound match has none."""
        return [self._named(d, str(finding)) for d in self._diagnoses for finding in d.findings]

    @property
    def findings(self) -> list[Finding]:
        """The same as typed values with a `kind` and `figures`, as warnings carry them."""
        return [finding for diagnosis in self._diagnoses for finding in diagnosis.findings]

    @property
    def summary(self) -> pl.DataFrame:
        """The main figures, as `measure`, `value` and `note`. SQL's `nnw_diagnose` gives this."""
        return self._stacked(summary_of)

    @property
    def strata(self) -> pl.DataFrame:
        """By stratum: `donors`, `recipients`, `unmatched`, `donors_used` and `effective_donors`."""
        return self._stacked(lambda diagnosis: diagnosis.strata)

    @property
    def groups(self) -> pl.DataFrame:
        """Each group's `recipients`, `unmatched`, `effective_donors`, `bias` and `renyi2`.

        The groups are those of the query's own keys. With none there is one row.
        """
        return self._stacked(lambda diagnosis: diagnosis.groups)

    @property
    def balance(self) -> pl.DataFrame:
        """Each covariate's mean, or each level's share, and its standardised mean differences.

        The means are over the matched `recipients`, over all `donors`, and over the donors as they
        are `matched`. `smd_before` and `smd_after` compare the first with the other two. `debias`
        adds `debiased` and `smd_debiased`.
        """
        return self._stacked(lambda diagnosis: diagnosis.balance)

    @property
    def importance(self) -> pl.DataFrame:
        """For each missing `column`, each `covariate` with its `importance`, the greatest first.

        That is its share of what a model of the column can predict from the covariates.
        """
        return self._stacked(importance_of)

    @property
    def omitted(self) -> pl.DataFrame:
        """For each missing `column`, the `unused` ones that predict both it and its absence.

        `value` and `absence` are the shares that each explains of what the covariates leave.
        """
        return self._stacked(omitted_of)

    @property
    def donors(self) -> pl.DataFrame:
        """The donors in use, heaviest first, with their missing and matched columns.

        Each has its `row`, the `weight` that recipients hand to it, and its `share` of all that
        weight. With `debias` the weights are the corrected ones.
        """
        return self._stacked(Diagnosis.used_donors)

    @property
    def distances(self) -> pl.DataFrame:
        """Quantiles of a recipient's mean distance to its donors, to three significant digits."""
        return self._stacked(lambda diagnosis: diagnosis.distances.table())

    @property
    def plot(self) -> "ReportPlots":
        """`balance()`, `distances()`, `outcome()` and `weights(x, y)`. Needs the extra `plot`."""
        from nnquery._diagnostics.plots import ReportPlots

        return ReportPlots(self._diagnoses)

    def matches(self) -> pl.DataFrame:
        """Each `recipient` and `donor` by row number, with the donor's `share` and `distance`.

        A recipient's shares add up to 1, and `debias` does not change them. An unmatched recipient
        has no row. A large table is read again.

        Raises:
            LimitError: there are over 20 million pairs, as there can be when many donors tie.
        """
        check_pairs(sum(diagnosis.pairs for diagnosis in self._diagnoses))
        with _progress.watched():
            return self._stacked(Diagnosis.matches)

    def _named(self, diagnosis: Diagnosis, text: str) -> str:
        return f"For {diagnosis.label}: {text}" if len(self._diagnoses) > 1 else text

    def _stacked(self, part: Callable[[Diagnosis], pl.DataFrame]) -> pl.DataFrame:
        if len(self._diagnoses) == 1:
            return part(self._diagnoses[0])
        frames = [part(diagnosis) for diagnosis in self._diagnoses]
        stacked, name = pl.concat(frames, how="diagonal"), "match"
        while name in stacked.columns:
            name += "_"
        labels = [
            pl.repeat(diagnosis.label, frame.height, eager=True)
            for diagnosis, frame in zip(self._diagnoses, frames, strict=True)
        ]
        return stacked.insert_column(0, pl.concat(labels).alias(name))
