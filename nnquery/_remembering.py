"""Results that are kept for the life of an object."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Remembering:
    """A base for objects that keep what others compute from them."""

    def __init__(self) -> None:
        self._remembered: dict[Hashable, Any] = {}

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute a thing the first time that it is asked for."""
        if key not in self._remembered:
            self._remembered.setdefault(key, compute())  # Two threads then get the same thing.
        return cast(T, self._remembered[key])
