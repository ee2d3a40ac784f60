"""When a run's summary calls a request far off, and what it proposes."""

import pytest
from msgspec.structs import replace

from batchyard.cli.status.sizing import advice
from batchyard.model.replies.usage import RequestUsage

MIB, GIB = 2**20, 2**30
FITTING = RequestUsage(slots=1, memory=0, tasks=3, succeeded=3, out_of_memory=0, cores=1.0, peak_memory=300 * MIB)


def said(**figures):
    return advice([replace(FITTING, **figures)], slots_are_cores=True)


@pytest.mark.parametrize(
    ("figures", "sentence"),
    [
        (
            {"slots": 8, "cores": 1.04},
            "3 tasks asked for 8 cores and used up to 1.0 on average. With --cpus 1, more could run at once.",
        ),
        (
            {"cores": 3.6, "tasks": 1, "succeeded": 0},
            "1 task asked for 1 core and used 3.6 on average, which slows other work down. Ask for 4 with --cpus.",
        ),
        (
            {"memory": 16 * GIB},
            "3 tasks asked for 16.0 GiB of memory and used up to 300 MiB. With --memory 400M, more could run at once.",
        ),
        (
            {"memory": 4 * GIB, "peak_memory": 3 * GIB, "out_of_memory": 3},
            "3 tasks ran out of memory at first, and then used up to 3.0 GiB. With --memory 4G, one try would do.",
        ),
    ],
)
def test_a_request_that_is_far_off_gets_a_sentence(figures, sentence):
    assert said(**figures) == [sentence]


@pytest.mark.parametrize(
    "figures",
    [
        {"cores": 0.01},
        {"cores": 1.5},
        {"slots": 2},
        {"slots": 8, "cores": None},
        {"memory": GIB},
        {"memory": 256 * MIB, "peak_memory": MIB},
        {"slots": 8, "memory": 16 * GIB, "succeeded": 2},
    ],
)
def test_nothing_is_said_of_one_that_is_near_or_small_or_not_proven(figures):
    assert said(**figures) == []


def test_slots_that_stand_for_no_cores_are_not_judged():
    assert advice([replace(FITTING, slots=8)], slots_are_cores=False) == []
