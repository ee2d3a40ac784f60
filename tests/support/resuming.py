"""Interrupts a gang that runs `programs/resumable.py`, and judges what it made of that."""

import json
import re
import subprocess
import sys

from tests.support.folders import contents
from tests.support.gangs import PATIENCE, PROGRAMS
from tests.support.waiting import wait_for

PROGRAM = PROGRAMS / "resumable.py"
FAULTS = ("kill", "limit", "drain", "retry", "cancel")
_WEIGHTS = {"ddp": "weights.pt", "trainer": "checkpoint-16/model.safetensors"}
_TRAINER_FILES = {"model.safetensors", "optimizer.pt", "trainer_state.json", "rng_state_0.pth", "rng_state_1.pth"}


def interrupt(batchyard, job, fault, control, flags, command):
    """Run the job to its end through one fault. `batchyard` types a command, and `control` is the program's folder."""

    def succeed(*arguments):
        result = batchyard(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout if isinstance(result.stdout, str) else result.stdout.decode()

    control.mkdir()
    (control / "fault").write_text("kill" if fault == "retry" else fault)
    # On a busy machine, a try may run out of time before the step at which it waits for that.
    extra = {"kill": ["--retries", "1"], "limit": ["--timeout", "3s", "--retries", "9"]}.get(fault, [])
    run = ["run", "--name", job, "--gang", "2", "--framework", "pytorch", *flags, *extra]
    succeed(*run, "--detach", "--", *command)
    wait_for(lambda: len(list(control.glob("*.stopped"))) == 2, PATIENCE)
    if fault == "drain":
        task = json.loads(succeed("tasks", job, "task", "--json"))
        node = task["nodeInfo"]["poolId"], task["nodeInfo"]["nodeId"]
        succeed("drain", *node, "--running", "requeue")
        succeed("drain", *node, "--undo")
    if fault == "retry":
        # As under torchrun, a failed gang does not start again unasked.
        assert batchyard("wait", job).returncode == 1
    if fault == "cancel":
        succeed("cancel", job)
    if fault in ("retry", "cancel"):
        succeed("retry", job)
    output = succeed("attach", job)
    assert {"0", "1"} == set(re.findall(r"rank (\d) starts after step 12\b", output)), output


def assert_plain_result(out):
    """Exactly the last two checkpoints, as an uninterrupted run in one folder leaves them."""
    expected = {}
    for step in (12, 16):
        values = {"rng-0": step, "rng-1": 2 * step, "model": 3 * sum(range(step + 1))}
        expected |= {f"checkpoint-{step}/{name}": str(value) for name, value in values.items()}
    assert contents(out) == expected, contents(out)


def train_under_torchrun(kind, folder, python=sys.executable):
    """Return the folder `out` of a run that nothing interrupts."""
    folder.mkdir()
    command = [python, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node=2"]
    subprocess.run([*command, PROGRAM, kind, folder], cwd=folder, check=True)
    return folder / "out"


def assert_same_training(kind, out, reference):
    def names(folder):
        return {str(path.relative_to(folder)) for path in folder.rglob("*")}

    assert names(out) == names(reference), names(out) ^ names(reference)
    assert kind != "trainer" or names(out / "checkpoint-16") >= _TRAINER_FILES
    assert (out / _WEIGHTS[kind]).read_bytes() == (reference / _WEIGHTS[kind]).read_bytes()
