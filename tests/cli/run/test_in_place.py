"""Where `batchyard run` runs a command, with which environment, and in which queue."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from batchyard.cli.run import environment
from batchyard.client.http import OWN_ROUTES, Client
from batchyard.host.folders import checking, describing
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

SECRET = "s3cret-of-mine"


def variables_of(result):
    return dict(entry.partition("=")[::2] for entry in result.stdout.decode().split("\0") if entry)


@pytest.mark.slow
def test_results_land_in_the_folder_and_the_log_stays_though_no_server_ran(alone, tmp_path):
    result = alone("run", "--name", "a", "--", "sh", "-c", "echo hi; echo w > model.pt")
    assert (result.returncode, result.stdout) == (0, b"hi\n")
    assert f"Job a: 1 task, in place in {tmp_path}.\n" in result.stderr
    assert set(tmp_path.iterdir()) == {alone.temporary, tmp_path / "model.pt"}
    assert alone("logs", "a").stdout.endswith(b"hi\n")

    assert alone("delete", "job", "a").returncode == 0
    assert (tmp_path / "model.pt").read_text() == "w\n"


@pytest.mark.slow
def test_files_get_the_submitters_umask_whichever_command_started_the_server(alone, tmp_path):
    for umask in (0o000, 0o077, 0o027):
        process = alone.start("run", "--", "touch", f"made-{umask}", umask=umask)
        assert alone.finish(process).returncode == 0
        assert (tmp_path / f"made-{umask}").stat().st_mode & 0o777 == 0o666 & ~umask


def test_the_first_line_says_that_several_tasks_share_the_folder(cli, tmp_path):
    result = cli("run", "--array", "1-3", "--", "touch", "result-{i}")
    assert f"3 tasks, in place in {tmp_path}. They share the folder; `--files .`" in result.stderr.splitlines()[0]
    assert sorted(path.name for path in tmp_path.glob("result-*")) == ["result-1", "result-2", "result-3"]


@pytest.mark.slow
def test_cwd_names_the_folder_as_a_flag_and_as_a_key(cli, tmp_path):
    (there := tmp_path / "over there").mkdir()
    assert cli("run", "--cwd", there.name, "--", "pwd").stdout.decode() == f"{there}\n"
    assert cli.run_job(cwd=there.name, tasks=[{"commandLine": "printenv PWD"}]).stdout.decode() == f"{there}\n"


@pytest.mark.parametrize("flags", [["--no-files"], ["--files", "."], ["--output", "mine"]])
def test_a_flag_about_files_gives_a_private_directory(cli, tmp_path, flags):
    (tmp_path / ".env").write_text("a cause for a warning")
    result = cli("run", *flags, "--", "touch", "mine")
    assert result.returncode == 0
    assert "1 task, in a private directory" in result.stderr.splitlines()[0]
    assert not (tmp_path / "mine").exists()


@pytest.mark.slow
def test_the_active_virtual_environment_and_the_home_are_the_submitter_s(cli, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "mine"], check=True)
    cli.environment |= {"PATH": f"{tmp_path}/mine/bin:{cli.environment['PATH']}", "HOME": str(tmp_path)}
    script = "import os, sys; print(sys.prefix, os.path.expanduser('~'))"
    for flags in ([], ["--no-files"]):
        assert cli("run", *flags, "--", "python", "-c", script).stdout.decode() == f"{tmp_path}/mine {tmp_path}\n"


def test_keys_and_the_variables_of_a_terminal_or_another_job_are_not_passed_on(cli, server):
    held_back = {"TMUX": "x", "SSH_AUTH_SOCK": "x", "RANK": "3", "SLURM_JOB_ID": "7", "BATCHYARD_RANK": "3"}
    held_back |= {"STORAGE": f"AccountKey={server.key};", "LATIN": os.fsdecode(b"\xe9")}
    kept = {"MINE": "two\nlines", "EMPTY": "", "BASH_FUNC_module%%": "() { :; }"}
    cli.environment |= held_back | kept
    result = cli("run", "--", "env", "-0")
    seen = variables_of(result)
    assert kept.items() <= seen.items()
    assert not seen.keys() & {*held_back, *server.environment}
    assert "The variable LATIN is not passed on" in result.stderr


def test_a_run_inside_a_task_keeps_batchyard_s_settings_but_not_the_task_s_identity():
    variables = {"BATCHYARD_DATA": "/d", "BATCHYARD_SWEEP_I": "1", "AZ_BATCH_JOB_ID": "j", "OMPI_MCA_btl": "tcp"}
    assert [each.name for each in environment.inherited(variables, "key", print)] == ["BATCHYARD_DATA", "OMPI_MCA_btl"]


def test_a_run_inside_a_task_names_that_task_as_its_parent(cli, api, unique_id):
    job = unique_id()
    cli.environment |= {"AZ_BATCH_JOB_ID": "j", "AZ_BATCH_TASK_ID": "t", "AZ_BATCH_NODE_ID": "n"}
    assert cli("run", "--name", job, "--", "true").returncode == 0
    assert api.get(f"/jobs/{job}")["run"]["parent"] == {"jobId": "j", "taskId": "t", "nodeId": "n", "waits": True}


def test_a_clean_environment_has_only_what_is_named(cli, tmp_path):
    cli.environment |= {"MINE": "1", "NAMED": "2", "HOME": "/my/home"}
    seen = variables_of(cli("run", "--clean-env", "--env", "NAMED", "--env", "GIVEN=3", "--", "env", "-0"))
    assert (seen.get("MINE"), seen["NAMED"], seen["GIVEN"]) == (None, "2", "3")
    assert seen["HOME"] != "/my/home"


def test_the_last_mention_of_a_variable_counts(cli):
    cli.environment |= {"A": "mine", "B": "mine"}
    flags = ["--env", "A", "--env", "A=given", "--env", "B=given", "--env", "B"]
    assert cli("run", *flags, "--", "printenv", "A", "B").stdout == b"given\nmine\n"


@pytest.mark.slow
def test_no_value_of_the_submitter_s_environment_is_displayed(cli, api, unique_id):
    job = unique_id()
    cli.environment |= {"TOKEN": SECRET, "OTHER": SECRET, "PATH": f"/{SECRET}:{cli.environment['PATH']}"}
    flags = ["--name", job, "--env", "TOKEN", "--", "no-such-program"]
    shown = [cli("run", "--dry-run", *flags), cli("run", *flags), cli("why", job)]
    shown += [cli("jobs", job, "--json"), cli("tasks", job, "--json")]
    assert [result.returncode for result in shown] == [0, 127, 0, 0, 0]
    for result in shown:
        assert SECRET not in result.stdout.decode() + result.stderr
    assert SECRET not in json.dumps(api.get(f"/jobs/{job}"))


def test_an_environment_that_is_too_large_is_refused_without_being_quoted(cli):
    cli.environment |= {f"BIG_{number}": SECRET * 8000 for number in range(10)}
    result = cli("run", "--", "true")
    assert (result.returncode, "--clean-env" in result.stderr, SECRET in result.stderr) == (2, True, False)


def test_python_s_output_appears_at_once(cli):
    cli.environment.pop("PYTHONUNBUFFERED", None)
    process = cli.start("run", "--", sys.executable, "-c", "import time; print('early'); time.sleep(600)")
    assert process.stdout.readline() == b"early\n"
    process.terminate()
    assert cli.finish(process).returncode == 143


def test_an_empty_variable_lets_python_buffer_again(cli):
    script = "import sys; print(sys.stdout.write_through)"
    assert cli("run", "--env", "PYTHONUNBUFFERED=", "--", sys.executable, "-c", script).stdout == b"False\n"


def test_a_client_on_another_kernel_runs_in_place_in_a_shared_folder(quick, monkeypatch, tmp_path):
    describe = describing.describe
    monkeypatch.setattr(describing, "describe", lambda path: describe(path) | {"kernel": "other"})
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.iterdir())
    assert quick("run", "--", "touch", "made").returncode == 0
    assert set(tmp_path.iterdir()) - before == {tmp_path / "made"}

    monkeypatch.setattr(describing, "user_name", lambda _uid: "namesake")
    result = quick("run", "--cwd", ".", "--", "true")
    assert (result.returncode, "tasks run as another user" in result.stderr) == (2, True)


class TestOnAMachineThatDoesNotSeeTheFolder:
    @pytest.fixture
    def elsewhere(self, quick, monkeypatch, tmp_path, tmp_path_factory):
        """The real check, by a client on another kernel for which the path leads to another folder."""
        own, describe, mark = tmp_path_factory.mktemp("own"), describing.describe, checking.Mark
        monkeypatch.setattr(describing, "describe", lambda path: describe(own) | {"path": str(path), "kernel": "other"})
        monkeypatch.setattr(checking, "Mark", lambda _path, inode: mark(str(own), inode))
        monkeypatch.setenv("MINE", SECRET)
        monkeypatch.delenv("AZ_BATCH_TASK_ID", raising=False)
        monkeypatch.chdir(tmp_path)
        return quick

    def test_a_sweep_is_shipped_and_all_that_it_writes_comes_back(self, elsewhere, tmp_path, unique_id):
        job = unique_id()
        (tmp_path / "fit.sh").write_text('mkdir deep; echo "$1" > deep/.result')
        result = elsewhere("run", "--name", job, "--array", "1-2", "--", "sh", "fit.sh", "{i}")
        assert result.returncode == 0
        assert "each in a private directory with a copy of" in result.stderr
        assert "cannot run in place: on the server's machine another folder has that path." in result.stderr
        files = (path for path in (tmp_path / "outputs" / job).glob("task-*/**/*") if path.is_file())
        found = {str(path.relative_to(tmp_path / "outputs" / job)): path.read_text() for path in files}
        assert found == {"task-1/deep/.result": "1\n", "task-2/deep/.result": "2\n"}

    def test_the_environment_is_not_sent(self, elsewhere, monkeypatch):
        bodies, request = [], Client.request

        def noting(client, method, path, **options):
            bodies.append(repr(options.get("body")))
            return request(client, method, path, **options)

        monkeypatch.setattr(Client, "request", noting)
        assert elsewhere("run", "--", "sh", "-c", 'echo "[$MINE]"').stdout == "[]\n"
        assert any("RunSettings" in body for body in bodies)
        assert not any(SECRET in body for body in bodies)

    def test_cwd_has_no_fallback(self, elsewhere, api, unique_id):
        job = unique_id()
        result = elsewhere("run", "--name", job, "--cwd", ".", "--", "true")
        assert (result.returncode, "cannot run in place" in result.stderr) == (2, True)
        assert job not in {each["id"] for each in api.items("/jobs")}


def cores(api):
    return api.get(f"{OWN_ROUTES}/default-pool")["slots"]


@pytest.mark.slow
def test_runs_that_each_take_all_cores_queue(cli, api, latch, unique_id):
    jobs = [unique_id() for _ in range(3)]
    for job in jobs:
        cli("run", "-d", "--name", job, "--slots", str(cores(api)), "--", "sh", "-c", latch.script)
    wait_for(lambda: api.get(f"/jobs/{jobs[0]}/taskcounts")["taskCounts"]["running"])
    assert [api.get(f"/jobs/{job}/tasks/task")["state"] for job in jobs] == ["running", "active", "active"]
    assert {api.get(f"/jobs/{job}")["poolInfo"]["poolId"] for job in jobs} == {"default"}
    latch.open()
    assert cli("attach", jobs[2]).returncode == 0


@pytest.mark.slow
def test_two_runs_that_start_the_server_get_different_gpus(alone, latch):
    alone.environment["BATCHYARD_GPUS"] = "4"
    script = f"printenv CUDA_VISIBLE_DEVICES; {latch.script}"
    # Pools of their own let both run at once on any number of cores.
    runs = [alone.start("run", "--nodes", "1", "--gpus", "2", "--", "sh", "-c", script) for _ in range(2)]
    assert {run.stdout.readline() for run in runs} == {b"0,1\n", b"2,3\n"}
    latch.open()
    assert [alone.finish(run).returncode for run in runs] == [0, 0]


def test_a_task_that_is_wider_than_the_machine_gets_a_pool_of_its_own(cli, api):
    result = cli("run", "--cpus", str(cores(api) + 1), "--", "printenv", "AZ_BATCH_POOL_ID")
    assert result.stdout.startswith(b"run_")
    assert "gets a pool of its own" in result.stderr


def test_a_gang_that_names_no_cores_shares_the_default_pool(cli, api):
    members = cores(api) + 2
    result = cli("run", "--gang", str(members), "--", "printenv", "AZ_BATCH_POOL_ID")
    assert [line.split()[-1] for line in result.stdout.splitlines()] == [b"default"] * members


@pytest.mark.slow
def test_a_run_inside_a_task_does_not_wait_for_its_parent_s_core(alone):
    inner = shlex.join([sys.executable, "-m", "batchyard", "run", "--", "echo", "inner"])
    result = alone("run", "--cpus", str(len(os.sched_getaffinity(0))), "--", "sh", "-c", inner)
    assert (result.returncode, result.stdout) == (0, b"inner\n")
    assert "submitted inside a task" in result.stderr


@pytest.mark.slow
def test_a_run_inside_a_task_ends_if_its_parent_holds_the_gpu(alone):
    inner = [sys.executable, "-m", "batchyard", "run", "--gpus", "1", "--", "true"]
    with ServerProcess(alone.data, "--gpus", 1):
        result = alone("run", "--gpus", "1", "--", *inner)
    assert (result.returncode, "HeldByParent" in result.stderr) == (1, True), result.stderr
