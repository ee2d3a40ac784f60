"""A server with `--task-user`, and a machine with Podman. Like tests/containers, these need root."""

import shlex
import tempfile
from pathlib import Path

import psutil
import pytest
from azure.batch import models

from tests.containers.podman import IMAGE, Podman, Registry
from tests.files.builders import output, resource
from tests.sdk15.builders import task
from tests.support.cluster import DATA, PATIENCE
from tests.support.hosts import SHARED
from tests.support.waiting import wait_for
from tests.transfer.builders import Account

ADMIN = models.UserIdentity(auto_user=models.AutoUserSpecification(elevation_level="admin"))


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    """Its machines joined before the server had a task user."""
    shared_cluster.mend()
    shared_cluster.wait_whole()
    shared_cluster.server.stop()
    shared_cluster.server.start("--task-user", "nobody")
    yield shared_cluster
    # The next test starts it as usual.
    shared_cluster.server.stop()


@pytest.fixture
def podman():
    # The name of pytest's own directory is too long for Podman.
    with tempfile.TemporaryDirectory(prefix="batchyard-") as name, Registry() as registry:
        yield Podman(Path(name), registry)


@pytest.fixture
def dock(network, cluster, podman):
    """One more machine, whose `join` alone is told where the image is."""
    host = network.add("dock")
    assignment, *command = shlex.split(cluster.join_line)
    secret = dict([assignment.split("=")])
    joiner = host.start(*command, "--data", DATA, "--vm-size", "dock", **secret, **podman.variables)
    wait_for(lambda: host.name in cluster.machines(), PATIENCE)
    yield host
    (process,) = psutil.Process(joiner.pid).children()
    process.terminate()
    joiner.wait(PATIENCE)
    host.cut_power()
    wait_for(lambda: host.name not in cluster.machines(), PATIENCE)


def test_tasks_run_as_the_task_user_who_can_read_none_of_the_machines_own_files(cluster, scene):
    pool = scene.pool()
    job, host = scene.job(pool), cluster.host_at(pool.node().ip_address)
    own = host.output("find", DATA, "-maxdepth", 3, "-type", "f").split()
    assert f"{DATA}/joined/token" in own
    script = f"id -un; for f in {shlex.join(own)}; do test -r $f && echo $f; done; touch a $AZ_BATCH_NODE_SHARED_DIR/a"
    for name, identity in {"plain": None, "admin": ADMIN}.items():
        assert job.run(task(name, script, user_identity=identity)).result == "success", job.why(name)
    assert job.file("plain").split() == ["nobody"]
    assert job.file("admin").split() == ["root", *own]


def test_a_run_by_another_user_than_the_task_user_is_not_in_place_and_gets_no_environment(cluster):
    result = cluster.run_in(SHARED / "roots", "run", "--", "sh", "-c", "echo $(id -un) ${MINE-none}", MINE="mine")
    assert result.stdout == "nobody none\n", result.stderr
    assert "tasks run as another user, nobody" in result.stderr.splitlines()[0]


def test_a_container_task_runs_on_a_joined_machine_with_its_files(cluster, dock, podman, scene):
    settings = {
        "container_settings": models.BatchTaskContainerSettings(image_name=IMAGE),
        "resource_files": [resource(auto_storage_container_name="cargo")],
        "output_files": [output("copy", "batchyard://unloaded")],
    }
    job = scene.job(scene.pool(vm_size="dock"))
    with Account(cluster.server) as account:
        account.put("cargo", {"crate": b"tea"})
        info = job.run(task("t", "id -u; readlink /bin/sh; cat crate > copy", **settings))
        assert info.result == "success", job.why("t")
        assert account.read("unloaded") == {"copy": b"tea"}
    assert job.file("t") == "65534\nbusybox\n"
    assert len(info.container_info.container_id) == 64
    assert podman.containers() == []
