import pytest

from tests.server.faults.yard import Yard


@pytest.fixture
def yard(own_server):
    return Yard(own_server).with_job()
