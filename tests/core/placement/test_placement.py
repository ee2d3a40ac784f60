import pytest

from batchyard.model.specs.pools import FillType, JobOrder
from batchyard.model.specs.tasks import Affinity


@pytest.mark.parametrize(("fill", "nodes"), [(FillType.PACK, [1, 1, 2, 2, 3]), (FillType.SPREAD, [1, 2, 3, 1, 2])])
def test_ties_between_nodes_go_to_the_lowest_id(yard, fill, nodes):
    yard.add_pool(nodes=3, slots=2, policy={"node_fill_type": fill})
    yard.add_job()
    yard.add_tasks(*"abcde")
    assert yard.running == dict(zip("abcde", nodes, strict=True))


def test_pack_takes_the_fullest_node_that_fits(yard):
    yard.add_pool(nodes=2, slots=4, policy={"node_fill_type": FillType.PACK})
    yard.add_job()
    yard.add_tasks("two", required_slots=2)
    yard.add_tasks("three", required_slots=3)
    yard.add_tasks("one")
    assert yard.running == {"two": 1, "three": 2, "one": 2}


def test_affinity_holds_only_while_the_node_has_room(yard):
    yard.add_pool(nodes=2)
    yard.add_job()
    yard.add_tasks("a", "b", affinity_info=Affinity(affinity_id="TVM:node-000002"))
    assert yard.running == {"a": 2, "b": 1}


def test_higher_priority_goes_first_but_displaces_nothing(yard):
    yard.add_pool()
    yard.add_job("low")
    yard.add_job("high", priority=1)
    yard.add_tasks("low1", "low2", job="low")
    yard.add_tasks("high1", job="high")
    assert yard.running == {"low1": 1}
    yard.finish("low1")
    assert yard.running == {"high1": 1}


@pytest.mark.parametrize("slots", [1, 2])
@pytest.mark.parametrize(("order", "expected"), [(JobOrder.NONE, "axbycz"), (JobOrder.CREATION_TIME, "abcxyz")])
def test_jobs_of_equal_priority_follow_the_pools_job_order(yard, slots, order, expected):
    for job, task_ids in (("old", "abc"), ("new", "xyz")):
        yard.add_job(job)
        yard.add_tasks(*task_ids, job=job)
    yard.add_pool(slots=slots, policy={"job_default_order": order})
    served = ""
    while yard.running:
        served += next(iter(yard.running))
        yard.finish(served[-1])
    assert served == expected


def test_a_small_task_overtakes_one_that_does_not_fit_yet(yard):
    yard.add_pool(slots=2)
    yard.add_job()
    yard.add_tasks("first")
    yard.add_tasks("large", required_slots=2)
    yard.add_tasks("small")
    assert yard.running.keys() == {"first", "small"}
    yard.finish("first")
    yard.finish("small")
    assert yard.running.keys() == {"large"}
