"""One suite for both engines. BATCHYARD_TEST_ENGINE=ray runs it on Ray."""

import os
import shutil
import sys

import pytest

from batchyard.engines.ray.setup.launching import RayNode
from tests.engines.harness import Machine
from tests.support.processes import has_cgroup

ON_RAY = os.environ.get("BATCHYARD_TEST_ENGINE") == "ray"
collect_ignore = [] if ON_RAY else ["test_ray.py", "test_ray_internals.py", "test_ray_tls.py"]


def pytest_configure(config):
    config.addinivalue_line("markers", "local_engine: is about the local engine alone")


def pytest_collection_modifyitems(config, items):
    if ON_RAY:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("local_engine")])
        items[:] = [item for item in items if not item.get_closest_marker("local_engine")]


@pytest.fixture(scope="session")
def new_machine(tmp_path_factory):
    if not ON_RAY:
        yield Machine
        return
    with pytest.MonkeyPatch.context() as patch:
        directory = tmp_path_factory.mktemp("ray")
        # Ray reads these when it is imported.
        for name, value in RayNode(directory, [], {}).access.items():
            patch.setenv(name, value)
        from tests.engines import on_ray

        with on_ray.one_host_cluster(directory):
            yield on_ray.RayMachine


@pytest.fixture
def unstarted(new_machine, tmp_path):
    machine = new_machine(tmp_path / "machine")
    yield machine
    machine.close()


@pytest.fixture
def machine(unstarted):
    unstarted.start()
    return unstarted


@pytest.fixture(params=["cgroup", "session"])
def process_grouping(request, monkeypatch):
    monkeypatch.setenv("BATCHYARD_NO_CGROUPS", "1" if request.param == "session" else "0")
    if request.param == "cgroup" and not has_cgroup():
        pytest.skip("no cgroup is writable")
    return request.param


@pytest.fixture
def either_machine(process_grouping, unstarted):
    """Runs the test once for each way of ending tasks."""
    unstarted.start()
    return unstarted


@pytest.fixture
def interpreter(tmp_path, monkeypatch):
    """Has agents started by a shell script, in which $PYTHON is the real interpreter."""
    python = sys.executable

    def use(script):
        path = tmp_path / "python"
        path.write_text(f"#!/bin/sh\nPYTHON='{python}'\n{script}\n")
        path.chmod(0o755)
        monkeypatch.setattr(sys, "executable", str(path))

    return use


@pytest.fixture
def unprivileged_machine(unstarted, interpreter):
    """An agent to which file permissions apply, even when root runs the tests."""
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root needs setpriv to give up its rights")
        interpreter('exec setpriv --bounding-set=-dac_override,-dac_read_search "$PYTHON" "$@"')
    unstarted.start()
    return unstarted
