"""Packing tasks changes nothing that the core can see."""

from msgspec.structs import replace

from batchyard.core.state.task_table import TaskTable
from batchyard.model.records import GangRecord, TaskRecord, TaskState


def task(key, **fields):
    times = {"created": 1, "modified": 1, "state_time": 1}
    return TaskRecord(key=key, job=1, id=f"t{key}", state=TaskState.ACTIVE, **times, **fields)


def packed(tasks):
    table = TaskTable()
    table.update((each.key, each) for each in tasks)
    table.pack(tasks)
    return table


def test_packed_tasks_come_back_equal_and_in_order_across_gaps_and_differences():
    tasks = [task(key, slots=1 + key // 220, memory=key == 7) for key in range(1, 260) if key != 5]
    assert list(packed(tasks).values()) == [replace(each) for each in tasks]


def test_a_change_to_a_packed_task_is_kept_and_touches_no_other():
    table = packed([task(1), task(2), task(3)])
    table[1].slots = 4
    assert [each.slots for each in table.values()] == [4, 1, 1]


def test_gangs_and_tasks_that_wait_for_a_parent_or_have_run_keep_their_records():
    for fields in ({"gang": GangRecord(needs=())}, {"blocked": True}, {"tries": 1}):
        tasks = [task(key, **fields) for key in (1, 2, 3)]
        table = packed(tasks)
        assert all(table[each.key] is each for each in tasks)
