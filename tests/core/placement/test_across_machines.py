"""One queue over unequal machines, whose cores the pools of a cluster share."""

from collections import Counter

import pytest

from batchyard.model.errors import BatchError
from batchyard.model.replies.explanations import Outlook
from batchyard.model.sizes import GIB
from batchyard.model.specs.gangs import MultiInstanceSettings
from batchyard.model.specs.runs import DEFAULT_POOL, RunSettings
from tests.core.cluster import Cluster
from tests.core.told import told
from tests.core.yard import PREPARED, gang_of, limited, manager
from tests.simulator.agent import SUBMITTER

IN_PLACE = RunSettings(cwd="/project", submitter=SUBMITTER)
SMALL = {"cores": 2, "memory": 4 * GIB}
BIG = {"cores": 8, "memory": 64 * GIB, "gpus": tuple("0123")}


class Lab(Cluster):
    def submit(self, job, count=1, priority=0, **task):
        self.add_job(job, DEFAULT_POOL, run=IN_PLACE, priority=priority)
        self.add(job, count, **task)

    def add(self, job, count, **task):
        self.add_tasks(*(f"{job}-{number}" for number in range(count)), job=job, **task)

    def finish_one(self, job):
        agent, process = next((agent, each) for agent in self.agents for each in agent.workers if _job_of(each) == job)
        self.end(agent, process, 0)
        self.settle()

    @property
    def work(self):
        """By machine, how many processes each job has there."""
        return [dict(Counter(map(_job_of, agent.workers))) for agent in self.agents]


def _job_of(process):
    return process.launch.directory.split("/")[1]


@pytest.fixture
def lab_of():
    labs = []

    def make(*machines, **options):
        labs.append(lab := Lab(0, **options))
        for machine in machines:
            lab.add_host(**machine)
        return lab

    yield make
    for lab in labs:
        lab.store.close()


@pytest.fixture
def lab(lab_of):
    return lab_of(SMALL, BIG)


def test_a_task_with_a_gpu_goes_to_the_machine_that_has_one(lab):
    lab.submit("train", gpus=1)
    assert lab.work == [{}, {"train": 1}]


def test_two_people_and_a_sweep_use_all_four_gpus(lab):
    lab.submit("ann", gpus=1)
    lab.submit("bob", gpus=1)
    lab.submit("sweep", 5, gpus=1)
    assert lab.work == [{}, {"ann": 1, "bob": 1, "sweep": 2}]
    why = told(lab, "WaitingForGpus", Outlook.NOT_YET, "sweep-2", "sweep")
    assert "Job sweep holds 2 GPUs. Job ann holds 1 GPU." in why.message


@pytest.mark.parametrize("size", [{}, {"memory": "1G"}], ids=["plain", "memory"])
def test_work_without_gpus_takes_a_gpu_machine_last_and_leaves_cores_for_idle_gpus(lab_of, size):
    lab = lab_of(BIG | {"cores": 4}, BIG | {"cores": 3, "gpus": ("0",)}, SMALL)
    lab.submit("first", 2, **size)
    assert lab.work == [{}, {}, {"first": 2}]
    lab.submit("second", 2, **size)
    assert lab.work == [{}, {"second": 2}, {"first": 2}]
    lab.submit("third", 9, **size)
    assert lab.load == [4, 3, 2]


def test_gpu_work_gets_the_next_cores_from_a_sweep_that_filled_its_machine(lab):
    lab.submit("sweep", 30)
    lab.submit("train", 4, gpus=1)
    for _ in range(4):
        lab.end(lab.agents[1], next(each for each in lab.agents[1].workers if _job_of(each) == "sweep"), 0)
        lab.settle()
    assert lab.work == [{"sweep": 2}, {"sweep": 4, "train": 4}]


def test_an_idle_pool_holds_nothing(lab):
    lab.add_pool(nodes=2)
    lab.submit("sweep", 11)
    assert lab.load == [2, 8]


def test_a_slot_is_an_exact_part_of_the_machine(lab_of):
    lab = lab_of(SMALL)
    lab.add_pool(slots=100)
    lab.add_job("fine")
    lab.add("fine", 1)
    lab.submit("run", 2)
    lab.restart()
    lab.add_job("more")
    lab.add("more", 8, required_slots=7)
    assert lab.work == [{"fine": 1, "run": 1, "more": 7}]


def test_thirds_and_sixths_of_a_machine_add_up(lab_of):
    lab = lab_of(SMALL)
    for slots in (3, 6):
        lab.add_pool(slots=slots, pool_id=f"by{slots}")
        lab.add_job(f"by{slots}", f"by{slots}")
        lab.add(f"by{slots}", 1)
    lab.submit("run", 2)
    assert lab.work == [{"by3": 1, "by6": 1, "run": 1}]


def test_on_the_local_engine_the_slots_of_other_pools_stand_for_no_cores(yard):
    yard.add_pool(nodes=3)
    yard.add_job()
    yard.add_tasks("a", "b", "c")
    yard.add_job("run", DEFAULT_POOL, run=IN_PLACE)
    yard.add_tasks("d", job="run")
    assert yard.busy == set("abcd")


def test_why_names_who_holds_the_cores_in_another_pool(lab_of):
    lab = lab_of(SMALL)
    lab.add_pool(slots=4)
    lab.add_job("batch", priority=1)
    lab.add("batch", 3)
    lab.submit("run")
    why = told(lab, "WaitingForSlots", Outlook.NOT_YET, "run-0", "run")
    assert "Job batch in pool pool holds 1.5 cores." in why.message
    assert "batchyard cancel batch" in why.remedy


def test_a_task_that_takes_a_whole_machine_is_not_starved_by_an_older_sweep(lab_of):
    lab = lab_of(SMALL | {"cores": 4})
    lab.submit("sweep", 30)
    lab.add_pool()
    lab.add_job("whole")
    lab.add("whole", 2)
    assert (
        "Job sweep in pool default holds 4 cores."
        in told(lab, "Reserving", Outlook.NOT_YET, "whole-0", "whole").message
    )
    # It has one more turn.
    for _ in range(4):
        lab.finish_one("sweep")
    assert (
        "kept for the task whole-0 of job whole" in told(lab, "Reserved", Outlook.NOT_YET, "sweep-9", "sweep").message
    )
    lab.finish_one("sweep")
    assert lab.work == [{"whole": 1}]
    lab.finish_one("whole")
    assert lab.work == [{"sweep": 4}]


def test_a_short_task_of_another_pool_fills_the_gap_before_a_claim(lab_of):
    lab = lab_of(SMALL)
    lab.submit("running", constraints=limited("PT1H"))
    lab.add_pool()
    lab.add_job("whole")
    lab.add("whole", 1)
    lab.submit("endless")
    lab.submit("brief", constraints=limited("PT1M"))
    assert lab.work == [{"running": 1, "brief": 1}]


def test_two_endless_pools_settle_on_half_a_machine_each(lab_of):
    lab = lab_of(BIG)
    lab.submit("sweep", 40)
    lab.add_pool(slots=4)
    lab.add_job("batch")
    lab.add("batch", 20)
    for _ in range(8):
        lab.finish_one("sweep")
    for job in ("batch", "sweep") * 3:
        lab.finish_one(job)
        assert lab.work == [{"sweep": 4, "batch": 2}]


def test_priority_holds_across_pools_even_behind_a_job_that_cannot_start(lab_of):
    lab = lab_of(SMALL | {"cores": 1})
    lab.submit("running")
    lab.add_pool()
    for job, priority, slots in (("stuck", 9, 2), ("low", 1, 1)):
        lab.add_job(job, priority=priority)
        lab.add(job, 1, required_slots=slots)
    lab.submit("middle", priority=5)
    lab.finish_one("running")
    assert lab.work == [{"middle": 1}]


def test_a_claim_does_not_hold_back_the_tasks_that_a_manager_in_its_way_waits_for(lab_of):
    lab = lab_of(SMALL)
    lab.add_job("managed", DEFAULT_POOL, run=IN_PLACE, job_manager_task=manager(run_exclusive=False))
    lab.add_pool()
    lab.add_job("whole", priority=1)
    lab.add("whole", 1)
    lab.add("managed", 1)
    assert lab.work == [{"managed": 2}]


def test_cores_that_a_preemption_frees_do_not_go_to_another_pool(lab_of):
    lab = lab_of(SMALL)
    lab.add_job("low", DEFAULT_POOL, run=IN_PLACE, priority=-1, allow_task_preemption=True)
    lab.add("low", 2)
    lab.add_pool(slots=2)
    lab.add_job("batch")
    lab.add("batch", 1)
    # The victims end one at a time.
    lab.settle = lambda: lab.exchange(ends=lambda agent: [])
    lab.submit("urgent", priority=1, required_slots=2)
    for _ in range(2):
        lab.end(lab.agents[0], lab.agents[0].dying[0], 0)
        lab.settle()
    assert lab.work == [{"urgent": 1}]


def test_prefetched_tasks_come_back_when_another_pool_waits_for_the_machine(lab_of):
    lab = lab_of(SMALL | {"cores": 1})
    lab.add_pool()
    lab.add_job("batch")
    lab.add_job("sweep", DEFAULT_POOL, run=IN_PLACE)
    lab.add("sweep", 30)
    for _ in range(12):
        lab.finish_one("sweep")
    assert lab.view.prefetch
    lab.add("batch", 1)
    assert not lab.view.prefetch
    lab.finish_one("sweep")
    assert lab.work == [{"batch": 1}]


def test_prefetched_tasks_start_on_the_cores_that_another_pool_frees(lab_of):
    lab = lab_of(SMALL)
    lab.add_pool(slots=2)
    lab.add_job("batch")
    lab.add("batch", 1)
    lab.submit("sweep", 30)
    for _ in range(12):
        lab.finish_one("sweep")
    assert lab.view.prefetch
    lab.finish_one("batch")
    assert lab.work == [{"sweep": 2}]


def test_an_exclusive_manager_takes_the_smallest_machine_whole(lab_of):
    lab = lab_of(SMALL | {"cores": 8}, SMALL)
    lab.add_job("managed", DEFAULT_POOL, run=IN_PLACE, job_manager_task=manager(run_exclusive=True))
    lab.add("managed", 10)
    assert lab.load == [8, 1]


def test_an_exclusive_manager_takes_a_larger_machine_once_preparation_has_failed_on_the_smallest(lab_of):
    lab = lab_of(SMALL | {"cores": 8}, SMALL)
    lab.add_job("managed", DEFAULT_POOL, run=IN_PLACE, job_manager_task=manager(run_exclusive=True), **PREPARED)
    lab.end(lab.agents[1], *lab.agents[1].workers, 1)
    lab.settle()
    assert lab.load == [1, 0]


def test_an_exclusive_manager_does_not_wait_for_a_small_machine_beside_an_idle_one(lab):
    lab.submit("running")
    lab.add_job("managed", DEFAULT_POOL, run=IN_PLACE, job_manager_task=manager(run_exclusive=True))
    assert lab.work == [{"running": 1}, {"managed": 1}]


@pytest.mark.parametrize(
    ("task", "load"),
    [
        ({"gang": gang_of(2)}, [2, 0]),
        ({"gang": gang_of(4)}, [0, 4]),
        ({"gang": gang_of(9)}, [1, 8]),
        ({"gang": gang_of(10, oversubscribe=True)}, [2, 8]),
        ({"gang": gang_of(15, oversubscribe=True)}, [3, 12]),
        ({"gang": gang_of(12, oversubscribe=True), "gpus": 0.25}, [0, 12]),
        ({"gang": gang_of(20, oversubscribe=True), "memory": "2G"}, [2, 18]),
        ({"gang": gang_of(4, nodes=2)}, [2, 2]),
        ({"gang": gang_of(5, nodes=2)}, [2, 3]),
        ({"gang": gang_of(8, nodes=2, oversubscribe=True)}, [4, 4]),
    ],
)
def test_where_a_gang_lies_on_unequal_machines(lab, task, load):
    lab.submit("train", **task)
    assert lab.load == load


def test_a_gang_with_more_members_than_cores_waits_for_the_whole_pool_and_holds_it(lab):
    lab.submit("early")
    lab.submit("train", gang=gang_of(11, oversubscribe=True))
    lab.submit("late")
    assert lab.work == [{"early": 1}, {}]
    lab.finish_one("early")
    assert lab.work == [{"train": 2}, {"train": 9}]


def test_the_whole_pool_is_the_machines_that_are_up(lab):
    lab.lose_host(1)
    lab.submit("train", gang=gang_of(4, oversubscribe=True))
    assert lab.load == [4]


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ({"required_slots": 9}, "The task needs 9 cores, but no machine has more than 8."),
        ({"gpus": 5}, "The task needs 5 GPUs, but no machine has more than 4."),
        ({"memory": "65G"}, "The task needs 65.0 GiB of memory, but no machine has more than 64.0 GiB."),
        ({"gang": gang_of(11)}, "The gang needs 11 cores at once, but the machines have only 10."),
        (
            {"gang": gang_of(3), "required_slots": 3},
            "3 members with 3 cores each, but the machines have room for only 2.",
        ),
        ({"gang": gang_of(3, nodes=3, oversubscribe=True)}, "needs 3 machines, but the cluster has only 2."),
        ({"gang": gang_of(6, nodes=2)}, "2 nodes with 3 cores each, but the machines have room for only 1."),
        (
            {"multi_instance_settings": MultiInstanceSettings(number_of_instances=3, coordination_command_line="x")},
            "3 machines",
        ),
    ],
)
def test_what_no_known_machine_could_run_is_refused_with_both_numbers(lab, task, words):
    with pytest.raises(BatchError) as caught:
        lab.submit("job", **task)
    assert (caught.value.code, lab.view.tasks) == ("NeverFits", {})
    assert words in caught.value.message


def test_the_cores_and_the_gpus_must_be_on_one_machine(lab_of):
    lab = lab_of(SMALL | {"cores": 16}, BIG)
    with pytest.raises(BatchError, match="needs 12 cores, but no machine with 1 GPU has more than 8"):
        lab.submit("job", required_slots=12, gpus=1)


def test_a_pool_that_lacks_machines_is_held_to_those_that_are_known(lab):
    lab.add_pool(nodes=3)
    lab.add_job()
    with pytest.raises(BatchError, match="no machine has more than 4"):
        lab.add("job", 1, gpus=5)


@pytest.mark.parametrize("has_node", [False, True])
def test_a_machine_that_is_down_is_waited_for_until_it_is_forgotten(lab, has_node):
    if has_node:
        lab.submit("first")
        lab.finish_one("first")
    big = lab.lose_host(1)
    lab.submit("job", required_slots=8)
    assert "a machine that is down" in told(lab, "WaitingForNodes", Outlook.NOT_YET, "job-0").message
    lab.forget(big)
    assert "8 cores, but no machine has more than 2" in told(lab, "NeverFits", Outlook.NEVER, "job-0").message
    lab.add_host(**BIG)
    assert lab.load == [0, 1]


@pytest.mark.parametrize(("machines", "elastic"), [((), False), ((SMALL,), True)], ids=["no machine", "autoscaler"])
def test_nothing_is_refused_while_any_machine_may_come(lab_of, machines, elastic):
    lab = lab_of(*machines, elastic=elastic)
    lab.submit("other")
    lab.submit("job", required_slots=8, gpus=1)
    told(lab, "WaitingForNodes", Outlook.NOT_YET, "job-0")
