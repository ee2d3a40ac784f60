import pytest

from batchyard.core.explain import causes
from batchyard.model.records import ENDED, TERMINATED, TIMED_OUT, Execution, Failure


def exited(tail, code=1):
    failure = Failure(code="FailureExitCode", message=f"The task exited with code {code}.")
    return Execution(start_time=0, end_time=1, exit_code=code, failure=failure, stderr_tail=tail)


def traceback(exception, prefix=""):
    lines = ["Traceback (most recent call last):", '  File "train.py", line 3, in <module>', "    fit()", exception]
    return "".join(f"{prefix}{line}\n" for line in lines)


def grouped(*runs):
    return [cause.names for cause in causes.of_nodes(zip("abcdefgh", runs, strict=False))]


@pytest.mark.parametrize(
    ("tail", "summary"),
    [
        (traceback("StopIteration") + "error: could not sync the metrics\n", "StopIteration"),
        (traceback("KeyError: 1") + "\nDuring handling:\n\n" + traceback("OSError: full"), "OSError: full"),
        (traceback("RuntimeError: NaN", "[rank3]: "), "RuntimeError: NaN"),
        ("10%\r\x1b[31mfatal: no remote\x1b[0m\ncleaning up\n", "fatal: no remote"),
        ("one\nlast words\n\n", "last words"),
        ("", ""),
    ],
)
def test_the_summary_is_the_line_that_names_the_cause(tail, summary):
    assert causes.summary_of(exited(tail).failure, tail) == summary


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("ValueError: rate 0.1 at 0x7f3a", "ValueError: rate 1e-05 at 0x55bc"),
        ("FileNotFoundError: 'data/cats.csv'", "FileNotFoundError: 'data/dogs.csv'"),
        ("RuntimeError: a diverged", "RuntimeError: b diverged"),
    ],
)
def test_numbers_paths_and_a_tasks_own_id_do_not_split_a_cause(first, second):
    assert grouped(exited(traceback(first)), exited(traceback(second))) == [["a", "b"]]


def test_other_exceptions_names_and_exit_codes_do_and_the_most_common_comes_first():
    torch, jax = (exited(traceback(f"ModuleNotFoundError: No module named '{name}'")) for name in ("torch", "jax"))
    assert grouped(torch, jax, jax, exited("", 2), exited("", 3)) == [["b", "c"], ["a"], ["d"], ["e"]]


def test_what_a_stopped_task_last_wrote_is_not_its_cause():
    failure = Failure(code=ENDED, message=TIMED_OUT)
    runs = (Execution(start_time=0, failure=failure, stderr_tail=tail) for tail in ("loading", "training"))
    assert grouped(*runs) == [["a", "b"]]


def test_only_the_ten_most_common_causes_are_kept():
    runs = [(f"node-{number}", exited("", code)) for number, code in enumerate([*range(1, 13), 12])]
    assert [cause.names[0] for cause in causes.of_nodes(runs)] == [f"node-{number}" for number in (11, *range(9))]


def test_cancellations_come_after_any_failure():
    cancelled = Execution(start_time=0, failure=Failure(code=ENDED, message=TERMINATED))
    assert grouped(cancelled, cancelled, exited("")) == [["c"], ["a", "b"]]
