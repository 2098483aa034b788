"""The check that an optional dependency is installed."""

from importlib.util import find_spec


def require(module: str, extra: str) -> None:
    """Say how to install `extra` if `module`, a top-level name that it brings, is absent."""
    if find_spec(module) is None:
        raise ImportError(
            f"This part of nnquery needs {module}, which comes with the extra {extra!r}. "
            f'In a clone of nnquery, run: pip install ".[{extra}]"',
            name=module,
        )
