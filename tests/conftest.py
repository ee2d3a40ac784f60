"""Fixtures that several suites use.

They import late, as suites that have an environment of their own load this file without the newest SDK.
"""

import signal
import uuid

import pytest

from tests.support.background import stop_background
from tests.support.server import ServerProcess


@pytest.fixture(scope="session", autouse=True)
def _no_data_of_the_developer(tmp_path_factory):
    """A command that is given no server starts one on the usual data directory, which must not be the real one."""
    data = tmp_path_factory.mktemp("usual") / "data"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BATCHYARD_DATA", str(data))
        yield
    stop_background(data)


@pytest.fixture(scope="session", autouse=True)
def _children_hear_ctrl_c():
    """A script's `&` has SIGINT ignored, which children would inherit. They do not inherit a handler."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server that many tests share, so each must choose ids of its own."""
    with ServerProcess(tmp_path_factory.mktemp("server") / "data") as running:
        yield running


@pytest.fixture
def own_server(tmp_path):
    with ServerProcess(tmp_path / "data") as running:
        yield running


@pytest.fixture
def batch(server):
    from tests.support.sdk import batch_client

    with batch_client(server) as client:
        yield client


@pytest.fixture
def unique_id():
    return lambda prefix="id": f"{prefix}-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def scene(batch, unique_id):
    from tests.sdk15.builders import Scene

    scene = Scene(batch, unique_id)
    yield scene
    scene.clear()


@pytest.fixture
def gate(tmp_path):
    from tests.sdk15.builders import Gate

    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()


@pytest.fixture
def account(server):
    from tests.transfer.builders import Account

    with Account(server) as opened:
        yield opened


@pytest.fixture
def box(unique_id):
    return unique_id("box")


@pytest.fixture
def site():
    from tests.transfer.sites import Site

    with Site() as running:
        yield running
