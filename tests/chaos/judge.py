"""Holds the evidence against the promises. It imports nothing of the product."""

import re
from collections import Counter, defaultdict
from itertools import pairwise

from tests.chaos.plans import DELETE, FINISH, PREPARATION, RELEASE, RESULTS, SLOTS, TRAIL

ENDED, OUT_OF_MEMORY = "TaskEnded", "OutOfMemory"
# A shell adds lines of its own when a child is killed.
_LINE = re.compile(r"\d+ \d+ (start|more|end)")


def judge(evidence):
    """Return a line for each broken promise."""
    case = _Case(evidence)
    checks = _CHECKS + _FINAL_CHECKS if evidence.is_whole else (broken_off, *_CHECKS)
    return [f"{check.__name__}: {finding}" for check in checks for finding in check(case)]


class _Case:
    """The evidence, indexed. A try is one run, or the runs of a gang's members in one attempt."""

    def __init__(self, evidence):
        self.evidence = evidence
        self.plans = {(job.id, task.id): task for job in evidence.jobs.values() for task in job.tasks}
        self.agent_kills = [kill for kill in evidence.kills if kill.victim == "agent"]
        self.tries = defaultdict(list)
        # Preparations and releases, by (job, which, node).
        self.job_steps = defaultdict(list)
        # By (job, task, pid, stream): each line's number and word, and the tries under which they are kept.
        self.lines, self.numbers = defaultdict(list), defaultdict(set)
        for log in evidence.logs:
            for pid, number, word in (line.split() for line in log.text.splitlines() if _LINE.fullmatch(line)):
                self.lines[log.job, log.task, int(pid), log.stream].append((int(number), word))
                self.numbers[log.job, log.task, int(pid)].add(log.number)
        attempts = {}
        for run in evidence.runs:
            if run.task in (PREPARATION, RELEASE):
                self.job_steps[run.job, run.task, run.node].append(run)
            elif (run.job, run.task, run.attempt) in attempts:
                attempts[run.job, run.task, run.attempt].append(run)
            else:
                self.tries[run.job, run.task].append(runs := [run])
                if run.attempt:
                    attempts[run.job, run.task, run.attempt] = runs

    def kill_that_hit(self, run, before):
        """The death of the agent that started this run, if it came before that position."""
        kills = [kill for kill in self.agent_kills if kill.position < before]
        if own := [kill for kill in kills if kill.pid == run.parent]:
            return own[-1]
        if run.parent in (self.evidence.last_agent, *(kill.pid for kill in self.agent_kills)):
            return None
        # It was an orphan before it could note its parent.
        return next((kill for kill in reversed(kills) if kill.position < run.start), None)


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
    """Each try but the last was a failure that used a retry, or held a slot when its agent was killed."""
    cut_short = Counter()
    for key, tries in case.tries.items():
        if case.plans[key].is_hog:
            continue
        failures = requeues = 0
        for runs, following in pairwise(tries):
            kill = next(filter(None, (case.kill_that_hit(run, following[0].start) for run in runs)), None)
            if _failed(runs):
                failures += kill is None
            elif kill is None:
                yield f"{_name(key)} ran again at line {following[0].start + 1}, with no failure and no agent killed"
            else:
                requeues += 1
                cut_short.update((kill.position, run.node) for run in runs)
        if any(len({run.place for run in runs}) < len(runs) for runs in tries):
            yield f"a member of {_name(key)} ran twice in one attempt"
        yield from _miscounts(case, key, failures, requeues)
    for (position, node), count in cut_short.items():
        if count > SLOTS:
            yield f"the kill at line {position + 1} cost {count} runs on {node}, which has {SLOTS} slots"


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
            if case.kill_that_hit(run, following.start) is None:
                yield f"{_name(key)} ran again at line {following.start + 1}, with no agent killed"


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
        if plan.is_hog:
            continue
        if result.failure is None:
            is_true = result.code == 0 and _succeeded(last, plan)
        else:
            is_true = plan.may_fail and bool(result.code) and result.code in [run.code for run in last]
        if not is_true:
            yield f"{_name(key)} is {result}, and its last try ended with {[run.code for run in last]}"
        elif result.failure and result.retries < plan.retries and case.evidence.jobs[key[0]].fate == FINISH:
            yield f"{_name(key)} failed with retries left"
        elif "write" in plan.steps and case.evidence.stored.get(f"{RESULTS}/{'.'.join(key)}") != b"%d" % last[0].pid:
            yield f"the stored output of {_name(key)} is not that of its last run"


def unlimited(case):
    """A hog runs out of memory at both ends of its range. Any other try of it was cut short by a kill."""
    for key, result in case.evidence.results.items():
        if case.plans[key].is_hog:
            causes = [each.get("failureInfo", {}).get("code") for each in case.evidence.tries[key]]
            interrupted = 0 if key[0] in case.evidence.sheltered else causes.count(ENDED)
            if (result.failure, causes.count(OUT_OF_MEMORY), len(causes) - interrupted) != (OUT_OF_MEMORY, 2, 2):
                yield f"{_name(key)} takes too much memory, and is {result} after {causes}"


def forgetful(case):
    """A private directory lasts across all tries, and its output is as the last one left it."""
    for key in case.evidence.results:
        if TRAIL in case.plans[key].steps:
            pids, trail = [runs[0].pid for runs in case.tries.get(key, ())], case.evidence.trails.get(key, [])
            if [pid for pid in trail if pid in pids] != pids:
                yield f"{_name(key)} ran as {pids}, and its directory remembers {trail}"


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
        starts = [run.start for run in case.evidence.runs if run.job == job.id]
        earlier = [run.last_sign for run in case.evidence.runs if run.job == job.after and run.task != RELEASE]
        if starts and earlier and min(starts) < max(earlier):
            yield f"{job.id} started at line {min(starts) + 1}, before {job.after} had ended"


def garbled(case):
    """A run that was cut short has its lines from the first on, and one that ended has them all."""
    for run in (run for run in case.evidence.runs if run.job in case.evidence.job_states):
        for stream in ("stdout", "stderr"):
            lines = case.lines.get((run.job, run.task, run.pid, stream), [])
            is_in_order = lines and [number for number, _ in lines] == list(range(len(lines)))
            if not is_in_order or (run.end is not None and lines[-1][1] != "end"):
                yield f"the {stream} of {run.job}/{run.task}, from line {run.start + 1}, is kept as {lines}"


def misfollowed(case):
    for job in case.evidence.job_states:
        logs = (log for log in case.evidence.logs if (log.job, log.stream) == (job, "stdout") and log.number)
        kept = Counter(line for log in logs for line in log.text.splitlines())
        if job not in case.evidence.followed:
            yield f"the follower of {job} never ended"
        elif (printed := Counter(case.evidence.followed[job])) != kept:
            yield f"the follower of {job} missed {list(kept - printed)} and added {list(printed - kept)}"


def unrecorded(case):
    """Each try has a number of its own, under which its output and its result are kept."""
    for key, records in case.evidence.tries.items():
        if [record["number"] for record in records] != list(range(1, len(records) + 1)):
            yield f"the tries of {_name(key)} are numbered {[record['number'] for record in records]}"
        last = 0
        for runs in case.tries.get(key, ()):
            numbers = sorted({number for run in runs for number in case.numbers[*key, run.pid]})
            if len(numbers) != 1 or not last < numbers[0] <= len(records):
                yield f"the try of {_name(key)} from line {runs[0].start + 1} is kept as {numbers} of {len(records)}"
                continue
            last, record = numbers[0], records[numbers[0] - 1]
            is_its_own_end = record.get("result") in ("succeeded", "failed") and not case.plans[key].is_hog
            if is_its_own_end and record.get("exitCode") not in [run.code for run in runs]:
                yield f"try {last} of {_name(key)} ended with {[run.code for run in runs]}, and is recorded as {record}"


def unreleased(case):
    last_work = {}
    for run in case.evidence.runs:
        if run.task != RELEASE:
            last_work[run.job, run.node] = max(run.last_sign, last_work.get((run.job, run.node), 0))
    for (job, node), position in last_work.items():
        releases = case.job_steps.get((job, RELEASE, node), [])
        # A node that has left its pool owes nothing.
        is_owed = case.evidence.jobs[job].prepared and node in case.evidence.nodes
        if releases and releases[0].start < position:
            yield f"{job} was released on {node} before its work there had ended"
        elif is_owed and not (releases and releases[-1].code == 0):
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
    garbled,
    misfollowed,
    unrecorded,
    unreleased,
    stream,
    leak,
)
