"""The judge passes a clean record, and names each fault that is planted in it."""

from dataclasses import replace

import pytest

from batchyard.model.replies.events import Event
from tests.chaos.evidence import Evidence, Log, Result
from tests.chaos.judge import judge
from tests.chaos.plans import DELETE, JobPlan, TaskPlan

# Agent 100 is killed under `long` and the gang, and agent 200 finishes the job.
RECORDS = """\
start j preparation n1 1 100@a n1 0
end j preparation n1 1 0
start j flaky - 2 100@a n1 0
end j flaky - 2 11
start j flaky - 3 100@a n1 0
end j flaky - 3 0
start j first - 4 100@a n1 0
kill server 50@a at_work
end j first - 4 0
start j long - 5 100@a n1 0
start j gang 0 6 100@a n1 1
kill agent 100@a at_work
start j preparation n1 7 200@a n1 0
end j preparation n1 7 0
start j long - 8 200@a n1 0
end j long - 8 0
start j gang 0 9 200@a n1 2
start j gang 1 10 200@a n1 2
end j gang 0 9 0
end j gang 1 10 0
start j child - 11 200@a n1 0
end j child - 11 4
start j release n1 12 200@a n1 0
end j release n1 12 0
"""
TASKS = (
    TaskPlan("flaky", ("fail=1",), retries=1),
    TaskPlan("first"),
    TaskPlan("long", ("write",)),
    TaskPlan("gang", members=2),
    TaskPlan("child", ("exit=4",), parents=("long",)),
)
SUCCESS = Result("completed", 0)
RESULTS = {
    "flaky": replace(SUCCESS, retries=1),
    "first": SUCCESS,
    "long": replace(SUCCESS, requeues=1),
    "gang": replace(SUCCESS, requeues=1),
    "child": Result("completed", 4, "FailureExitCode"),
}
KILL = "kill agent 100@a at_work\n"
RELEASE = "start j release n1 12 200@a n1 0\nend j release n1 12 0\n"


# By task, the process ids and the exit code of each try.
TRIES = {
    "flaky": [([2], 11), ([3], 0)],
    "first": [([4], 0)],
    "long": [([5], None), ([8], 0)],
    "gang": [([6], None), ([9, 10], 0)],
    "child": [([11], 4)],
}


def logs_of(task, number, pid, *, has_ended=True):
    text = f"{pid} 0 start\n" + f"{pid} 1 more\n{pid} 2 end\n" * has_ended
    return [Log("j", task, number, stream, text) for stream in ("stdout", "stderr")]


def add_tries(evidence):
    for task, tries in TRIES.items():
        for number, (pids, code) in enumerate(tries, 1):
            result = {None: "interrupted", 0: "succeeded"}.get(code, "failed")
            evidence.tries.setdefault(("j", task), []).append({"number": number, "result": result, "exitCode": code})
            evidence.logs += [log for pid in pids for log in logs_of(task, number, pid, has_ended=code is not None)]
    evidence.followed["j"] = [line for log in evidence.logs[::2] for line in log.text.splitlines()]
    for task, pid in (("preparation", 1), ("preparation", 7), ("release", 12)):
        evidence.logs += logs_of(task, None, pid)


def doctor_log(evidence, index, **changes):
    evidence.logs[index] = replace(evidence.logs[index], **changes)


def task_event(number, task, state="completed", code=None):
    return Event(number=number, kind="task", id=task, job_id="j", state=state, exit_code=code)


def evidence_of(records=RECORDS, **results):
    results = {task: result for task, result in (RESULTS | results).items() if result}
    events = [task_event(number, task, each.state, each.code) for number, (task, each) in enumerate(results.items(), 1)]
    evidence = Evidence(
        jobs={"j": JobPlan("j", "pool", TASKS, prepared=True)},
        files={"inputs/j": b"j"},
        events=events,
        is_whole=True,
        job_states={"j": "completed"},
        results={("j", task): result for task, result in results.items()},
        stored={"inputs/j": b"j", "results/j.long": b"8"},
        nodes={"n1"},
        replayed=list(events),
    )
    evidence.read_records(records)
    add_tries(evidence)
    return evidence


def assert_found(evidence, words):
    findings = judge(evidence)
    assert any(words in finding for finding in findings), findings


def test_a_clean_record_passes():
    assert judge(evidence_of()) == []


def test_a_run_that_was_an_orphan_from_its_first_line_is_put_down_to_the_kill():
    records = RECORDS.replace("start j long - 5 100@a n1 0\n", "").replace(KILL, KILL + "start j long - 5 0@a n1 0\n")
    assert judge(evidence_of(records)) == []


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("end j first - 4 0\n", "end j first - 4 0\nstart j first - 40 100@a n1 0\n", "j/first ran again"),
        (KILL, "kill server 51@a at_work\n", "j/long ran again"),
        (KILL, "kill server 51@a at_work\n", "j/gang ran again"),
        (KILL, "kill server 51@a at_work\n", "j/preparation/n1 ran again"),
        ("end j long - 8 0\n", "end j long - 8 0\nstart j long - 80 200@a n1 0\n", "j/long ran again"),
        (RELEASE, "start j first - 40 200@a n1 0\nend j first - 40 0\n" + RELEASE, "though its result was recorded"),
        (KILL, "kill agent 100@b at_work\n", "j/long ran again"),
        (KILL, "out short-cut a a\nback\n", "j/long ran again"),
        (KILL, "out cut b b\nback\n", "j/long ran again"),
        ("start j gang 1 10", "start j gang 0 90 200@a n1 2\nstart j gang 1 10", "ran twice in one attempt"),
        ("end j flaky - 3 0", "end j flaky - 3 12\nstart j flaky - 30 100@a n1 0", "beyond its limit"),
        ("end j long - 8 0\n", "overlap j long - 8\nend j long - 8 0\n", "found the lock"),
        ("end j gang 0 9 0\n", "end j gang 0 6 0\nend j gang 0 9 0\n", "while its last try still ran"),
        ("end j first - 4 0\n", "end j first - 4 1\n", "untrue: j/first"),
        ("end j first - 4 0\n", "", "untrue: j/first"),
        ("end j gang 1 10 0\n", "", "untrue: j/gang"),
        ("end j child - 11 4\n", "end j child - 11 5\n", "untrue: j/child"),
        ("end j long - 8 0\n", "", "j/child started before long"),
        ("end j preparation n1 7 0\n", "", "before preparation had ended"),
        ("start j first - 4 100@a n1", "start j first - 4 100@a n2", "on n2 before preparation"),
        (RELEASE, "", "never released on n1"),
        ("end j child - 11 4\n" + RELEASE, RELEASE + "end j child - 11 4\n", "released on n1 before"),
    ],
    ids=lambda text: text.strip()[:24],
)
def test_doctored_records_are_found_out(old, new, words):
    assert old in RECORDS
    assert_found(evidence_of(RECORDS.replace(old, new)), words)


@pytest.mark.parametrize(
    ("task", "result", "words"),
    [
        ("first", None, "j/first is gone"),
        ("first", Result("running"), "j/first is running"),
        ("first", Result("active"), "j/first is active"),
        ("first", Result("completed", -15, "TaskEnded"), "untrue: j/first"),
        ("child", SUCCESS, "untrue: j/child"),
        ("flaky", SUCCESS, "counts 0 retries"),
        ("long", replace(SUCCESS, retries=1, requeues=1), "counts 1 retries"),
        ("long", SUCCESS, "counts 0 requeues"),
    ],
)
def test_doctored_results_are_found_out(task, result, words):
    assert_found(evidence_of(**{task: result}), words)


def test_a_failure_that_was_owed_a_retry_is_found_out():
    records = RECORDS.replace("start j flaky - 3 100@a n1 0\nend j flaky - 3 0\n", "")
    assert_found(evidence_of(records, flaky=Result("completed", 11, "FailureExitCode")), "retries left")


def test_a_job_that_started_before_the_one_that_it_waits_for_had_ended_is_found_out():
    evidence = evidence_of(RECORDS.replace(KILL, "start k a - 70 100@a n1 0\n" + KILL))
    evidence.jobs["k"] = JobPlan("k", "pool", (TaskPlan("a"),), after="j")
    assert_found(evidence, "before j had ended")


DOCTORINGS = {
    "the job j is gone": lambda evidence: evidence.job_states.clear(),
    "still there, and terminating": lambda evidence: evidence.job_states.update(j="terminating"),
    "still there, and completed": lambda evidence: evidence.jobs.update(j=replace(evidence.jobs["j"], fate=DELETE)),
    "the file inputs/j": lambda evidence: evidence.stored.pop("inputs/j"),
    "stored output of j/long": lambda evidence: evidence.stored.update({"results/j.long": b"5"}),
    "j/child was seen as": lambda evidence: evidence.seen.append((("j", "child"), SUCCESS)),
    "counts 1 requeues": lambda evidence: evidence.sheltered.add("j"),
    "the numbers break off": lambda evidence: evidence.events.pop(1),
    "the history differs": lambda evidence: evidence.replayed.pop(1),
    "and then became active": lambda evidence: evidence.events.append(task_event(6, "first", "active")),
    "its last event is None": lambda evidence: evidence.events.pop(),
    "is kept as []": lambda evidence: evidence.logs.pop(),
    "[(0, 'start'), (2, 'end')]": lambda evidence: doctor_log(evidence, 1, text="2 0 start\n2 2 end\n"),
    "[(0, 'start'), (1, 'more')]": lambda evidence: doctor_log(evidence, 1, text="2 0 start\n2 1 more\n"),
    "(2, 'end'), (0, 'start')": lambda evidence: evidence.logs.append(evidence.logs[1]),
    "missed ['11 2 end']": lambda evidence: evidence.followed["j"].pop(),
    "added ['2 0 start']": lambda evidence: evidence.followed["j"].append("2 0 start"),
    "never ended": lambda evidence: evidence.followed.clear(),
    "are numbered [2]": lambda evidence: evidence.tries["j", "flaky"].pop(0),
    "is kept as [2] of 1": lambda evidence: evidence.tries["j", "flaky"].pop(),
    "is kept as [1, 2]": lambda evidence: doctor_log(evidence, 2, number=1),
    "try 1 of j/flaky ended with [11]": lambda evidence: evidence.tries["j", "flaky"][0].update(exitCode=12),
    "never read": lambda evidence: setattr(evidence, "is_whole", False),
    "leak: the path x": lambda evidence: evidence.leaks.append("the path x"),
    "mishap: a 500": lambda evidence: evidence.mishaps.append("a 500"),
}


@pytest.mark.parametrize("words", DOCTORINGS)
def test_other_doctored_evidence_is_found_out(words):
    evidence = evidence_of()
    DOCTORINGS[words](evidence)
    assert_found(evidence, words)


def with_steps(evidence, task_id, *steps):
    tasks = tuple(replace(task, steps=(*steps, *task.steps)) if task.id == task_id else task for task in TASKS)
    evidence.jobs["j"] = replace(evidence.jobs["j"], tasks=tasks)
    return evidence


def with_outputs(evidence, trail, result=b"008"):
    """The job is reduced to `long`, which returns files."""
    task = TaskPlan("long", ("trail", "return=3"))
    evidence.jobs["j"] = replace(evidence.jobs["j"], tasks=(task,))
    evidence.runs = [run for run in evidence.runs if run.task in ("long", "preparation", "release")]
    evidence.results = {("j", "long"): evidence.results["j", "long"]}
    evidence.tries = {("j", "long"): evidence.tries["j", "long"]}
    files = {"long/trail": "".join(f"{each}\n" for each in trail).encode(), "long/out/result": result}
    evidence.outputs["j"], evidence.fetched["j"] = files, dict(files)
    return evidence


@pytest.mark.parametrize("trail", [[], [8], [5], [8, 5], [5, 5, 8]])
def test_a_private_directory_that_lost_or_doubled_a_try_is_found(trail):
    assert judge(with_outputs(evidence_of(), [5, 8])) == []
    assert_found(with_outputs(evidence_of(), trail), "its directory remembers")


@pytest.mark.parametrize("files", [{"long/out/result": b"005"}, {"long/out/result": None}, {"long/trail.1": b"5"}])
@pytest.mark.parametrize(("copy", "words"), [("fetched", "as it ended"), ("outputs", "later")])
def test_an_output_that_is_stale_missing_or_doubled_is_found(files, copy, words):
    evidence = with_outputs(evidence_of(), [5, 8])
    getattr(evidence, copy)["j"] |= files
    assert_found(evidence, f"fetched {words}, these are wrong: {list(files)}")


def after_outage(kind):
    """It takes the place of the agent's death."""
    return evidence_of("begin j\n" + RECORDS.replace(KILL, f"out {kind} a a\nback\n") + "over j\n")


@pytest.mark.parametrize("kind", ["cut", "power"])
def test_a_loss_may_cost_its_machines_runs_directories_and_release_but_not_the_last_runs_files(kind):
    assert judge(after_outage(kind)) == []
    assert judge(with_outputs(after_outage(kind), [8])) == []
    assert_found(with_outputs(after_outage(kind), [5]), "its directory remembers")
    unreleased = RECORDS.replace(RELEASE, f"out {kind} a a\nback\n")
    assert judge(evidence_of(unreleased + "over j\n")) == []
    assert_found(evidence_of(unreleased.replace("out ", "over j\nout ")), "never released")


def without_logs(evidence, run_id):
    evidence.logs = [log for log in evidence.logs if not log.text.startswith(f"{run_id} ")]
    evidence.followed["j"] = [line for line in evidence.followed["j"] if not line.startswith(f"{run_id} ")]
    return evidence


def test_only_a_loss_of_power_may_cost_kept_output_and_only_that_of_a_run_that_it_interrupted():
    assert judge(without_logs(after_outage("power"), 5)) == []
    assert_found(without_logs(after_outage("cut"), 5), "is kept as []")
    assert_found(without_logs(after_outage("power"), 8), "is kept as []")
    evidence = after_outage("power")
    doctor_log(evidence, 1, text="2 0 start\n")
    assert_found(evidence, "is kept as [(0, 'start')]")


def test_a_follower_may_miss_the_end_of_a_lost_machines_output_if_it_says_so():
    evidence = after_outage("cut")
    evidence.followed["j"].remove("4 2 end")
    assert_found(evidence, "missed ['4 2 end']")
    evidence.follower_losses["j"] = ["The end has not reached the server."]
    assert judge(evidence) == []
    evidence.outages.clear()
    assert_found(evidence, "though no machine was lost")


def prefetched_before(fault, reported):
    """Four tasks end on a node with two slots. All run again after the fault, but for the one that was reported."""
    tasks = [f"t{number}" for number in range(4)]
    first = "".join(f"start k {task} - 1 100@a n1 0\nend k {task} - 1 0\n" for task in tasks)
    again = "".join(f"start k {task} - 2 200@b n2 0\nend k {task} - 2 0\n" for task in tasks if task != reported)
    evidence = Evidence(jobs={"k": JobPlan("k", "pool", tuple(map(TaskPlan, tasks)))})
    evidence.read_records(first + fault + again)
    evidence.tries["k", reported] = [{"number": 1, "result": "succeeded"}]
    evidence.logs = [Log("k", reported, 1, "stdout", "1 0 start\n")]
    return evidence


def test_a_loss_may_cost_the_results_that_were_not_yet_reported_but_a_kill_only_the_slots():
    loss = "out cut a a\nback\n"
    assert not [finding for finding in judge(prefetched_before(loss, "t0")) if finding.startswith("repeated")]
    assert_found(prefetched_before(loss, "t3"), "cost 3 runs on n1")
    assert_found(prefetched_before(KILL, "t0"), "cost 3 runs on n1")


@pytest.mark.parametrize("first_cause", [None, "TaskEnded", "FailureExitCode"])
def test_a_hog_that_did_not_run_out_at_both_ends_of_its_range_is_found(first_cause):
    evidence = with_steps(evidence_of(flaky=Result("completed", 137, "OutOfMemory")), "flaky", "hog")
    for record in evidence.tries["j", "flaky"]:
        record["failureInfo"] = {"code": "OutOfMemory"}
    assert judge(evidence) == []
    evidence.tries["j", "flaky"][0]["failureInfo"] = {"code": first_cause}
    assert_found(evidence, "takes too much memory")
