from tests.engines.conftest import engine
from tests.scale.conftest import client, small_batches

__all__ = ["client", "engine", "small_batches"]
