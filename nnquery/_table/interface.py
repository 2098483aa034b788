"""A table, as a front end gives it to the core."""

from collections.abc import Iterable, Mapping
from typing import Protocol

import polars as pl

from nnquery._planning.plan import Field


class Table(Protocol):
    """A table in its host engine.

    For `onto` it is the two tables stacked by column name. A column of `weight` or `applies` that
    one of them lacks is 1 or true there. Where a missing column does not apply it reads as null,
    and neither of its recipient tests holds.

    One whose columns cannot change may say so with `is_in_memory`, which spares checking them.
    """

    @property
    def threads(self) -> int:
        """The engine's thread limit, which the search keeps to."""
        ...

    def scan(self, fields: Mapping[str, Field]) -> Iterable[pl.DataFrame]:
        """The fields of every row, in batches of any size; an empty table gives one empty batch.

        A table of more than a few million values is scanned several times. Equal values must mean
        "same group", and the order of values must be the engine's.
        """
        ...
