"""How many nodes a job gets, and what it holds on each."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchyard.slurm.errors import SlurmError
from batchyard.slurm.options.layout import NodeSize, lay_out
from batchyard.slurm.options.parser import parse
from tests.model.seeded import seeded

NODES = [NodeSize(cpus=4, gpus=2, memory=1000)] * 3


def shares(line, nodes=NODES):
    return lay_out(parse("sbatch", line.split())[0], nodes)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", [(1, 1, 0, 0)]),
        ("-n4", [(4, 4, 0, 0)]),
        ("-n5", [(3, 3, 0, 0), (2, 2, 0, 0)]),
        ("-N2 -c2 --mem-per-cpu=10", [(1, 2, 0, 20)] * 2),
        ("-N2-8", [(1, 1, 0, 0)] * 3),
        ("-N2 -n1", [(1, 1, 0, 0)]),
        ("-n4 --ntasks-per-node=2", [(2, 2, 0, 0)] * 2),
        ("-N2 --ntasks-per-node=2 --gpus-per-task=1", [(2, 2, 2, 0)] * 2),
        ("-G2 --cpus-per-gpu=2 --mem-per-gpu=100", [(1, 4, 2, 200)]),
        ("-G3", [(1, 1, 2, 0), (1, 1, 1, 0)]),
        ("-G2 --gpus-per-node=1", [(1, 1, 1, 0)] * 2),
        ("-G2 --gpus-per-task=1", [(2, 2, 2, 0)]),
        ("--exclusive --mem=5", [(1, 4, 2, 5)]),
        ("--exclusive --mem-per-cpu=10", [(1, 4, 2, 40)]),
        ("--mem=0", [(1, 1, 0, 1000)]),
        ("-N2 --exclusive --mem-per-cpu=0", [(1, 4, 2, 1000)] * 2),
        ("-N2-8 --use-min-nodes", [(1, 1, 0, 0)] * 2),
        ("-n9 -O", [(9, 1, 0, 0)]),
    ],
)
def test_options_become_tasks_cores_gpus_and_memory(line, expected):
    assert shares(line) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-N4", "needs 4 nodes, and the partition can give it 3"),
        ("-c5", "5 cores on one node"),
        ("-n13", "5 cores on each of 3 nodes"),
        ("-c2 --mem=2G", "2048M of memory"),
        ("-N1 -n3 --ntasks-per-node=2", "do not fit"),
        ("-N2 -G1", "less than one for each"),
        ("-n4 -G2 --gpus-per-task=1", "less than 1 for each of 4 tasks"),
        ("--exclusive=user", "sharing only with some jobs is not served"),
        ("--gpu-bind=single:1", "use --gpus-per-task"),
        ("-B2:1", "Give --ntasks-per-node"),
        ("-n999999999", "not available"),
    ],
)
def test_what_can_never_fit_is_refused(line, cause):
    with pytest.raises(SlurmError, match=cause):
        shares(line)


def test_all_memory_is_what_the_largest_kind_of_machine_has():
    assert shares("--mem=0", [NodeSize(4, 0, size) for size in (500, 1000, 997)]) == [(1, 1, 0, 997)]


def test_whole_nodes_on_one_machine_divide_its_gpus_and_memory():
    assert shares("-N2 --exclusive --mem=0", [NodeSize(4, 2, 1000, sharers=3)] * 3) == [(1, 4, 1, 500)] * 2


@settings(seeded, max_examples=40)
@given(st.integers(1, 12), st.integers(1, 4), st.integers(1, 8))
def test_every_task_gets_its_cores_on_the_fewest_nodes(tasks, cores, room):
    each = room + cores
    laid = shares(f"-n{tasks} -c{cores}", [NodeSize(each, 0, None)] * 12)
    assert sum(share.tasks for share in laid) == tasks
    assert all(0 < share.cpus == share.tasks * cores <= each for share in laid)
    assert (len(laid) - 1) * (each // cores) < tasks
