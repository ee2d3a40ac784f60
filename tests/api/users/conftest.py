import pytest

from tests.support.server import ServerProcess


@pytest.fixture(scope="session")
def team(tmp_path_factory):
    """The other shared servers must keep a single user."""
    with ServerProcess(tmp_path_factory.mktemp("team") / "data") as server:
        yield server


@pytest.fixture
def ada(team, unique_id):
    return team.add_user(unique_id("ada"))
