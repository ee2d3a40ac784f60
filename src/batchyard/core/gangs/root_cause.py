"""Decides how a gang's attempt ends, and whose fault that is.

When one member dies, its peers soon die of the lost connection, and may well be reaped first. So a failure that
reads like such a secondary failure is held for a while, in case the cause comes in behind it.
"""

from msgspec.structs import replace

from batchyard.core.gangs import absences
from batchyard.core.orders import outcomes
from batchyard.core.orders.gang_attempt import Attempt
from batchyard.core.orders.outcomes import Outcome
from batchyard.core.tasks import capacity, directories
from batchyard.model.protocol.messages import Finished
from batchyard.model.records import ENDED, Detail, ErrorReport, Execution, Failure, GangPhase, OrderKind, StopReason
from batchyard.model.times import SECOND, UNLIMITED, Instant
from batchyard.training.meeting import forgotten_framework
from batchyard.training.secondary_failures import PeerLoss, peer_loss_in

CAUSE_WAIT = 5 * SECOND
# A background member that loses a peer which has finished may be reaped this much sooner than that peer.
_REAPING_LAG = 1 * SECOND
_NAMED = 8
_KILLED = 128 + 9
MEMBER_FAILED = "GangMemberFailed"
_MEMBER_ABSENT = "GangMemberAbsent"
_STARTUP_TIMEOUT = "GangStartupTimeout"


def reconcile(attempt: Attempt, *, may_wait: bool) -> Instant:
    """Decide if it can be decided. Returns when to look again."""
    record, now = attempt.record, attempt.state.now
    if _has_succeeded(attempt):
        attempt.succeed()
    elif record.suspected is not None and record.verdict is None and record.lost is None:
        others_run = any(order.kind is OrderKind.MEMBER for order in attempt.gang.work.values())
        # A machine that is out of reach may be the cause, in whatever words. Its Hello or loss marks the gang dirty.
        if may_wait and not all(node.machine.connected for node in attempt.ranks_by_node):
            return UNLIMITED
        if _blame_absence(attempt, record.suspects[-1]):
            return UNLIMITED
        if may_wait and others_run and not _has_cause(attempt) and now < record.suspected + CAUSE_WAIT:
            return record.suspected + CAUSE_WAIT
        _blame_exit(attempt, record.suspects[-1])
    return UNLIMITED


def suspect(attempt: Attempt, rank: int) -> None:
    """Of those that fail by themselves, a later one is kept only if it sounds less like a secondary failure."""
    suspects = attempt.record.suspects
    if not suspects or _peer_loss(attempt, rank) < _peer_loss(attempt, suspects[-1]):
        attempt.suspect(rank)


def consider(attempt: Attempt, error_report: ErrorReport) -> None:
    rank = error_report.rank
    if not error_report.fatal:
        attempt.note_error_report(error_report)
    elif not _is_open(attempt):
        return
    elif rank is None and (absence := absences.behind_error(attempt, None, error_report.message)):
        blame(attempt, absence.rank, _STARTUP_TIMEOUT, error_report.message)
    elif rank is None:
        attempt.fail(Failure(code=_STARTUP_TIMEOUT, message=error_report.message))
    elif 0 <= rank < len(attempt.members) and _run(attempt, rank).end_time is None:
        blame(attempt, rank, MEMBER_FAILED, f"{attempt.describe(rank)} failed first. {error_report.message}")


def blame_coordinator(attempt: Attempt, report: Finished) -> None:
    if _is_open(attempt):
        how = report.failure.message if report.failure else f"It exited with code {report.exit_code}."
        verdict = Failure(
            code="GangCoordinatorFailed",
            category="servererror",
            message=f"The gang's coordination service on {attempt.members[0].node_id} ended. {how}",
            details=(Detail(name="StderrTail", value=report.stderr_tail),),
        )
        attempt.fail(verdict)


def blame(attempt: Attempt, rank: int, code: str, message: str, details: tuple[Detail, ...] = ()) -> None:
    attempt.fail(Failure(code=code, message=message, details=_identity(attempt, rank) + details), rank)


def deserves_retry(attempt: Attempt) -> bool:
    """As with any task, what could not even be started is not tried again."""
    record = attempt.record
    if record.verdict is None or attempt.members[0].execution is None:
        return False
    return record.culprit not in record.suspects or _run(attempt, record.culprit or 0).exit_code is not None


def outcome(attempt: Attempt, stop: StopReason | None) -> Outcome:
    """The task's result, once all its processes are gone. This also ends the subtasks that had no process to end."""
    record, now = attempt.record, attempt.state.now
    for member in attempt.members:
        if member.execution is not None and member.execution.end_time is None:
            member.execution.end_time, member.execution.exit_code = now, 0
    report = Finished(order=0, start_time=attempt.task.start_time or now, end_time=now)
    if record.succeeded:
        return Outcome(replace(report, exit_code=0), None, None)
    if record.verdict is None:
        first = attempt.members[0].execution
        if first is not None:
            report = replace(report, exit_code=first.exit_code or None, stderr_tail=first.stderr_tail)
        return _stopped(attempt, report, stop or StopReason.INTERRUPTED)
    if record.culprit is None:
        return Outcome(report, record.verdict, StopReason.TERMINATED)
    run = _run(attempt, record.culprit)
    was_stopped = run.failure is not None and run.failure.code == ENDED
    report = replace(report, exit_code=None if was_stopped else run.exit_code or None, stderr_tail=run.stderr_tail)
    failure = record.verdict
    if failure.code in (MEMBER_FAILED, _MEMBER_ABSENT):
        facts = {"ExitCode": str(report.exit_code)} if report.exit_code else {}
        if run.failure is not None and (signal := outcomes.signal_of(run.failure)):
            facts[outcomes.SIGNAL] = signal
        failure = replace(failure, details=failure.details + _details({**facts, "StderrTail": run.stderr_tail}))
    return Outcome(report, failure, None if record.culprit in record.suspects else StopReason.TERMINATED)


def _stopped(attempt: Attempt, report: Finished, reason: StopReason) -> Outcome:
    ending = outcomes.stopped(report, reason)
    if reason is StopReason.INTERRUPTED:
        lost = (directories.host_of(node.machine) for node in attempt.ranks_by_node if node.machine.record.lost)
        host = attempt.record.lost_host or next(lost, "")
        return outcomes.lost_with_machine(ending, host) if host else ending
    assert ending.failure is not None
    sentences = [ending.failure.message]
    details: tuple[Detail, ...] = ()
    if absence := absences.awaited(attempt):
        sentences.append(absence.describe())
        details += _identity(attempt, absence.rank)
    if reason is StopReason.TIMED_OUT:
        sentences += _cut_short(attempt)
    message = " ".join(sentences)
    details = _details({"Message": message}) + details
    return Outcome(report, replace(ending.failure, message=message, details=details), reason)


def _cut_short(attempt: Attempt) -> list[str]:
    """Otherwise a save that was killed halfway would read the same as one that was finished."""
    runs = zip(attempt.parts, (member.execution for member in attempt.members), strict=True)
    killed = [part.name for part, run in runs if run and run.exit_code == _KILLED and not part.background]
    if not killed or attempt.spec.gang is None:
        return []
    who = f"{killed[0]} was" if len(killed) == 1 else f"{len(killed)} members were"
    return [f"{who} killed by SIGKILL, so a save may be unfinished. A longer --grace or gracePeriod gives more time."]


def _has_succeeded(attempt: Attempt) -> bool:
    record = attempt.record
    if record.phase is not GangPhase.RUNNING:
        return False
    runs = [_run(attempt, rank) for rank, part in enumerate(attempt.parts) if not part.background]
    if not all(run.end_time is not None and run.failure is None for run in runs):
        return False
    first_finish = min(run.end_time or 0 for run in runs)
    return all(first_finish <= (_run(attempt, rank).end_time or 0) + _REAPING_LAG for rank in record.suspects)


def _is_open(attempt: Attempt) -> bool:
    return attempt.record.verdict is None and attempt.record.lost is None and not _has_cause(attempt)


def _has_cause(attempt: Attempt) -> bool:
    return bool(attempt.record.suspects) and _peer_loss(attempt, attempt.record.suspects[-1]) is PeerLoss.NONE


def _peer_loss(attempt: Attempt, rank: int) -> PeerLoss:
    run = _run(attempt, rank)
    return PeerLoss.NONE if capacity.ran_out_of_memory(run.failure) else peer_loss_in(run.stderr_tail, run.exit_code)


def _blame_absence(attempt: Attempt, rank: int) -> bool:
    """If this member died of a barrier's error. One that outlived the error has failed of something else."""
    run = _run(attempt, rank)
    is_secondary = _peer_loss(attempt, rank) is PeerLoss.SURE
    absence = absences.behind_error(attempt, rank, run.stderr_tail) if is_secondary else None
    if absence is None:
        return False
    echo = f"{attempt.describe(rank)} was the first to give up waiting: it exited with code {run.exit_code}."
    lines = filter(None, [absence.describe(), echo, absence.barrier.message])
    blame(attempt, absence.rank, _MEMBER_ABSENT, "\n".join(lines))
    return True


def _blame_exit(attempt: Attempt, rank: int) -> None:
    record, run = attempt.record, _run(attempt, rank)
    assert run.failure is not None
    if attempt.spec.gang is None and record.phase is GangPhase.RUNNING:
        attempt.fail(run.failure, rank)
        return
    if capacity.ran_out_of_memory(run.failure):
        message = f"{attempt.describe(rank)} failed first. {run.failure.message}"
        blame(attempt, rank, run.failure.code, message, run.failure.details)
        return
    how = f"could not start. {run.failure.message}" if run.exit_code is None else f"exited with code {run.exit_code}."
    if signal := outcomes.signal_of(run.failure):
        how += f" It was killed by {signal}."
    error_report = record.error_report.message if record.error_report else ""
    if error_report and error_report[-absences.QUOTE :] in run.stderr_tail:
        sentences = [error_report, f"{attempt.describe(rank)} was the first to give up waiting: it {how}"]
    else:
        sentences = [f"{attempt.describe(rank)} failed first: it {how}", _doubt(attempt, rank)]
        sentences.append(error_report and f"The coordination service had reported: {error_report}")
        sentences.append(forgotten_framework(attempt.spec.gang, run.stderr_tail))
    blame(attempt, rank, MEMBER_FAILED, " ".join(filter(None, sentences)))


def _doubt(attempt: Attempt, culprit: int) -> str:
    if _peer_loss(attempt, culprit) is PeerLoss.NONE:
        return ""
    runs = [(rank, member.execution) for rank, member in enumerate(attempt.members) if member.execution is not None]
    left = [rank for rank, run in runs if run.exit_code == 0]
    alive = [attempt.parts[rank].name for rank, run in runs if run.end_time is None]
    doubt = (
        "It seems to have lost a peer" if _peer_loss(attempt, culprit) is PeerLoss.SURE else "It may have lost a peer"
    )
    if left:
        return f"{doubt}, and {attempt.describe(left[0])} had exited with code 0."
    if alive:
        more = f" and {len(alive) - _NAMED} more" if len(alive) > _NAMED else ""
        return f"{doubt}; the cause may lie with one that still ran: {', '.join(alive[:_NAMED])}{more}."
    return f"{doubt}, but no other member showed a cause."


def _run(attempt: Attempt, rank: int) -> Execution:
    execution = attempt.members[rank].execution
    assert execution is not None
    return execution


def _identity(attempt: Attempt, rank: int) -> tuple[Detail, ...]:
    return _details({"Member": attempt.parts[rank].name, "Rank": str(rank), "NodeId": attempt.members[rank].node_id})


def _details(facts: dict[str, str]) -> tuple[Detail, ...]:
    return tuple(Detail(name=name, value=value) for name, value in facts.items())
