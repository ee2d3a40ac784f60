"""How members' stacks are grouped and put into words."""

import pytest

from batchyard.model.stacks import Frame, ProcessStack, Stacks
from batchyard.training.stacks.grouping import Grouping

SITE = "/venv/lib/python3.11/site-packages"
ALL_REDUCE = [
    ("all_reduce", f"{SITE}/torch/distributed/distributed_c10d.py", 3000),
    ("_exception_logger.<locals>.wrapper", f"{SITE}/torch/distributed/c10d_logger.py", 83),
]
WAITING = [*ALL_REDUCE, ("step", "/home/me/train.py", 41), ("<module>", "/home/me/train.py", 60)]
LOADING = [("load_batch", "/home/me/data.py", 17), ("<module>", "/home/me/train.py", 58)]


def process(frames, pid=1, **fields):
    return ProcessStack(pid=pid, frames=tuple(Frame(function=f, file=p, line=n) for f, p, n in frames), **fields)


def grouped(*members):
    stacks = (each if isinstance(each, Stacks) else Stacks(processes=(process(each),)) for each in members)
    return Grouping((rank, f"w{rank}", each) for rank, each in enumerate(stacks))


def odd(grouping, size):
    return [rank for rank in range(size) if grouping.is_odd(rank)]


def test_the_line_is_the_users_and_the_call_is_the_librarys():
    grouping = grouped(WAITING, WAITING, LOADING, WAITING)
    assert grouping.summary() == "3 members wait in all_reduce at train.py:41; w2 is in load_batch at data.py:17."
    assert odd(grouping, 4) == [2]
    assert grouping.listing().startswith(
        "w2:\n  <module> at /home/me/train.py:58\n  load_batch at /home/me/data.py:17\n\nw0, w1, w3:\n"
    )


def test_each_distinct_stack_says_who_stands_there_and_which_calls_are_a_librarys():
    first, second = grouped(*[WAITING] * 40, LOADING, Stacks(problem="it is no Python")).distinct()
    assert (first.names, first.kind, first.where) == (("w40",), "odd", "in load_batch at data.py:17")
    assert (second.count, len(second.names), second.kind) == (40, 32, "waiting")
    assert [frame.library for frame in second.frames] == [False, False, True, True]
    assert [group.kind for group in grouped(LOADING, LOADING).distinct()] == ["working"]


@pytest.mark.parametrize("others", [1, 2])
def test_who_waits_in_a_collective_is_not_blamed_for_being_alone(others):
    assert odd(grouped(WAITING, *[LOADING] * others), 3) == list(range(1, others + 1))


@pytest.mark.parametrize(
    ("function", "file"),
    [
        ("backward", "torch/autograd/__init__.py"),
        ("DistributedDataParallel._pre_forward", "torch/nn/parallel/distributed.py"),
        ("_pre_forward", "torch/distributed/fsdp/_runtime_utils.py"),
        ("block_until_ready", "jax/_src/api.py"),
        ("ArrayImpl._value", "jax/_src/array.py"),
        ("AtomicFunction.call_flat", "tensorflow/python/eager/polymorphic_function/atomic_function.py"),
    ],
)
def test_a_call_that_hides_a_collective_counts_as_waiting(function, file):
    hidden = [(function, f"{SITE}/{file}", 5), ("<module>", "/home/me/train.py", 60)]
    assert odd(grouped(hidden, LOADING), 2) == [1]
    assert odd(grouped(hidden, WAITING), 2) == []


def test_a_blocked_jax_process_waits_unless_it_is_in_a_queue():
    step = [("<module>", "/home/me/train.py", 60)]
    queued = [("Condition.wait", "/usr/lib/python3.11/threading.py", 327), *LOADING]
    blocked = (Stacks(processes=(process(frames, blocked=True),)) for frames in (step, queued))
    assert odd(grouped(*blocked), 2) == [1]


def test_a_member_without_a_stack_is_odd_only_beside_members_that_wait():
    unknown = Stacks(problem="py-spy did not answer in time")
    assert odd(grouped(WAITING, unknown), 2) == [1]
    assert odd(grouped(LOADING, LOADING, unknown), 3) == []


def test_nobody_is_odd_if_all_stand_at_one_line_or_nobody_has_a_stack():
    assert odd(grouped(WAITING, WAITING), 2) == []
    assert odd(grouped(Stacks(problem="a"), Stacks(problem="a"), Stacks(problem="b")), 3) == []


def test_members_inside_one_call_of_a_trainer_are_told_apart_by_the_librarys_line():
    train = [("Trainer.train", f"{SITE}/transformers/trainer.py", 9), ("<module>", "/home/me/train.py", 7)]
    saving = [("save", f"{SITE}/torch/serialization.py", 5), *train]
    assert grouped(saving, ALL_REDUCE + train, ALL_REDUCE + train).summary() == (
        "2 members wait in train at train.py:7 (all_reduce at distributed_c10d.py:3000); "
        "w0 is in train at train.py:7 (save at serialization.py:5)."
    )


def test_a_launchers_ranks_count_one_by_one_and_its_helpers_do_not():
    first = Stacks(processes=(process(LOADING, 1, helper=True), process(WAITING, 2), process(WAITING, 3)))
    grouping = grouped(first, Stacks(processes=(process(LOADING, 4), process(WAITING, 5))))
    assert grouping.summary() == (
        "3 processes wait in all_reduce at train.py:41; w1 (process 4) is in load_batch at data.py:17."
    )
    assert odd(grouping, 2) == [1]


def test_a_member_without_a_stack_has_its_reason():
    summary = grouped(WAITING, Stacks(problem="no process is Python (a.out)")).summary()
    assert summary == "w0 waits in all_reduce at train.py:41; w1 has no stack, as no process is Python (a.out)."


def test_the_words_are_bounded_however_many_members_differ():
    grouping = grouped(*([("f", "/a.py", line)] for line in range(1000)))
    assert grouping.summary().endswith("; 995 more are elsewhere.")
    assert grouping.listing().endswith("Distinct stacks left out: 984.")
