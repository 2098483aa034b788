from importlib.util import find_spec

import pytest

needs_numba = pytest.mark.skipif(find_spec("numba") is None, reason="needs the extra 'fast'")


@pytest.fixture(
    scope="module",
    params=["tree", "sorted", "products", pytest.param("compiled", marks=needs_numba)],
)
def kernel(request):
    """The name of each kernel in turn."""
    return request.param
