"""Each invariant of the core has one owner, and no other module writes what it guards."""

import ast
import re
from pathlib import Path

import pytest

import batchyard.core
from batchyard.core.state import gang_state
from batchyard.core.state.gang_state import GangState
from batchyard.core.tasks import task_lifecycle
from batchyard.model.records import GangPhase, GangRecord, MemberRecord, TaskState
from tests.core.yard import gang_of

_CORE = Path(batchyard.core.__file__).parent
_MUTATORS = {"add", "append", "clear", "discard", "extend", "pop", "popitem", "remove", "setdefault", "update"}
_GANG_FIELDS = "|".join((*GangRecord.__struct_fields__, *MemberRecord.__struct_fields__))
# By a pattern for "file: what it writes". In `gangs`, whatever has the name of a gang's field is taken to be one.
_OWNERS = {
    r"\.placed$": "tasks/task_lifecycle.py",
    r"task\w*(\[.*\])?\.(previous_)?state(_time)?$": "tasks/task_lifecycle.py",
    rf"task\.gang$|(^gangs/|\b(gang|attempt|member)).*\.({_GANG_FIELDS})$": "state/gang_state.py",
    r"\._?(dirty|to_fill)$": "state/state.py",
    r"\._?changes\b": "state/unit_of_work.py",
    r"\.ready$": "state/queues.py",
    r"\.(queues|vacancies|queued_as)$": "state/queues.py",
    r"\.reservations$": "placement/backfill.py",
    r"\.nominated$": "placement/preemption.py",
    r"\.(millicores|used_memory|used_slots)$": "orders/orders.py",
}


def written_in(source):
    """Each attribute that is assigned or deleted, or whose items are changed."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _MUTATORS:
            target = node.func.value
        elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            target = node
        else:
            continue
        while isinstance(target, ast.Subscript):
            target = target.value
        if isinstance(target, ast.Attribute):
            yield ast.unparse(target)


@pytest.fixture(scope="module")
def writes():
    files = {str(path.relative_to(_CORE)): path.read_text() for path in _CORE.rglob("*.py")}
    return [(name, f"{name}: {target}") for name, source in files.items() for target in written_in(source)]


@pytest.mark.parametrize(("pattern", "owner"), _OWNERS.items(), ids=_OWNERS.values())
def test_only_the_owner_writes(writes, pattern, owner):
    found = [(name, write) for name, write in writes if re.search(pattern, write)]
    assert found
    assert [write for name, write in found if name != owner] == []


@pytest.mark.parametrize("source", ["job.placed[1] = 2", "del job.placed[1]", "job.placed.pop(1)", "a, job.placed = b"])
def test_each_way_to_write_is_seen(source):
    assert list(written_in(source)) == ["job.placed"]


def test_every_state_and_phase_has_a_row_and_can_be_reached():
    tasks, gangs = task_lifecycle.TRANSITIONS, gang_state.TRANSITIONS
    assert set(tasks) == {state for row in tasks.values() for state in row.values()} == set(TaskState)
    assert set(gangs) == set().union(*gangs.values()) == {None, *GangPhase}


def test_a_move_that_is_not_in_the_table_is_refused(yard):
    yard.add_pool()
    yard.add_job()
    yard.add_tasks("train", gang=gang_of(1))
    state = yard.core.state
    job = state.job("job")
    task = state.task(job, "train")
    with pytest.raises(AssertionError, match="is running, and cannot reactivate"):
        task_lifecycle._move(state, job, task, task_lifecycle.TaskEvent.REACTIVATE)
    with pytest.raises(AssertionError, match="cannot go from running to uploading"):
        GangState(state, task).enter(GangPhase.UPLOADING)
    assert (task.state, task.gang.phase) == (TaskState.RUNNING, GangPhase.RUNNING)
