"""Machines, links and the server fail, and no work is lost or done twice at once."""

import time

import pytest

from tests.sdk15.builders import gang, near, task
from tests.support.cluster import PATIENCE
from tests.support.waiting import wait_for


@pytest.fixture(autouse=True)
def _mended_before_the_scene_is_cleared(cluster, scene):
    yield
    cluster.mend()


def check_success(job, requeues):
    for name, count in requeues.items():
        info = job.finished(name)
        assert (info.result, info.retry_count, info.requeue_count) == ("success", 0, count), name


def test_a_power_cut_requeues_tasks_restarts_gangs_and_replaces_the_node(cluster, scene, witness):
    pool = scene.pool(nodes=2, slots=3, fill="spread")
    job, (doomed, kept) = scene.job(pool), pool.nodes()
    victim = cluster.host_at(doomed.ip_address)
    failed = job.run(task("failed", "echo last words >&2; exit 3", affinity_info=near(doomed)))
    job.add(
        task("lost", witness.script(), affinity_info=near(doomed)),
        task("spared", witness.script(), affinity_info=near(kept)),
    )
    assert witness.wait_run("lost") == victim.name != witness.wait_run("spared")
    assert job.task("failed").node_info.node_id == doomed.id
    job.add(gang("gang", witness.script("rank$BATCHYARD_RANK")))
    assert victim.name in {witness.wait_run("rank0"), witness.wait_run("rank1")}

    victim.cut_power()
    # The four do not fit on the node that is left, so this waits for a new one.
    assert victim.name not in {witness.wait_run(name, 2) for name in ("lost", "rank0", "rank1")}
    witness.release()
    check_success(job, {"lost": 1, "spared": 0, "gang": 1})
    witness.check({"lost": 2, "spared": 1, "rank0": 2, "rank1": 2})
    assert {cluster.host_at(node.ip_address).name for node in pool.nodes()} == cluster.hosts.keys() - {victim.name}
    assert job.finished("failed") == failed
    assert "| last words" in cluster.server.cli("why", job.id, "failed")


def test_a_cut_off_machine_stops_its_task_before_it_runs_elsewhere_and_comes_back(cluster, scene, witness):
    pool = scene.pool(nodes=3)
    job = scene.job(pool)
    # This one ignores SIGTERM, and has a child that left its session.
    job.add(task("t", f"trap '' TERM; {witness.script(also='setsid sleep 600 &')}"))
    victim = cluster.hosts[witness.wait_run("t")]

    victim.disconnect()
    assert witness.wait_run("t", 2) != victim.name
    assert victim.name not in cluster.machines()
    assert len(pool.nodes()) == 2

    victim.reconnect()
    wait_for(lambda: sorted(node.state for node in pool.nodes()) == ["idle", "idle", "running"], PATIENCE)
    witness.release()
    check_success(job, {"t": 1})
    witness.check({"t": 2})


def test_a_restart_of_the_server_with_its_head_within_the_lease_costs_no_task(cluster, scene, witness):
    # The other tests' lease is shorter than the start of a head.
    cluster.server.kill()
    cluster.server.start("--lease", PATIENCE)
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
    pool.resize(3).result()
    witness.wait_run("c")
    witness.release()
    check_success(job, dict.fromkeys("abc", 0))
    witness.check(dict.fromkeys("abc", 1))
    assert set(nodes) < set(pool.node_ids())
    # It is started again with the usual lease.
    cluster.server.kill()


def test_a_server_that_is_down_for_longer_than_the_lease_costs_no_task(cluster, scene, witness):
    pool = scene.pool(nodes=2)
    job, nodes = scene.job(pool), pool.node_ids()
    job.add(*(task(name, witness.script()) for name in "abc"))
    witness.wait_run("a")
    witness.wait_run("b")

    cluster.server.kill()
    # The length of the outage is the fault itself.
    time.sleep(cluster.lease * 1.5)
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
