"""Fails a gang in which no member has written output for its stallTimeout.

Collectives go from peer to peer, so a hang inside one shows only as silence. The agents are asked once each time that
the timeout could have run out. They answer with times of their own, so only differences of those count.
An agent whose members have all been silent for that long adds their stacks, which show who holds up the others.
"""

from batchyard.core.gangs import absences, members, root_cause
from batchyard.core.orders.gang_attempt import Attempt
from batchyard.core.state import State
from batchyard.model.protocol.messages import Probed
from batchyard.model.records import Detail, Failure, LastOutput, OrderKind, OrderRecord
from batchyard.model.times import UNLIMITED, Instant, Ticks, describe_duration, format_instant, parse_duration
from batchyard.training.stacks.grouping import Grouping, Standing

_STALLED = "GangStalled"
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
        _fail(attempt, timeout)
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
    attempt.note_probe(zip(ranks, report.outputs, strict=False), report.silence)
    attempt.note_stacks(zip(ranks, report.stacks, strict=False))


def _fail(attempt: Attempt, timeout: Ticks) -> None:
    outputs = [member.last_output or LastOutput(time=0) for member in attempt.members]
    ended = {
        rank for rank, each in enumerate(attempt.members) if each.execution and each.execution.end_time is not None
    }
    grouping = Grouping(
        (rank, attempt.parts[rank].name, member.stacks)
        for rank, member in enumerate(attempt.members)
        if member.stacks is not None and rank not in ended
    )
    attempt.forget_stacks()
    attempt.note_stall(grouping.distinct())

    def suspicion(rank: int) -> tuple[bool, bool, tuple[Standing, int], Instant]:
        return rank in ended, attempt.parts[rank].background, grouping.suspicion(rank), outputs[rank].time

    def last_words(rank: int) -> str:
        return f"{format_instant(outputs[rank].time)} {outputs[rank].line or '(no output)'}"

    ranks = sorted(range(len(outputs)), key=suspicion)
    is_named = True
    if absence := absences.awaited(attempt):
        ranks.sort(key=lambda rank: rank != absence.rank)
        why = absence.describe()
    elif grouping.is_odd(ranks[0]):
        why = f"{attempt.describe(ranks[0])} is the odd one out."
    elif len(ranks) - len(ended) == 1:
        why = f"{attempt.describe(ranks[0])} is the only one that runs."
    elif grouping.has_stacks:
        why, is_named = "The stacks do not show which one holds up the others.", False
    else:
        why = f"{attempt.describe(ranks[0])} has been silent the longest, but may only be waiting for another."
    lines = [f"No member has written output for {describe_duration(timeout)}. {why}"]
    if summary := grouping.summary():
        lines.append(f"Stacks: {summary}")
    lines += [f"{attempt.parts[rank].name}: {last_words(rank)}" for rank in ranks[:_MEMBERS_IN_MESSAGE]]
    if len(ranks) > _MEMBERS_IN_MESSAGE:
        lines.append(f"The details list {len(ranks) - _MEMBERS_IN_MESSAGE} more.")
    details = tuple(Detail(name=part.name, value=last_words(rank)) for rank, part in enumerate(attempt.parts))
    if listing := grouping.listing():
        details += (Detail(name="Stacks", value=listing),)
    if is_named:
        root_cause.blame(attempt, ranks[0], _STALLED, "\n".join(lines), details)
    else:
        attempt.fail(Failure(code=_STALLED, message="\n".join(lines), details=details))
