"""Users take turns by their load over their weight, and nothing that one of them sets can jump that order."""

from collections import Counter
from contextlib import closing
from random import Random

import pytest

from batchyard.core.account import users
from batchyard.core.jobs import job_operations, task_operations
from batchyard.core.pools import pool_operations
from batchyard.core.state.meters import HALF_LIFE
from batchyard.core.tasks import prefetch
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.sizes import GIB
from batchyard.model.specs.jobs import JobSpec, PoolInfo
from batchyard.model.specs.pools import PoolSpec
from batchyard.model.specs.runs import DEFAULT_POOL, RunSettings
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.specs.users import Clearable, UserPatch, UserSpec
from batchyard.model.times import DAY, HOUR, MINUTE, SECOND
from bench import sharing
from tests.core.cluster import Cluster
from tests.core.yard import gang_of, manager
from tests.simulator.agent import SUBMITTER
from tests.simulator.parts import output_file


def add_user(world, name, **settings):
    return world.do(users.add, UserSpec(name=name, trusted=True, **settings)).id


def submit(world, name, tasks, job_id=None, pool="pool", job=None, **size):
    """The job has its owner's name unless it is given one, and its tasks are named like `ada0`."""
    known = {user.name: user.id for user in world.core.state.users.values()}
    owner, job_id = known.get(name) or add_user(world, name), job_id or name
    settings = (job or {}) | ({"run": RunSettings(cwd="/project", submitter=SUBMITTER)} if pool == DEFAULT_POOL else {})
    world.do(job_operations.add_job, JobSpec(id=job_id, pool_info=PoolInfo(pool_id=pool), **settings), owner)
    specs = [TaskSpec(id=f"{job_id}{number}", command_line="work", **size) for number in range(tasks)]
    world.do(task_operations.add_tasks, job_id, specs)


def holders(world):
    return Counter(world.view.jobs[order.job].spec.id for order in world.view.allocations)


def end_oldest(world, after=SECOND):
    world.now += after
    agent, process = min(((a, p) for a in world.agents for p in a.workers), key=lambda each: each[1].launch.order)
    world.end(agent, process)
    world.settle()


@pytest.fixture
def cluster():
    cluster = Cluster(0)
    with closing(cluster.store):
        yield cluster


def test_another_users_task_takes_the_next_free_slot_whatever_the_priorities(yard):
    yard.add_pool(slots=2)
    submit(yard, "ada", 20, job={"priority": 1000})
    submit(yard, "bob", 1, job={"priority": -1000})
    assert yard.why("bob0", "bob").code == "WaitingForSlots"
    reason = yard.why("ada5", "ada")
    assert (reason.code, reason.stuck) == ("FairShare", False)
    assert reason.message.startswith("By fair share, user bob goes first: bob holds 0% of the cores")
    yard.finish("ada0")
    assert yard.busy == {"ada1", "bob0"}


def test_many_jobs_earn_no_more_than_one(yard):
    yard.add_pool(slots=4)
    submit(yard, "eve", 4)
    for number in range(5):
        submit(yard, "ada", 4, f"many{number}-")
    submit(yard, "bob", 10)
    for _ in range(4):
        end_oldest(yard)
    assert holders(yard)["bob"] == 2


def test_priority_still_orders_its_owners_jobs(yard):
    yard.add_pool()
    submit(yard, "ada", 3)
    submit(yard, "ada", 1, "urgent", job={"priority": 5})
    submit(yard, "bob", 1)
    assert yard.why("ada1", "ada").code == "BehindOtherJob"
    yard.finish("ada0")
    yard.finish("bob0")
    assert yard.busy == {"urgent0"}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("pause", "first"), [(MINUTE, "bob"), (4 * HALF_LIFE, "ada")])
def test_past_use_counts_and_fades(yard, pause, first, restarts):
    yard.add_pool()
    for name, length in (("ada", 2 * HOUR), ("eve", pause), ("bob", HOUR)):
        submit(yard, name, 1, f"past-{name}")
        end_oldest(yard, after=length)
    for name in ("eve", "ada", "bob"):
        submit(yard, name, 1)
    if restarts:
        yard.restart()
    yard.finish("eve0")
    assert yard.busy == {f"{first}0"}


def test_a_newcomer_takes_about_as_much_as_the_other_has_lately_used(yard):
    yard.add_pool(slots=8)
    submit(yard, "ada", 4, "past")
    yard.wait(DAY)
    submit(yard, "ada", 20)
    submit(yard, "bob", 20)
    for _ in range(16):
        end_oldest(yard)
    assert 4 <= holders(yard)["bob"] <= 5


def test_each_user_is_measured_by_what_they_take_most_of(cluster):
    cluster.add_host(cores=8, memory=8 * GIB)
    submit(cluster, "eve", 8, pool=DEFAULT_POOL)
    submit(cluster, "ada", 9, pool=DEFAULT_POOL, memory="3G")
    submit(cluster, "bob", 9, pool=DEFAULT_POOL)
    for _ in range(4):
        end_oldest(cluster, after=0)
    # One task of ada's is three eighths of the memory.
    assert holders(cluster) == {"eve": 4, "ada": 1, "bob": 3}


def shares_after(world, names, ends):
    """Each user's part of the core time, while tasks of random lengths come and go."""
    random, used = Random(1), Counter()
    for _ in range(ends):
        world.now += (length := random.randrange(SECOND, MINUTE))
        for order in world.view.allocations:
            used[world.view.jobs[order.job].spec.id] += order.millicores * length
        agent = random.choice([agent for agent in world.agents if agent.workers])
        world.end(agent, random.choice(agent.workers))
        world.settle()
    return [used[name] / used.total() for name in names]


@pytest.mark.parametrize("slots", [1, 2])
def test_weights_hold_where_slots_do_not_divide(yard, slots):
    yard.add_pool(slots=slots)
    add_user(yard, "ada", weight=3)
    submit(yard, "ada", 100)
    submit(yard, "bob", 50)
    assert shares_after(yard, ["ada", "bob"], 110) == pytest.approx([0.75, 0.25], rel=0.05)


@pytest.mark.slow
def test_weights_hold_across_pools_with_unequal_slots(cluster):
    cluster.add_host(cores=6)
    cluster.add_pool(slots=2)
    add_user(cluster, "ada", weight=2)
    submit(cluster, "ada", 100)
    submit(cluster, "bob", 100, pool=DEFAULT_POOL)
    assert shares_after(cluster, ["ada", "bob"], 130) == pytest.approx([2 / 3, 1 / 3], rel=0.05)


@pytest.mark.slow
def test_the_benchmark_meets_the_targets_that_need_no_clock():
    assert sharing.starts_before_a_newcomer(0.01) == 0
    assert sharing.share_error(0.1) < 0.05


def test_a_new_weight_applies_at_once(yard):
    yard.add_pool(slots=4)
    for name, tasks in (("eve", 4), ("ada", 9), ("bob", 9)):
        submit(yard, name, tasks)
    yard.do(users.update, "bob", UserPatch(weight=3))
    for _ in range(4):
        end_oldest(yard)
    assert holders(yard) == {"ada": 1, "bob": 3}


def test_prefetched_tasks_make_way_for_another_user(yard, monkeypatch):
    monkeypatch.setattr(prefetch, "PROVING_RUNS", 0)
    yard.add_pool()
    submit(yard, "ada", 20, job={"priority": 9})
    for _ in range(3):
        end_oldest(yard, after=0)
    assert yard.view.prefetch
    submit(yard, "bob", 1)
    end_oldest(yard, after=0)
    assert yard.busy == {"bob0"}


@pytest.mark.parametrize("pool", ["pool", DEFAULT_POOL])
def test_a_gang_gathers_room_from_a_user_who_has_used_more(cluster, pool):
    cluster.add_host(cores=3)
    cluster.add_pool(slots=3)
    submit(cluster, "ada", 20, job={"priority": 1000})
    submit(cluster, "bob", 1, pool=pool, gang=gang_of(3))
    end_oldest(cluster)
    reason = cluster.why("ada9", "ada")
    assert reason.code == "Reserved"
    assert "By fair share, user bob goes first" in reason.message
    assert "cancel" not in reason.remedy
    end_oldest(cluster)
    end_oldest(cluster)
    assert holders(cluster) == {"bob": 3}


def test_a_heavy_users_reservation_does_not_hold_up_another(yard):
    yard.add_pool(slots=2)
    submit(yard, "ada", 2)
    submit(yard, "ada", 1, "train", job={"priority": 1000}, gang=gang_of(2))
    end_oldest(yard)
    submit(yard, "bob", 1)
    assert yard.busy == {"ada1", "bob0"}


def test_no_priority_preempts_another_users_task(yard):
    yard.add_pool()
    submit(yard, "ada", 1, job={"allow_task_preemption": True})
    submit(yard, "bob", 1, job={"priority": 1000})
    assert yard.busy == {"ada0"}


def test_room_that_a_user_frees_by_preemption_is_theirs_once(yard):
    yard.add_pool()
    submit(yard, "ada", 1, job={"allow_task_preemption": True})
    submit(yard, "bob", 1)
    submit(yard, "ada", 2, "urgent", job={"priority": 1})
    assert yard.busy == {"urgent0"}
    yard.finish("urgent0")
    assert yard.busy == {"bob0"}


def test_freed_room_that_its_user_cannot_take_yet_does_not_idle(yard):
    yard.add_pool(slots=2)
    submit(yard, "ada", 2, job={"allow_task_preemption": True}, output_files=(output_file(),))
    submit(yard, "bob", 1, job={"priority": 2})
    yard.wait(MINUTE)
    yard.finish("ada0")
    submit(yard, "ada", 1, "urgent", job={"priority": 1}, required_slots=2)
    assert yard.busy == {"bob0"}


@pytest.mark.parametrize(
    ("cap", "size", "words"),
    [
        ({"max_cores": 2}, {}, "It needs 1 core, but user ada holds 2 cores and is capped at 2 cores."),
        ({"max_memory": "5G"}, {"memory": "2G"}, "holds 4.0 GiB of memory and is capped at 5.0 GiB of memory."),
        ({"max_gpus": 1}, {"gpus": 0.5}, "It needs 0.5 GPUs, but user ada holds 1 GPU and is capped at 1 GPU."),
    ],
)
def test_a_cap_holds_across_pools_and_leaves_the_room_to_others(cluster, cap, size, words):
    cluster.add_host(cores=8, memory=64 * GIB, gpus=("0", "1", "2", "3"))
    cluster.add_pool(slots=8)
    add_user(cluster, "ada", **cap)
    submit(cluster, "ada", 2, **size)
    submit(cluster, "ada", 3, "more", pool=DEFAULT_POOL, **size)
    submit(cluster, "bob", 4, **size)
    assert holders(cluster) == {"ada": 2, "bob": 4}
    reason = cluster.why("more0", "more")
    assert (reason.code, reason.stuck) == ("UserCap", False)
    assert reason.message.endswith(words)
    end_oldest(cluster)
    assert holders(cluster) == {"ada": 1, "more": 1, "bob": 4}
    cluster.do(users.update, "ada", UserPatch(clear=tuple(Clearable)))
    assert holders(cluster)["more"] == 3


def test_a_task_larger_than_the_cap_is_stuck_and_keeps_no_room(yard):
    yard.add_pool(slots=3)
    add_user(yard, "ada", max_cores=2)
    submit(yard, "ada", 1, "train", gang=gang_of(3))
    submit(yard, "ada", 1)
    submit(yard, "bob", 2)
    assert yard.busy == {"ada0", "bob0", "bob1"}
    reason = yard.why("train0", "train")
    assert (reason.code, reason.stuck) == ("OverUserCap", True)


def test_small_tasks_do_not_keep_a_large_one_from_its_owners_cap(yard):
    yard.add_pool(slots=8)
    add_user(yard, "ada", max_cores=2)
    submit(yard, "ada", 9)
    submit(yard, "ada", 1, "large", required_slots=2)
    yard.finish("ada0")
    assert yard.why("ada2", "ada").message.startswith("Task large0 of job large goes first, and needs 2 cores")
    yard.finish("ada1")
    assert yard.busy == {"large0"}


def test_a_managers_tasks_pass_what_waits_for_the_managers_part_of_the_cap(yard):
    yard.add_pool(slots=8)
    add_user(yard, "ada", max_cores=2)
    submit(yard, "ada", 2, job={"job_manager_task": manager(run_exclusive=False)})
    submit(yard, "ada", 1, "large", required_slots=2)
    yard.finish("ada0")
    assert yard.busy == {"manager", "ada1"}


def test_no_machine_is_taken_for_tasks_that_a_cap_holds_back():
    cluster = Cluster(0, elastic=True)
    with closing(cluster.store):
        cluster.add_host(cores=2)
        add_user(cluster, "ada", max_cores=2)
        submit(cluster, "ada", 9, pool=DEFAULT_POOL)
        cluster.wait(2 * SECOND)
        assert (holders(cluster), cluster.core.state.wanted) == ({"ada": 2}, ())
        submit(cluster, "ada", 1, "large", pool=DEFAULT_POOL, required_slots=4)
        assert cluster.why("large0", "large").code == "OverUserCap"


def test_a_job_stays_out_of_a_pool_that_another_user_makes_under_its_name(yard):
    submit(yard, "ada", 1)
    spec = PoolSpec(id="pool", target_dedicated_nodes=1)
    yard.do(pool_operations.add_pool, spec, add_user(yard, "bob"))
    assert (yard.busy, yard.why("ada0", "ada").code) == (set(), "PoolOfAnotherUser")
    yard.do(pool_operations.delete_pool, "pool", UNCONDITIONAL)
    yard.add_pool()
    assert yard.busy == {"ada0"}
