"""Machines, links and the server fail, and no work is lost or done twice at once."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from batchyard.client import connections
from batchyard.client.datadir import Credentials
from batchyard.client.errors import UnreachableError
from batchyard.client.http import Client
from batchyard.engines.ray.leases import SLACK_SECONDS
from tests.sdk15.builders import gang, near, task
from tests.support.cluster import PATIENCE
from tests.support.waiting import wait_for

# Ray declares a silent node dead well within it.
LONGER_LEASE = 15
STUBBORN = "trap '' TERM; "
STRAY = "setsid sleep 600 &"
# It takes one upload, and never answers.
MUTE_SERVER = """
import signal, socket
connection, _ = socket.create_server(("", 80)).accept()
while not connection.recv(4096).endswith(b"last"):
    pass
connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
print("received", flush=True)
signal.pause()
"""


@pytest.fixture(autouse=True)
def _mended_before_the_scene_is_cleared(cluster, scene):
    yield
    cluster.mend()


def check_success(job, requeues):
    for name, count in requeues.items():
        info = job.finished(name)
        assert (info.result, info.retry_count, info.requeue_count) == ("success", 0, count), name


def identities(cluster):
    return {name: machine["machine"] for name, machine in cluster.machines().items()}


def ray_nodes(cluster):
    return {name: machine["host"] for name, machine in cluster.machines().items()}


def test_a_power_cut_requeues_tasks_and_restarts_gangs_and_the_machine_returns_with_its_files(cluster, scene, witness):
    pool = scene.pool(nodes=2, slots=4, fill="spread")
    job, (doomed, kept), before = scene.job(pool), pool.nodes(), identities(cluster)
    victim = cluster.host_at(doomed.ip_address)
    failed = job.run(task("failed", "echo kept >result; echo last words >&2; exit 3", affinity_info=near(doomed)))
    job.add(
        task("lost", witness.script(), affinity_info=near(doomed)),
        task("spared", witness.script(), affinity_info=near(kept)),
    )
    assert witness.wait_run("lost") == victim.name != witness.wait_run("spared")
    assert job.task("failed").node_info.node_id == doomed.id
    job.add(gang("gang", witness.script("rank$BATCHYARD_RANK")))
    assert victim.name in {witness.wait_run("rank0"), witness.wait_run("rank1")}

    victim.cut_power()
    assert victim.name not in {witness.wait_run(name, 2) for name in ("lost", "rank0", "rank1")}
    witness.release()
    check_success(job, {"lost": 1, "spared": 0, "gang": 1})
    witness.check({"lost": 2, "spared": 1, "rank0": 2, "rank1": 2})
    assert pool.node(doomed.id).state == "unusable"
    assert job.finished("failed") == failed
    assert "| last words" in cluster.server.cli("why", job.id, "failed")

    cluster.power_on(victim)
    wait_for(lambda: pool.node(doomed.id).state == "idle", PATIENCE)
    assert (identities(cluster), job.file("failed", "wd/result")) == (before, "kept\n")


def test_a_cut_off_machine_stops_its_task_before_it_runs_elsewhere_though_the_lease_is_shortened(
    cluster, scene, witness
):
    cluster.restart_server("--lease", LONGER_LEASE)
    pool = scene.pool(nodes=2)
    job, nodes, before = scene.job(pool), pool.node_ids(), identities(cluster)
    # This one ignores SIGTERM, and has a child that left its session.
    job.add(task("t", f"echo kept >$AZ_BATCH_NODE_SHARED_DIR/note; {STUBBORN}{witness.script(also=STRAY)}"))
    victim, node = cluster.hosts[witness.wait_run("t")], job.task("t").node_info.node_id

    victim.disconnect()
    cluster.server.kill()
    cluster.server.start("--lease", 3)
    assert witness.wait_run("t", 2) != victim.name
    assert victim.name not in cluster.machines()

    victim.reconnect()
    wait_for(lambda: sorted(node.state for node in pool.nodes()) == ["idle", "running"], PATIENCE)
    assert (identities(cluster), pool.node_ids(), pool.file("shared/note", node)) == (before, nodes, "kept\n")
    witness.release()
    check_success(job, {"t": 1})
    witness.check({"t": 2})


def test_a_cut_just_shorter_than_the_lease_costs_no_task_though_ray_gives_the_nodes_up(cluster, scene, witness):
    cluster.restart_server("--lease", LONGER_LEASE)
    pool = scene.pool(nodes=2, slots=2, fill="spread")
    job, nodes, before = scene.job(pool), pool.node_ids(), identities(cluster)
    job.add(gang("gang", witness.script("rank$BATCHYARD_RANK")), *(task(each, witness.script()) for each in "ab"))
    runs = dict.fromkeys(["rank0", "rank1", "a", "b"], 1)
    assert {witness.wait_run(each) for each in runs} == cluster.hosts.keys()

    def cut(host):
        given_up = ray_nodes(cluster)["big"]
        host.disconnect()
        time.sleep(LONGER_LEASE - 0.5)
        host.reconnect()
        wait_for(lambda: ray_nodes(cluster).get("big") not in (None, given_up), PATIENCE)
        cluster.wait_whole()

    cut(cluster.server.host)
    cut(cluster.hosts["big"])
    assert set(job.states().values()) == {"running"}
    witness.release()
    check_success(job, {"gang": 0, "a": 0, "b": 0})
    witness.check(runs)
    assert (identities(cluster), pool.node_ids()) == (before, nodes)


def test_a_restart_of_the_server_with_its_head_within_the_lease_costs_no_task(cluster, scene, witness):
    # The other tests' lease is shorter than the start of a head.
    cluster.restart_server("--lease", PATIENCE)
    pool = scene.pool(nodes=2)
    job, nodes = scene.job(pool), pool.node_ids()
    job.add(*(task(name, witness.script()) for name in "abc"))
    witness.wait_run("a")
    witness.wait_run("b")

    cluster.server.host.cut_power()
    cluster.server.host.boot()
    cluster.server.start("--lease", PATIENCE)
    # A read comes first: the SDK's open connection died with the host, and it would not repeat a POST.
    assert job.states() == {"a": "running", "b": "running", "c": "active"}
    cluster.wait_whole()
    witness.release()
    check_success(job, dict.fromkeys("abc", 0))
    witness.check(dict.fromkeys("abc", 1))
    assert pool.node_ids() == nodes


def test_an_upload_whose_server_loses_power_before_it_answers_fails_when_the_host_is_back(network, monkeypatch):
    monkeypatch.setattr(connections, "_SECONDS_BETWEEN_PROBES", 1)
    # Without probes, this ends the wait.
    monkeypatch.setattr("batchyard.client.http._SECONDS_AFTER_AN_UPLOAD", 30)
    host = network.add("mute")
    host.start("python", "-c", MUTE_SERVER)
    wait_for(host.listening_ports)
    with Client(Credentials(f"http://{host.address}", "account", "a2V5")) as client, ThreadPoolExecutor() as threads:
        upload = threads.submit(client.upload, "/file", [b"last"], 4)
        wait_for(lambda: "received" in host.log.read_text())
        host.cut_power()
        host.boot()
        with pytest.raises(UnreachableError) as raised:
            upload.result()
    assert not raised.value.is_silence


def test_a_server_that_is_down_for_longer_than_the_lease_costs_no_task(cluster, scene, witness):
    pool = scene.pool(nodes=2)
    job, nodes = scene.job(pool), pool.node_ids()
    job.add(*(task(name, witness.script()) for name in "abc"))
    witness.wait_run("a")
    witness.wait_run("b")

    cluster.server.kill()
    # The length of the outage is the fault itself.
    time.sleep(cluster.lease + SLACK_SECONDS + 1)
    cluster.server.start()
    assert job.states() == {"a": "running", "b": "running", "c": "active"}
    witness.release()
    check_success(job, dict.fromkeys("abc", 0))
    witness.check(dict.fromkeys("abc", 1))
    assert pool.node_ids() == nodes


def test_a_graceful_stop_that_keeps_tasks_costs_none(cluster, scene, witness):
    pool = scene.pool()
    job, nodes = scene.job(pool), pool.node_ids()
    job.add(task("t", f"echo before; {witness.script()}; echo after"))
    witness.wait_run("t")
    (head,) = cluster.server.host.processes("gcs/gcs_server")

    assert cluster.server.stop() == 0
    cluster.server.start()
    assert cluster.server.host.processes("gcs/gcs_server") == [head]
    assert job.states() == {"t": "running"}
    witness.release()
    check_success(job, {"t": 0})
    witness.check({"t": 1})
    assert (job.file("t"), pool.node_ids()) == ("before\nafter\n", nodes)
