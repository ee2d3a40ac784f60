import pytest

from tests.sdk15.builders import Gate, Journal


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


@pytest.fixture
def second_gate(tmp_path):
    gate = Gate(tmp_path / "second-gate")
    yield gate
    gate.open()
