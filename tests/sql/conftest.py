"""Beside DuckDB 1.x there is no rewriter, and only the UDF layer is tested."""

import pytest

from nnquery._duckdb.compat import HAS_PARSE_TREE

WITHOUT_REWRITER = ("test_udf.py", "test_companions.py", "test_compat.py")


def pytest_runtest_setup(item):
    if not HAS_PARSE_TREE and item.path.name not in WITHOUT_REWRITER:
        pytest.skip("nnquery.sql needs DuckDB 2.0")
