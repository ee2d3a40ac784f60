"""Where a step's ranks go, and how it is judged. No process is started."""

import random
import signal

import pytest

from batchyard.slurm.errors import SlurmError
from batchyard.slurm.srun.frames import Exit
from batchyard.slurm.srun.layout import Layout, Node, Request, Room
from batchyard.slurm.srun.verdict import Verdict

NODES = [Node("a", tasks=2, cpus=4, gpus=2), Node("b", tasks=2, cpus=4, gpus=2), Node("c", tasks=1, cpus=2, gpus=1)]
LOST_PEER = Exit(1, "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer, read error\n")


@pytest.mark.parametrize(
    ("options", "ranks"),
    [
        ({}, {"a": [0, 1], "b": [2, 3], "c": [4]}),
        ({"is_cyclic": True}, {"a": [0, 3], "b": [1, 4], "c": [2]}),
        ({"ntasks": 1}, {"a": [0]}),
        ({"ntasks": 2}, {"a": [0], "b": [1]}),
        ({"ntasks": 9}, {"a": [0, 1, 2, 3], "b": [4, 5, 6], "c": [7, 8]}),
        ({"ntasks_per_node": 1}, {"a": [0], "b": [1], "c": [2]}),
        ({"ntasks": 4, "ntasks_per_node": 2}, {"a": [0, 1], "b": [2, 3]}),
        ({"nodes": (1, 1)}, {"a": [0, 1]}),
        ({"nodelist": ("c",)}, {"c": [0]}),
        ({"nodelist": ("c",), "nodes": (2, 2), "ntasks": 2}, {"a": [0], "c": [1]}),
        ({"exclude": ("a",)}, {"b": [0, 1], "c": [2]}),
        ({"relative": 1, "ntasks": 1}, {"b": [0]}),
        ({"nodes": (1, 1), "ntasks": 6, "overcommit": True}, {"a": [0, 1, 2, 3, 4, 5]}),
    ],
)
def test_ranks_go_where_the_options_say(options, ranks):
    assert {NODES[share.node].name: share.ranks for share in Layout(NODES, Request(**options)).alone} == ranks


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ntasks": 11}, "more than the job has: tasks: 11"),
        ({"ntasks": 1, "cpus_per_task": 5}, "cores per task: 5"),
        ({"ntasks": 1, "gpus": 3}, "GPUs: 3"),
        ({"nodes": (4, 4)}, "4 nodes, but the job has only 3"),
        ({"nodelist": ("z",)}, "names z, but the job's nodes are a,b,c"),
        ({"nodelist": ("a",), "exclude": ("a",)}, "leaves out a node"),
        ({"nodelist": ("a", "b"), "ntasks": 1}, "names 2 nodes"),
    ],
)
def test_a_step_that_could_never_fit_is_refused(options, cause):
    with pytest.raises(SlurmError, match=cause):
        Layout(NODES, Request(**options))


def test_a_step_passes_over_busy_nodes_and_shares_one_only_if_it_is_exact():
    free = [Room(3, 2), Room(0, 0), Room(2, 1)]
    assert [share.node for share in Layout(NODES, Request(ntasks=1)).fit(free)] == [2]
    assert [share.node for share in Layout(NODES, Request(ntasks=1, is_exact=True)).fit(free)] == [0]
    assert Layout(NODES, Request()).fit(free) is None


def test_a_name_that_several_nodes_share_stands_for_any_one_of_them():
    layout = Layout([Node("desk", tasks=1, cpus=1)] * 2, Request(nodelist=("desk",)))
    assert [share.node for share in layout.alone] == [0]
    assert [share.node for share in layout.fit([Room(0, 0), Room(1, 0)])] == [1]


def test_a_step_has_each_rank_once_and_never_takes_more_than_is_free():
    chance, placed = random.Random(17), 0
    for _ in range(500):
        request = Request(
            ntasks=chance.randint(1, 5),
            nodes=chance.choice([None, (1, 1), (1, 2)]),
            cpus_per_task=chance.choice([1, 1, 2]),
            gpus_per_task=chance.choice([None, 1]),
            is_exact=chance.random() < 0.8,
            is_cyclic=chance.random() < 0.5,
        )
        free = [Room(chance.randint(0, node.cpus), chance.randint(0, node.gpus)) for node in NODES]
        try:
            shares = Layout(NODES, request).fit(free)
        except SlurmError:
            continue
        if shares:
            placed += 1
            assert sorted(rank for share in shares for rank in share.ranks) == list(range(request.ntasks))
            for share in shares:
                assert 0 < len(share.ranks) * request.cpus_per_task <= share.cpus <= free[share.node].cpus
                assert (share.gpus or 0) <= free[share.node].gpus
    assert placed > 50


def three_ranks():
    return Verdict({0: "a", 1: "a", 2: "b"}, stops_on_failure=True)


def test_a_step_that_ran_out_of_time_fails_even_if_its_tasks_exit_with_0():
    verdict = three_ranks()
    verdict.is_late = True
    for rank in range(3):
        verdict.note_exit(rank, Exit(0), now=0)
    assert verdict.status == 143


def test_the_rank_that_only_lost_a_peer_is_not_blamed_though_it_exits_first():
    verdict = three_ranks()
    verdict.note_exit(0, LOST_PEER, now=0)
    assert verdict.take_due(2) == []
    verdict.note_exit(2, Exit(3, "ValueError: bad batch\n"), now=2)
    assert verdict.take_due(3) == [signal.SIGTERM]
    assert verdict.take_due(5) == [signal.SIGKILL]
    verdict.note_exit(1, Exit(-9), now=5)
    assert verdict.status == 3
    assert verdict.lines()[-1].startswith("task 2 on b failed first. ")
    assert verdict.lines()[-1].endswith("ValueError: bad batch")


def test_a_lost_peer_alone_is_blamed_with_doubt():
    verdict = three_ranks()
    verdict.note_exit(0, LOST_PEER, now=0)
    assert verdict.take_due(5) == [signal.SIGTERM]
    assert "may only have lost a peer" in verdict.lines()[-1]


def test_a_rank_that_dies_of_a_warning_does_not_cut_short_one_that_saves():
    verdict = three_ranks()
    verdict.note_signal(signal.SIGUSR1)
    verdict.note_exit(1, Exit(-signal.SIGUSR1), now=0)
    assert verdict.take_due(1000) == []


def test_a_planned_stop_keeps_its_grace_period_whoever_fails():
    verdict = three_ranks()
    verdict.note_exit(1, Exit(1), now=0)
    verdict.note_end(now=0)
    verdict.note_exit(2, Exit(1), now=1)
    assert verdict.take_due(30) == []
    assert verdict.take_due(40) == [signal.SIGKILL]
