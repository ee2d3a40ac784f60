"""Fails a gang in which no member has written output for its stallTimeout.

Collectives go from peer to peer, so a hang inside one shows only as silence. The agents are asked once each time that
the timeout could have run out. They answer with times of their own, so only differences of those count.
"""

from batchyard.core.gangs import members, root_cause
from batchyard.core.orders.gang_attempt import Attempt
from batchyard.core.state import State
from batchyard.model.protocol.messages import Probed
from batchyard.model.records import Detail, LastOutput, OrderKind, OrderRecord
from batchyard.model.times import UNLIMITED, Instant, format_instant, parse_duration

_MEMBERS_IN_MESSAGE = 8


def reconcile(attempt: Attempt) -> Instant:
    """Returns when to look again."""
    record, now = attempt.record, attempt.state.now
    text = attempt.spec.gang and attempt.spec.gang.stall_timeout
    is_looking = any(order.kind is OrderKind.PROBE for order in attempt.gang.work.values())
    if not text or is_looking or record.suspects or record.verdict or record.lost is not None:
        return UNLIMITED
    timeout = parse_duration(text)
    if record.quiet is not None and record.quiet >= timeout:
        _fail(attempt, text)
        return UNLIMITED
    if record.due is None:
        attempt.schedule_probe(min(now + timeout - (record.quiet or 0), UNLIMITED))
    if record.due is not None and now < record.due:
        return record.due
    attempt.begin_probe()
    members.order_on_each_node(attempt, OrderKind.PROBE)
    return UNLIMITED


def finish_probe(state: State, order: OrderRecord, report: Probed) -> None:
    attempt = Attempt.of(state, order.task)
    if not attempt.is_live:
        return
    ranks = attempt.ranks_by_node[state.nodes[order.node_id]]
    # A look that found nothing out is no evidence of a stall.
    quiet = max(min((report.end_time - output.time for output in report.outputs), default=0), 0)
    attempt.note_probe(zip(ranks, report.outputs, strict=False), quiet)


def _fail(attempt: Attempt, timeout: str) -> None:
    outputs = [member.last_output or LastOutput(time=0) for member in attempt.members]

    def suspicion(rank: int) -> tuple[bool, bool, Instant]:
        execution = attempt.members[rank].execution
        has_ended = execution is not None and execution.end_time is not None
        return has_ended, attempt.parts[rank].background, outputs[rank].time

    def last_words(rank: int) -> str:
        return f"{format_instant(outputs[rank].time)} {outputs[rank].line or '(no output)'}"

    ranks = sorted(range(len(outputs)), key=suspicion)
    lines = [f"No member has written output for {timeout}. {attempt.describe(ranks[0])} has been silent the longest."]
    lines += [f"{attempt.parts[rank].name}: {last_words(rank)}" for rank in ranks[:_MEMBERS_IN_MESSAGE]]
    if len(ranks) > _MEMBERS_IN_MESSAGE:
        lines.append(f"The details list {len(ranks) - _MEMBERS_IN_MESSAGE} more.")
    details = tuple(Detail(name=part.name, value=last_words(rank)) for rank, part in enumerate(attempt.parts))
    root_cause.blame(attempt, ranks[0], "GangStalled", "\n".join(lines), details)
