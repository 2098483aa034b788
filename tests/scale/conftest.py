import pytest

from tests.scale.clusters import local_client


@pytest.fixture(scope="session")
def client():
    with local_client() as client:
        yield client


@pytest.fixture
def small_batches(monkeypatch):
    """Batches of at most 300 rows, and shards of about 150 donors."""
    monkeypatch.setattr("nnquery._table.batches.BATCH_VALUES", 1_500)
    monkeypatch.setattr("nnquery._distributed.sharding.SHARD_DONORS", 150)
