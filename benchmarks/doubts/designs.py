"""Real tables, each with some covariates and a rule that hides the outcome by them."""

import zlib
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.accuracy.protocol import load, standard_ranks

WIDTHS = (2, 3, 4, 5, None)
_MOST_ROWS = 20_000


@dataclass(frozen=True)
class Design:
    """A table with the columns `on`, `outcome`, `group` and `chance`, that of being hidden."""

    name: str
    table: pl.DataFrame
    on: list[str]

    def draw(self, rows, number):
        """Some rows with the Boolean column `hidden`."""
        generator = np.random.default_rng([zlib.crc32(self.name.encode()), len(self.on), number])
        sample = self.table[generator.choice(self.table.height, rows, replace=False)]
        hidden = generator.uniform(size=rows) < sample["chance"].to_numpy()
        return sample.with_columns(hidden=hidden)


def designs(name):
    """One for each of `WIDTHS`, where None is all the columns.

    Values are hidden by matched columns alone: by the two numbers most tied to the outcome, and a
    third if there is room. The rule is linear and curved by turns.
    """
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    table = load(name)
    table = table[generator.permutation(table.height)[:_MOST_ROWS]]
    columns = [column for column in table.drop("outcome") if column.n_unique() > 1]
    ranks = {c.name: standard_ranks(c) for c in columns if c.dtype.is_numeric()}
    outcome = standard_ranks(table["outcome"])
    ties = {column: values @ outcome for column, values in ranks.items()}
    first, second, *weaker = sorted(ties, key=lambda column: -abs(ties[column]))
    a, b = (np.sign(ties[column]) * ranks[column] for column in (first, second))
    group = _groups(columns, generator)
    for turn, width in enumerate(WIDTHS, start=int(generator.integers(2))):
        third = str(generator.choice(weaker)) if weaker and width != 2 else second
        others = generator.permutation([column.name for column in columns]).tolist()
        on = list(dict.fromkeys([first, second, third, *others]))[:width]
        c = ranks[third]
        if turn % 2:
            log_odds = -0.75 + 0.6 * a + 0.5 * (b**2 - 1) + 0.5 * a * c
        else:
            log_odds = -0.75 + 0.7 * a + 0.4 * b + 0.4 * c
        chosen = table.select(*on, "outcome", group=group, chance=expit(log_odds))
        yield Design(name, chosen, on)


def _groups(columns, generator):
    """The values of a column that has a few common ones, or else the thirds of some column."""
    for position in generator.permutation(len(columns)):
        counts = (column := columns[position]).value_counts()["count"]
        if len(counts) <= 6 and counts.min() > 0.1 * len(column):
            return column.rank("dense").fill_null(0)
    return column.rank("ordinal") * 3 // (len(column) + 1)
