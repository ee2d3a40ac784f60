import pytest

from tests.faults.yard import Yard


@pytest.fixture
def yard(own_server):
    return Yard(own_server).with_job()
