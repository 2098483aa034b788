"""Names for the columns that hold a window's values, which users and selectors do not see.

The planner must know what such a column was computed from, wherever an expression takes it, so
its name says so.
"""

import json
import re
import uuid
from collections.abc import Collection
from typing import NamedTuple

import polars as pl

STRATUM = "⟦stratum⟧"
_NAME = re.compile(r"⟦(\[.*?\])⟧")
_SHOWN = re.compile(rf'col\("{_NAME.pattern}"\)')


class Hidden(NamedTuple):
    """What a hidden column holds. `reads` and `tests` are as in a `Term`."""

    text: str
    reads: list[str]
    tests: list[str]


def hidden_name(text: str, reads: Collection[str] = (), tests: Collection[str] = ()) -> str:
    """A new name. No two are equal, since one text gives other values after another filter."""
    return f"⟦{json.dumps([text, sorted(reads), sorted(tests), uuid.uuid4().hex])}⟧"


def hidden(name: str) -> Hidden | None:
    """What a column holds, if it is hidden."""
    found = _NAME.fullmatch(name)
    return Hidden(*json.loads(found[1])[:3]) if found else None


def as_stratum(key: pl.Expr) -> pl.Expr:
    """Mark a key on which every donor agrees with its recipient, so that it counts as no read."""
    return key.alias(STRATUM).alias("key")  # What is built on it would inherit the mark's name.


def shown(text: str) -> str:
    """An expression's text, with each hidden column as the user wrote it."""
    return _SHOWN.sub(lambda found: str(json.loads(found[1])[0]), text)
