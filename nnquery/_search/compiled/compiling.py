"""Loops are compiled when their file is imported, for one signature each, and cached on disk.

They release the GIL, and the threads are ours. They index with unsigned numbers where it matters,
which spares Numba's test for a negative index.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba import float64, int64, types, uint32

INTS, FLOATS, PLACES = int64[::1], float64[::1], uint32[::1]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compile_for(*arguments: Any) -> Callable[[_Function], _Function]:
    """Compile a function for arguments of these types."""

    def decorate(function: _Function) -> _Function:
        # No NaN can arise, and saying so changes no rounding.
        options = {"nogil": True, "error_model": "numpy", "fastmath": {"nnan", "nsz"}}
        try:
            compiled = numba.njit(cache=True, **options)(function)
        except RuntimeError:  # There is no folder that Numba may write to.
            compiled = numba.njit(**options)(function)
        compiled.compile(arguments)
        compiled.disable_compile()
        return cast(_Function, compiled)

    return decorate


def given(kind: Any, dimensions: int = 1) -> Any:
    """The type of a caller's array, which may have any layout and be read-only."""
    return types.Array(kind, dimensions, "A", readonly=True)
