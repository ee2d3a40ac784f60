"""Options as people type them, and the table that says what becomes of each."""

import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchyard.slurm.errors import SlurmError
from batchyard.slurm.options import values
from batchyard.slurm.options.parser import from_variables, merge, parse
from batchyard.slurm.options.table import BOTH, OPTIONS, REFUSED, SERVED, VARIABLES, options_of
from batchyard.slurm.record import JobRecord
from tests.docs.manual import ROOT
from tests.model.seeded import seeded

quick = settings(seeded, max_examples=40)
SAMPLES = {"job-name": "-a b=c", "time": "1-2", "mem": "4GB", "ntasks": "3", "array": "1-9:2%2", "nodes": "1-2"}


def options(line):
    return parse("sbatch", line.split())[0]


@st.composite
def spellings(draw, name):
    option, value = options_of("sbatch")[name], SAMPLES[name]
    others = [other for other in options_of("sbatch") if other != name]
    prefixes = [name[:end] for end in range(1, len(name)) if not any(o.startswith(name[:end]) for o in others)]
    long = draw(st.sampled_from([name, *prefixes]))
    forms = [[f"--{long}={value}"], [f"--{long}", value]]
    if option.letter:
        forms += [[f"-{option.letter}{value}"], [f"-{option.letter}", value]]
    return draw(st.sampled_from(forms))


@quick
@given(st.data(), st.lists(st.sampled_from(list(SAMPLES))), st.lists(st.text()))
def test_every_spelling_means_the_same_and_the_scripts_arguments_are_left_alone(data, names, arguments):
    words = [word for name in names for word in data.draw(spellings(name))]
    expected = {name: options_of("sbatch")[name].read(SAMPLES[name]) for name in names}
    assert parse("sbatch", [*words, "job.sh", *arguments]) == (expected, ["job.sh", *arguments])


@quick
@given(st.text("0123456789-:,%@_+?[]KGB\u0663\u00b2\udcff \n", max_size=12) | st.text())
def test_any_value_is_read_or_refused_by_the_options_name(value):
    for option in {option.read: option for option in OPTIONS if option.read}.values():
        refusal = option.name
        try:
            parse(option.commands[0], [f"--{option.name}={value}"])
        except SlurmError as error:
            refusal = str(error)
        assert option.name in refusal


@quick
@given(st.lists(st.text("-=JnNWQa1x", max_size=5), max_size=5))
def test_what_follows_the_options_is_an_end_of_the_arguments(words):
    with suppress(SlurmError):
        rest = parse("sbatch", words)[1]
        assert words[len(words) - len(rest) :] == rest


@quick
@given(st.lists(st.integers(0, 60), min_size=1))
def test_an_arrays_indexes_are_kept_in_order_once_each_and_numbered_in_turn(indexes):
    record = JobRecord("", "", "", "", "", array=values.array(",".join(map(str, indexes))).ranges)
    assert JobRecord.decode(record.encode()).indexes == sorted(set(indexes))
    assert [record.raw_id(7, index) for index in record.indexes] == list(range(7, 7 + len(set(indexes))))


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("-t 5", 300),
        ("-t 1:01", 120),
        ("-t 1:02:00", 3720),
        ("-t 1-2", 93_600),
        ("-t 0-0:5", 300),
        ("-t 0", None),
        ("-t UNLIMITED", None),
        ("--mem 1000", 1000),
        ("--mem 1500K", 2),
        ("--mem 2gb", 2048),
        ("--gres gpu", 1),
        ("--gres gpu:2", 2),
        ("--signal USR2@90", (12, 90, False)),
        ("--signal B:SIGTERM", (15, 60, True)),
        ("-a 0-10:5%2", (((0, 10, 5),), 2)),
        ("-d 4", ("4", (("end", 4, None),), False)),
        ("-d afterok:4:5_1,singleton", ("afterok:4:5_1,singleton", (("success", 4, None), ("success", 5, 1)), True)),
        ("--requeue --no-requeue", False),
        ("--nice", True),
    ],
)
def test_values_mean_what_they_do_to_slurm(line, value):
    assert list(options(line).values()) == [value]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--mem=1.5G", "such as 1500M"),
        ("--partion=a", "Did you mean --partition"),
        ("--gpu=1", "ambiguous"),
        ("-J", "needs a value"),
        ("--wait=1", "takes no value"),
        ("-Z", "'-Z'"),
        ("-n0", "above 0"),
        ("--gres=gpu:a100:2", "--partition"),
        ("--gres=gpu:a100", "not chosen by type"),
        ("--gres=fpga:1", "only generic resource"),
        ("-d aftercorr:1", "Use afterok"),
        ("-d afterok:1?afterok:2", "any one of several"),
        ("-d afterok:", "a job's id"),
        ("-a 0-4000000", "10,000 elements"),
        ("-a 5-1", "smaller index"),
        ("-a 1-3%", "at once after the %"),
        ("-d afterok:Submitted batch job 1", "--parsable"),
        ("--signal=NOPE@1", "no signal NOPE"),
    ],
)
def test_a_mistake_is_named(line, cause):
    with pytest.raises(SlurmError, match=re.escape(cause)):
        options(line)


def test_letters_may_be_joined():
    assert options("-WQn2") == {"wait": True, "quiet": True, "ntasks": 2}


def test_a_stronger_source_replaces_a_rival_but_one_source_cannot_have_both():
    assert merge(options("--mem=1G -J a"), options("--mem-per-cpu=5")) == {"job-name": "a", "mem-per-cpu": 5}
    with pytest.raises(SlurmError, match="cannot be combined"):
        merge(options("--mem=1G --mem-per-cpu=5"))


def test_a_wrong_variable_is_named():
    assert from_variables("sbatch", {"SBATCH_WAIT": "", "SBATCH_EXCLUSIVE": "0", "SBATCH_QOS": ""}) == {"wait": True}
    with pytest.raises(SlurmError, match="SBATCH_TIMELIMIT: invalid --time"):
        from_variables("sbatch", {"SBATCH_TIMELIMIT": "soon"})


@pytest.mark.parametrize("command", BOTH)
def test_no_name_or_letter_is_used_twice_and_each_refusal_gives_its_advice(command):
    own = [option for option in OPTIONS if command in option.commands]
    names = [name for option in own for name in (option.name, option.letter) if name]
    assert len(names) == len(set(names))
    assert set(VARIABLES[command].values()) <= set(names)
    for option in own:
        if option.fate == REFUSED:
            with pytest.raises(SlurmError, match=re.escape(f"--{option.name}. {option.note}")):
                parse(command, [f"--{option.name}"])


def test_the_reference_marks_each_option_as_the_table_does():
    page = (ROOT / "docs/reference/slurm.md").read_text()
    marked = set()
    for fate, section in re.findall(r"^### (Served|Accepted|Refused)\n(.*?)(?=^#|\Z)", page, re.MULTILINE | re.DOTALL):
        for cell, only, note in re.findall(r"^\| (`-.+?) \|(.*?)\| (.+) \|$", section, re.MULTILINE):
            for letter, name in re.findall(r"(?:`-(\w)`/)?`--([\w-]+)`", cell):
                words = "" if fate.lower() == SERVED else note.replace("`", "")
                marked.add((name, letter, only.strip(" `"), fate.lower(), words))
    assert marked == {
        (
            option.name,
            option.letter,
            "" if option.commands == BOTH else option.commands[0],
            option.fate,
            "" if option.fate == SERVED else option.note.replace("`", ""),
        )
        for option in OPTIONS
    }
    assert set(re.findall(r"`(SBATCH_\w+)`", page)) == set(VARIABLES["sbatch"])
