"""Whether compiled code would repay the time that it takes to load, or to compile.

A process goes without it until one search would repay that alone, or until the searches so far
would have. So a script's only query never waits for Numba in vain, and a long session spends at
most about twice what loading at the start would have cost.
"""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from nnquery import _progress

# On the machine that the kernels' estimates were fitted on, with a margin.
_SECONDS_TO_LOAD, _SECONDS_TO_COMPILE = 1.0, 10.0
# What the running query has forgone counts for less, since it may be the last, and nearly over.
_WEIGHT_OF_THIS_QUERY = 1 / 6


class Loading:
    """The seconds that one compiled module would have saved this process."""

    def __init__(self, module: str, last_loop: str) -> None:
        self._module, self._last_loop = module, last_loop
        self._earlier = self._lately = 0.0
        self._query: object = None

    def repays(self, saving: float) -> bool:
        """Whether to use the module for a search that it would shorten by so many seconds."""
        if saving <= 0 or self._module in sys.modules:
            return saving > 0
        is_same_query = self._query is not None and self._query is _progress.current()
        total = (
            saving + self._earlier + self._lately * (_WEIGHT_OF_THIS_QUERY if is_same_query else 1)
        )
        if total < _SECONDS_TO_LOAD or (numba := find_spec("numba")) is None:
            return False
        return total > _SECONDS_TO_COMPILE or self._is_cached(numba.origin or __file__)

    def forgo(self, saving: float) -> None:
        """Count a search that went without the module."""
        query = _progress.current()
        if query is None or query is not self._query:
            self._earlier, self._lately, self._query = self._earlier + self._lately, 0.0, query
        self._lately += max(saving, 0)

    def _is_cached(self, numba: str) -> bool:
        """Whether the loop that is compiled last has a cache, newer than its source and Numba."""
        folder = Path(__file__).with_name("compiled")
        name = f"{self._last_loop}-*.py{sys.version_info.major}{sys.version_info.minor}*.nbi"
        elsewhere = os.environ.get("NUMBA_CACHE_DIR")
        indexes = (
            Path(elsewhere).glob(f"compiled_*/{name}") if elsewhere else folder.glob(f"*/{name}")
        )
        sources = Path(numba), folder / f"{self._last_loop.split('.')[0]}.py"
        try:
            changed = max(source.stat().st_mtime for source in sources)
            return any(index.stat().st_mtime >= changed for index in indexes)
        except OSError:
            return False
