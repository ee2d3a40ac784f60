"""Job files, their rows, and the sweeps and commands in them."""

import csv
import io
import json
import shlex
import subprocess
from decimal import Decimal

import pytest
from ruamel.yaml import YAML

from batchyard.cli.errors import InputError
from batchyard.cli.jobfile import axes, plan
from batchyard.cli.jobfile.rows import read_table
from batchyard.cli.jobfile.spelling import iso_duration
from batchyard.model.times import SECOND, parse_duration
from tests.fuzz.parsers.drawing import ODD, assert_read_or_refused, draws, joined, near, showing

CELLS = ("a", "007", "1,5", ",", ";", "\t", '"', " ", "\n", "é", "\u2028", "\x0c", "{x}", "\\", "null")
JOB = {
    "outputs": {"patterns": ["*.csv"], "to": "out"},
    "grace": "10s",
    "after": ["first"],
    "notify": "http://localhost/hook",
    "image": "busybox",
    "job": {"id": "fit", "priority": 1, "jobPreparationTask": {"commandLine": "true"}},
    "tasks": [
        {"id": "a", "commandLine": "sh -c 'echo {x}'", "sweep": {"x": "1-2", "y": {"start": 1, "end": 2}}, "cpus": 1},
        {"id": "b", "commandLine": ["echo", "{z}"], "sweep": {"z": ["u"]}, "dependsOn": ["a-1"], "memory": "1G-2G"},
        {"gang": {"roles": [{"name": "w", "numTasks": 2, "commandLine": "true"}], "stallTimeout": "1m"}, "gpus": 0.5},
    ],
}


@pytest.fixture
def saved(tmp_path):
    def save(text, name):
        (tmp_path / name).write_bytes(text.encode(errors="surrogateescape"))
        return tmp_path / name

    return save


def tables(count):
    for draw in draws(count):
        names = [f"c{number}" for number in range(draw.randint(2, 4))]
        yield draw, [{name: joined(draw, CELLS, 3) for name in names} | {"c1": "x"} for _ in range(draw.randint(1, 4))]


def test_what_a_csv_writer_wrote_comes_back(saved):
    for draw, rows in tables(30):
        text, form = io.StringIO(), {"delimiter": draw.choice(",;\t"), "lineterminator": draw.choice(("\n", "\r\n"))}
        writer = csv.DictWriter(text, rows[0], quoting=draw.choice((csv.QUOTE_MINIMAL, csv.QUOTE_ALL)), **form)
        writer.writeheader()
        writer.writerows(rows)
        with showing(text.getvalue()):
            assert list(read_table(saved(draw.choice(("", "\ufeff")) + text.getvalue(), "rows.csv"))) == rows


def test_json_lines_come_back_whatever_the_order_of_their_keys(saved):
    for draw, rows in tables(15):
        shuffled = (dict(draw.sample(list(row.items()), len(row))) for row in rows)
        text = draw.choice(("\n", "\r\n", "\n\n")).join(json.dumps(row, ensure_ascii=False) for row in shuffled)
        assert list(read_table(saved(text, "rows"))) == rows


def test_any_file_of_rows_is_read_or_refused_with_its_line(saved):
    samples = ('a,b\n1,"x ""y"""\n2,3\nsum,4\n', "sep=|\na|b\n1|2\n", "v\n1,5\n", '{"a": 1.0, "b": [{"c": null}]}\n')
    texts = near(samples, 80, (*ODD, "\0", "[" * 2000, "\\ud800"))
    assert_read_or_refused(lambda text: list(read_table(saved(text, "rows"))), texts, ValueError, "rows:")


def array_of(text):
    (axis,) = axes.read_axes({"i": axes.read_array(text).values}, None, None).values()
    return [axis[position] for position in range(min(len(axis), 100))]


def test_an_array_has_the_values_of_its_ranges_in_their_order():
    for draw in draws(100):
        parts, expected = [], []
        for _ in range(draw.randint(1, 3)):
            unit = Decimal(draw.choice(("1", "0.1", "0.25")))
            first, step, count = draw.randint(-9, 9) * unit, draw.choice((-2, 1, 3)) * unit, draw.randint(1, 5)
            expected += (first + step * position for position in range(count))
            parts.append(f"{first}{draw.choice(('-', '..'))}{expected[-1]}:{step}")
        assert list(map(Decimal, array_of(",".join(parts)))) == expected


def test_any_array_is_read_or_refused():
    assert_read_or_refused(array_of, near(("1-9%4", "0..1:0.25", "a,b", "007,3-5"), 200), ValueError)


def test_every_spelling_of_a_duration_has_the_same_length():
    for draw in draws(50):
        h, m, s = draw.randrange(99), draw.randrange(60), draw.randrange(60)
        forms = (f"{h}h{m}m{s}s", f"{h} Hours {m} min {s} s", f"{h}:{m:02}:{s:02}", f"PT{h}H{m}M{s}S")
        assert {parse_duration(iso_duration(form)) for form in forms} == {(h * 3600 + m * 60 + s) * SECOND}
    assert_read_or_refused(iso_duration, near(forms, 50), ValueError, "expected a duration")


def test_a_value_reaches_the_program_as_it_is_even_through_a_shell(tmp_path):
    pieces = (*CELLS, "'", "$HOME", "$(echo no)", "`echo no`", "*", "#", "&")
    values = [f"v{joined(draw, pieces)}" for draw in draws(15)]
    script = """printf '%s|' {x} "<{x}>" '<{x}>'"""
    commands = (["echo", "{x}", "-{x}-"], ["sh", "-c", script])
    content = {"tasks": [{"sweep": {"x": values}, "commandLine": command} for command in commands]}
    words = [shlex.split(task.command_line) for task in plan.from_content(content, tmp_path).tasks]
    assert words[: len(values)] == [["echo", value, f"-{value}-"] for value in values]
    printed = subprocess.check_output(["sh"], input="\n".join(each[2] for each in words[len(values) :]).encode())
    assert printed.decode() == "".join(f"{value}|<{value}>|<{value}>|" for value in values)


def places(content):
    for key in list(content) if isinstance(content, dict) else range(len(content)):
        yield content, key
        if isinstance(content[key], dict | list):
            yield from places(content[key])


@pytest.mark.slow
def test_any_value_in_any_field_gives_a_plan_or_an_error_with_the_files_name(saved):
    values = (*ODD, None, True, 1e99, -1, 2**63, [], [None], [[]], [{}], {}, {"a": None}, "{x}", "\0", "~none", "'")

    def changed():
        for draw in draws(300):
            content = json.loads(json.dumps(JOB))
            holder, key = draw.choice(list(places(content)))
            holder[key] = draw.choice(values)
            yield json.dumps(content)

    assert_read_or_refused(lambda text: list(plan.from_file(saved(text, "j.json")).tasks), changed(), InputError, "j.j")


def test_a_badly_indented_block_of_text_is_refused_with_its_line(saved):
    with pytest.raises(InputError, match=r"j\.yaml:3: invalid YAML: more indented"):
        plan.from_file(saved("image: |\n \n  x\n", "j.yaml"))


def test_a_no_break_space_that_makes_text_of_a_mapping_is_named(saved):
    with pytest.raises(InputError, match="job: a key is followed by a no-break space"):
        plan.from_file(saved("job:\n  id:\xa0fit\n", "j.yaml"))


@pytest.mark.slow
def test_any_yaml_gives_a_plan_or_an_error_with_the_files_name(saved):
    YAML(typ="safe", pure=True).dump(JOB, text := io.StringIO())
    samples = (text.getvalue(), 'tasks:\n- &a {commandLine: "true"}\n- <<: *a\n  displayName: |\n    x\n')
    texts = near(samples, 100, (*ODD, "!", "!!set ", "? ", "---\n", "%YAML 1.3\n", "\0", '"\\U99999999"', "<<: "))
    assert_read_or_refused(lambda text: list(plan.from_file(saved(text, "j.yaml")).tasks), texts, InputError, "j.yaml")
