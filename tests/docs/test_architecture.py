"""docs/architecture.md describes the code as it is."""

import re
import tomllib

from batchyard.core.state import gang_state
from batchyard.core.tasks import task_lifecycle
from tests.docs.manual import ROOT, spans

PAGE = "docs/architecture.md"
START_OR_END = "[*]"


def section(title):
    return (ROOT / PAGE).read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]


def arrows(title):
    return set(re.findall(r"^ +(\S+) --> ([^\s:]+)(?:: (\w+))?$", section(title), re.MULTILINE))


def test_the_diagram_of_a_task_is_the_codes_table():
    moves = {(old, new, event) for old, row in task_lifecycle.TRANSITIONS.items() for event, new in row.items()}
    assert arrows("A task's states") == {(START_OR_END, "active", ""), *moves}


def test_the_diagram_of_a_gang_is_the_codes_table():
    table = gang_state.TRANSITIONS
    moves = {(old or START_OR_END, new or START_OR_END, "") for old, row in table.items() for new in row}
    assert arrows("A gang's phases") == moves


def test_the_layers_are_those_of_the_import_contract():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (layers,) = (contract["layers"] for contract in contracts if contract.get("containers") == ["batchyard"])
    rows = re.findall(r"^\| (`.+?) \|", section("Layers"), re.MULTILINE)
    assert [" | ".join(re.findall(r"`(\w+)`", row)) for row in rows] == layers


def test_the_named_files_and_folders_exist():
    named = {span.content for span in spans(PAGE, "code_inline") if span.content.endswith((".py", "/"))}
    assert "core/scheduler.py" in named
    assert [path for path in named - {"src/batchyard/"} if not (ROOT / "src/batchyard" / path).exists()] == []
