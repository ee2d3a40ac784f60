"""The list of waiting jobs is in the order in which they really start."""

from contextlib import closing

from batchyard.core.explain import holdings
from batchyard.core.explain.waiting import waiting_jobs
from batchyard.core.jobs import job_operations
from batchyard.core.pools import pool_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.specs.pools import PoolSpec
from tests.core.cluster import Cluster
from tests.core.placement.test_fair_share import end_oldest, holders, submit
from tests.core.yard import after


def listed(world, skip=0, limit=10):
    return world.do(waiting_jobs, skip, limit).page


def starts(world, count):
    """For each slot that frees: the job that was listed first, and the one that got it."""
    pairs = []
    for _ in range(count):
        first = listed(world)[0].id
        end_oldest(world)
        pairs.append((first, *holders(world)))
    return pairs


def test_jobs_are_listed_by_fair_share_and_then_by_priority(yard):
    yard.add_pool()
    submit(yard, "ada", 1, "runs")
    submit(yard, "ada", 1, "low")
    submit(yard, "ada", 1, "high", job={"priority": 5})
    submit(yard, "bob", 1)
    assert [(job.place, job.id, job.why.code) for job in listed(yard)] == [
        (1, "bob", "WaitingForSlots"),
        (2, "high", "FairShare"),
        (3, "low", "BehindOtherJob"),
    ]
    assert starts(yard, 3) == [("bob", "bob"), ("high", "high"), ("low", "low")]


def test_pools_that_share_a_machine_are_listed_in_turn_and_see_its_cores_as_taken():
    cluster = Cluster(1)
    with closing(cluster.store):
        for name in "ab":
            cluster.do(pool_operations.add_pool, PoolSpec(id=name, target_dedicated_nodes=1))
        for job, pool, priority in ("runs", "a", 0), ("third", "a", 1), ("second", "b", 2), ("first", "a", 3):
            submit(cluster, "ada", 1, job, pool, job={"priority": priority})
        assert [(job.id, job.place) for job in listed(cluster)] == [("first", 1), ("second", 1), ("third", 2)]
        assert list(cluster.do(holdings.slots_taken_by_other_pools, "b").values()) == [1]
        ((name, machine),) = cluster.core.state.machines.items()
        (held,) = cluster.do(holdings.on_machines, [name])[name]
        assert (held.job_id, held.tasks, held.cores) == ("runs", 1, machine.record.cores)
        assert starts(cluster, 3) == [("first", "first"), ("second", "second"), ("third", "third")]


def test_jobs_that_wait_for_something_else_than_room_come_last_and_have_no_place(yard):
    yard.add_pool()
    yard.add_job("chain", uses_task_dependencies=True)
    yard.add_tasks("parent", job="chain")
    yard.add_tasks("child", job="chain", depends_on=after("parent"))
    for job in ("ended", "ready"):
        yard.add_job(job)
        yard.add_tasks("a", "b", job=job)
    yard.do(job_operations.terminate_job, "ended", "Done", False, UNCONDITIONAL)
    found = yard.do(waiting_jobs, 0, 10)
    assert (found.jobs, found.tasks) == (2, 3)
    assert [(job.place, job.id, job.why.code) for job in found.page] == [
        (1, "ready", "WaitingForSlots"),
        (None, "chain", "WaitingForParent"),
    ]
    assert [job.id for job in listed(yard, 1, 1)] == ["chain"]
