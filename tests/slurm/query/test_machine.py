"""Jobs that take a machine's GPUs or memory, and one that the machine cannot run."""

import subprocess
import sys

import pytest

from batchyard.client.light import OWN_ROUTES
from tests.support.server import ServerProcess
from tests.support.waiting import until_exists, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("server") / "data", "--gpus", "3,5") as running:
        yield running


def test_jobs_get_gpus_of_their_own_and_others_see_none(slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    show = 'echo "$CUDA_VISIBLE_DEVICES/$SLURM_JOB_GPUS/$SLURM_GPUS_ON_NODE"'
    first = slurm.submit("--gres=gpu:1 -o first", f"{show}; {until_exists(tmp_path / 'go')}")
    slurm.await_state(first, "RUNNING")
    slurm.submit("-W -G1 -o second", show)
    slurm.submit("-W -o without", show)
    both = slurm.submit("--gpus-per-node=2 -o both", show)
    assert slurm.queue("%b %r") == ["gres:gpu:2 Resources", "gres:gpu:1 None"]
    assert slurm.lines("sinfo -h -O Gres:,GresUsed:") == ["gpu:2gpu:1"]
    (tmp_path / "go").touch()
    slurm.await_state(both, "COMPLETED")
    printed = [(tmp_path / name).read_text() for name in ("first", "second", "without", "both")]
    assert printed == ["3/3/1\n", "5/5/1\n", "//\n", "3,5/3,5/2\n"]
    assert "3 GPUs" in slurm.error("sbatch -N1 --gres=gpu:3 --wrap=true")


def test_mem_0_takes_all_memory_and_another_user_is_told_no_false_reason(slurm, api, server, tmp_path, monkeypatch):
    (machine,) = api.items(f"{OWN_ROUTES}/machines")
    whole = slurm.submit("--mem=0 -o out", f'echo "<$SLURM_MEM_PER_NODE>"; {until_exists(tmp_path / "go")}')
    slurm.await_state(whole, "RUNNING")
    assert slurm.history(whole, "ReqMem", "-X --noconvert") == [f"{machine['memory'] >> 20}M"]
    small = slurm.submit("--mem=64")
    assert slurm.lines(f"squeue -hj {small} -o %r") == ["Resources"]
    with monkeypatch.context() as patch:
        patch.setenv("AZURE_BATCH_ACCESS_KEY", server.add_user("bo").key)
        assert slurm.lines(f"squeue -hj {small} -o %r") == ["Private"]
    (tmp_path / "go").touch()
    slurm.await_state(small, "COMPLETED")
    assert (tmp_path / "out").read_text() == "<>\n"


def test_killing_one_element_leaves_another_its_grace(slurm, tmp_path):
    job = slurm.submit("-a 0-2%2", f"trap '' TERM; touch $SLURM_ARRAY_TASK_ID; {until_exists(tmp_path / 'go')}")
    wait_for(lambda: (tmp_path / "0").exists() and (tmp_path / "1").exists())
    slurm.lines(f"scancel {job}_0")
    slurm.lines(f"scancel -s KILL {job}_1")
    # Sooner than the grace period would have ended.
    wait_for(lambda: slurm.history(f"{job}_1", "State,ExitCode", "") == ["CANCELLED|0:0", "CANCELLED|0:9"], 20)
    assert slurm.lines(f"squeue -hj {job}_0 -o %t") == ["CG"]
    (tmp_path / "go").touch()
    slurm.await_state(f"{job}_2", "COMPLETED")


def test_the_task_names_its_script_and_output_may_go_to_the_log_alone(slurm, api, tmp_path):
    (tmp_path / "it's.sh").write_text("#!/bin/sh\necho once\n")
    (job,) = slurm.lines('sbatch -W --parsable -o /dev/stdout -e none "it\'s.sh"')
    assert "   StdErr=/dev/null" in slurm.lines(f"scontrol show job {job}")
    assert api.get(f"/jobs/{job}/tasks/batch")["commandLine"].endswith(""" 'it'"'"'s.sh'""")
    assert subprocess.check_output([sys.executable, "-m", "batchyard", "logs", job], text=True) == "once\n"


def test_a_folder_that_the_machine_does_not_share_is_refused(slurm, tmp_path):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    script = 'mount -t tmpfs tmpfs "$PWD" && cd "$PWD" && exec "$@"'
    sbatch = [sys.executable, "-m", "batchyard.slurm", "sbatch", "-J", slurm.name, "--wrap=true"]
    done = subprocess.run(["unshare", "--mount", "sh", "-c", script, "sh", *sbatch], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"the job cannot run in {tmp_path}" in done.stderr
    assert "batchyard run --files ." in done.stderr
    assert slurm.queue(options="-t all") == []
