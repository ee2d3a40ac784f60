"""A Ray that has lost a private name on which Batchyard depends is refused, and the actor keeps its own names."""

import subprocess
import sys

import pytest

from batchyard.engines.base import EngineError
from batchyard.engines.ray import control_store
from batchyard.engines.ray.setup import handshake

# Ray reads its settings when it is first imported, which is left to this fixture.
pytestmark = pytest.mark.usefixtures("new_machine")


@pytest.mark.parametrize("name", ["scripts.get_ray_client_dependency_error", "Node.start_api_server"])
def test_ray_is_not_run_if_one_of_its_servers_cannot_be_switched_off(name):
    script = (
        "import runpy; from ray._private.node import Node; from ray.scripts import scripts\n"
        f"del {name}\n"
        "runpy.run_module('batchyard.engines.ray.setup.launching_main', run_name='__main__')"
    )
    result = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"which has no {name.partition('.')[2]}." in result.stderr.splitlines()[-1]


def test_a_call_that_ray_has_lost_is_not_taken_for_a_dead_head(monkeypatch, tmp_path):
    monkeypatch.setattr(control_store, "_SERVICE", "RenamedService")
    with pytest.raises(EngineError, match=r"which has no RenamedService\.InternalKVGet"):
        handshake.check_ray(control_store.ControlStore(f"unix:{tmp_path}/head", None, None))


def test_the_actor_has_the_methods_that_a_server_calls_on_those_of_earlier_releases(machine):
    assert {"identify", "dismiss", "hurry", "vacate"} <= set(dir(machine.actor()))
