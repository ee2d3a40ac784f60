from types import SimpleNamespace

import pytest

from tests.fuzz.caller import Caller
from tests.support.server import ServerProcess


@pytest.fixture(scope="package")
def team(tmp_path_factory):
    """A server of its own, as a second user changes what the shared one replies."""
    with ServerProcess(tmp_path_factory.mktemp("team") / "data", "--gpus", "0") as server:
        users = {"admin": server, **{name: server.add_user(name) for name in ("ada", "bob", "eve")}}
        callers = {name: Caller(user) for name, user in users.items()}
        for caller in callers.values():
            caller.log_in()
        yield SimpleNamespace(**callers)
