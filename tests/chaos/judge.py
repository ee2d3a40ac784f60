"""Holds the evidence against the promises. It imports nothing of the product."""

from collections import Counter, defaultdict
from itertools import pairwise

from tests.chaos.case import Case
from tests.chaos.evidence import Kill
from tests.chaos.plans import DELETE, FINISH, PREPARATION, RELEASE, RESULT, RESULTS, SLOTS, TRAIL

ENDED, OUT_OF_MEMORY, FILES_LOST = "TaskEnded", "OutOfMemory", "FileUploadMiscError"


def judge(evidence):
    """Return a line for each broken promise."""
    case = Case(evidence)
    checks = _CHECKS + _FINAL_CHECKS if evidence.is_whole else (broken_off, *_CHECKS)
    return [f"{check.__name__}: {finding}" for check in checks for finding in check(case)]


def _name(key):
    return "/".join(key)


def _failed(runs):
    return any(run.code for run in runs)


def _succeeded(runs, plan):
    return [run.code for run in runs] == [0] * (plan.members or 1)


def lost(case):
    evidence = case.evidence
    for job in evidence.jobs.values():
        if job.fate == DELETE:
            continue
        if job.id not in evidence.job_states:
            yield f"the job {job.id} is gone"
        else:
            yield from (
                f"{job.id}/{task.id} is gone" for task in job.tasks if (job.id, task.id) not in evidence.results
            )
    for name, content in evidence.files.items():
        if evidence.stored.get(name) != content:
            yield f"the file {name} is not as it was stored"
    known = dict(evidence.results)
    for key, result in evidence.seen:
        if known.setdefault(key, result) != result:
            yield f"{_name(key)} was seen as {result}, and also as {known[key]}"


def unfinished(case):
    evidence = case.evidence
    for job_id, state in evidence.job_states.items():
        if state != "completed" or evidence.jobs[job_id].fate == DELETE:
            yield f"the job {job_id} is still there, and {state}"
    for key, result in evidence.results.items():
        # Terminating a job leaves its waiting tasks as they are.
        if result.state != "completed" and (result.state != "active" or evidence.jobs[key[0]].fate == FINISH):
            yield f"{_name(key)} is {result.state}"


def repeated(case):
    """Each try but the last was a failure that used a retry, or was hit by the death of its agent or by a loss."""
    cut_short = defaultdict(list)
    for key, tries in case.tries.items():
        if case.plans[key].is_hog:
            continue
        failures = requeues = 0
        for runs, following in pairwise(tries):
            fault = case.fault_that_hit(runs, following[0].start, case.plans[key].members)
            if _failed(runs):
                failures += fault is None
            elif fault is None:
                yield f"{_name(key)} ran again at line {following[0].start + 1}, with no failure and no fault"
            elif not runs[0].attempt and case.ended_by_itself(runs[0]):
                yield f"{_name(key)} ran again at line {following[0].start + 1}, though its result was recorded"
            else:
                requeues += 1
                for run in runs:
                    cut_short[fault, run.node].append(run)
        if any(len({run.place for run in runs}) < len(runs) for runs in tries):
            yield f"a member of {_name(key)} ran twice in one attempt"
        yield from _miscounts(case, key, failures, requeues)
    for (fault, node), runs in cut_short.items():
        if (count := len(runs if isinstance(fault, Kill) else _overtaken(case, runs))) > SLOTS:
            yield f"the fault at line {fault.position + 1} cost {count} runs on {node}, which has {SLOTS} slots"


def _overtaken(case, runs):
    """Of a node's runs that a loss cost, those that began before one whose result the same agent did report.

    Results are reported in order, so these must all have held a slot at once.
    """
    first, reported = min(run.start for run in runs), {}
    for run in case.runs_on[runs[0].node]:
        if run.start > first and case.ended_by_itself(run) and not case.plans[run.job, run.task].members:
            reported[run.agent] = run.start
    return [run for run in runs if run.start < reported.get(run.agent, 0)]


def _miscounts(case, key, failures, requeues):
    result = case.evidence.results.get(key)
    if failures > case.plans[key].retries:
        yield f"{_name(key)} was tried again after {failures} failures, which is beyond its limit"
    if result is None:
        return
    if not failures <= result.retries <= sum(map(_failed, case.tries[key])):
        yield f"{_name(key)} counts {result.retries} retries, which its failures do not bear out"
    if result.requeues < requeues or (result.requeues and key[0] in case.evidence.sheltered):
        yield f"{_name(key)} counts {result.requeues} requeues, and was cut short {requeues} times"


def repeated_job_step(case):
    for key, runs in case.job_steps.items():
        for run, following in pairwise(runs):
            if case.fault_that_hit([run], following.start) is None:
                yield f"{_name(key)} ran again at line {following.start + 1}, with no fault"


def overlap(case):
    for run in case.evidence.runs:
        if run.overlapped:
            yield f"{run.job}/{run.task} found the lock of an earlier run still held, at line {run.start + 1}"
    for key, tries in case.tries.items():
        for runs, following in pairwise(tries):
            if max(run.last_sign for run in runs) > following[0].start:
                yield f"{_name(key)} started at line {following[0].start + 1}, while its last try still ran"


def untrue(case):
    for key, result in case.evidence.results.items():
        plan, last = case.plans[key], case.tries.get(key, [[]])[-1]
        if result.state != "completed" or (result.failure == ENDED and case.evidence.jobs[key[0]].fate != FINISH):
            continue
        if plan.is_hog or _lost_files_too_late(case, result, last):
            continue
        if result.failure is None:
            is_true = result.code == 0 and _succeeded(last, plan)
        else:
            is_true = plan.may_fail and bool(result.code) and result.code in [run.code for run in last]
        if not is_true:
            yield f"{_name(key)} is {result}, and its last try ended with {[run.code for run in last]}"
        elif result.failure and result.retries < plan.retries and case.evidence.jobs[key[0]].fate == FINISH:
            yield f"{_name(key)} failed with retries left"
        elif "write" in plan.steps and case.evidence.stored.get(f"{RESULTS}/{'.'.join(key)}") != b"%d" % last[0].id:
            yield f"the stored output of {_name(key)} is not that of its last run"


def _lost_files_too_late(case, result, runs):
    """A job that was terminated runs no task again for the sake of its files."""
    if result.failure != FILES_LOST or not runs or case.evidence.jobs[runs[0].job].fate == FINISH:
        return False
    return case.loss_that_hit(runs[0], case.end_of(runs[0].job)) is not None


def unlimited(case):
    """A hog runs out of memory at both ends of its range. Any other try of it was cut short by a kill."""
    for key, result in case.evidence.results.items():
        if case.plans[key].is_hog:
            causes = [each.get("failureInfo", {}).get("code") for each in case.evidence.tries[key]]
            interrupted = 0 if key[0] in case.evidence.sheltered else causes.count(ENDED)
            if (result.failure, causes.count(OUT_OF_MEMORY), len(causes) - interrupted) != (OUT_OF_MEMORY, 2, 2):
                yield f"{_name(key)} takes too much memory, and is {result} after {causes}"


def forgetful(case):
    """A private directory lasts across all tries. Only a loss takes one, with what the tries until then wrote."""
    for key in case.evidence.results:
        if TRAIL in case.plans[key].steps:
            runs = [runs[0] for runs in case.tries.get(key, ())]
            hit = [index for index, run in enumerate(runs[:-1]) if case.loss_that_hit(run, runs[index + 1].start)]
            ids, text = [run.id for run in runs], case.evidence.outputs.get(key[0], {}).get(f"{key[1]}/{TRAIL}", b"")
            trail = [each for each in map(int, text.split()) if each in ids]
            owed = ids[max(hit, default=-1) + 1 :]
            if trail != [each for each in ids if each in trail or each in owed]:
                yield f"{_name(key)} ran as {ids}, and its directory remembers {trail}"


def misreturned(case):
    """A job's outputs are the files of each task's last run and no others, both at its end and at the trial's."""
    evidence = case.evidence
    for job in (evidence.jobs[job] for job in evidence.job_states if evidence.jobs[job].has_outputs):
        files = evidence.outputs.get(job.id, {})
        expected = {f"{task.id}/{TRAIL}": files.get(f"{task.id}/{TRAIL}") for task in job.tasks}
        for task in (task for task in job.tasks if task.result_size):
            for run in case.tries.get((job.id, task.id), [[]])[-1]:
                expected[f"{task.id}/{RESULT}"] = b"%0*d" % (task.result_size, run.id)
        for when, found in (("as it ended", evidence.fetched.get(job.id, {})), ("later", files)):
            if wrong := sorted(
                path for path in found.keys() | expected.keys() if found.get(path) != expected.get(path)
            ):
                yield f"of the outputs of {job.id} that were fetched {when}, these are wrong: {wrong}"


def too_early(case):
    for (job, task), tries in case.tries.items():
        for parent in case.plans[job, task].parents:
            last = case.tries.get((job, parent), [[]])[-1]
            if not _succeeded(last, case.plans[job, parent]) or max(run.end for run in last) > tries[0][0].start:
                yield f"{job}/{task} started before {parent} had succeeded"
        for run in (run for runs in tries for run in runs if case.evidence.jobs[job].prepared):
            begun = [each for each in case.job_steps.get((job, PREPARATION, run.node), ()) if each.start < run.start]
            if not begun or begun[-1].code != 0 or begun[-1].end > run.start:
                yield f"{job}/{task} started on {run.node} before preparation had ended there"


def out_of_turn(case):
    for job in (job for job in case.evidence.jobs.values() if job.after):
        starts = [run.start for run in case.runs_of[job.id]]
        earlier = [run.last_sign for run in case.runs_of[job.after] if run.task != RELEASE]
        if starts and earlier and min(starts) < max(earlier):
            yield f"{job.id} started at line {min(starts) + 1}, before {job.after} had ended"


def garbled(case):
    """A run that was cut short has its lines from the first on, and one that ended has them all.

    A loss of power may take the last lines, or all, of the runs that it interrupted. No cut takes any.
    """
    truncated = defaultdict(set)
    for run in (run for run in case.evidence.runs if run.job in case.evidence.job_states):
        for stream in ("stdout", "stderr"):
            lines = case.lines.get((run.job, run.task, run.id, stream), [])
            is_in_order = [number for number, _ in lines] == list(range(len(lines)))
            if is_in_order and lines and (run.end is None or lines[-1][1] == "end"):
                continue
            loss = case.power_loss_under(run)
            if not (is_in_order and loss) or (case.ended_by_itself(run) and not run.attempt):
                yield f"the {stream} of {run.job}/{run.task}, from line {run.start + 1}, is kept as {lines}"
            elif run.task not in (PREPARATION, RELEASE):
                truncated[loss, run.node].add(run.start)
    for (loss, node), runs in truncated.items():
        if len(runs) > SLOTS:
            yield f"the fault at line {loss.position + 1} cost the output of {len(runs)} runs on {node}"


def misfollowed(case):
    """A follower prints each line once. It may miss those of a lost machine, and says so for a task's last try."""
    evidence = case.evidence
    for job in evidence.job_states:
        if job not in evidence.followed:
            yield f"the follower of {job} never ended"
            continue
        logs = (log for log in case.logs_of[job] if log.stream == "stdout" and log.number)
        kept, printed = Counter(line for log in logs for line in log.text.splitlines()), Counter(evidence.followed[job])
        said, end = evidence.follower_losses.get(job), case.end_of(job)
        excused = {
            str(run.id)
            for run in case.runs_of[job]
            if case.loss_that_hit(run, end) and (said or run not in case.tries.get((job, run.task), [[]])[-1])
        }
        missed = [line for line in kept - printed if line.partition(" ")[0] not in excused]
        if missed or printed - kept:
            yield f"the follower of {job} missed {missed} and added {list(printed - kept)}"
        if said and not case.losses_between(evidence.begun[job], end):
            yield f"the follower of {job} lost output, though no machine was lost: {said}"


def unrecorded(case):
    """Each try has a number of its own, under which its output and its result are kept."""
    for key, records in case.evidence.tries.items():
        if [record["number"] for record in records] != list(range(1, len(records) + 1)):
            yield f"the tries of {_name(key)} are numbered {[record['number'] for record in records]}"
        last = 0
        for runs in case.tries.get(key, ()):
            numbers = sorted({number for run in runs for number in case.numbers[*key, run.id]})
            if not numbers and any(map(case.power_loss_under, runs)):
                continue
            if len(numbers) != 1 or not last < numbers[0] <= len(records):
                yield f"the try of {_name(key)} from line {runs[0].start + 1} is kept as {numbers} of {len(records)}"
                continue
            last, record = numbers[0], records[numbers[0] - 1]
            is_its_own_end = record.get("result") in ("succeeded", "failed") and not case.plans[key].is_hog
            if is_its_own_end and record.get("exitCode") not in [run.code for run in runs]:
                yield f"try {last} of {_name(key)} ended with {[run.code for run in runs]}, and is recorded as {record}"


def unreleased(case):
    last_work = {}
    for run in sorted((run for run in case.evidence.runs if run.task != RELEASE), key=lambda run: run.last_sign):
        last_work[run.job, run.node] = run
    for (job, node), run in last_work.items():
        releases = case.job_steps.get((job, RELEASE, node), [])
        # A node that has left its pool owes nothing, and a job does not wait for one whose machine is lost.
        is_owed = case.evidence.jobs[job].prepared and node in case.evidence.nodes
        if releases and releases[0].start < run.last_sign:
            yield f"{job} was released on {node} before its work there had ended"
        elif is_owed and not (releases and releases[-1].code == 0) and not case.loss_that_hit(run, case.end_of(job)):
            yield f"{job} was never released on {node}"


def stream(case):
    evidence = case.evidence
    if gaps := [event for number, event in enumerate(evidence.events, 1) if event.number != number]:
        yield f"the numbers break off before {gaps[0]}"
    if not evidence.replayed or evidence.replayed != evidence.events[-len(evidence.replayed) :]:
        yield "the history differs from what was sent at the time"
    last = {}
    for event in (event for event in evidence.events if event.kind == "task"):
        key = event.job_id, event.id
        if key in last and last[key].state == "completed":
            yield f"{_name(key)} had completed, and then became {event.state}"
        last[key] = event
    for key, result in evidence.results.items():
        if key not in last or (last[key].state, last[key].exit_code) != (result.state, result.code):
            yield f"{_name(key)} is {result}, and its last event is {last.get(key)}"


def leak(case):
    return case.evidence.leaks


def mishap(case):
    return case.evidence.mishaps


def broken_off(case):
    return ["the server's final state was never read"]


_CHECKS = (mishap, repeated, repeated_job_step, overlap, too_early, out_of_turn)
_FINAL_CHECKS = (
    lost,
    unfinished,
    untrue,
    unlimited,
    forgetful,
    misreturned,
    garbled,
    misfollowed,
    unrecorded,
    unreleased,
    stream,
    leak,
)
