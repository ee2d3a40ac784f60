"""`batchyard run`: its output, its summary, its exit status and what it leaves on the server."""

import os
import pty
import re
import sys

import pytest

from tests.support.folders import shell
from tests.support.waiting import until_exists, wait_for


def pool_ids(api):
    return {pool["id"] for pool in api.items("/pools")}


def test_arguments_reach_the_task_exactly(cli):
    arguments = ["a b", "", "it's", '"', "$HOME", "*", "\\", "--", "--help", "line\nbreak", "é[red]", "#"]
    result = cli("run", "--", "printf", r"%s\0", *arguments)
    assert result.stdout.decode().split("\0")[:-1] == arguments


def test_a_lone_task_is_copied_byte_for_byte(cli):
    script = "import os, sys; sys.stdout.buffer.write(bytes(range(256)) * 10_000); os.write(2, b'no newline')"
    result = cli("run", "--", sys.executable, "-c", script)
    assert result.stdout == bytes(range(256)) * 10_000
    assert "\nno newline\nJob " in result.stderr


def test_output_arrives_while_the_task_runs(cli, tmp_path):
    process = cli.start(
        "run", "--", "sh", "-c", 'echo a; until [ -e "$0" ]; do sleep .05; done; echo b', tmp_path / "go"
    )
    assert process.stdout.readline() == b"a\n"
    (tmp_path / "go").touch()
    assert cli.finish(process).stdout == b"b\n"


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        (["sh", "-c", "exit 42"], 42, "exit code 42"),
        (["sh", "-c", "kill -9 $$"], 137, "killed by SIGKILL"),
        (["no-such-program"], 127, "no-such-program"),
    ],
)
def test_a_command_passes_on_its_exit_status(cli, command, status, cause):
    result = cli("run", "--", *command)
    assert result.returncode == status
    assert cause in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments", [[], ["--"], ["echo", "hi"], ["job.yaml", "--", "true"], ["absent"], ["--", b"\xff"]]
)
def test_bad_arguments_give_status_2(alone, arguments):
    result = alone("run", *arguments)
    assert (result.returncode, result.stdout) == (2, b"")
    assert result.stderr.startswith("batchyard: ")


def test_a_bad_file_submits_nothing(cli, api, unique_id):
    pool = unique_id()
    result = cli.run_job(pool={"id": pool}, tasks=[shell("true"), {"commandLine": "a", "\x1b[2J[bold]": 1}])
    assert result.returncode == 2
    assert r"job.json:1: tasks[1].\x1b[2J[bold]: no such property" in result.stderr
    assert pool not in pool_ids(api)


def test_several_tasks_are_told_apart_and_one_failure_fails_the_run(cli):
    result = cli.run_job(tasks=[shell("printf 'x\ny'", id="a"), shell("echo oops >&2; exit 3", id="b")])
    assert (result.returncode, result.stdout) == (1, b"[a] x\n[a] y\n")
    assert "[b] oops\n" in result.stderr
    assert "Task b failed: exit code 3" in result.stderr
    assert "1 of 2 tasks succeeded, 1 failed" in result.stderr


@pytest.mark.slow
def test_each_of_many_tasks_is_shown_once(cli):
    result = cli.run_job(tasks=[{"commandLine": f"echo {number}"} for number in range(1, 231)])
    assert result.returncode == 0
    assert sorted(result.stdout.decode().splitlines()) == sorted(f"[{n}] {n}" for n in range(1, 231))


def test_a_retry_is_shown_from_its_start(cli, tmp_path):
    first_try = f"touch tried; echo first; {until_exists(tmp_path / 'go')}; exit 1"
    script = f"[ -e tried ] && exec echo the second try; {first_try}"
    process = cli.start_job(tasks=[shell(script, constraints={"maxTaskRetryCount": 1})])
    assert process.stdout.readline() == b"first\n"
    (tmp_path / "go").touch()
    result = cli.finish(process)
    assert (result.returncode, result.stdout) == (0, b"the second try\n")
    assert "Task 1 started again (try 2)" in result.stderr


def test_a_task_whose_parent_failed_ends_the_wait_with_an_error(cli, api, unique_id):
    job = unique_id()
    result = cli.run_job(
        job={"id": job}, tasks=[shell("exit 1", id="up"), shell("true", dependsOn={"taskIds": ["up"]})]
    )
    assert result.returncode == 1
    assert re.search(r"can never run:\nTask 2: .*\bup\b", result.stderr)
    assert "1 failed, 1 did not run" in result.stderr
    assert api.get(f"/jobs/{job}")["state"] == "completed"


def test_a_task_that_can_never_fit_is_reported_and_the_others_run(cli):
    result = cli.run_job(pool={"taskSlotsPerNode": 4}, tasks=[shell("true", requiredSlots=8), shell("echo ran")])
    assert (result.returncode, result.stdout) == (1, b"[2] ran\n")
    assert re.search(r"Task 1: .*\b8\b.*\b4\b", result.stderr)


def test_a_dependency_cycle_does_not_hang(cli):
    result = cli.run_job(tasks=[shell("true", dependsOn={"taskIds": [parent]}) for parent in "21"])
    assert result.returncode == 1
    assert "2 did not run" in result.stderr


@pytest.mark.parametrize("action", ["terminate", "disable"])
def test_a_job_that_a_failure_stops_counts_the_tasks_that_never_ran(cli, action):
    first = shell("exit 1", exitConditions={"default": {"jobAction": action}})
    rest = [shell("true", dependsOn={"taskIds": ["1"]})] * 500
    result = cli.run_job(job={"onTaskFailure": "performExitOptionsJobAction"}, tasks=[first, *rest])
    assert result.returncode == 1
    assert "0 of 501 tasks succeeded, 1 failed, 500 did not run" in result.stderr


def test_preparation_that_fails_everywhere_is_shown_for_each_node(cli):
    job = {"jobPreparationTask": shell("echo no disk >&2; exit 7")}
    result = cli.run_job(pool={"targetDedicatedNodes": 2}, job=job, tasks=[shell("true")])
    assert result.returncode == 1
    assert len(re.findall(r"Preparation failed on node-\d+: exit code 7\n  \| no disk\n", result.stderr)) == 2


def test_a_failed_release_fails_the_run(cli):
    job = {"jobPreparationTask": shell("true"), "jobReleaseTask": shell("echo busy >&2; exit 5")}
    result = cli.run_job(job=job, tasks=[shell("true")])
    assert result.returncode == 1
    assert re.search(r"node-\d+ +succeeded in [\d.]+ s +FAILED in", result.stderr)
    assert re.search(r"Release failed on node-\d+: exit code 5\n  \| busy\n", result.stderr)


@pytest.mark.slow
def test_a_pool_with_no_id_is_deleted_and_the_job_stays_with_its_log(cli, api, unique_id):
    job = unique_id()
    assert cli.run_job(pool={"taskSlotsPerNode": 3}, job={"id": job}, tasks=[shell("echo kept")]).returncode == 0
    pool = api.get(f"/jobs/{job}")["executionInfo"]["poolId"]
    wait_for(lambda: pool not in pool_ids(api))
    assert cli("logs", job, "1").stdout == b"kept\n"


@pytest.mark.slow
def test_a_pool_with_an_id_stays_and_is_used_again(cli, unique_id):
    pool = unique_id()
    tasks = [shell("echo $AZ_BATCH_NODE_ID")]
    runs = [cli.run_job(pool={"id": pool}, tasks=tasks) for _ in range(2)]
    runs.append(cli.run_job(job={"poolInfo": {"poolId": pool}}, tasks=tasks))
    assert [run.returncode for run in runs] == [0, 0, 0]
    assert len({run.stdout for run in runs}) == 1
    assert "exists already" in runs[1].stderr


def test_a_job_that_names_an_absent_pool_is_refused(cli):
    result = cli.run_job(job={"poolInfo": {"poolId": "absent"}}, tasks=[shell("true")])
    assert result.returncode == 2
    assert "the pool absent, which does not exist" in result.stderr


def test_another_job_of_the_same_id_is_left_alone(cli, api, unique_id):
    job = unique_id()
    api.request("POST", "/jobs", body={"id": job, "poolInfo": {"poolId": "elsewhere"}})
    result = cli.run_job(job={"id": job}, tasks=[shell("true")])
    assert result.returncode == 0
    assert f"The id {job} was used before, so this job is {job}-2." in result.stderr
    assert api.get(f"/jobs/{job}")["state"] == "active"
    assert not list(api.items(f"/jobs/{job}/tasks"))
    assert api.get(f"/jobs/{job}-2")["state"] == "completed"


def test_a_terminal_gets_a_line_of_progress_that_is_redrawn(cli):
    cli.environment["TERM"] = "xterm"
    screen, device = pty.openpty()
    process = cli.start("run", "--", "sleep", "600", stderr=device)
    os.close(device)
    shown = b""
    while b"0/1 done, 1 running" not in shown:
        shown += os.read(screen, 1000)
    assert b"\r\x1b[K" in shown
    # The terminal goes away, and the run still ends in good order.
    os.close(screen)
    process.terminate()
    assert process.wait(60) == 143


def test_a_job_that_its_last_task_disables_still_ends(cli):
    last = shell("exit 1", exitConditions={"default": {"jobAction": "disable"}})
    assert cli.run_job(job={"onTaskFailure": "performExitOptionsJobAction"}, tasks=[last]).returncode == 1


def test_preparation_that_the_job_s_end_cuts_off_is_not_called_a_failure(cli):
    job = {"jobPreparationTask": shell("sleep 600", waitForSuccess=False)}
    result = cli.run_job(job=job, tasks=[shell("true")])
    assert result.returncode == 0
    assert "stopped after" in result.stderr
    assert "failed" not in result.stderr.lower()


@pytest.mark.slow
def test_the_summary_says_when_far_too_much_memory_was_asked_for(cli):
    result = cli("run", "--array", "1-2", "--memory", "600M", "--", sys.executable, "-c", "pass")
    assert result.returncode == 0
    assert re.search(r"2 tasks asked for 600 MiB of memory and used up to \d+ MiB. With --memory 100M", result.stderr)
