"""What commands read is taken at its limit, and refused just beyond with a message that names the limit."""

import asyncio
import json
from pathlib import Path

import pytest

from batchyard.cli.errors import InputError
from batchyard.cli.files.file_selection import select
from batchyard.cli.jobfile import document, plan, rows, shell
from batchyard.host.gpus import parse_gpus
from batchyard.intercept.proxy import LARGEST_HEAD, Proxy
from batchyard.slurm.errors import SlurmError
from batchyard.slurm.options import layout, parser
from batchyard.slurm.query import columns, sacct, scontrol, selection
from batchyard.slurm.query.arguments import Arguments
from batchyard.slurm.srun.layout import Layout, Node, Request
from batchyard.slurm.submit import script
from batchyard.training.launchers import with_accelerate_on_cpus

FIELDS = (columns.Field("i", "JobID", "JOBID", str),)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="file"):
    Path(name).write_text(text)
    return Path(name).absolute()


def table(text):
    return rows.read_table(saved(text))


def ignoring(text):
    return select(saved(text, ".gitignore").parent)


def sweep(*command):
    return plan.from_content({"tasks": [{"commandLine": list(command), "sweep": {"i": ["a"]}}]}, Path())


def sbatch(*words):
    return parser.parse("sbatch", words)[0]


LIMITS = {
    "cell": (lambda n: table("a\n" + "x" * n), 131_072),
    "value": (lambda n: table(json.dumps({"a": "x" * n})), 131_072),
    "line": (lambda n: table('{"a": 1}'.ljust(n)), 1_000_000),
    "columns": (lambda n: table(",".join(f"c{at}" for at in range(n)) + "," * 2000 + "\n" + "x," * n), 1000),
    "keys": (lambda n: table(json.dumps(dict.fromkeys(range(n), 1))), 1000),
    "places for values": (lambda n: sweep("echo", "{i}" * n), 1000),
    "ignored lines": (lambda n: ignoring("\n" * n), 100_000),
    "ignored line": (lambda n: ignoring("x" * n), 4096),
    "directives": (lambda n: script.directives(b"#SBATCH -H #".ljust(n), str), 200_000),
    "path": (lambda n: sbatch("-o", "x" * n), 4096),
    "overlaps": (lambda n: sbatch("-a", ",".join(["1-10000"] * (n // 10_000) + ["1"] * (n % 10_000))), 1_000_000),
    "tasks of a job": (lambda n: layout.lay_out(sbatch("-O", f"-n{n}"), [layout.NodeSize(1, 0, None)]), 1024),
    "tasks of a step": (lambda n: Layout([Node("a", 1, 1)], Request(ntasks=n, overcommit=True)), 1024),
    "host": (lambda n: selection.read_hosts(["x" * (n - 2) + "[9-10]"]), 255),
    "hosts": (lambda n: selection.read_hosts(["a[1-256]b[1-256]", *["c"] * (n - 256**2)]), 65_536),
    "file of hosts": (lambda n: scontrol._listed_hosts([str(saved("a" * n))]), 4_000_000),
    "format": (lambda n: columns._by_letters("%i" * n, FIELDS), 200),
    "Format": (lambda n: columns._by_names("JobID," * n, FIELDS), 200),
    "order": (lambda n: columns.sort([], "i," * n, FIELDS), 200),
    "fields": (lambda n: sacct._chosen_fields(Arguments("sacct", sacct.OPTIONS, ["-o", "JobID," * n])), 200),
    "GPUs": (lambda n: parse_gpus(",".join(map(str, range(n)))), 1024),
}


@pytest.mark.parametrize(("read", "limit"), LIMITS.values(), ids=LIMITS)
def test_an_input_is_taken_at_its_limit_and_refused_beyond(read, limit):
    read(limit)
    with pytest.raises((ValueError, InputError, SlurmError), match=rf"\b({limit:,}|{limit})\b") as refusal:
        read(limit + 1)
    assert len(str(refusal.value)) < 500


def test_hosts_are_counted_before_they_are_made():
    with pytest.raises(SlurmError, match="65,536"):
        selection.read_hosts(["a[1-65536]" * 1000])


@pytest.mark.parametrize("text", ["a\nx\ny\n", 'a,b\n"x\n\n",1\n,\ny,2\n', '{"a": 1}\n\n{"a": 2}\n'])
def test_only_rows_count_towards_their_limit(monkeypatch, text):
    monkeypatch.setattr(rows, "MOST_ROWS", 2)
    assert len(table(text)) == 2
    with pytest.raises(ValueError, match=f":{len(text.splitlines()) + 1}: a sweep may have 2 tasks"):
        table(text + text.splitlines()[-1])


def test_merges_are_counted_as_they_are_made(monkeypatch):
    monkeypatch.setattr(document, "_MOST_FROM_ALIASES", 5)
    with pytest.raises(InputError, match="file:4: aliases expand to too many"):
        document.Document(saved("- &a {x: 1, y: 2}\n" + "- <<: *a\n" * 9)).content()


@pytest.mark.parametrize(
    ("text", "size", "cause"),
    [
        ('{"tasks": [{"commandLine": "true", "cpus": "x"}]}', 300_000, r"file: tasks\[0\].requiredSlots"),
        ('{"tasks": [], "tasks": []}', 300_000, "file: an object has the key tasks twice"),
        ("[" * 99 + "]" * 99, 300_000, "file: the file is nested too deeply"),
        ("tasks: []", 8 * 1024**2 + 1, "over 8 MiB, the limit for YAML"),
    ],
    ids=["value", "key", "depth", "YAML"],
)
def test_a_large_job_file_is_refused_without_the_slow_parser(monkeypatch, text, size, cause):
    monkeypatch.delattr(document, "YAML")
    with pytest.raises(InputError, match=cause):
        plan.from_file(saved(text.ljust(size)))


def test_only_an_interpreter_has_the_words_after_it_searched(monkeypatch):
    searched = []
    monkeypatch.setattr(shell, "_takes_code_next", lambda program, _: searched.append(program))
    sweep("python", "fit.py", *(f"{number}.csv" for number in range(100)), "{i}")
    assert searched == ["python"]


@pytest.mark.slow
@pytest.mark.parametrize("piece", [";", "\n", "a=$(b=c) "])
def test_a_long_script_is_searched_for_accelerate_in_one_pass(piece):
    """To read on from the start of each command to the script's end would take far longer than a test may."""
    start = piece * (131_000 // len(piece)) + "x\nA='b c' accelerate launch"
    *_, completed = with_accelerate_on_cpus(["sh", "-c", f"{start} fit.py"], "host", "1")
    assert completed == f"{start} --cpu --main_process_ip host --main_process_port 1 fit.py"


@pytest.mark.parametrize(("size", "status"), [(LARGEST_HEAD, b" 405 "), (LARGEST_HEAD + 1, b" 431 ")])
def test_the_proxy_reads_a_head_up_to_its_limit(tmp_path, size, status):
    async def ask():
        proxy = Proxy(tmp_path, find_server=None)
        serving = asyncio.create_task(proxy.serve())
        reader, writer = await asyncio.open_connection("127.0.0.1", proxy._port)
        writer.write(b"PUT / HTTP/1.1\r\npad:".ljust(size) + b"\r\n\r\n")
        line = await reader.readline()
        writer.close()
        serving.cancel()
        return line

    assert status in asyncio.run(ask())
