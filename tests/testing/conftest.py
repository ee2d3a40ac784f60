import pytest

from batchyard.testing import Batchyard
from tests.support.sdk import batch_client


@pytest.fixture(scope="package")
def yard():
    """Shared, to keep the suite quick. Most tests therefore meet a clock that is already ahead."""
    with Batchyard(set_environment=False) as running:
        yield running


@pytest.fixture
def batch(yard):
    with batch_client(yard) as client:
        yield client
