"""Tasks as bytes, with some of the objects in them left out and put back by the worker."""

import io
import pickle
from collections.abc import Callable, Hashable
from typing import Any

import cloudpickle

from nnquery._errors import UnsupportedQueryError
from nnquery._planning.query import Term


class Packer:
    """Packs the tasks of one run.

    Two copies of an expression that holds a Python function are not equal. So terms travel under a
    number, by which a field of one task is still found in the plan of another.
    """

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def pack(self, value: object, refer: Callable[[object], object] = lambda _: None) -> bytes:
        """Pickle a value. An object for which `refer` gives a reference is left out."""
        numbers = self._numbers

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, part: object) -> object:
                return refer(part)

            def reducer_override(self, part: object) -> Any:
                if not isinstance(part, Term):
                    return super().reducer_override(part)
                number = numbers.setdefault(part.identity, len(numbers))
                return Term, (number, part.text, part.reads, part.tests, part.native, part.column)

        with io.BytesIO() as file:
            try:
                Pickler(file).dump(value)
            except Exception as error:
                if "pickle" not in str(error).lower():
                    raise
                raise UnsupportedQueryError(
                    f"A Python function in the query cannot be sent to the workers ({error}). "
                    "Use a Polars expression, or a function that holds no open file or lock."
                ) from error
            return file.getvalue()


def unpack(packed: bytes, resolve: Callable[[Any], object]) -> Any:
    """A value again. `resolve` gives the object for each reference."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: Any) -> object:
            return resolve(reference)

    return Unpickler(io.BytesIO(packed)).load()
