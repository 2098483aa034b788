"""Loops are compiled when their file is imported, for one signature each, and cached on disk.

They release the GIL, and the threads are ours. They index with unsigned numbers where it matters,
which spares Numba's test for a negative index.

Numba renews a cached function only when that function's own file changes. After editing code or
a constant that a loop takes from another file, delete `__pycache__` in this folder.
"""

from collections.abc import Callable
from contextlib import suppress
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import numba
from numba import float64, int64, types, uint32

if numba.version_info.short < (0, 62):
    raise ImportError(f"nnquery needs Numba 0.62 or later, and this is {numba.__version__}.")
if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise ImportError("NUMBA_DISABLE_JIT is set, and these kernels run only when compiled.")

INTS, FLOATS, PLACES = int64[::1], float64[::1], uint32[::1]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compile_for(*arguments: Any) -> Callable[[_Function], _Function]:
    """Compile a function for arguments of these types."""

    def decorate(function: _Function) -> _Function:
        # No NaN can arise, and saying so changes no rounding.
        options: dict[str, Any] = {
            "nogil": True,
            "error_model": "numpy",
            "fastmath": {"nnan", "nsz"},
        }
        compiled = numba.njit(**options)(function)
        # The cache may have no folder, a full disk or a damaged file. A query needs none of it.
        with suppress(RuntimeError, OSError, EOFError, UnpicklingError):
            compiled.enable_caching()
            compiled.compile(arguments)
        if not compiled.signatures:
            compiled = numba.njit(**options)(function)
            compiled.compile(arguments)
        compiled.disable_compile()
        return cast(_Function, compiled)

    return decorate


def given(kind: Any, dimensions: int = 1) -> Any:
    """The type of a caller's array, which may have any layout and be read-only."""
    return types.Array(kind, dimensions, "A", readonly=True)
