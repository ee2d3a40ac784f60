"""Cores, memory and GPUs, from the flags of `run` to the task."""

import sys

import pytest

from batchyard.cli.run import environment
from tests.support.server import ServerProcess

THREADS = "echo ${OMP_NUM_THREADS-none} ${OPENBLAS_NUM_THREADS-none} ${MKL_NUM_THREADS-none}"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "none none none"),
        ("--cpus 1", "1 1 1"),
        ("--array 1-2", "1 1 1"),
        ("--cpus 3 --gang 1 --framework pytorch", "3 3 3"),
        ("--cpus 1 --env OMP_NUM_THREADS=7", "7 none none"),
        ("--cpus 1 --env MKL_NUM_THREADS=7", "1 1 7"),
    ],
)
@pytest.mark.slow
def test_thread_counts_follow_the_cores(cli, flags, expected):
    result = cli("run", "--clean-env", *flags.split(), "--", "sh", "-c", THREADS)
    assert {line.rpartition("] ")[2] for line in result.stdout.decode().splitlines()} == {expected}


def test_the_submitters_thread_count_wins(cli, monkeypatch):
    monkeypatch.setitem(cli.environment, "OMP_NUM_THREADS", "5")
    assert cli("run", "--cpus", "1", "--", "sh", "-c", THREADS).stdout.split()[0] == b"5"


def test_a_run_inside_a_task_does_not_take_that_tasks_thread_counts_for_the_users():
    variables = {"BATCHYARD_THREADS": "2", "OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "7"}
    assert [each.name for each in environment.inherited(variables, "key", print)] == ["MKL_NUM_THREADS"]


@pytest.mark.slow
def test_run_says_when_it_hides_gpus_and_a_share_gets_one(alone):
    show = "--", "printenv", "CUDA_VISIBLE_DEVICES"
    with ServerProcess(alone.data, "--gpus", 2):
        results = [alone("run", *flags, *show) for flags in ((), ("--gpus", "0"), ("--gpus", "0.5"))]
    seen = [(result.stdout, "2 GPUs are hidden" in result.stderr) for result in results]
    assert seen == [(b"\n", True), (b"\n", False), (b"0\n", False)]


def test_a_job_file_takes_memory_and_shares_also_from_a_sweep(cli, tmp_path):
    task = "{commandLine: 'true', memory: '{size}-1G', gpus: 0.25, sweep: {size: [64M]}}"
    (tmp_path / "job.yaml").write_text(f"tasks: [{task}]")
    shown = cli("run", "--dry-run", "job.yaml").stdout.decode()
    assert "memory: 64M-1G" in shown
    assert "gpus: 0.25" in shown


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--memory 512", "--memory: expected a size with its unit"),
        ("--gpus 1.5", "--gpus: must be a whole number"),
        ("--memory 1000T", "needs 1024000.0 GiB of memory, but no machine has more than"),
    ],
)
def test_a_request_that_cannot_be_met_fails_at_once(cli, flags, words):
    result = cli("run", *flags.split(), "--", "true")
    assert result.returncode
    assert words in " ".join(result.stderr.split())


@pytest.mark.slow
def test_the_summary_gives_a_memory_limit_once_and_with_its_unit(cli):
    script = "import time; held = b'x' * (80 << 20); time.sleep(100)"
    result = cli("run", "--memory", "32M", "--", sys.executable, "-c", script)
    assert "memory limit of 32" in result.stderr
    assert str(32 << 20) not in result.stderr


@pytest.mark.slow
def test_a_task_that_outgrows_its_memory_runs_again_with_more(cli):
    # Under the first limit it would hold the memory until it is ended. The second try finds the mark, and exits.
    script = "import os, time; first = not os.path.exists('mark'); open('mark', 'w').close(); "
    script += "held = b'x' * (150 << 20); time.sleep(100 * first); print('done')"
    result = cli("run", "--memory", "128M-1G", "--", sys.executable, "-c", script)
    assert (result.returncode, result.stdout) == (0, b"done\n")
    assert "ran out of memory" in result.stderr
