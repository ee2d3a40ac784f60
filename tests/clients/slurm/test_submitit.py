"""submitit, as it comes from PyPI."""

from functools import partial

import pytest


@pytest.fixture
def submitit(report):
    return partial(report, "with_submitit.py")


def test_each_element_of_an_array_has_its_result_and_its_log(submitit, batch):
    jobs = submitit("array")
    number = jobs[0]["id"].partition("_")[0]
    assert [job["result"] for job in jobs] == [[4, f"{number}_0"], [9, f"{number}_1"], [16, f"{number}_2"]]
    assert [job["state"] for job in jobs] == ["COMPLETED"] * 3
    assert [job["stdout"].count(f"squaring {index + 2}\n") for index, job in enumerate(jobs)] == [1, 1, 1]
    assert batch.get_job(number).display_name == "squares"


def test_a_failure_brings_back_its_traceback(submitit):
    job = submitit("failure")
    assert job["state"] == "FAILED"
    assert "ZeroDivisionError" in job["error"]
    assert "ZeroDivisionError" in job["stderr"]


@pytest.mark.parametrize("cause", ["time_limit", "preemption"])
def test_an_interrupted_job_checkpoints_and_is_requeued(submitit, cause):
    job = submitit(cause)
    assert (job["result"], job["state"]) == ({"epochs": 2, "restarts": "1"}, "COMPLETED")
    lines = job["stdout"].splitlines()
    assert [line for line in lines if line.startswith("epoch")] == ["epoch 1", "epoch 2"]
    assert sum("Requeued job" in line for line in lines) == 1


def test_tasks_on_two_nodes_know_their_places(submitit, scene):
    job = submitit("two_nodes", scene.pool(nodes=2, slots=2, enable_inter_node_communication=True).id)
    assert job["state"] == "COMPLETED"
    assert [task["ranks"] for task in job["results"]] == [[0, 0, 0], [1, 0, 1], [2, 1, 0], [3, 1, 1]]
    assert [task["sizes"] for task in job["results"]] == [[4, 2, 2]] * 4
    assert [log.count(f"I am rank {rank}\n") for rank, log in enumerate(job["stdout"])] == [1] * 4


def test_a_job_submits_another(submitit):
    found = submitit("nested")
    assert (len(set(found["ids"])), found["result"]) == (2, 1024)
