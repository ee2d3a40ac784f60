"""Pools pick machines by their size, lay their nodes on different ones, and share them with other pools."""

from tests.sdk15.builders import QUICKLY, task
from tests.support.hosts import DISK, SHARED


def names(cluster, pool):
    return {cluster.host_at(node.ip_address).name for node in pool.nodes()}


def test_vm_size_picks_machines(cluster, scene):
    large, small = scene.pool(vm_size="large"), scene.pool(vm_size="SMALL")
    assert (names(cluster, large), names(cluster, small)) == ({"big"}, {"small"})
    big = cluster.machines()["big"]
    assert (big["address"], big["cores"], big["gpus"]) == (cluster.hosts["big"].address, 32, 4)
    assert big["labels"] == {"vm-size": "large", "rack": "north"}


def test_idle_pools_hold_nothing_and_a_running_task_holds_its_share_against_other_pools(cluster, scene, witness):
    assert names(cluster, scene.pool(nodes=2)) == cluster.hosts.keys()
    whole, half = (scene.job(scene.pool(vm_size="small", slots=slots)) for slots in (1, 2))
    whole.add(task("whole", witness.script()))
    assert witness.wait_run("whole") == "small"
    half.add(task("half", "hostname"))
    # A later task elsewhere shows that the scheduler has had its turn.
    assert scene.job(scene.pool(vm_size="large")).run(task("later")).result == "success"
    assert half.states() == {"half": "active"}

    witness.release()
    assert (half.finished("half").result, half.file("half")) == ("success", "small\n")


def test_a_resize_takes_no_machine_of_another_size_nor_one_twice_and_can_be_stopped(batch, cluster, scene):
    pool = scene.pool(vm_size="large")
    pool.resize(2)
    assert names(cluster, scene.pool(vm_size="small")) == {"small"}
    assert pool.read().allocation_state == "resizing"
    batch.begin_stop_pool_resize(pool.id, **QUICKLY).result()
    assert [cluster.host_at(node.ip_address).name for node in pool.nodes()] == ["big"]


def test_the_default_pool_lists_each_machines_node_at_its_own_size(cluster):
    assert cluster.run_in(SHARED, "run", "--no-files", "--", "true").returncode == 0
    rows = [line.split("\t") for line in cluster.run_in(SHARED, "nodes", "default").stdout.splitlines()]
    assert sorted(int(row[5]) for row in rows if row[0] == "default") == [2, 32]


def test_a_machine_is_drained_in_all_its_pools_by_its_host_name(cluster, scene):
    def states():
        return {row[0]: row[2] for row in map(str.split, cluster.server.cli("machines").splitlines()[1:])}

    assert cluster.run_in(SHARED, "run", "--no-files", "--", "true").returncode == 0
    pool = scene.pool(vm_size="small")
    assert "Machine small takes no new tasks." in cluster.server.cli("drain", "small")
    try:
        assert states() == {"small": "drained", "big": "up"}
        (node,) = pool.nodes()
        assert node.scheduling_state == "disabled"
        assert "host\tsmall\n" in cluster.server.cli("nodes", pool.id, node.id)
        assert cluster.run_in(SHARED, "run", "--", "hostname").stdout == "big\n"
    finally:
        cluster.server.cli("drain", "small", "--undo")
    assert states() == {"small": "up", "big": "up"}


def test_a_request_that_no_machine_could_meet_is_not_blamed_on_machines_that_are_down(cluster):
    said = cluster.run_in(SHARED, "run", "--cpus", "64", "--", "true").stderr
    assert "is up to be checked" not in said
    assert "Job " not in said
    assert "needs 64 cores, but no machine has more than 32" in said


def test_a_command_that_fell_back_and_wrote_nothing_is_told_so_in_words(cluster, unique_id):
    said = cluster.run_in(DISK / unique_id(), "run", "--", "true").stderr
    assert "No task wrote a file." in said
    assert "The cluster's GPUs are hidden" in said
