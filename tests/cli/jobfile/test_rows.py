"""Sweeps over the rows of a file, as spreadsheets, pandas and people write it."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from batchyard.cli.errors import InputError
from batchyard.cli.jobfile import plan
from batchyard.cli.jobfile.rows import read_table


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def table(content, name="rows.csv"):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        rows = read_table(Path(name))
        return [rows[position] for position in range(len(rows))]

    return table


@pytest.fixture
def tasks(tmp_path):
    def tasks(text, command, **axes):
        (tmp_path / "rows.csv").write_text(text)
        task = {"id": "t", "sweep": {"rows": "rows.csv"} | axes, "commandLine": command}
        (tmp_path / "job.json").write_text(json.dumps({"tasks": [task]}))
        return plan.from_file(tmp_path / "job.json").tasks

    return tasks


def arguments(tasks):
    return [shlex.split(task.command_line)[1:] for task in tasks]


@pytest.mark.parametrize(
    "content",
    [
        pytest.param('id,dose\n007,"1,5"\nZoë,2\n', id="commas"),
        pytest.param("\ufeffid;dose\r\n007;1,5\r\nZoë;2\r\n", id="Excel in Europe"),
        pytest.param("id\tdose\r007\t1,5\rZoë\t2", id="tabs on an old Mac"),
        pytest.param('"id";"dose"\n"007";"1,5"\n"Zoë";"2"\n', id="all in quotes"),
        pytest.param("\n;;\nid;dose;\n007;1,5;\n;;\n\n \nZoë;2;\n;;\n", id="empty rows and columns"),
        pytest.param(',id,dose\n0,007,"1,5"\n1,Zoë,2\n', id="pandas with its index"),
        pytest.param("sep=|\nid|dose\n007|1,5\nZoë|2\n", id="a declared delimiter"),
        pytest.param('id , dose\n007, "1,5"\nZoë , 2\n', id="typed with spaces"),
        pytest.param('{"id": "007", "dose": "1,5"}\r\n\r\n{"dose": 2, "id": "Zo\\u00eb"}', id="JSON Lines"),
    ],
)
def test_every_way_of_saving_gives_the_same_text(table, content):
    assert table(content) == [{"id": "007", "dose": "1,5"}, {"id": "Zoë", "dose": "2"}]


def test_a_cell_keeps_its_quotes_spaces_and_lines(table):
    assert table('a,b,c\r\n"say ""hi""\r\nagain", 5" ,\r\n') == [{"a": 'say "hi"\nagain', "b": ' 5" ', "c": ""}]


def test_a_single_column_may_hold_what_would_be_a_delimiter(table):
    assert [row["v"] for row in table('v\n1,5\na; b\n"c, d"\n007\n')] == ["1,5", "a; b", "c, d", "007"]


def test_the_rows_decide_between_two_delimiters_in_the_header(table):
    assert table("name;dose, mg\na;1\n") == [{"name": "a", "dose, mg": "1"}]


@pytest.mark.parametrize("rows", ["mean,1\nmax,2\nsum,4", "mean,0\nmax,0\nsum,0", "mean,1\nsum,1", "a,1\nb,2\nc,3"])
def test_a_last_row_that_only_resembles_a_total_is_a_task(table, rows):
    assert [",".join(row.values()) for row in table(f"loss,seed\n{rows}")] == rows.split()


def test_json_values_stay_as_they_were_written(table):
    line = '{"a": 1.10, "b": 1e-3, "c": true, "d": null, "e": [64, 0.50], "f": NaN, "g": "x\u2028y"}'
    assert list(table(line, "rows.jsonl")[0].values()) == ["1.10", "1e-3", "true", "", "[64,0.50]", "NaN", "x\u2028y"]


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("", 1, "the file is empty"),
        ("\na,b\n,\n", 2, "no row follows"),
        ("0.1,1\n0.2,2\n", 1, "only numbers"),
        ("a,b\n1,2\n1,5,2\n", 3, "3 cells, but the header on line 1 has 2; put quotes around a value with ','"),
        ('a,b\n"x\ny",2\n1\n', 4, "1 cell, but the header on line 1 has 2"),
        ("a;b\n1;2\n1,2\n", 3, "1 cell"),
        ("sep=;\na;b\n1\n", 3, "the header on line 2"),
        ("a,b\n1,2\na,b\n3,4\n", 3, "repeats the header"),
        ("a;b;c\nx;0,1;u\ny;0,2;v\nTotal;0,3;\n", 4, "a row of totals, as it adds up the column b"),
        ("a,b,a\n1,2,3\n", 1, "two columns are named a"),
        ("Runs,,\n,,\na,b,c\n1,2,3\n", 1, "column 2 has no name, but line 3 has a value"),
        ("Runs\nof May\n\na;b\n1;2\n", 4, "no title above it"),
        ("name\nSmith, John\nlee\n", 2, "If this is one value, put it in quotes"),
        ("a;b,c\n1;2,5\n", 1, "at commas or at semicolons; say which with a first line such as sep=;"),
        ('a,b\n1,2\n"x,3\n4,5\n', 3, "a value in quotes must end with one"),
        ("a\nZoë\n".encode("cp1252"), 2, "save it as CSV UTF-8"),
        ("a\n1\n".encode("utf-16"), 1, "save it as CSV UTF-8"),
        ("a\n1\0\n", 2, "NUL"),
        ('{"a": 1}\n{"a": 2, "b": 3}', 2, "has the key b, which line 1 lacks"),
        ('{"a": 1}\n{"a": 2,}', 2, "invalid JSON at column"),
        ('{"a": 1, "a": 2}', 1, "the key a is given twice"),
        ('[{"a": 1}]', 1, "one object on each line"),
        ('{"a":{"0":1,"1":2}}', 1, "whole columns"),
        ('{"a": "\\u0000"}', 1, "NUL"),
        ('{"a": "\\ud83d"}', 1, "surrogate"),
        pytest.param('{"a": ' + "[" * 100_000, 1, "invalid JSON", id="deep"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line_and_cause(table, content, line, cause):
    with pytest.raises(ValueError, match=rf"^rows\.csv:{line}: ") as caught:
        table(content)
    assert cause in str(caught.value)


def test_each_row_is_a_task_and_combines_with_other_names(tasks):
    made = tasks("model,rate\nsmall one,0.10\nbig,1\n", "fit {model} {rate} {seed}", seed="1-2")
    assert arguments(made) == [[*row, seed] for row in (["small one", "0.10"], ["big", "1"]) for seed in "12"]
    assert (made[1].id, made[1].display_name) == ("t-2", "model='small one' rate=0.10 seed=2")


def test_a_column_may_have_any_name_even_in_a_shell_script(tasks, tmp_path):
    (task,) = tasks("Dose (mg),名前,年齢\na b,$(touch x),c;d\n", ["sh", "-c", "echo {Dose (mg)}/{名前}/{年齢}"])
    printed = subprocess.check_output(shlex.split(task.command_line), cwd=tmp_path, text=True)
    assert printed == "a b/$(touch x)/c;d\n"
    assert task.environment_settings[0].name == "BATCHYARD_SWEEP_DOSE__MG_"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit {rate} {seed}", "there is no column seed, only rate, batch size"),
        ("fit --rate={Rate}", "there is no column Rate"),
        ("sh -c 'fit {seed} > log'", "there is no column seed"),
        ("gzip {}", "{} stands for no column; the first row names them and is not run, as in {rate}"),
        ("fit {batch size}", "put {batch size} in quotes"),
        (["python3", "-c", "print({rate})"], "rows.csv:3: rate='1 or 2'"),
    ],
)
def test_a_command_that_does_not_suit_the_rows_is_refused(tasks, command, cause):
    with pytest.raises(InputError, match=r"job\.json:1: tasks\[0\]\.commandLine: ") as caught:
        tasks("rate,batch size\n1,2\n1 or 2,4\n", command)
    assert cause in str(caught.value)


def test_braces_that_are_code_or_doubled_name_no_column(tasks):
    assert arguments(tasks("a\n1\n", "x {a} {{b}} ${HOME} {} y{2}")) == [["1", "{b}", "${HOME}", "{}", "y{2}"]]
    assert arguments(tasks("a\n1\n", ["sh", "-c", "awk '{print}' {a}"])) == [["-c", "awk '{print}' 1"]]


def test_a_column_cannot_share_its_name_with_another_of_the_sweep(tasks):
    with pytest.raises(InputError, match="seed and Seed would share the variable"):
        tasks("Seed\n1\n", "x {seed}", seed="1-2")


@pytest.mark.parametrize("values", ["1-2", ["1", "2"]])
def test_with_a_range_or_a_list_rows_is_an_ordinary_name(tasks, values):
    assert arguments(tasks("", "x {rows}", rows=values)) == [["1"], ["2"]]


@pytest.mark.slow
def test_the_example_writes_its_results_in_place(cli):
    folder = shutil.copytree(Path(__file__).parents[3] / "examples/rows", cli.directory / "rows")
    result = cli("run", "rows/job.yaml")
    assert result.returncode == 0, result.stderr
    assert b"[loan-4] house, 30 years: 1193.54 a month\n" in result.stdout
    assert (folder / "schedules/car.csv").read_text().splitlines()[-1] == "60,1.90,0.00"
