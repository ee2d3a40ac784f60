"""A Ray cluster that the user already has. Its fake provider starts each new machine as a raylet beside the head."""

import json

import pytest

from tests.sdk15.builders import task
from tests.support.cluster import PATIENCE, HostedServer
from tests.support.hosts import DISK
from tests.support.waiting import wait_for

# The provider knows its head by this id.
HEAD_ID = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN_PATH": f"{DISK}/token",
}
FAKE = {
    "RAY_FAKE_CLUSTER": "1",
    "RAY_enable_autoscaler_v2": "1",
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
    "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
}
STORE_BYTES = 80_000_000
CONFIGURATION = {
    "cluster_name": "fake",
    "max_workers": 2,
    "idle_timeout_minutes": 0.05,
    "provider": {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "head_node_id": HEAD_ID,
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
        "launch_multiple": True,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {"resources": {"CPU": 2, "object_store_memory": STORE_BYTES}, "node_config": {}, "max_workers": 1},
        "gpu": {
            "resources": {"CPU": 1, "GPU": 1, "object_store_memory": STORE_BYTES},
            "node_config": {},
            "max_workers": 1,
        },
    },
    "auth": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    "initialization_commands": [],
    "setup_commands": [],
    "head_setup_commands": [],
    "worker_setup_commands": [],
    "head_start_ray_commands": [],
    "worker_start_ray_commands": [],
}


@pytest.fixture
def server(network):
    host = network.add("cloud")
    (host.disk / "token").write_text("0123456789abcdef" * 4)
    (host.disk / "cluster.yaml").write_text(json.dumps(CONFIGURATION))
    # With this file, the head does not look for a cloud's metadata service.
    (host.disk / "home" / "ray_bootstrap_config.yaml").write_text("{}")
    head = ["--head", f"--node-ip-address={host.address}", "--num-cpus=0", f"--object-store-memory={STORE_BYTES}"]
    options = ["--include-dashboard=false", f"--autoscaling-config={DISK}/cluster.yaml"]
    assert host.start("ray", "start", *head, *options, **QUIET, **FAKE).wait() == 0, host.log.read_text()
    yield HostedServer(host, "--engine", "ray", "--ray-address", f"{host.address}:6379", "--plain-ray").start(**QUIET)
    host.cut_power()


def test_machines_are_taken_by_what_waiting_work_needs_and_given_back_when_idle(server, scene):
    def workers():
        return [(each["cores"], each["gpus"]) for each in server.machines() if each.get("machine")]

    assert server.machines() == []
    pool = scene.pool(nodes=0)
    job = scene.job(pool)
    job.add(task("plain", "realpath ."))
    pool.resize(1)
    wait_for(lambda: job.states() == {"plain": "completed"}, PATIENCE)
    assert workers() == [(2, 0)]
    # No cleaner of temporary files comes there.
    assert job.file("plain").startswith(f"{DISK}/home/.local/share/batchyard/machines/")
    scene.clear()

    assert server.cli("run", "--gpus", 1, "--", "printenv", "CUDA_VISIBLE_DEVICES") == "0\n"
    assert (1, 1) in workers()
    wait_for(lambda: not server.machines(), PATIENCE)
