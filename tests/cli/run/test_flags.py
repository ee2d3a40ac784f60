"""`batchyard run` with flags in place of a file, detached, and as a dry run."""

import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner
from ruamel.yaml import YAML

from batchyard.cli.errors import InputError
from batchyard.cli.jobfile import plan
from batchyard.cli.main import app
from batchyard.cli.run.flags import Request
from batchyard.cli.run.runner import run
from batchyard.client.http import OWN_ROUTES, Client
from tests.support.waiting import wait_for


@pytest.fixture
def dry_run(tmp_path, monkeypatch, capfd):
    """In this process, which is quicker. Returns what would be submitted."""
    monkeypatch.chdir(tmp_path)

    def call(flags, *command):
        CliRunner().invoke(app, ["run", "--dry-run", *flags.split()], obj=list(command), catch_exceptions=False)
        return YAML(typ="safe").load(capfd.readouterr().out)

    return call


def has_completed(api, job):
    return api.get(f"/jobs/{job}")["state"] == "completed"


def test_an_array_runs_a_script_of_the_current_folder(cli, tmp_path):
    (tmp_path / "say.py").write_text("import os, sys; print(sys.argv[1:], os.environ['WORD'])")
    result = cli("run", "--array", "a b,it's", "--env", "WORD=x=y", "--", sys.executable, "say.py", "{i}")
    assert sorted(result.stdout.decode().splitlines()) == ["[task-1] ['a b'] x=y", """[task-2] ["it's"] x=y"""]


@pytest.mark.parametrize(("word", "is_told"), [("{}", True), ("{i}", False), ("$BATCHYARD_SWEEP_I", False)])
def test_an_array_whose_command_takes_no_value_is_pointed_out(cli, word, is_told):
    result = cli("run", "--array", "1-2", "--", "sh", "-c", f"echo {word}")
    assert (result.returncode, "The command has no {i}" in result.stderr) == (0, is_told)


@pytest.mark.parametrize("flags", ["--array 1-2 --array a,b", "--each a.csv --each b.csv"])
def test_a_second_list_of_values_does_not_replace_the_first(dry_run, flags):
    with pytest.raises(InputError, match="only once"):
        dry_run(flags, "echo", "{i}")


def test_an_outputs_pattern_that_names_a_value_is_refused_before_the_sweep_runs(dry_run, tmp_path):
    with pytest.raises(InputError, match=r"Write 'fit-\*\.txt'"):
        dry_run("--array 1-2 --output fit-{i}.txt", "echo", "{i}")
    (tmp_path / "job.yaml").write_text("outputs: ['{n}/{x}']\ntasks: [{sweep: {n: 1-2}, commandLine: 'echo {n}'}]")
    with pytest.raises(InputError, match=r"Write '\*/\{x\}'"):
        dry_run("job.yaml")
    assert len(dry_run("--array 1-2 --output {x}", "echo", "{i}")["tasks"]) == 2


def test_a_script_in_place_of_a_job_file_is_told_how_to_run(dry_run, tmp_path):
    (tmp_path / "fit.py").write_text("print(1)")
    with pytest.raises(InputError, match="put its command after --"):
        dry_run("fit.py")


def test_rows_are_read_from_a_pipe():
    line = [sys.executable, "-m", "batchyard", "run", "--dry-run", "--each", "-", "--", "echo", "{word}"]
    shown = YAML(typ="safe").load(subprocess.check_output(line, input=b"word\na\nb\n"))
    assert [task["commandLine"] for task in shown["tasks"]] == ["echo a", "echo b"]


@pytest.mark.slow
def test_a_cancelled_jobs_summary_says_so_once(cli, unique_id):
    job = unique_id()
    cli("run", "--name", job, "--detach", "--", "sleep", "600")
    cli("cancel", job)
    summary = cli("attach", job).stderr
    assert (f"Job {job} was cancelled after" in summary, "It was terminated" in summary) == (True, False)


@pytest.mark.slow
def test_a_lone_command_with_flags_is_called_the_task(cli, unique_id):
    job = unique_id()
    cli("run", "--name", job, "--retries", "1", "--", "false")
    assert "  The task: " in cli("why", job).stdout.decode()


@pytest.mark.slow
def test_a_gang_runs_a_script_of_the_current_folder_on_several_nodes(alone, tmp_path):
    (tmp_path / "node.sh").write_text("echo $AZ_BATCH_NODE_ID")
    result = alone("run", "--gang", "chief=1", "--gang", "worker=3", "--nodes", "2", "--", "sh", "node.sh")
    members, nodes = zip(*map(str.split, sorted(result.stdout.decode().splitlines())), strict=True)
    assert members == ("[chief:0]", "[worker:0]", "[worker:1]", "[worker:2]")
    assert len(set(nodes)) == 2


def test_a_command_in_an_empty_directory_that_misses_a_file_says_how_to_ship_it(cli, tmp_path):
    (tmp_path / "note").write_text("here")
    result = cli("run", "--output", "x", "--", "cat", "note")
    assert result.returncode == 1
    assert "note exists here" in result.stderr
    assert "--files ." in result.stderr
    assert "batchyard retry" not in result.stderr
    assert "batchyard retry" in cli("run", "--output", "x", "--", "cat", "absent").stderr


def test_a_dry_run_shows_what_the_flags_mean(dry_run, tmp_path):
    flags = "--gang worker=4 --framework jax --slots 2 --gpus 1 --nodes 2 --retries 3 --timeout 90m --name fit"
    shown = dry_run(flags, "python", "train.py")
    assert (shown["cwd"], shown["job"]["id"]) == (str(tmp_path), "fit")
    assert (shown["pool"]["targetDedicatedNodes"], shown["pool"]["taskSlotsPerNode"]) == (2, 4)
    assert shown["tasks"] == [
        {
            "id": "task",
            "commandLine": "python train.py",
            "requiredSlots": 2,
            "gpus": 1,
            "constraints": {"maxWallClockTime": "PT1H30M", "maxTaskRetryCount": 3},
            "gang": {"roles": [{"name": "worker", "numTasks": 4}], "framework": "jax", "sharedDirectory": True},
        }
    ]


def test_the_flags_of_the_daily_loop_become_the_job_s_settings(dry_run):
    flags = "--array 1-9%4 --priority -5 --image busybox --grace 2m --after a --after-any b --clean-env --cpus 1"
    shown = dry_run(f"{flags} --notify http://127.0.0.1/token", "true")
    assert (shown["job"]["maxParallelTasks"], shown["job"]["priority"]) == (4, -5)
    assert (shown["grace"], shown["after"], shown["afterAny"], shown["cleanEnv"]) == ("PT2M", ["a"], ["b"], True)
    assert shown["tasks"][0]["containerSettings"] == {"imageName": "busybox"}
    assert shown["job"]["poolInfo"] == {"poolId": "default"}
    assert "token" not in str(shown)


def test_flags_replace_a_job_file_s_settings_and_add_to_its_lists(dry_run, tmp_path):
    content = (
        "{pool: {id: p}, grace: 1s, after: a, outputs: x, job: {id: j, priority: 1}, tasks: [commandLine: 'true']}"
    )
    (tmp_path / "job.yaml").write_text(content)
    shown = dry_run("job.yaml --grace 2s --after b --output y --priority 2 --pool q")
    assert (shown["grace"], shown["after"], shown["outputs"]["patterns"]) == ("PT2S", ["a", "b"], ["x", "y"])
    assert (shown["job"]["id"], shown["job"]["priority"], shown["job"]["poolInfo"]) == ("j", 2, {"poolId": "q"})
    assert "pool" not in shown
    with pytest.raises(InputError, match=r"^--grace: "):
        dry_run("job.yaml --grace soon")


@pytest.mark.parametrize(("array", "ids"), [("7", ["task-7"]), ("10,20,30", ["task-10", "task-20", "task-30"])])
def test_an_array_s_tasks_are_named_by_their_numbers(dry_run, array, ids):
    assert [task["id"] for task in dry_run(f"--array {array}", "true")["tasks"]] == ids


def test_each_runs_a_task_for_each_row(cli, tmp_path):
    (tmp_path / "rows.csv").write_bytes(b'\xef\xbb\xbfid;rate\r\n007;"1,5"\r\n008;a b\r\n')
    result = cli("run", "--each", "rows.csv", "--", "printf", r"%s|%s\n", "{id}", "{rate}")
    assert sorted(line.split(" ", 1)[1] for line in result.stdout.decode().splitlines()) == ["007|1,5", "008|a b"]


@pytest.mark.slow
def test_the_server_posts_the_result_to_the_address_of_notify(cli, unique_id):
    job, posts = unique_id(), []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        hook.timeout = 60
        result = cli("run", "--name", job, "--notify", f"http://127.0.0.1:{hook.server_port}/token", "--", "true")
        hook.handle_request()
    assert [(path, job.encode() in body) for path, body in posts] == [("/token", True)]
    assert "token" not in result.stderr + cli("jobs", job, "--json").stdout.decode()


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
    shown = dry_run("--array 1-1000 --output x", "echo", "{i}")
    assert "files" not in shown
    assert shown["tasks"][-1]["commandLine"] == "echo 1000"
    assert "files" in dry_run("--array 1-2 --output x", "prog", "--from=weights")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--array 5-1", "^--array: "),
        ("--array 5-1,7", "^--array: .* from 5 to 1"),
        ("--array 1,2,", "^--array: a comma"),
        ("--array 1-4%0", "^--array: "),
        ("--array 1-4%2 --max-parallel 3", "contradicts the %2"),
        ("--each absent.csv", "^--each: .*absent.csv"),
        ("--priority 1001", "^--priority: "),
        ("--grace soon", "^--grace: "),
        ("--after a/b", "^--after: "),
        ("--after-any a/b", "^--after-any: "),
        ("--notify ftp://token", "^--notify: (?!.*token)"),
        ("--image=-x", "^--image: "),
        ("--pool a/b", "^--pool: "),
        ("--cwd absent", "^--cwd takes a folder"),
        ("--cwd . --files .", "cannot be combined"),
        ("--cwd . --output x", "cannot be combined"),
        ("--ship .", "none is"),
        ("--files . --ship absent", "^--ship: "),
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


@pytest.mark.slow
def test_a_detached_job_starts_a_server_and_prints_only_its_id(alone):
    result = alone("run", "--detach", "--", "echo", "later")
    job = result.stdout.decode().removesuffix("\n")
    assert f"batchyard attach {job}" in result.stderr
    assert alone("attach", job).stdout == b"later\n"


def test_a_failed_run_can_be_retried_and_leaves_no_pool(cli, api, unique_id, tmp_path):
    job = unique_id()
    (tmp_path / "check.sh").write_text(f"test -e {tmp_path}/mended")
    assert f"batchyard retry {job}" in cli("run", "--name", job, "--nodes", "1", "--", "sh", "check.sh").stderr
    (tmp_path / "mended").touch()
    api.request("POST", f"{OWN_ROUTES}/jobs/{job}/retry")
    wait_for(lambda: has_completed(api, job))
    assert api.get(f"/jobs/{job}/tasks/task")["executionInfo"]["result"] == "success"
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
    assert run(Request(plan=chosen), server.data, detach=False) == 0
    assert filters == ["executionInfo/result eq 'failure'"]


def test_a_lone_gangs_failure_is_told_without_its_id(cli):
    assert "The task failed: /job:worker/task:0" in cli("run", "--gang", "1", "--no-files", "--", "false").stderr
