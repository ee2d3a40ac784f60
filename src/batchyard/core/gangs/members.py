"""The orders of a gang's attempt, and what their results add to its record."""

from collections.abc import Iterable

from batchyard.core.gangs import root_cause
from batchyard.core.orders import orders, outcomes
from batchyard.core.orders.commands import command_for
from batchyard.core.orders.gang_attempt import Attempt
from batchyard.core.orders.outcomes import Outcome
from batchyard.core.state import State
from batchyard.core.state.compute import Node
from batchyard.core.tasks import directories, task_lifecycle
from batchyard.model import layout
from batchyard.model.protocol.messages import (
    BarriersReported,
    ErrorReported,
    Finished,
    PortsFound,
    SendGangStatus,
    Uploaded,
)
from batchyard.model.records import FileTally, GangPhase, OrderKind, OrderRecord, StopReason
from batchyard.model.times import UNLIMITED_TEXT

# A gang's record is stored whole at each member's end, so a larger one keeps only the stderr that a result can quote.
_MOST_TAILS = 32


def order_on_each_node(attempt: Attempt, kind: OrderKind) -> None:
    for node in attempt.ranks_by_node:
        _issue(attempt, kind, node, attempt.directory)


def launch_coordinator(attempt: Attempt) -> None:
    directory = layout.coordinator_directory(attempt.job.spec.id, attempt.task.id)
    _issue(attempt, OrderKind.COORDINATOR, attempt.state.nodes[attempt.members[0].node_id], directory)
    attempt.gang.told = attempt.gang_status()


def launch(attempt: Attempt, ranks: Iterable[int]) -> None:
    for rank in ranks:
        attempt.note_launch(rank)
        _issue(
            attempt,
            OrderKind.MEMBER,
            attempt.state.nodes[attempt.members[rank].node_id],
            attempt.member_directory(rank),
            rank,
        )


def upload(attempt: Attempt) -> bool:
    """Begin the output files' upload, or else the private directories' collection. Returns whether either was due."""
    record = attempt.record
    if record.phase is GangPhase.SWEEPING and attempt.spec.outputs_due(succeeded=record.succeeded):
        # Of a multi-instance task, only the primary's files count.
        for rank, member in enumerate(attempt.members if attempt.spec.gang else attempt.members[:1]):
            if member.execution is not None and member.execution.exit_code is not None:
                _upload(attempt, rank)
    if not attempt.gang.work and not record.collected and task_lifecycle.needs_collecting(attempt.job):
        attempt.begin_collecting()
        attempt.task.change_private(tally=FileTally())
        for rank in attempt.directory_ranks:
            _upload(attempt, rank)
    return bool(attempt.gang.work)


def finish_upload(state: State, order: OrderRecord, report: Uploaded) -> None:
    attempt = Attempt.of(state, order.task)
    if report.stopped and order.stop is not StopReason.CANCELLED:
        # The agent cut it short unasked, or its node was lost.
        _upload(attempt, order.rank)
        return
    if attempt.record.collected:
        task_lifecycle.note_collected(state, attempt.job, attempt.task, state.nodes[order.node_id], report)
    attempt.note_upload(outcomes.failure_of(order, report))


def tell_coordinator(attempt: Attempt) -> None:
    gang = attempt.gang
    for order in gang.work.values():
        if order.kind is OrderKind.COORDINATOR and (gang_status := attempt.gang_status()) != gang.told:
            gang.told = gang_status
            orders.tell_agent(attempt.state, order, SendGangStatus(order=order.key, gang_status=gang_status))


def finish_ports(state: State, order: OrderRecord, report: PortsFound) -> None:
    attempt = Attempt.of(state, order.task)
    if not attempt.is_live:
        return
    ranks = attempt.ranks_by_node[state.nodes[order.node_id]]
    if report.failure is not None:
        attempt.fail(report.failure)
    else:
        spare = report.ports[-1] if len(report.ports) > len(ranks) else None
        attempt.note_ports(zip(ranks, report.ports, strict=False), coordinator=spare)


def finish_member(state: State, order: OrderRecord, report: Finished) -> None:
    attempt, outcome = Attempt.of(state, order.task), Outcome.of(order, report)
    record, execution = attempt.record, attempt.members[order.rank].execution
    assert execution is not None
    attempt.save()
    task_lifecycle.count_usage(state, attempt.job, attempt.task, state.nodes[order.node_id], report)
    # An instance whose coordination command has succeeded runs on, in whatever that left behind.
    if record.phase is GangPhase.COORDINATING and outcome.failure is None:
        return
    outcome.close(execution)
    if record.succeeded:
        execution.failure = None
    elif attempt.is_live and outcome.stopped is not None:
        _lose(attempt, order.rank)
    elif attempt.is_live and outcome.failure is not None:
        root_cause.suspect(attempt, order.rank)
    if len(attempt.members) > _MOST_TAILS and order.rank not in (0, record.culprit, *record.suspects):
        execution.stderr_tail = ""


def finish_coordinator(state: State, order: OrderRecord, report: Finished) -> None:
    attempt = Attempt.of(state, order.task)
    if attempt.is_live and report.stopped:
        _lose(attempt, 0)
    elif attempt.is_live:
        root_cause.blame_coordinator(attempt, report)


def give_up(state: State, order: OrderRecord, report: Finished) -> None:
    """For a result that cannot be recorded. An attempt that was still open fails with it, and is not retried."""
    if order.kind in (OrderKind.SWEEP, OrderKind.ERASE):
        return
    attempt, failure = Attempt.of(state, order.task), report.failure
    assert failure is not None
    if order.kind is OrderKind.MEMBER and (execution := attempt.members[order.rank].execution):
        Outcome(report, failure, None).close(execution)
        attempt.save()
    if order.kind is OrderKind.MEMBER_UPLOAD:
        task_lifecycle.note_uncollected(state, attempt.job, attempt.task)
        attempt.note_upload(failure)
    elif attempt.is_live:
        attempt.fail(failure)
        orders.stop(state, attempt.gang.first_allocation, StopReason.TERMINATED)


def hear_error_report(state: State, report: ErrorReported) -> None:
    order = state.orders.get(report.order)
    if order is not None and order.stop is None and (attempt := Attempt.of(state, order.task)).is_live:
        root_cause.consider(attempt, report.error_report)
        state.mark_dirty(attempt.gang)


def hear_barriers(state: State, report: BarriersReported) -> None:
    """The record goes on while the members are stopped, as they may meet once more to save their work."""
    order = state.orders.get(report.order)
    if order is not None and order.stop is not StopReason.ABANDONED:
        attempt = Attempt.of(state, order.task)
        attempt.note_barriers(report.barriers)
        if attempt.record.suspects:
            state.mark_dirty(attempt.gang)


def _upload(attempt: Attempt, rank: int) -> None:
    node = attempt.state.nodes[attempt.members[rank].node_id]
    if node.is_clearing:
        task_lifecycle.note_uncollected(attempt.state, attempt.job, attempt.task)
        attempt.note_upload(outcomes.files_lost(node.id))
    else:
        _issue(attempt, OrderKind.MEMBER_UPLOAD, node, attempt.member_directory(rank), rank)


def _lose(attempt: Attempt, rank: int) -> None:
    machine = attempt.state.nodes[attempt.members[rank].node_id].machine
    attempt.lose(rank, directories.host_of(machine) if machine.record.lost else "")
    orders.stop(attempt.state, attempt.gang.first_allocation, StopReason.INTERRUPTED)


def _issue(attempt: Attempt, kind: OrderKind, node: Node, directory: str, rank: int = 0) -> None:
    state = attempt.state
    order = orders.create(state, kind, node, directory, attempt.job, task=attempt.task.key, rank=rank)
    orders.start_clock(state, order, UNLIMITED_TEXT)
    orders.tell_agent(state, order, command_for(state, order, attempt))
