"""Scripts as people save them."""

import random
import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchyard.slurm.errors import SlurmError
from batchyard.slurm.record import pack_script, take_script
from batchyard.slurm.submit import script as scripts
from tests.model.seeded import seeded

PLAIN = "#!/bin/sh\n#SBATCH -J fit\n#SBATCH --time=5\necho hi\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "job.sh").write_bytes(content if isinstance(content, bytes) else content.encode())
        script, warnings = scripts.read([str(tmp_path / "job.sh")]), []
        return script.text, scripts.directives(script.text, warnings.append), warnings

    return read


@pytest.mark.parametrize("saved", [PLAIN.replace("\n", "\r\n"), f"\ufeff{PLAIN}", PLAIN.replace("\n", "\r\r\n")])
def test_a_script_from_windows_runs_as_unix_text(read, saved):
    assert read(saved) == (PLAIN.encode(), {"job-name": "fit", "time": 300}, [])


def test_a_unix_script_keeps_every_byte(read):
    content = b"#!/bin/sh\n# caf\xe9\n#SBATCH -J fit\r\ncat <<E\na\r\nE"
    assert read(content) == (content, {"job-name": "fit"}, [])


def test_comments_and_blank_lines_may_stand_between_directives_and_the_last_counts(read):
    content = "#!/bin/sh\n\n# It's so\n#SBATCH -J a -n 2 # two\n  \n##SBATCH -N 9\n#SBATCH\n#SBATCH\t-J 'b #c'\ntrue"
    assert read(content)[1:] == ({"job-name": "b #c", "ntasks": 2}, [])


@pytest.mark.parametrize("lines", ["set -e\n#SBATCH -n2", "\n #SBATCH -n2", "\n#sbatch -n2"])
def test_a_directive_that_does_not_count_is_pointed_out(read, lines):
    _, options, (warning,) = read(f"#!/bin/sh\n{lines}\n")
    assert options == {}
    assert warning.startswith("line 3 of the script is a comment")


def test_the_directives_of_a_script_that_it_writes_are_not(read):
    assert read("#!/bin/sh\nsbatch <<E\n#!/bin/sh\n#SBATCH -n2\nE\n")[1:] == ({}, [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (" \n", "empty"),
        ("echo hi\n", "must start with #!"),
        (PLAIN.encode("utf-16"), "UTF-16"),
        (PLAIN.replace("\n", "\r"), "carriage return"),
        (PLAIN.replace("--", "\u2013"), "U+2013"),
        (PLAIN.replace("-J ", "\u00a0-J "), "U+00A0"),
        (PLAIN.replace("-J ", "-J\u00a0"), "U+00A0"),
        (PLAIN.replace("fit", "my fit"), "line 2 of the script: 'fit' is not an option"),
        (PLAIN.replace("fit", '"fit'), "not closed"),
        (PLAIN.encode().replace(b"fit", b"caf\xe9"), "not UTF-8"),
        (PLAIN.replace("-J fit", "hetjob"), "heterogeneous"),
        (PLAIN.replace("SBATCH -J", "PBS -N"), "--ignore-pbs"),
        pytest.param(PLAIN + "#" * scripts.LARGEST_SCRIPT, "over 4 MiB", id="large"),
        pytest.param(b"\x7fELF" + bytes(scripts.LARGEST_SCRIPT), "a program, not a script", id="program"),
    ],
)
def test_a_script_that_cannot_be_read_gets_the_cause(read, content, cause):
    with pytest.raises(SlurmError, match=re.escape(cause)):
        read(content)


@settings(seeded, max_examples=40)
@given(st.lists(st.text()))
def test_words_that_are_quoted_for_a_shell_come_back(words):
    assert scripts.split(shlex.join(words)) == words


def test_a_large_script_travels_in_variables_that_linux_takes():
    script = random.Random(1).randbytes(200_000).replace(b"\0", b"")
    variables = pack_script(script, [b"", b"\xff a"])
    assert len(variables) > 1
    assert max(map(len, variables.values())) < 128 * 1024
    assert take_script(variables) == (script, [b"", b"\xff a"])
    assert variables == {}
