import pytest

from tests.engines.adapters import PolarsEngine, SqlEngine


@pytest.fixture(scope="session", params=[PolarsEngine, SqlEngine], ids=["polars", "sql"])
def engine(request):
    return request.param()
