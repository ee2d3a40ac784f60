"""`batchyard run` with flags in place of a file, detached, as a dry run, and on the event stream."""

import sys

import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from batchyard.cli.errors import InputError
from batchyard.cli.jobfile import plan
from batchyard.cli.main import app
from batchyard.cli.run.follower import Follower, present_position
from batchyard.cli.run.modes import run_plan
from batchyard.cli.run.task_output import Output
from batchyard.cli.terminal import Terminal
from batchyard.client.http import OWN_ROUTES, Client
from tests.support.waiting import wait_for


@pytest.fixture
def dry_run(tmp_path, monkeypatch, capfd):
    """In this process, which is quicker. Returns what would be submitted."""
    monkeypatch.chdir(tmp_path)

    def run(flags, *command):
        CliRunner().invoke(app, ["run", "--dry-run", *flags.split()], obj=list(command), catch_exceptions=False)
        return YAML(typ="safe").load(capfd.readouterr().out)

    return run


def has_completed(api, job):
    return api.get(f"/jobs/{job}")["state"] == "completed"


def test_an_array_runs_a_script_of_the_current_folder(cli, tmp_path):
    (tmp_path / "say.py").write_text("import os, sys; print(sys.argv[1:], os.environ['WORD'])")
    result = cli("run", "--array", "a b,it's", "--env", "WORD=x=y", "--", sys.executable, "say.py", "{i}")
    assert sorted(result.stdout.decode().splitlines()) == ["[task-1] ['a b'] x=y", """[task-2] ["it's"] x=y"""]


def test_a_gang_runs_a_script_of_the_current_folder_on_several_nodes(alone, tmp_path):
    (tmp_path / "node.sh").write_text("echo $AZ_BATCH_NODE_ID")
    result = alone("run", "--gang", "chief=1", "--gang", "worker=3", "--nodes", "2", "--", "sh", "node.sh")
    members, nodes = zip(*map(str.split, sorted(result.stdout.decode().splitlines())), strict=True)
    assert members == ("[chief:0]", "[worker:0]", "[worker:1]", "[worker:2]")
    assert len(set(nodes)) == 2


def test_a_plain_command_ships_nothing_and_says_how_to(cli, tmp_path):
    (tmp_path / "note").write_text("here")
    result = cli("run", "--", "cat", "note")
    assert result.returncode == 1
    assert "note exists here" in result.stderr
    assert "--files ." in result.stderr


def test_a_dry_run_shows_what_the_flags_mean(dry_run, tmp_path):
    flags = "--gang worker=4 --framework jax --slots 2 --gpus 1 --nodes 2 --retries 3 --timeout 90m --name fit"
    shown = dry_run(flags, "python", "train.py")
    assert (shown["files"], shown["job"]["id"]) == (str(tmp_path), "fit")
    assert (shown["pool"]["targetDedicatedNodes"], shown["pool"]["taskSlotsPerNode"]) == (2, 4)
    assert shown["tasks"] == [
        {
            "id": "task",
            "commandLine": "python train.py",
            "requiredSlots": 2,
            "gpus": 1,
            "constraints": {"maxWallClockTime": "PT1H30M", "maxTaskRetryCount": 3},
            "gang": {"roles": [{"name": "worker", "numTasks": 4}], "framework": "jax"},
        }
    ]


@pytest.mark.parametrize(
    ("array", "values"),
    [("1-3,5", "1 2 3 5"), ("0-9:4,08-10", "0 4 8 08 09 10"), ("1-3,all", "1-3 all"), ("0.10,-1", "0.10 -1")],
)
def test_an_array_of_numbers_may_mix_ranges_and_single_values(dry_run, array, values):
    shown = dry_run(f"--array {array}", "echo", "{i}")
    assert [task["commandLine"] for task in shown["tasks"]] == [f"echo {value}" for value in values.split()]


def test_a_large_folder_goes_unasked_only_if_the_command_names_something_in_it(dry_run, tmp_path):
    with (tmp_path / "weights").open("wb") as file:
        file.truncate(51 * 1024**2)
    shown = dry_run("--array 1-1000", "echo", "{i}")
    assert "files" not in shown
    assert shown["tasks"][-1]["commandLine"] == "echo 1000"
    assert "files" in dry_run("--array 1-2", "prog", "--from=weights")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--array 5-1", "^--array: "),
        ("--array 5-1,7", "^--array: .* from 5 to 1"),
        ("--array 1,2,", "^--array: a comma"),
        ("--array 7", "^--array: .* such as a,b"),
        ("--array 1-600000,1-600000", "^--array: .* 1,200,000"),
        ("--gang worker", "such as worker=4"),
        ("--gang worker=0", "^--gang: "),
        ("--gang 2 --framework jux", "^--framework: "),
        ("--framework jax", "needs a gang"),
        ("--timeout soon", "^--timeout: "),
        ("--name a/b", "^--name: "),
        ("--env NOT_SET_HERE", "NAME=VALUE"),
        ("--files absent", "takes a folder"),
        ("--output /etc/x", "in the working directory"),
        ("--output x --output-dir /dev/null/results", "/dev/null is no folder"),
        ("--nodes 2 --pool p", "give one of them"),
    ],
)
def test_a_bad_flag_is_named(dry_run, flags, cause):
    with pytest.raises(InputError, match=cause):
        dry_run(flags, "true")


def test_detaching_needs_a_server(alone):
    result = alone("run", "--detach", "--", "true")
    assert (result.returncode, result.stdout) == (1, b"")
    assert "--detach needs a server" in result.stderr


def test_detached_jobs_share_a_pool_that_keeps_their_logs(cli, api):
    def detach():
        result = cli("run", "--detach", "--slots", "256", "--", "echo", "later")
        job = result.stdout.decode().removesuffix("\n")
        assert f"batchyard logs -f {job}" in result.stderr
        wait_for(lambda: has_completed(api, job))
        assert api.request("GET", f"/jobs/{job}/tasks/task/files/stdout.txt").text == "later\n"
        return api.get(f"/jobs/{job}")["poolInfo"]["poolId"]

    assert detach() == "detached-1x256"
    api.request("POST", "/pools/detached-1x256/resize", body={"targetDedicatedNodes": 0})
    wait_for(lambda: api.get("/pools/detached-1x256")["allocationState"] == "steady")
    assert detach() == "detached-1x256"


def test_a_failed_run_can_be_retried_and_leaves_no_pool(cli, api, unique_id, tmp_path):
    job = unique_id()
    (tmp_path / "check.sh").write_text(f"test -e {tmp_path}/mended")
    assert f"batchyard retry {job}" in cli("run", "--name", job, "--files", ".", "--", "sh", "check.sh").stderr
    (tmp_path / "mended").touch()
    api.request("POST", f"{OWN_ROUTES}/jobs/{job}/retry")
    wait_for(lambda: has_completed(api, job))
    assert api.get(f"/jobs/{job}/tasks/1")["executionInfo"]["result"] == "success"
    pool = api.get(f"/jobs/{job}")["executionInfo"]["poolId"]
    wait_for(lambda: pool not in {each["id"] for each in api.items("/pools")})


def test_a_run_lists_no_tasks_but_the_failed_ones_at_its_end(server, tmp_path, monkeypatch):
    filters, request = [], Client.request

    def noting(client, method, path, **options):
        if path.endswith("/tasks"):
            filters.append(options["query"]["$filter"])
        return request(client, method, path, **options)

    monkeypatch.setattr(Client, "request", noting)
    chosen = plan.from_content({"tasks": [{"commandLine": "sleep 0.1"}] * 6}, tmp_path)
    assert run_plan(chosen, server.data, is_command=False) == 0
    assert filters == ["executionInfo/result eq 'failure'"]


def test_a_follower_whose_place_in_the_history_is_lost_misses_no_task(cli, api, unique_id, capfd):
    job = unique_id()
    cli.run_job(pool={"id": job}, job={"id": job}, tasks=[{"commandLine": "echo a"}, {"commandLine": "echo b"}])
    output = Output(api, job, Terminal(), prefixed=True)
    with Follower(api, job, present_position(api) + 10**9, output, job) as follower:
        while not follower.has_ended:
            follower.wait(1)
        list(follower.poll())
    assert capfd.readouterr().out == "[1] a\n[2] b\n"


def test_a_lone_gangs_failure_is_told_without_its_id(cli):
    assert "The task failed: /job:worker/task:0" in cli("run", "--gang", "1", "--no-files", "--", "false").stderr
