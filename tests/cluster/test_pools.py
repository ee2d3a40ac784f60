"""A node is a machine: pools pick machines, wait for them and give them back."""

import json

from tests.sdk15.builders import QUICKLY, task
from tests.support.waiting import wait_for


def names(cluster, pool):
    return {cluster.host_at(node.ip_address).name for node in pool.nodes()}


def test_vm_size_picks_machines_and_the_list_says_who_has_them(cluster, scene):
    large, small = scene.pool(vm_size="large"), scene.pool(nodes=2, vm_size="small")
    assert (names(cluster, large), names(cluster, small)) == ({"cedar"}, {"ash", "birch"})

    listed = json.loads(cluster.server.cli("machines", "--json"))
    (cedar,) = (each for each in listed if each["hostname"] == "cedar" and each["alive"])
    assert (cedar["address"], cedar["cores"]) == (cluster.hosts["cedar"].address, 2)
    assert (cedar["poolId"], cedar["nodeId"]) == (large.id, large.node().id)
    assert cedar["labels"].items() >= {"vm-size": "large", "rack": "north"}.items()
    assert (cedar["answers"], cedar["memory"] > 0) == (True, True)
    used = {each["hostname"]: each for each in json.loads(cluster.server.cli("top", "--json"))}
    assert [used[name]["memory"] > 0 for name in ("ash", "birch", "cedar")] == [True] * 3
    table = cluster.server.cli("machines")
    assert all(name in table for name in cluster.hosts)


def test_a_resize_waits_for_the_machine_that_a_shrink_frees(cluster, scene):
    full, waiting = scene.pool(nodes=3), scene.pool(nodes=0)
    growth = waiting.resize(1)
    job = scene.job(waiting)
    job.add(task("t", "hostname"))
    assert (waiting.read().allocation_state, waiting.nodes()) == ("resizing", [])

    full.resize(2).result()
    growth.result()
    assert job.finished("t").result == "success"
    assert {job.file("t").strip()} == names(cluster, waiting) == cluster.hosts.keys() - names(cluster, full)

    waiting.resize(0).result()
    wait_for(lambda: sum(not each.get("poolId") for each in cluster.machines().values()) == 1)


def test_a_resize_takes_no_machine_of_another_size_and_can_be_stopped(batch, cluster, scene):
    pool = scene.pool(vm_size="large")
    pool.resize(2)
    # These come after the request that cannot be met, and it has left them their machines.
    assert names(cluster, scene.pool(nodes=2, vm_size="small")) == {"ash", "birch"}
    assert pool.read().allocation_state == "resizing"
    batch.begin_stop_pool_resize(pool.id, **QUICKLY).result()
    assert names(cluster, pool) == {"cedar"}
