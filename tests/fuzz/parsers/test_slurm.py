"""What people write for Slurm's commands. tests/slurm has the properties of the options' spellings."""

import shlex
import time
from contextlib import suppress
from itertools import product

import pytest

from batchyard.slurm.errors import SlurmError
from batchyard.slurm.options import layout, parser, values
from batchyard.slurm.query import columns, sacct, scancel, selection
from batchyard.slurm.query.arguments import Arguments, Option
from batchyard.slurm.query.jobs import read_states
from batchyard.slurm.query.values import duration, read_instant, short_duration
from batchyard.slurm.submit import script
from batchyard.slurm.wrapper import exports, hostlist, patterns
from tests.fuzz.parsers.drawing import assert_read_or_refused, draws, joined, near

FIELDS = (columns.Field("i", "JobID", "JOBID", str), columns.Field("j", "Name", "NAME", lambda row: "fit"))
OPTIONS = (Option("o", "format=X", ""), Option("O", "Format=X", ""), Option("j", "jobs=IDS", ""))
SCRIPT = "#!/bin/sh\n#SBATCH -J 'a b' -t 1-2:03 # why\n#SBATCH --array=0-9:3%2 --mem=1G\n\n#PBS -l\necho\n#SBATCH -H\n"


def given(*words):
    return Arguments("squeue", OPTIONS, list(words))


def shown(option, text):
    chosen = columns.chosen_layout(given(option, text), FIELDS, "", is_preset=False)
    return chosen.prefix + "".join(column.cell(12345) for column in chosen.columns)


def directives(text):
    return script.directives(script._cleaned(text.encode(errors="surrogateescape")), str, ignore_others=True)


READERS = {
    "script": (directives, (SCRIPT, SCRIPT.replace("\n", "\r\n")), SlurmError),
    "format": (lambda text: shown("-o", text), ("%.18i %8j", "%all", "x%i|"), SlurmError),
    "Format": (lambda text: shown("-O", text), ("JobID:.8|,Name", "name:"), SlurmError),
    "sort": (lambda text: columns.sort([2, 1], text, FIELDS), ("-i,+j",), SlurmError),
    "field of sacct": (sacct._field, ("JobName%-30", "state%5", "Ela"), SlurmError),
    "arguments": (lambda text: given(*text.split(" ")).items("jobs"), ("-j 1,2_[3,4] --jobs=5 x",), SlurmError),
    "ids": (lambda text: selection.read_ids([text]), ("12_[1-9:2,11%4].batch,13_*", "fit"), SlurmError),
    "time": (read_instant, ("2026-03-01T09:30:00", "0001-01-01", "now-2hours", "03/01/26", "09:30"), SlurmError),
    "states": (lambda text: read_states(text.split(",")), ("R,pd", "all"), SlurmError),
    "signal": (scancel._signal_number, ("SIGUSR1", "15"), SlurmError),
    "hosts": (hostlist.expand, ("gpu[01-03,07]x[1-2],head",), ValueError),
    "export": (lambda text: exports.exported(text, {"A": "1"}), ("ALL,B='x,y',A", "NONE"), ValueError),
    "array": (values.array, ("0-9:3,20%4", "[1,2]"), ValueError),
    "dependency": (values.dependency, ("afterok:1:2_3,singleton,4_*",), ValueError),
    "time limit": (values.time_limit, ("1-2:03:04", "UNLIMITED"), ValueError),
    "gres": (values.gres, ("gres/gpu:2", "none"), ValueError),
    "early signal": (values.signal, ("B:SIGUSR1@90", "10"), ValueError),
}


@pytest.mark.parametrize(("read", "samples", "refusal"), READERS.values(), ids=READERS)
def test_any_text_is_read_or_refused(read, samples, refusal):
    assert_read_or_refused(read, near(samples, 60), refusal)


def test_directives_mean_what_they_would_on_the_command_line():
    for draw in draws(40):
        name = joined(draw, "a '\"\\#$é\t")
        lines = draw.choices((["-J", name], [f"--comment={name}"], ["-H", "-n2"], ["--time", "5"], ["-n", "3"]), k=3)
        text = "".join(f"#SBATCH {shlex.join(words)}" + draw.choice(("\n", " # why\n", "\n\n")) for words in lines)
        expected = parser.parse("sbatch", [word for words in lines for word in words])[0]
        assert directives(f"#!/bin/sh\n{text}true\n#SBATCH -Q\n".replace("\n", draw.choice(("\n", "\r\n")))) == expected


def test_a_time_limit_is_read_as_it_is_shown():
    for draw in draws(100):
        seconds = draw.randint(1, 10 ** draw.randint(1, 7))
        for text in (duration(seconds), short_duration(seconds)):
            assert values.time_limit(text) == seconds + -seconds % 60


def test_a_moment_is_read_as_it_is_shown():
    for draw in draws(30):
        form = draw.choice(("%Y-%m-%dT%H:%M:%S", "%m/%d/%y-%H:%M", "%m%d%y"))
        text = time.strftime(form, time.localtime(draw.randrange(10**8, 2**31)))
        assert time.strftime(form, time.localtime(read_instant(text))) == text


def test_a_dependency_names_each_of_its_jobs_under_its_condition():
    kinds = {"afterok": "success", "afterany": "end", "afternotok": "failure", "after": "start"}
    for draw in draws(60):
        text, jobs = "", []
        for kind in draw.choices(list(kinds), k=draw.randint(1, 3)):
            text += f",{kind}"
            for _ in range(draw.randint(1, 3)):
                jobs.append((kinds[kind], number := draw.randint(1, 999), index := draw.choice((None, 0, 7))))
                text += f":{number}" + ("" if index is None else f"_{index}")
        assert values.dependency(text[1:]).jobs == tuple(jobs)


def test_an_array_and_an_id_of_its_elements_name_the_same_indexes():
    for draw in draws(60):
        spans = [(first := draw.randrange(30), first + draw.randrange(20), draw.randint(1, 4)) for _ in range(3)]
        text = ",".join("{}-{}:{}".format(*span) for span in spans)
        expected = sorted({index for first, last, step in spans for index in range(first, last + 1, step)})
        kept = [index for first, last, step in values.array(text).ranges for index in range(first, last + 1, step)]
        assert kept == expected == sorted(set().union(*selection.JobId.read(f"7_[{text}]").indexes))


def test_both_kinds_of_format_pad_and_cut_as_python_does():
    for width, dot in product(range(1, 9), ("", ".")):
        expected = f"{'12345':{'>' if dot else '<'}{width}.{width}}|"
        assert shown("-o", f"%{dot}{width}i|") == shown("-O", f"JobID:{dot}{width}|") == expected


def test_exported_values_come_back_and_are_never_shown():
    for draw in draws(40):
        variables = {name: f"'{joined(draw, 'x,= é')}'" for name in "ABC"}
        spec = ",".join(f"{name}={value}" for name, value in variables.items())
        assert (exports.exported(spec, {}), exports.without_values(spec)) == (variables, "A,B,C")


def test_each_piece_of_a_files_pattern_is_filled_once():
    pieces = {"%j": "12", "%4j": "0012", "%x": "%u", "%%": "%", "%u": "ada", "%q": "%q", "j": "j", "/": "/", "3": "3"}
    for draw in draws(60):
        chosen = draw.choices(list(pieces), k=5)
        filled = patterns.fill("".join(chosen), job_id=12, name="%u", user="ada", node="n")
        assert filled == "".join(map(pieces.get, chosen))


def test_any_sizes_are_refused_or_give_shares_that_the_nodes_hold():
    names = ("nodes", "ntasks", "ntasks-per-node", "cpus-per-task", "gpus", "gpus-per-task", "gpus-per-node", "mem")
    nodes, laid_out = [layout.NodeSize(8, 4, 1000)] * 3, 0
    for draw in draws(150):
        words = [f"--{name}={draw.choice((0, 1, 2, 3, 999_999_999))}" for name in draw.sample(names, 2)]
        with suppress(SlurmError):
            shares = layout.lay_out(parser.parse("sbatch", [*words, draw.choice(("-O", "-Q"))])[0], nodes)
            assert all(nodes[0].holds(each) and 0 < each.tasks <= layout.MOST_TASKS_PER_NODE for each in shares), words
            laid_out += 1
    assert laid_out
