from importlib.util import find_spec

import pytest

from nnquery._settings import configure

needs_numba = pytest.mark.skipif(find_spec("numba") is None, reason="needs the extra 'fast'")


@pytest.fixture(
    scope="module",
    params=["tree", "sorted", "products", pytest.param("compiled", marks=needs_numba)],
)
def kernel(request):
    """Each kernel in turn, pinned for the tests that ask for it."""
    return request.param


@pytest.fixture(autouse=True)
def _restore_settings():
    with configure(kernel="auto", threads=None, progress=True):
        yield
