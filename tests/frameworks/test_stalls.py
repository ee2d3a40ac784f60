"""One rank is stuck while the others wait in a collective, and the verdict names it and its line."""

import os
import re
import shlex
import sys

import pytest

from tests.support.gangs import PROGRAMS, command_line

REPEATS = int(os.environ.get("BATCHYARD_TEST_REPEATS", "10"))
SIZE = 3
STUCK = "time.sleep(600)"
# What the others are said to do, and the text of their line.
WAITING = {
    "jax": ("2 members wait in process_allgather", "process_allgather(value)"),
    "pytorch": ("2 members wait in all_reduce", "dist.all_reduce("),
    "tensorflow": (r"2 members wait in \w+", "int(step("),
}


def line_of(text, program="endless.py"):
    (number,) = [n for n, line in enumerate((PROGRAMS / program).read_text().splitlines(), 1) if text in line]
    return f"{program}:{number}"


def talking_until(file, line):
    """Importing a framework is silent for longer than these tests wait for a stall."""
    return shlex.join(["sh", "-c", f"until [ -e {file} ]; do echo; sleep 0.2; done & {line}"])


@pytest.mark.slow
def test_a_rank_under_torchrun_is_named_and_data_loaders_are_left_out(start_gang, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=1", "--nproc-per-node=2"]
    launch += [str(PROGRAMS / "stuck_beside_loaders.py"), str(tmp_path / "stuck")]
    gang = start_gang("pytorch", 1, line=talking_until(tmp_path / "stuck", shlex.join(launch)), stallTimeout="PT3S")
    failure = gang.await_failure()
    waiting, stuck = (line_of(text, "stuck_beside_loaders.py") for text in ("dist.all_reduce(", STUCK))
    rank = r"/job:worker/task:0 \(process \d+\)"
    words = f"Stacks: {rank} waits in all_reduce at {waiting}; {rank} is in load_batch at {stuck}.\n"
    assert re.search(words, failure["message"]), failure
    assert "_worker_loop" in failure["Stacks"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "way"),
    [
        ("pytorch", "backward"),
        ("pytorch", "fsdp"),
        ("jax", "method"),
        ("jax", "function"),
        ("tensorflow", "compiled"),
    ],
)
def test_of_two_ranks_the_one_in_its_own_code_is_named(start_gang, tmp_path, framework, way):
    line = talking_until(tmp_path / "stuck", command_line("hidden_collectives.py", way, tmp_path / "stuck"))
    failure = start_gang(framework, 2, line=line, stallTimeout="PT3S").await_failure()
    assert (failure["code"], failure.get("Rank")) == ("GangStalled", "1"), failure
    assert re.match(r"No member has written output for 3 s\. .* is the odd one out", failure["message"]), failure
    stuck = line_of(STUCK, "hidden_collectives.py")
    assert re.search(f"task:0 waits in .*; /job:worker/task:1 is in load_batch at {stuck}", failure["message"]), failure


@pytest.mark.slow
def test_nobody_is_blamed_if_the_stacks_do_not_tell(start_gang):
    line = shlex.join([sys.executable, "-c", f"import time; print(flush=True); {STUCK}"])
    failure = start_gang("pytorch", 2, line=line, stallTimeout="PT2S").await_failure()
    assert (failure["code"], failure.get("Member")) == ("GangStalled", None), failure
    assert "The stacks do not show which one holds up the others." in failure["message"]


@pytest.mark.parametrize("framework", WAITING)
@pytest.mark.parametrize("repeat", range(REPEATS))
def test_a_stuck_rank_is_named_with_its_line(start_gang, tmp_path, framework, repeat):
    victim = (repeat + 1) % SIZE
    line = talking_until(tmp_path / f"{victim}.order", command_line("endless.py", framework, tmp_path))
    gang = start_gang(framework, SIZE, line=line, stallTimeout="PT3S")
    gang.await_training()
    gang.order(victim, "hang")
    failure = gang.await_failure()
    assert (failure["code"], failure["Rank"]) == ("GangStalled", str(victim)), failure
    others, call = WAITING[framework]
    words = f"{others} at {line_of(call)}; /job:worker/task:{victim} is in load_batch at {line_of(STUCK)}."
    assert re.search(words, failure["message"]), failure
