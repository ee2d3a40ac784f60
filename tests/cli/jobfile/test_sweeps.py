"""Sweeps: their values, ids and dependencies, and values that must stay text."""

import json
import shlex
import shutil
import subprocess
import tracemalloc
from pathlib import Path

import msgspec
import pytest

from batchyard.cli.errors import InputError
from batchyard.cli.jobfile import axes, plan

AWKWARD = [
    "a  b",
    "it's",
    '"',
    "'\"'",
    "$HOME",
    "$(touch x)",
    "`touch x`",
    "; touch x",
    "{v}",
    "*",
    "\\",
    "a\nb",
    "",
    "é",
]


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "job.yaml").write_text(content if isinstance(content, str) else json.dumps(content))
        return plan.from_file(tmp_path / "job.yaml")

    return read


def arguments(tasks):
    return [shlex.split(task.command_line)[1:] for task in tasks]


@pytest.mark.parametrize(
    ("values", "expected", "numbers"),
    [
        ("8-10", "8 9 10", "08 09 10"),
        ("0..1", "0 1", "0 1"),
        ("008-010", "008 009 010", "08 09 10"),
        ("0-10:4", "0 4 8", "1 2 3"),
        ("-1-1", "-1 0 1", "1 2 3"),
        ("0.1-0.3:0.1", "0.1 0.2 0.3", "1 2 3"),
        ("{Start: 5, end: 1, step: -2}", "5 3 1", "1 2 3"),
        ("[007, no, 1.10, null, 1e-3]", "007 no 1.10 null 1e-3", "1 2 3 4 5"),
    ],
)
def test_values_and_ids(read, values, expected, numbers):
    tasks = read(f"tasks:\n- id: t\n  sweep: {{v: {values}}}\n  commandLine: [echo, {{v}}]").tasks
    assert arguments(tasks) == [[value] for value in expected.split()]
    assert [task.id for task in tasks] == [f"t-{number}" for number in numbers.split()]


@pytest.mark.parametrize(
    ("text", "values", "numbers", "most_parallel"),
    [
        ("7", "7", "7", None),
        ("10,20,30", "10 20 30", "10 20 30", None),
        ("10,1-2%4", "10 1 2", "10 01 02", 4),
        ("0-10:5", "0 5 10", "00 05 10", None),
        ("3-4%1", "3 4", "3 4", 1),
        ("5,5", "5 5", "1 2", None),
        ("0.5,-1", "0.5 -1", "1 2", None),
        ("a,b%2", "a b", "1 2", 2),
        ("10%,20%", "10% 20%", "1 2", None),
    ],
)
def test_an_array_of_different_whole_numbers_names_its_tasks_after_them(tmp_path, text, values, numbers, most_parallel):
    array = axes.read_array(text)
    content = {"tasks": [{"id": "t", "sweep": {"i": array.values}, "commandLine": "x {i}"}]}
    tasks = plan.from_content(content, tmp_path).tasks
    assert arguments(tasks) == [[value] for value in values.split()]
    assert [task.id for task in tasks] == [f"t-{number}" for number in numbers.split()]
    assert array.most_parallel == most_parallel


@pytest.mark.parametrize(
    ("text", "cause"),
    [("1-4%0", "cannot be 0"), ("1-4%", "expected a range"), ("%2", "expected a range"), ("1,,2", "no value beside")],
)
def test_a_bad_array_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        axes.read_array(text)


def test_a_grid_shows_its_values_in_names_and_variables(read):
    tasks = read("tasks:\n- sweep: {learning-rate: [a b, c], Seed: 1-2}\n  commandLine: x {learning-rate}{Seed}").tasks
    assert arguments(tasks) == [["a b1"], ["a b2"], ["c1"], ["c2"]]
    assert (tasks[1].id, tasks[1].display_name) == ("1-2", "learning-rate='a b' Seed=2")
    variables = {setting.name: setting.value for setting in tasks[1].environment_settings}
    assert variables == {"BATCHYARD_SWEEP_LEARNING_RATE": "a b", "BATCHYARD_SWEEP_SEED": "2"}


def test_any_field_takes_a_value_and_the_pool_fits_the_largest(read):
    result = read("""
tasks:
- sweep: {n: [1, 200, 2]}
  displayName: size {n}
  environmentSettings: {N: {n}}
  constraints: {maxWallClockTime: "{n}m"}
  gang: {roles: [{name: w, numTasks: {n}, commandLine: "x {n}"}]}
""")
    task = result.tasks[-1]
    assert (task.display_name, task.environment_settings[0].value) == ("size 2", "2")
    assert (task.constraints.max_wall_clock_time, task.gang.roles[0].command_line) == ("PT2M", "x 2")
    assert result.pool.task_slots_per_node == 200


def test_other_braces_stay(read):
    line = "x {i} {{i}} ${i} ${HOME} '{print}' {}"
    swept, plain = read({"tasks": [{"sweep": {"i": "7-7"}, "commandLine": line}, {"commandLine": line}]}).tasks
    assert arguments([swept]) == [["7", "{i}", "${i}", "${HOME}", "{print}", "{}"]]
    assert plain.command_line == line


@pytest.mark.parametrize("line", ["x {v} \\<{v}\\>", "x '{v}' \"<{v}>\"", ["x", "{v}", "<{v}>"]])
def test_a_value_stays_one_argument(read, line):
    tasks = read({"tasks": [{"sweep": {"v": AWKWARD}, "commandLine": line}]}).tasks
    assert arguments(tasks) == [[value, f"<{value}>"] for value in AWKWARD]


@pytest.mark.parametrize("shell", [["sh", "-c"], ["env", "-i", "/bin/bash", "-eo", "pipefail", "-c"]])
@pytest.mark.parametrize(
    "script",
    [
        "printf %s '<'{v}'>'",
        "printf %s '<{v}>'",
        'printf %s "<{v}>"',
        "# don't {v}\nprintf %s \\<{v}\\>",
        'a=\'"\'; b="\\"${a}\'"; printf %s "$(printf "<%s>" {v})"',
        '(true) && printf %s "$(printf "<")"\'{v}>\'',
    ],
)
def test_a_value_in_a_shell_script_stays_text(read, tmp_path, shell, script):
    tasks = read({"tasks": [{"sweep": {"v": AWKWARD}, "commandLine": [*shell, script]}]}).tasks
    printed = [subprocess.check_output(shlex.split(task.command_line), cwd=tmp_path, text=True) for task in tasks]
    assert printed == [f"<{value}>" for value in AWKWARD]
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize(
    "command",
    [
        ["python3", "-u", "-c", "print('{v}')"],
        ["awk", "-F", ",", "BEGIN { print {v} }"],
        ["bash", "-c", "if [[ {v} -eq 1 ]]; then true; fi"],
        ["timeout", "5", "ssh", "host", "cat", "{v}"],
        ["sh", "-c", "cat <<END\n{v}\nEND"],
        ["sh", "-c", "echo $(({v} + 1))"],
        ["sh", "-c", "echo `echo {v}`"],
        ["sh", "-c", "true; eval echo {v}"],
        ["sh", "-c", "A=1 eval echo {v}"],
        ["sh", "-c", "cd /; sh -c 'echo {v}'"],
        ["sh", "-c", "python3 -c \"print('{v}')\""],
    ],
)
def test_other_code_takes_only_plain_values(read, command):
    (task,) = read({"tasks": [{"sweep": {"v": ["1"]}, "commandLine": command}]}).tasks
    assert shlex.split(task.command_line) == [word.replace("{v}", "1") for word in command]
    with pytest.raises(InputError, match=r"read the variable BATCHYARD_SWEEP_V \(with v='1; 2'\)"):
        read({"tasks": [{"sweep": {"v": ["1", "1; 2"]}, "commandLine": command}]})


@pytest.mark.parametrize(
    "line", ["sh -c {v}", "sh -c 'echo \"$1\"' - {v}", "python3 fit.py eval -c x={v}", "awk -v a={v} '{print a}'"]
)
def test_arguments_beside_code_take_any_value(read, line):
    (task,) = read({"tasks": [{"sweep": {"v": ["a; b"]}, "commandLine": line}]}).tasks
    assert shlex.split(task.command_line) == [word.replace("{v}", "a; b") for word in shlex.split(line)]


def test_a_pattern_gives_paths_that_the_task_can_open(read, tmp_path):
    (tmp_path / "data").mkdir()
    names = ["-a.csv", "b c.csv", "d.csv"]
    for name in (*reversed(names), "e.txt"):
        (tmp_path / "data" / name).touch()
    tasks = "tasks:\n- sweep: {p: {glob: data/*.csv}}\n  commandLine: cat {p}\n"
    assert arguments(read(tasks).tasks) == [[str(tmp_path / "data" / name)] for name in names]
    assert arguments(read(tasks + "files: .").tasks) == [[f"data/{name}"] for name in names]
    assert arguments(read(tasks + "files: data/").tasks) == [["./-a.csv"], ["b c.csv"], ["d.csv"]]
    with pytest.raises(InputError, match=r"job\.yaml is outside"):
        read(tasks.replace("data/*.csv", "job.*") + "files: data")


def test_a_sweep_is_depended_on_whole_or_task_by_task(read):
    tasks = read("""
tasks:
- {id: a, sweep: {i: 1-10}, commandLine: x}
- {id: b, sweep: {i: 1-10}, commandLine: x, dependsOn: "a-{i}"}
- {id: c, commandLine: x, dependsOn: [B, a-03]}
""").tasks
    assert tasks[11].depends_on.task_ids == ("a-02",)
    (whole,) = tasks[-1].depends_on.task_id_ranges
    assert [whole.name_of(number) for number in range(whole.start, whole.end + 1)] == [t.id for t in tasks[10:20]]
    assert tasks[-1].depends_on.task_ids == ("a-03",)


@pytest.mark.slow
def test_the_largest_sweep_takes_little_memory(read):
    tracemalloc.start()
    try:
        tasks = read(
            "tasks: [{id: a, sweep: {i: 1-1000, j: 1-1000}, commandLine: 'x {i} {j}'}, {commandLine: x, dependsOn: a}]"
        ).tasks
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20_000_000
    assert (len(tasks), tasks[-2].id, tasks[-2].command_line) == (1_000_001, "a-1000000", "x 1000 1000")
    assert len(msgspec.json.encode(tasks[-1])) < 200


@pytest.mark.parametrize(
    ("sweep", "more", "line", "cause"),
    [
        ("{i: 1-999999999999999999}", "", 3, "may have 1,000,000 tasks"),
        ("{i: 1-1001, j: 1-1000}", "", 3, "at least 1,001,000"),
        ("{i: 5-1}", "", 3, "never lead from 5 to 1"),
        ("{i: 1-5:0}", "", 3, "must not be zero"),
        ("{i: []}", "", 3, "the list is empty"),
        ("{i: 5}", "", 3, "expected a range"),
        ("{i: [[1, 2]]}", "", 3, "expected a single value"),
        ("{i: {glob: none/*}}", "", 3, "nothing matches none/*"),
        ("{i: {start: 1, ned: 2}}", "", 3, "the nearest is end"),
        ("{i: [1], I: [2]}", "", 3, "would share the variable"),
        ("1-5", "", 3, "expected names with their values"),
        ("{rate: [1]}", "  displayName: x {rat}", 5, "the nearest is rate"),
        ("{rate: [1]}", "  displayName: x ${rate}", 5, "drop the $"),
        ("{i: 1-5000, n: [1, 0, 2]}", "  requiredSlots: {n}", 5, "(with i=1 n=0)"),
        ("{i: 1-5000}", "  gpus: {i}", 5, "(with i=5000)"),
        ("{i: 1-3}", "  dependsOn: a", 5, "cannot wait for itself"),
        ("{i: 1-3}", "- {commandLine: x, dependsOn: a-4}", 5, "no task has the id a-4"),
        ("{i: 1-3}", "- {commandLine: x, id: A-2}", 5, "a task of a sweep has the id A-2"),
        ("{i: 1-3}", "- {commandLine: x, id: 'b{i}', sweep: {i: 1-2}}", 5, "leave the {name} out of the id"),
    ],
)
def test_mistakes(read, sweep, more, line, cause):
    with pytest.raises(InputError, match=rf"job\.yaml:{line}: ") as caught:
        read(f"tasks:\n- id: a\n  sweep: {sweep}\n  commandLine: x\n{more}")
    assert cause in str(caught.value)


@pytest.mark.slow
def test_the_example_finds_the_best_angles(cli):
    shutil.copytree(Path(__file__).parents[3] / "examples/sweep", cli.directory / "sweep")
    result = cli("run", "sweep/job.yaml")
    assert result.returncode == 0, result.stderr
    (outputs,) = (cli.directory / "sweep/outputs").iterdir()
    assert len(list(outputs.glob("throw-*/throw.json"))) == 15
    assert [line for line in (outputs / "report/report.txt").read_text().splitlines() if "farthest" in line] == [
        "shot put: farthest at 45 degrees",
        "baseball: farthest at 40 degrees",
        "table tennis: farthest at 30 degrees",
    ]
