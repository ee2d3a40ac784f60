"""Job files as people write them, and the schema that helps them to."""

import json
import shlex
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from batchyard.cli.errors import InputError
from batchyard.cli.jobfile import plan
from batchyard.cli.jobfile.settings import OutputPatterns

ROOT = Path(__file__).parents[3]
SCHEMA = json.loads((ROOT / "docs/reference/job.schema.json").read_text())
IN_THE_MANUAL = [
    block.split("```")[0] for block in (ROOT / "docs/reference/job-files.md").read_text().split("```yaml\n")[1:]
]
EXAMPLES = sorted(ROOT.glob("examples/*/*.yaml"))


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "job.yaml").write_text(content)
        return plan.from_file(tmp_path / "job.yaml")

    return read


def schema_errors(text):
    return list(Draft202012Validator(SCHEMA).iter_errors(YAML(typ="safe", pure=True).load(text)))


def test_keys_are_folded_and_names_are_not(read):
    result = read("""
POOL:
  resource_tags: {cost_centre: a, costCentre: b}
  virtual-machine-configuration: {node_agent: x, container_configuration: {container_image_names: [alpine]}}
Job: {on_all_tasks_complete: terminate_job, allow_task_preemption: yes, metadata: {Run_Id: 007}}
Tasks:
- {ID: no, command_line: x, environment-settings: {my_var: 1.10, MY_VAR: no, EMPTY: }}
""")
    assert result.pool.resource_tags == {"cost_centre": "a", "costCentre": "b"}
    assert result.pool.virtual_machine_configuration["node_agent"] == "x"
    assert result.pool.containers.container_image_names == ("alpine",)
    assert (result.job.on_all_tasks_complete, result.job.allow_task_preemption) == ("terminatejob", True)
    assert [(item.name, item.value) for item in result.job.metadata] == [("Run_Id", "007")]
    variables = {setting.name: setting.value for setting in result.tasks[0].environment_settings}
    assert (result.tasks[0].id, variables) == ("no", {"my_var": "1.10", "MY_VAR": "no", "EMPTY": ""})


@pytest.mark.parametrize("text", ["90m", "5400s", "1h30m", "1.5H", "1 hour 30 min", "01:30:00", "PT90M"])
def test_durations(read, text):
    (task,) = read(f"tasks:\n- commandLine: x\n  constraints:\n    maxWallClockTime: {text}").tasks
    assert task.constraints.max_wall_clock_time == "PT1H30M"


def test_a_whole_number_may_have_a_point(read):
    assert read('{"tasks": [{"commandLine": "x", "requiredSlots": 2.0}]}').tasks[0].required_slots == 2


@pytest.mark.parametrize(("text", "cause"), [('{"tasks": [],\n}', "comma"), ("// mine\n{}", "no comments")])
def test_broken_json_names_the_cause(tmp_path, text, cause):
    (tmp_path / "job.json").write_text(text)
    with pytest.raises(InputError, match=rf"invalid JSON at column \d+: .*{cause}"):
        plan.from_file(tmp_path / "job.json")


def test_every_command_may_be_a_list(read):
    command = '[x, "a b", 007, null, ~, "", {}, {name}, it\'s]'
    result = read(f"""
pool: {{startTask: {{commandLine: &c {command}}}}}
job: {{jobPreparationTask: {{commandLine: *c}}, jobReleaseTask: {{commandLine: *c}}}}
tasks:
- {{commandLine: *c, multiInstanceSettings: {{coordinationCommandLine: *c}}}}
- {{commandLine: *c, gang: {{roles: [{{name: w, numTasks: 1, commandLine: *c}}]}}}}
""")
    lines = {command.command_line for command in result.commands().values()}
    lines |= {result.tasks[0].multi_instance_settings.coordination_command_line}
    (line,) = lines | {result.tasks[1].gang.roles[0].command_line}
    assert shlex.split(line) == ["x", "a b", "007", "null", "~", "", "{}", "{name}", "it's"]


@pytest.mark.parametrize("parents", ["007", "[007]", "{task_ids: [007]}", "{taskIds: 007}"])
def test_parents(read, parents):
    result = read(f"tasks: [{{id: 007, commandLine: x}}, {{commandLine: x, depends_on: {parents}}}]")
    assert result.job.uses_task_dependencies
    assert result.tasks[1].depends_on.task_ids == ("007",)


def test_files_and_outputs_start_from_the_job_file(read, tmp_path):
    result = read("files: .\noutputs: {patterns: a, to: out}\ntasks: [{commandLine: x}]")
    assert (result.files, result.outputs) == (tmp_path, OutputPatterns(("a",), tmp_path / "out"))
    assert read("outputs: [a, b]\ntasks: [{commandLine: x}]").outputs == OutputPatterns(("a", "b"), None)


@pytest.mark.parametrize(
    ("more", "line", "cause"),
    [
        ("  command_line: y", 3, "already given, as commandLine"),
        ("  env: {}", 3, "the nearest is environmentSettings"),
        ("  timeout: 1m", 3, "maxWallClockTime, which goes under constraints"),
        ("  Constraints:\n    max_wall_clock_time: 600", 4, "a duration with its unit"),
        ("  Constraints:\n    max_task_retry_count: many", 4, "expected an integer"),
        ("  id: first\n- commandLine: x\n  depends_on:\n  - first\n  - frist", 7, "the nearest is first"),
        ("  environmentSettings:\n    A: 1\n    B=: 2", 5, "a variable's name"),
        ("- commandLine:\n  - echo\n  - a: b", 5, "expected a single value"),
        ("- commandLine: [echo, --n={n}]", 3, "put text that has a {name} in quotes"),
        ("- echo a", 3, "a task is a mapping"),
        ("\tid: a", 3, "indent with spaces"),
        ("outputs: [*.csv]", 3, "starts with * in quotes"),
        ("outputs:\n- a\n- /b", 5, "a pattern in the task's working directory"),
        ("files:\xa0.\noutputs: a", 3, "no-break space"),
        ("```", 3, "belong to Markdown"),
        ("files: nowhere", 3, "expected a folder"),
        ("pool:\n  resourceTags: " + "[" * 100 + "]" * 100, 4, "nested too deeply"),
    ],
)
def test_mistakes(read, more, line, cause):
    with pytest.raises(InputError, match=rf"job\.yaml:{line}: ") as caught:
        read(f"tasks:\n- commandLine: x\n{more}")
    assert cause in str(caught.value)


@pytest.mark.parametrize("level", ["[*a{0}, *a{0}]", "{{<<: [*a{0}, *a{0}], x: *a{0}, y: *a{0}}}"])
def test_an_alias_bomb_is_refused(read, level):
    with pytest.raises(InputError, match="aliases expand to too many values"):
        read("a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {level.format(n)}\n" for n in range(60)))


@pytest.mark.parametrize("depth", [100, 100_000])
def test_deep_json_is_refused(read, depth):
    with pytest.raises(InputError, match="nested too deeply"):
        read('{"tasks": ' + "[" * depth + "]" * depth + "}")


@pytest.mark.slow
def test_the_published_schema_is_current(alone):
    Draft202012Validator.check_schema(SCHEMA)
    assert json.loads(alone("schema").stdout) == SCHEMA, "run: batchyard schema > docs/reference/job.schema.json"


def test_the_schema_accepts_the_examples(read):
    assert len(EXAMPLES) > 5
    for path in EXAMPLES:
        plan.from_file(path)
        assert not schema_errors(path.read_text()), path
    for text in IN_THE_MANUAL:
        read(text)
        assert "command_line" in text or not schema_errors(text), text


@pytest.mark.parametrize(
    "text",
    [
        "task: []",
        "tasks: [{comandLine: x}]",
        "tasks: [{gang: {framework: jacks, roles: []}}]",
        "tasks: [{gang: {roles: [{name: w}]}}]",
        "tasks: [{sweep: {i: {glop: x}}}]",
        "tasks: [{constraints: {maxWallClockTime: 600}}]",
        "pool: {targetDedicatedNodes: two}",
        "outputs: {patterns: [a], too: b}",
    ],
)
def test_the_schema_rejects_typos(text):
    assert schema_errors(text)
