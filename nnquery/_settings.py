"""Process-wide settings. None of them changes a result."""

import dataclasses
import enum
import numbers
from typing import Any, Literal, get_args

from nnquery._errors import InputError, suggest

Kernel = Literal["auto", "uncompiled", "tree", "sorted", "products", "compiled"]


class _Omitted(enum.Enum):
    UNCHANGED = enum.auto()

    def __repr__(self) -> str:
        return "unchanged"


@dataclasses.dataclass(frozen=True)
class Settings:
    """The values that `configure` documents."""

    kernel: Kernel = "auto"
    threads: int | None = None
    progress: bool = True


_settings = Settings()


def current() -> Settings:
    """The settings in force."""
    return _settings


class _Change:
    """A change that is already made, and that leaving a `with` block undoes."""

    def __init__(self, previous: dict[str, Any]) -> None:
        self._previous = previous

    def __enter__(self) -> None:
        return None

    def __exit__(self, *_: object) -> None:
        _apply(self._previous)

    def __repr__(self) -> str:
        return repr(_settings)


def configure(
    *,
    kernel: Kernel | _Omitted = _Omitted.UNCHANGED,
    threads: int | _Omitted | None = _Omitted.UNCHANGED,
    progress: bool | _Omitted = _Omitted.UNCHANGED,
) -> _Change:
    """Change how nnquery runs, at once and for the whole process. No setting changes a result.

    Only the settings that are given change. In a `with` statement, they change back at its end.

    Args:
        kernel: the search kernel. `"auto"`, the default, chooses by the shape of the data, and
            `"uncompiled"` chooses among the kernels that need no Numba. These pin one: `"tree"`
            (SciPy's KD-tree), `"sorted"` (one coordinate only), `"products"` (blocked matrix
            products) and `"compiled"` (needs the extra `fast`).
        threads: the most threads that a search uses. With `None`, the default, the limit is
            that of Polars or DuckDB.
        progress: whether long runs show a progress bar in a terminal or a notebook.

    Raises:
        InputError: if a value is not one of these. No setting is then changed.

    Examples:
        >>> import nnquery
        >>> with nnquery.configure(kernel="tree", threads=1):
        ...     pass  # queries collected here search with SciPy's tree, on one thread
    """
    changes: dict[str, Any] = {}
    if kernel is not _Omitted.UNCHANGED:
        if not isinstance(kernel, str) or kernel not in get_args(Kernel):
            hint = suggest(str(kernel), get_args(Kernel))
            raise InputError(f"There is no kernel {kernel!r}. {hint}")
        changes["kernel"] = kernel
    if threads is not _Omitted.UNCHANGED:
        changes["threads"] = None if threads is None else _thread_count(threads)
    if progress is not _Omitted.UNCHANGED:
        if not isinstance(progress, bool):
            raise InputError(f"progress must be True or False, not {progress!r}.")
        changes["progress"] = progress
    previous = {name: getattr(_settings, name) for name in changes}
    _apply(changes)
    return _Change(previous)


def _thread_count(threads: object) -> int:
    if isinstance(threads, bool) or not isinstance(threads, numbers.Integral) or int(threads) < 1:
        raise InputError(f"threads must be a whole number from 1 up, or None, not {threads!r}.")
    return int(threads)


def _apply(changes: dict[str, Any]) -> None:
    global _settings
    _settings = dataclasses.replace(_settings, **changes)
