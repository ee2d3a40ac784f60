"""The example that `make run` runs."""

import json
import os
import re
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.server import ServerProcess

EXAMPLE = Path(__file__).parents[3] / "examples" / "stdlib-lines" / "job.yaml"


@pytest.mark.slow
def test_the_example_counts_the_standard_library_and_removes_its_copies(alone, tmp_path):
    # Tasks take the submitter's PATH, so their python3 is the interpreter whose library is counted here.
    alone.environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    library = Path(sysconfig.get_path("stdlib"))
    packages = {"site-packages", "dist-packages"}
    sources = [file for file in library.rglob("*.py") if packages.isdisjoint(file.relative_to(library).parts)]

    with ServerProcess(tmp_path / "data") as server:
        result = alone("run", "--data", server.data, "--output-dir", "results", EXAMPLE)
        shared_directories = [list(directory.iterdir()) for directory in server.data.glob("**/node-*/shared")]

    assert result.returncode == 0, result.stderr
    shares = re.findall(r"^\[count-(\d+)\] (\d+) lines in (\d+) files on (\S+)$", result.stdout.decode(), re.MULTILINE)
    tasks, lines, files, nodes = zip(*shares, strict=True)
    assert sorted(map(int, tasks)) == list(range(1, 17))
    assert sum(map(int, files)) == len(sources)
    assert sum(map(int, lines)) == sum(file.read_bytes().count(b"\n") for file in sources)
    (total,) = tmp_path.glob("results/*/merge/total.json")
    assert json.loads(total.read_text()) == {"lines": sum(map(int, lines)), "files": len(sources)}
    assert len(set(nodes)) > 1
    for node in set(nodes):
        assert re.search(rf"{node} +succeeded in [\d.]+ s +succeeded in", result.stderr)
    assert shared_directories == [[], [], []]
