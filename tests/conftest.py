"""Settings and fixtures for every test."""

import gc
import os
import zlib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# Idle threads of BLAS and OpenMP would spin, on cores that other test processes need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# Every run draws the same examples. `--hypothesis-profile=deep` draws many new ones instead.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.data_too_large],
)
settings.register_profile(
    "deep", settings.get_profile("seeded"), derandomize=False, max_examples=2_000
)
settings.load_profile("seeded")

pytest.register_assert_rewrite("tests.engines.comparing")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as slow what starts a Dask cluster, and most cases of a sweep."""
    seen = set()
    for item in items:
        function = item.nodeid.partition("[")[0]
        # A checksum, since every fourth case would be of the same engine each time.
        sampled = function not in seen or zlib.crc32(item.name.encode()) % 4 == 0
        seen.add(function)
        on_cluster = "client" in getattr(item, "fixturenames", ()) or "[cluster" in item.name
        if on_cluster or (item.get_closest_marker("sweep") and not sampled):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Spare each garbage collection a walk through all the libraries that the tests import."""
    gc.freeze()


@pytest.fixture(scope="session")
def shared_file():
    """Find a data file that is not distributed with the project, or skip the test."""

    def find(name):
        path = SHARED_DATA / name
        if not path.exists():
            pytest.skip(f"{name} is not in ../shared/data")
        return path

    return find
