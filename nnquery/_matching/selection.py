"""Which of the columns that `"*"` or a selector offers can serve as covariates."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from nnquery._arrays import Ints
from nnquery._frames import is_text
from nnquery._learning.sampling import Hashes, hash_rows, lowest_distinct
from nnquery._matching.columns import is_measurable, is_whole
from nnquery._table.columns import nan_as_null
from nnquery._table.text import MEASURE

# Gives some columns of every row, in batches.
Scan = Callable[[Sequence[str]], Iterable[pl.DataFrame]]

_IDENTIFIER = re.compile(
    r"[a-z]I[dD]$|(?i:(^|[^a-z0-9])(id|uuid|guid|key)$|^id[^a-z0-9]"
    r"|^(index|idx|seqn|row_?(names?|n[or]|number|index)?|unnamed: 0|__index_level_\d+__|)$)"
)
# A series has one row for each of these, and is not numbered by them.
_TIME = re.compile(
    r"(?i:(^|[^a-z])(t|yr|year|quarter|month|week|day|date|hour|minute|second|time|timestamp|period"
    r"|age)s?([^a-z]|$))|[a-z](Year|Quarter|Month|Week|Day|Date|Hour|Time|Age)s?([^a-z]|$)"
)
# The share of distinct values that makes an identifier of text, and of a column named as one.
_DISTINCT_TEXT, _DISTINCT_IF_NAMED = 0.9, 0.5
# Whole numbers that never repeat are identifiers if chance would have given this many repeats.
_EXPECTED_REPEATS = 10
# Repeats are counted among the values of lowest hash, which bounds the memory.
_SAMPLED_VALUES = 20_000


def unusable(
    schema: Mapping[str, pl.DataType | None], scan: Scan, *, keeps_integers: bool = False
) -> dict[str, str]:
    """Those of some columns that are no covariates, each with the reason.

    Args:
        keeps_integers: take whole numbers for an identifier only if they are named as one.
    """

    def may_identify(name: str, dtype: pl.DataType) -> bool:
        if is_text(dtype) or _is_named(name):
            return is_text(dtype) or dtype.is_numeric()
        return is_whole(dtype) and not (keeps_integers or _TIME.search(name))

    reasons = {
        n: "of a type with no distance"
        for n, dtype in schema.items()
        if not dtype or not is_measurable(dtype)
    }
    suspects = {
        name: _Repeats()
        for name, dtype in schema.items()
        if dtype and name not in reasons and may_identify(name, dtype)
    }
    for batch in scan(list(suspects)) if suspects else ():
        for name, repeats in list(suspects.items()):
            # Most integers are cleared by a repeat among their first few values.
            values = batch[name].alias("values")  # Polars would read `^a$` as a pattern.
            is_plain = is_whole(values.dtype) and not _is_named(name)
            if is_plain and values.head(2_000).drop_nulls().is_duplicated().any():
                del suspects[name]
            else:
                suspects[name] = repeats.with_values(nan_as_null(values).drop_nulls())
        if not suspects:
            break
    for name, repeats in suspects.items():
        dtype = schema[name]
        if repeats.identifies(is_text=bool(dtype and is_text(dtype)), is_named=_is_named(name)):
            reasons[name] = "an identifier"
    return reasons


def _is_named(name: str) -> bool:
    return _IDENTIFIER.search(name) is not None


@dataclass(frozen=True)
class _Repeats:
    """A sample of a column's distinct values, with their `counts`, and their `texts` if any."""

    hashes: Hashes = field(default_factory=lambda: np.zeros(0, dtype=np.uint64))
    counts: Ints = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    texts: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))
    rows: int = 0
    least: float = np.inf
    most: float = -np.inf

    def with_values(self, values: pl.Series) -> "_Repeats":
        least, most, texts = self.least, self.most, self.texts
        if is_text(values.dtype):
            text = values.cast(pl.String)
            hashes, texts = text.hash().to_numpy(), pl.concat([texts, text])
        else:
            numbers = values.cast(pl.Float64).to_numpy()
            least, most = numbers.min(initial=least), numbers.max(initial=most)
            hashes = hash_rows([values.hash().to_numpy().view(np.int64)], len(values))
        counts = np.append(self.counts, np.ones(len(hashes), dtype=np.int64))
        hashes = np.append(self.hashes, hashes)
        kept, counts = lowest_distinct(hashes, counts, _SAMPLED_VALUES)
        # Gathered text would hold on to the whole batch's buffers.
        texts = pl.Series(texts[kept].to_list(), dtype=pl.String) if len(texts) else texts
        return _Repeats(hashes[kept], counts, texts, self.rows + len(values), least, most)

    def identifies(self, *, is_text: bool, is_named: bool) -> bool:
        if self.rows < 2:
            return False
        distinct = len(self.counts) / self.counts.sum()
        if is_named:
            return bool(distinct >= _DISTINCT_IF_NAMED)
        if is_text:
            texts = self.texts
            return distinct >= _DISTINCT_TEXT and 2 * texts.str.contains(MEASURE).sum() <= len(
                texts
            )
        expected = self.rows * (len(self.counts) - 1) / 2 / (self.most - self.least + 1)
        return bool(distinct == 1 and expected >= _EXPECTED_REPEATS)


def in_words(name: str) -> str:
    """A column's name in lower case, with a space before each word that a capital began."""
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
