"""The errors and warnings that nnquery gives, and the wording that they share."""

import difflib
import os
import sys
import warnings
from collections.abc import Iterable
from types import FrameType
from typing import Any


class NNQueryError(Exception):
    """The base of every error that nnquery raises."""


class InputError(NNQueryError, ValueError):
    """The table or an option cannot be used as it is."""


class UnsupportedQueryError(NNQueryError):
    """The query has no weighted form, so any number returned for it would be wrong."""


class LimitError(NNQueryError):
    """The job is past one of the stated limits."""


class MatchWarning(UserWarning):
    """Some recipients have no donor, or the answer rests on few or distant donors.

    Attributes:
        findings: a `Finding` for each line of the message, the worst first.
    """

    findings: tuple[Any, ...] = ()


class ReliabilityWarning(UserWarning):
    """An interval does not exist, or probably covers less often than it claims.

    Attributes:
        findings: a `Finding` for each line of the message, the worst first.
    """

    findings: tuple[Any, ...] = ()


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a misspelt one, or lists some."""
    by_lower_case = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from {listing(map(repr, by_lower_case.values()), most=12)}."


def listing(items: Iterable[str], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    everything = list(items)
    more = f" and {len(everything) - most:,} more" if len(everything) > most else ""
    return ", ".join(everything[:most]) + more


def counted(number: int, noun: str) -> str:
    """`1 row`, `2,000 rows`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def warn(findings: Iterable[object], category: type[Warning]) -> None:
    """Give findings or sentences as one warning, attributed to the first caller outside nnquery."""
    by_sentence = {str(finding): finding for finding in findings}
    if not by_sentence:
        return
    warning = category("\n".join(by_sentence))
    vars(warning)["findings"] = tuple(f for f in by_sentence.values() if not isinstance(f, str))
    package = os.path.dirname(__file__) + os.sep
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)
