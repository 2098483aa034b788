"""The donors and recipients that a table's models are fitted to."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import polars as pl

from nnquery._arrays import Bools, Floats, Ints
from nnquery._learning.basis import Rows
from nnquery._learning.grids import Column, gaps_in
from nnquery._learning.model import grids_for
from nnquery._matching.learned.axes import Covariates
from nnquery._matching.learned.columns import Reader
from nnquery._matching.learned.features import Feature, with_features
from nnquery._matching.learned.level_odds import LevelOdds, Names


@dataclass(frozen=True, eq=False)
class Sample:
    """Some donors, by their positions, and some recipients: the columns of each, by name.

    Attributes:
        frame: the donors' missing columns, as the table has them.
        weights: the donors' weights in a model's fit.
        rows_per_recipient: how many of the table's each sampled recipient stands for.
    """

    reader: Reader
    positions: Ints
    frame: pl.DataFrame
    donors: dict[str, Column]
    weights: Floats
    recipients: dict[str, Column]
    exact: Collection[str]
    rows_per_recipient: float

    def of_pattern(self, known: Collection[str], lacked: Collection[str]) -> "Sample":
        """With only the recipients that have some columns, and lack others."""
        gaps = {name: gaps_in(column) for name, column in self.recipients.items()}
        kept: Bools = np.ones(self.recipient_count, dtype=np.bool_)
        for name in gaps.keys() & {*known, *lacked}:
            kept &= gaps[name] != (name in known)
        return replace(self, recipients={n: column[kept] for n, column in self.recipients.items()})

    def with_features(self, features: Mapping[str, Feature]) -> "Sample":
        """With some further covariates."""
        donors, recipients = (
            with_features(side, features) for side in (self.donors, self.recipients)
        )
        reader = replace(self.reader, features={**self.reader.features, **features})
        return replace(self, reader=reader, donors=donors, recipients=recipients)

    @property
    def recipient_count(self) -> int:
        """The number of recipients."""
        return len(next(iter(self.recipients.values())))

    def pooled(
        self,
        names: Names,
        odds: Mapping[Names, LevelOdds],
        thin: Collection[Names] = (),
        *,
        may_cross: bool,
    ) -> tuple[Covariates, Rows]:
        """Some columns and `odds` on grids, with their rows: the donors, then the recipients.

        Args:
            thin: the columns whose values get no effects of their own.
        """
        covariates = Covariates(self.reader, names, odds)
        columns = covariates.with_odds(
            [cast(Column, np.append(self.donors[n], self.recipients[n])) for n in names]
        )
        grids = [replace(g, may_cross=False) for g in grids_for(columns, len(self.positions))]
        # The odds get no effect for each value: they count the row, so recipients have others.
        grids[len(names) :] = [replace(g, repeats=False) for g in grids[len(names) :]]
        for position, name in enumerate(names):
            # Rows of one survey weight are a household or a cluster, whose effect is mere chance.
            is_weight = name in self.reader.weight_units
            repeats = grids[position].repeats and (name,) not in thin and not is_weight
            is_exact = set(self.reader.sources(name)).issubset(self.exact)
            grids[position] = replace(
                grids[position], repeats=repeats, may_cross=may_cross, is_exact=is_exact
            )
        return replace(covariates, grids=grids), Rows(grids, columns)
