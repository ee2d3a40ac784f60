"""The keys that say where, when and how a job file's tasks run."""

import dataclasses
import json
import shlex

import pytest
from msgspec.structs import replace
from ruamel.yaml import YAML

from batchyard.cli.errors import InputError
from batchyard.cli.jobfile import plan
from batchyard.cli.run.dry_run import describe
from batchyard.model.specs.fields import EnvironmentSetting
from batchyard.model.specs.runs import JobSecrets

TASK = "tasks: [{commandLine: x}]\n"
SETTINGS = "cwd: .\nclean_env: yes\ngrace: 90s\nafter: prep\nafter-any: [007, b]\nnotify: https://example.com/t0ken\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **overrides):
        (tmp_path / "job.yaml").write_text(content)
        return plan.from_file(tmp_path / "job.yaml", overrides)

    return read


def test_the_keys_fill_the_plan(read, tmp_path):
    result = read(TASK + SETTINGS)
    assert (result.cwd, result.clean_env, result.grace) == (tmp_path, True, "PT1M30S")
    assert (result.after, result.after_any, result.notify) == (("prep",), ("007", "b"), "https://example.com/t0ken")
    assert read(TASK + "files: .\nship: job.yaml").ship == (tmp_path / "job.yaml",)


def test_overrides_replace_keys_and_leave_the_rest_of_the_job(read, tmp_path):
    result = read(TASK + "files: .\njob: {id: j, priority: 1}", files=None, cwd=str(tmp_path), job={"priority": 2})
    assert (result.files, result.cwd, result.job.id, result.job.priority) == (None, tmp_path, "j", 2)


def test_a_dry_run_shows_the_settings_and_no_secret(read, tmp_path):
    result = read(TASK + SETTINGS)
    secrets = JobSecrets(variables=(EnvironmentSetting(name="A", value="t0ken"),), notify_url=result.notify)
    with_secrets = dataclasses.replace(result, job=replace(result.job, secrets=secrets))

    text = describe(with_secrets, None, None)
    expected = {"cwd": str(tmp_path), "cleanEnv": True, "grace": "PT1M30S", "after": ["prep"], "afterAny": ["007", "b"]}
    assert expected.items() <= YAML(typ="safe", pure=True).load(text).items()
    assert "t0ken" not in text + repr(result)


@pytest.mark.parametrize(
    ("more", "line", "cause"),
    [
        ("cwd: .\nfiles: .", 3, "files: cannot be combined with cwd"),
        ("cwd: .\noutputs: a", 3, "outputs: cannot be combined with cwd"),
        ("cwd: nowhere", 2, "cwd: expected a folder"),
        ("files: .\nship: [job.yaml, absent]", 3, "ship[1]: there is no file or folder absent"),
        ("grace: 30", 2, "a duration with its unit"),
        ("grace: 2d", 2, "grace: must be at most"),
        ("after: [a b]", 2, "after[0]: an id is"),
        pytest.param(f"after: {list(range(1001))}", 2, "after: must not exceed 1000 items", id="many"),
        ("cleanEnv: perhaps", 2, "expected true or false"),
        ("image: --privileged", 2, "not the name of an image"),
        ("notify: ftp://example.com/t0ken", 2, "notify: expected a URL that starts with http"),
        ("workdir: .", 2, "the nearest is cwd"),
        ("priority: 1", 2, "priority, which goes under job"),
        ("job: {run: {cwd: /}}", 2, "job.run: no such property"),
        ("job: {secrets: {}}", 2, "job.secrets: no such property"),
    ],
)
def test_mistakes(read, more, line, cause):
    with pytest.raises(InputError, match=rf"job\.yaml:{line}: ") as caught:
        read(TASK + more)
    assert cause in str(caught.value)
    assert "t0ken" not in str(caught.value)


@pytest.mark.parametrize(("written", "key"), [("image", "image"), ("workdir", "cwd"), ("clean_env", "cleanEnv")])
def test_a_setting_of_the_whole_job_that_is_given_in_a_task_is_sent_to_the_top(read, written, key):
    with pytest.raises(InputError, match=f":3: .*{key}, which goes at the top of the file"):
        read(f"tasks:\n- commandLine: x\n  {written}: y")


def test_cpus_is_another_name_for_required_slots(read):
    (task,) = read("tasks: [{commandLine: x, cpus: 3, gang: {roles: [{name: w, numTasks: 1, CPUs: 2}]}}]").tasks
    assert (task.required_slots, task.gang.roles[0].required_slots) == (3, 2)
    with pytest.raises(InputError, match=r":3: .*already given, as cpus"):
        read("tasks:\n- cpus: 1\n  requiredSlots: 1")
    with pytest.raises(InputError, match=r":3: .*must be from 1"):
        read("tasks:\n- commandLine: x\n  cpus: 0")


def test_the_image_is_that_of_each_of_the_jobs_commands_that_names_none(read):
    result = read("""
image: ours
pool: {startTask: {commandLine: x}}
job: {jobPreparationTask: {commandLine: x}}
tasks:
- {commandLine: x, sweep: {i: 1-2}, containerSettings: {containerRunOptions: "--env A={i};b"}}
- {commandLine: x, containerSettings: {imageName: own}}
""")
    settings = [command.container_settings for command in (result.job.job_preparation_task, *result.tasks)]
    assert [each.image_name for each in settings] == ["ours", "ours", "ours", "own"]
    assert shlex.split(settings[2].container_run_options) == ["--env", "A=2;b"]
    assert result.pool.start_task.container_settings is None


@pytest.mark.parametrize(
    ("top", "task", "role", "shares_cores"),
    [
        ("", "", "", True),
        ("job: {poolInfo: {poolId: default}}", "", "", True),
        ("", "cpus: 1", "", False),
        ("", "", "cpus: 1", False),
        ("pool: {targetDedicatedNodes: 2}", "", "", False),
        ("job: {poolInfo: {poolId: theirs}}", "", "", False),
    ],
)
def test_a_gang_that_names_no_cores_shares_those_of_the_default_pool(read, top, task, role, shares_cores):
    result = read(f"{top}\ntasks: [{{commandLine: x, gang: {{roles: [{{name: w, numTasks: 4, {role}}}]}}, {task}}}]")
    assert result.tasks[0].gang.oversubscribe is shares_cores
    assert result.fits_one_node(2) is shares_cores
    assert result.pool_is_unspecified is (not top)


@pytest.mark.parametrize(("more", "is_shared"), [("", True), ("sharedDirectory: false", False)])
def test_a_gangs_members_share_their_directory_unless_told_otherwise(read, more, is_shared):
    (task,) = read(f"tasks: [{{commandLine: x, gang: {{roles: [{{name: w, numTasks: 2}}], {more}}}}}]").tasks
    assert task.gang.shared_directory is is_shared


@pytest.mark.parametrize(
    ("content", "fits"),
    [
        ("tasks: [{commandLine: x, cpus: 2}]", True),
        ("tasks: [{commandLine: x, sweep: {n: 1-3}, cpus: {n}}]", False),
        ("tasks: [{commandLine: x, multiInstanceSettings: {coordinationCommandLine: x, numberOfInstances: 2}}]", False),
        ("job: {jobManagerTask: {id: m, commandLine: x}}", False),
        ("job: {jobManagerTask: {id: m, commandLine: x, runExclusive: no}}", True),
        ("job: {jobManagerTask: {id: m, commandLine: x, runExclusive: no, cpus: 2}}", False),
    ],
)
def test_the_plan_tells_whether_it_fits_a_machine_of_two_cores(read, content, fits):
    assert read(content).fits_one_node(2) is fits


@pytest.mark.parametrize(
    "line",
    ['sh -c "echo one" && sh -c "echo two"', "a || b", "a|b", "cd x; b", "a >out", "a 2>&1", "a < in", "a & b", "a\nb"],
)
def test_a_line_that_needs_a_shell_is_refused_and_shown_with_one(read, line):
    with pytest.raises(InputError, match=r"job\.yaml:2: tasks\[0\]\.commandLine: no shell reads") as caught:
        read(f"tasks:\n- commandLine: {json.dumps(line)}")
    assert shlex.split(str(caught.value).partition("write: ")[2]) == ["sh", "-c", "..." if "\n" in line else line]


@pytest.mark.parametrize(
    "content",
    [
        "job: {jobPreparationTask: {commandLine: a; b}}",
        "pool: {startTask: {commandLine: a; b}}",
        "tasks: [{gang: {roles: [{name: w, numTasks: 1, commandLine: a; b}]}}]",
        "tasks: [{sweep: {i: 1-2}, commandLine: 'a {i}; b'}]",
    ],
)
def test_every_kind_of_command_is_checked_for_shell_operators(read, content):
    with pytest.raises(InputError, match="so ; would reach the program as text"):
        read(content)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["a", "&&", ">", "b"], ["a", "&&", ">", "b"]),
        ("a '&&' \"\\\"|\" \\; 'x\ny'", ["a", "&&", '"|', ";", "x\ny"]),
        ("curl h/?a=1&b=2\n--silent\n  file\n", ["curl", "h/?a=1&b=2", "--silent", "file"]),
    ],
)
def test_operators_that_are_quoted_or_in_a_list_are_text(read, command, words):
    (task,) = read(json.dumps({"tasks": [{"commandLine": command}]})).tasks
    assert shlex.split(task.command_line) == words


@pytest.mark.slow
def test_no_listing_shows_a_secret_of_a_job_files_run(cli, unique_id):
    first, job = unique_id(), unique_id()
    assert cli("run", "--name", first, "--", "false").returncode == 1
    # The job waits for one that has failed, so it never ends and nothing is posted.
    content = f"after: {first}\nnotify: http://127.0.0.1:1/t0ken\ntasks: [{{commandLine: x, sweep: {{i: 1-2}}}}]"
    (cli.directory / "job.yaml").write_text(content)
    cli.environment |= {"NAMED": "t0ken", "INHERITED": "t0ken"}
    run = ["run", "--name", job, "--env", "NAMED", "job.yaml"]
    views = [["jobs"], ["jobs", job], ["tasks", job], ["tasks", job, "1-1"]]

    for command in ([*run, "--dry-run"], [*run, "-d"], *([*view, "--json"] for view in views), ["tasks", job, "--csv"]):
        result = cli(*command)
        assert result.returncode == 0, result.stderr
        assert "t0ken" not in result.stdout.decode() + result.stderr
    assert cli("delete", "job", job, "--force").returncode == 0
