"""Reading and checking job files."""

import json
import os
from pathlib import Path

import msgspec
import pytest

from batchyard.cli.errors import InputError
from batchyard.cli.jobfile import checks, plan
from batchyard.cli.run.submission import chunks

SAMPLE = "pool: {id: p}\njob: {id: j}\ntasks:\n  - id: a\n    commandLine: |\n      sh -c 'echo é\n      echo 😀'\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, name="job.yaml"):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return plan.from_file(Path(name))

    return read


def test_ids_and_the_pool_may_be_left_out(read):
    first, second = (read("tasks: [{commandLine: a}, {commandLine: b}]") for _ in range(2))
    assert [task.id for task in first.tasks] == ["1", "2"]
    assert first.job.id != second.job.id
    assert first.pool_is_temporary
    assert first.job.pool_info.pool_id == first.pool.id
    assert (first.pool.target_dedicated_nodes, first.pool.task_slots_per_node) == (1, len(os.sched_getaffinity(0)))


def test_tasks_are_told_the_folder_of_the_job_file(read, tmp_path):
    def variables(job, name="job.yaml"):
        settings = read(f"job: {job}\ntasks: [{{commandLine: a}}]", name).job.common_environment_settings
        return [(setting.name, setting.value) for setting in settings]

    variable, not_text = "BATCHYARD_JOB_FILE_DIR", os.fsdecode(b"\xff")
    Path("my jobs").mkdir()
    Path(not_text).mkdir()
    assert variables("{}", "my jobs/job.yaml") == [(variable, str(tmp_path / "my jobs"))]
    assert variables(f"{{commonEnvironmentSettings: [{{name: {variable}, value: /own}}]}}") == [(variable, "/own")]
    assert variables("{}", f"{not_text}/job.yaml") == []


def test_the_default_pool_fits_the_largest_task(read):
    assert read("tasks: [{commandLine: a, requiredSlots: 256}]").pool.task_slots_per_node == 256


@pytest.mark.parametrize(("pool", "nodes"), [("{id: p}", 1), ("{targetLowPriorityNodes: 2}", 0)])
def test_only_a_pool_with_no_target_is_given_a_node(read, pool, nodes):
    assert read(f"pool: {pool}\ntasks: [{{commandLine: a}}]").pool.target_dedicated_nodes == nodes


@pytest.mark.parametrize(("exclusive", "nodes", "more_slots"), [("true", 2, 0), ("false", 1, 3)])
def test_the_default_pool_leaves_room_beside_a_job_manager(read, exclusive, nodes, more_slots):
    job = f"job: {{jobManagerTask: {{id: m, commandLine: a, requiredSlots: 3, runExclusive: {exclusive}}}}}\n"
    pool = read(job + "tasks: [{commandLine: a, requiredSlots: 200}]").pool
    assert (pool.target_dedicated_nodes, pool.task_slots_per_node) == (nodes, 200 + more_slots)
    assert read(job + "pool: {id: p}").pool.target_dedicated_nodes == nodes


def test_a_job_may_name_an_existing_pool(read):
    result = read("job: {poolInfo: {poolId: big}}\ntasks: [{commandLine: a}]")
    assert (result.pool, result.pool_is_temporary, result.job.pool_info.pool_id) == (None, False, "big")


def test_depends_on_implies_task_dependencies(read):
    assert read("tasks: [{commandLine: a}, {commandLine: b, dependsOn: {taskIds: [1]}}]").job.uses_task_dependencies


@pytest.mark.parametrize("text", ["007", "no", "true", "1e3", "0x1F", "1_000", "2024-01-02"])
def test_text_that_looks_like_another_type_stays_as_written(read, text):
    (task,) = read(f"tasks: [{{id: {text}, commandLine: {text}}}]").tasks
    assert (task.id, task.command_line) == (text, text)


def test_numbers_and_flags_are_read_where_a_field_has_that_type(read):
    result = read(
        "pool: {enableAutoScale: False, taskSlotsPerNode: 010, resourceTags: {sku: 22.10, size: 3}}\n"
        "tasks: [{commandLine: a, environmentSettings: [{name: HOME, value: ~}]}]"
    )
    assert (result.pool.task_slots_per_node, result.pool.resource_tags) == (10, {"sku": "22.10", "size": 3})
    assert result.tasks[0].environment_settings[0].value == "~"


def test_anchors_and_merges_repeat_settings(read):
    tasks = read("tasks:\n- &base {id: a, commandLine: x, requiredSlots: 2}\n- {id: b, <<: *base}").tasks
    assert [(task.id, task.required_slots) for task in tasks] == [("a", 2), ("b", 2)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_make_no_difference(read, encoding, newline):
    (task,) = read(SAMPLE.replace("\n", newline).encode(encoding)).tasks
    assert task.command_line == "sh -c 'echo é\necho 😀'\n"


def test_json_with_tabs_and_escapes_is_read(read):
    (task,) = read(json.dumps({"tasks": [{"id": 7, "commandLine": "echo 😀"}]}, indent="\t"), "job.json").tasks
    assert (task.id, task.command_line) == ("7", "echo 😀")


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("", 1, "a job file is a mapping"),
        ("- commandLine: a", 1, "a job file is a mapping"),
        ("job: {}", 1, "tasks: must list at least one task, unless the job has a jobManagerTask"),
        ("job: {}\ntasks: []", 2, "at least one task"),
        ("job: {jobManagerTask: {id: A, commandLine: a}}\ntasks:\n- {id: a, commandLine: a}", 3, "the job manager has"),
        ("tasks: [{commandLine: a}]\npool:\n  autoScaleFormula: $TargetDedicatedNodes = (", 3, "pool.autoScaleFormula"),
        ("tasks: [{commandLine: a}]\npool: {id: p}\njob:\n  poolInfo: {autoPoolSpecification: {}}", 4, "another pool"),
        ("job: {}\ntask: []", 2, "the nearest is tasks"),
        ("tasks: []\npool: big", 2, "pool: expected an object"),
        ("tasks:\n- commandLine: a\npool:\n  id: a b", 4, "pool.id: an id is"),
        ("tasks:\n- id: a\n  comandLine: a", 3, "the nearest is commandLine"),
        ("tasks:\n- commandLine: a\n- id: b", 3, "tasks[1].commandLine: this property is required"),
        ("tasks:\n- commandLine: a\n  commandLine: b", 3, "already given on line 2"),
        ('{"tasks": [],\n"tasks": []}', 2, "already given on line 1"),
        ("tasks:\n- {id: a, commandLine: a}\n- {id: A, commandLine: a}", 3, "tasks[0] has the id a too"),
        ("tasks:\n- {id: 2, commandLine: a}\n- {commandLine: a}", 3, "tasks[0] has the id 2 too"),
        ("tasks:\n- commandLine: a\n  dependsOn:\n    taskIds:\n    - b", 5, "no task has the id b"),
        ("tasks:\n- commandLine: a\n  exitConditions:\n    default: {jobAction: terminate}", 4, "onTaskFailure"),
        ("job: {jobPreparationTask: {id: p, commandLine: a}}\ntasks:\n- {id: p, commandLine: a}", 3, "preparation"),
        ("pool: {id: a}\njob:\n  poolInfo: {poolId: b}\ntasks: [{commandLine: a}]", 3, "another pool"),
        (
            "tasks:\n- commandLine: a\n  containerSettings: {registry: {identityReference: {resourceId: x}}}",
            3,
            "does not support",
        ),
        ("tasks:\n- commandLine: echo 'a", 2, "cannot be split"),
        ("tasks:\n- commandLine: echo\xa0a", 2, "no-break space"),
        ("tasks:\n- commandLine: echo a: b", 2, "invalid YAML"),
        ("tasks:\n- commandLine: !run a", 2, "as a tag"),
        ("tasks:\n- commandLine: ! grep a b", 2, "as a tag"),
        ("tasks:\n- commandLine: a\n---\ntasks: []", 3, "another document"),
        ("tasks:\n- commandLine: a\x07", 2, "U+0007"),
        ("tasks: &all [*all]", 1, "contains itself"),
        ('tasks:\n- commandLine: "\\ud83d"', 2, "not valid Unicode"),
        (b"tasks:\n- commandLine: caf\xe9", 2, "save the file as UTF-8"),
    ],
)
def test_an_error_gives_the_file_the_line_and_the_cause(read, content, line, cause):
    with pytest.raises(InputError, match=f"^job.yaml:{line}: ") as caught:
        read(content)
    assert cause in str(caught.value)


def test_broken_json_is_reported_as_json(read):
    with pytest.raises(InputError, match=r"^job\.json:2: invalid JSON at column 1"):
        read('{"tasks": []\n"job": {}}', "job.json")


def test_a_task_too_large_for_any_request_is_refused(read):
    task = {"commandLine": "a", "environmentSettings": [{"name": "A", "value": "a" * checks.LARGEST_REQUEST}]}
    with pytest.raises(InputError, match=r"tasks\[0\]: it takes \d+ bytes"):
        read(json.dumps({"tasks": [task]}))


def test_bulk_adds_keep_within_the_limits_on_count_and_size(read):
    tasks = read(json.dumps({"tasks": [{"commandLine": "é" * 60_000}] * 20 + [{"commandLine": "a"}] * 250})).tasks
    requests = list(chunks(tasks))
    assert [len(chunk) for chunk in requests] == [8, 8, 100, 100, 54]
    assert max(len(msgspec.json.encode({"value": chunk})) for chunk in requests) <= checks.LARGEST_REQUEST
    assert tuple(task for chunk in requests for task in chunk) == tasks
