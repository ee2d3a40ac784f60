"""What agents report, and how the core catches up with one that it has lost touch with."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from msgspec.structs import replace

from batchyard.core.gangs import meetings, members, stalls
from batchyard.core.orders import orders, outcomes
from batchyard.core.orders.commands import commands_for
from batchyard.core.pools import machines, node_lifecycle
from batchyard.core.state import State
from batchyard.core.state.compute import Machine, Node
from batchyard.core.tasks import directories, eligibility, prefetch, preparation, task_lifecycle, tries
from batchyard.model import layout
from batchyard.model.protocol.messages import (
    AnyResult,
    BarriersReported,
    Booted,
    Clear,
    Cleared,
    DiskChanged,
    ErrorReported,
    Finished,
    Hello,
    Measured,
    PortsFound,
    Probed,
    Report,
    Result,
    Returned,
    Stop,
    Uploaded,
    Welcome,
    recast,
)
from batchyard.model.records import MachineRecord, NodePhase, OrderKind, OrderRecord, StopReason

# The reports that a Hello repeats.
Repeated: TypeAlias = Result | ErrorReported | BarriersReported


def _finish_sweep(state: State, order: OrderRecord, report: Cleared) -> None:
    if report.never_met:
        meetings.note_never_met(state, order)
    node_lifecycle.finish_clearing(state, order, report)


# The orders that are no launches. Each handler gets the kind of result that its order has.
_RESULT_KINDS: dict[OrderKind, type[AnyResult]] = {
    OrderKind.PORTS: PortsFound,
    OrderKind.UPLOAD: Uploaded,
    OrderKind.MEMBER_UPLOAD: Uploaded,
    OrderKind.PROBE: Probed,
    OrderKind.BOOT: Booted,
    OrderKind.SWEEP: Cleared,
    OrderKind.ERASE: Cleared,
}
_ON_FINISH: dict[OrderKind, Callable[[State, OrderRecord, Any], None]] = {
    OrderKind.TASK: tries.finish,
    OrderKind.PREPARATION: preparation.finish_preparation,
    OrderKind.RELEASE: preparation.finish_release,
    OrderKind.START_TASK: node_lifecycle.finish_start_task,
    OrderKind.PORTS: members.finish_ports,
    OrderKind.COORDINATOR: members.finish_coordinator,
    OrderKind.MEMBER: members.finish_member,
    OrderKind.UPLOAD: tries.finish_upload,
    OrderKind.MEMBER_UPLOAD: members.finish_upload,
    OrderKind.PROBE: stalls.finish_probe,
    OrderKind.BOOT: node_lifecycle.finish_boot,
    OrderKind.SWEEP: _finish_sweep,
    OrderKind.ERASE: node_lifecycle.finish_clearing,
}
_MAY_LACK_DIRECTORY = frozenset({NodePhase.BOOTING, NodePhase.CLEARING, NodePhase.BROKEN, NodePhase.PREEMPTED})


def receive(state: State, machine: str, reports: list[Report]) -> None:
    for report in reports:
        if isinstance(report, Hello):
            _greet(state, machine, report)
        elif machine not in state.machines or not state.machines[machine].connected:
            # Earlier reports may have been dropped. The next Hello repeats them all, in order.
            continue
        elif isinstance(report, Repeated):
            hear(state, machine, report)
        elif isinstance(report, Returned):
            _take_back(state, report.orders)
        elif isinstance(report, Measured):
            state.machines[machine].host_metrics = report.host_metrics
        else:
            _note_disk(state, state.machines[machine], report)


def hear(state: State, machine: str, report: Repeated) -> None:
    if isinstance(report, Result):
        _record(state, machine, report)
    elif isinstance(report, ErrorReported):
        members.hear_error_report(state, report)
    else:
        members.hear_barriers(state, report)


def disconnect(state: State, machine: str) -> None:
    """Its tasks may well be running, so they stay as they are; its nodes only take no new ones."""
    if machine in state.machines:
        _set_connected(state, state.machines[machine], connected=False)


def lose(state: State, name: str) -> None:
    """The engine vouches that nothing runs there any more, so its work may start elsewhere. It may yet return."""
    machine = state.machines.get(name)
    if machine is None or machine.record.lost:
        return
    machine.record.lost, machine.connected, state.fleet_changed = True, False, True
    machine.idle_since = None
    state.unit_of_work.save(machine.record)
    for node in machine.nodes.values():
        node_lifecycle.strand(state, node)
    _answer_for(state, machine)
    directories.catch_up(state, machine, set())
    # Any of these may have started unheard, and sent some of its log. So each counts as an interrupted try.
    for order in [order for node in machine.nodes.values() for order in node.prefetch.values()]:
        report = outcomes.cut_short(order, state.now)
        _start(state, order, report)
        _finish(state, order, report)


def reconcile(state: State, machine: Machine) -> None:
    if machine.record.lost:
        _answer_for(state, machine)
    machines.reconcile(state, machine)


def _answer_for(state: State, machine: Machine) -> None:
    """Answers for a lost machine, so that its nodes, its gangs and its jobs wind up by their usual ways."""
    for node in list(machine.nodes.values()):
        for order in _sent_orders(node):
            if order.key in state.orders:
                if order.kind is OrderKind.ERASE and (node.record.is_replaced or not node.is_leaving):
                    node_lifecycle.defer_erasure(state, order)
                _finish(state, order, outcomes.cut_short(order, state.now))


def _record(state: State, machine: str, report: Result) -> None:
    """A report that comes late or twice names an order that is no longer open, and changes nothing."""
    if not state.suspects.is_held(report.order):
        state.unit_of_work.confirm(machine, report.order)
    if report.order in state.machines[machine].saves.running:
        directories.finish_save(state, state.machines[machine], report)
    elif order := state.orders.get(report.order):
        if order.kind is OrderKind.TASK and isinstance(report, Finished) and not state.suspects.must_fail(order.key):
            prefetch.note_rate(state, order, report)
        _finish(state, order, report)
    if isinstance(report, Finished) and (successor := state.orders.get(report.successor or 0)) and successor.prefetch:
        _start(state, successor, report)


def _start(state: State, order: OrderRecord, predecessor: Finished) -> None:
    """A suspect stays prefetched until its end, although it runs."""
    if not state.suspects.must_fail(order.key):
        state.suspects.at_work = order.key
        prefetch.start(state, order, predecessor)
        state.suspects.at_work = None


def _note_disk(state: State, machine: Machine, report: DiskChanged) -> None:
    machine.record.shortage = report.shortage
    state.mark_dirty(machine)
    state.unit_of_work.save(machine.record)
    for node in machine.nodes.values():
        state.mark_dirty(node)


def _take_back(state: State, keys: Iterable[int]) -> None:
    for order in filter(None, map(state.orders.get, keys)):
        if state.suspects.must_fail(order.key):
            # It may have run.
            _finish(state, order, outcomes.cut_short(order, state.now))
        else:
            state.suspects.at_work = order.key
            prefetch.take_back(state, order)
            state.suspects.at_work = None


def _finish(state: State, order: OrderRecord, report: Result) -> None:
    """Every order ends here, by its agent's report or by a stand-in, so no way leads past what is known of bugs."""
    suspects = state.suspects
    if suspects.is_held(order.key):
        return
    suspects.at_work = order.key
    if suspects.must_fail(order.key):
        _give_up(state, order)
    else:
        report = eligibility.note_lost_folder(state, order, report)
        orders.close(state, order, report)
        _hand_over(state, order, report)
    suspects.at_work = None


def _hand_over(state: State, order: OrderRecord, report: Result) -> None:
    if order.stop is not StopReason.ABANDONED:
        # A stand-in from `cut_short`, or a result from an earlier release's journal, is a Finished whatever its order.
        _ON_FINISH[order.kind](state, order, recast(report, _RESULT_KINDS.get(order.kind, Finished)))


def _give_up(state: State, order: OrderRecord) -> None:
    """It ends with a server error, and nothing of its result is read."""
    stand_in = outcomes.mishandled(order.key, state.now)
    orders.close(state, order)
    if order.stop is StopReason.ABANDONED:
        return
    if order.kind in (OrderKind.TASK, OrderKind.UPLOAD):
        tries.give_up(state, order, stand_in)
    elif order.task in state.gangs:
        members.give_up(state, order, stand_in)
    else:
        _hand_over(state, order, stand_in)


def _greet(state: State, name: str, hello: Hello) -> None:
    if name not in state.machines:
        state.machines[name] = Machine(MachineRecord(name=name, boot=hello.boot, address=hello.address))
    else:
        machines.note_return(state, state.machines[name])
    machine = state.machines[name]
    has_restarted = machine.record.boot != hello.boot
    before, state.fleet_changed = machine.record, True
    state.vm_sizes = frozenset(size.casefold() for size in hello.vm_sizes)
    machine.record = replace(
        machine.record,
        boot=hello.boot,
        address=hello.address,
        gpus=hello.gpus,
        shortage=hello.shortage,
        host=hello.host,
        lease_seconds=hello.lease_seconds,
        hostname=hello.hostname,
        labels=hello.labels,
        lost=False,
        cores=hello.cores,
        memory=hello.memory,
        memory_enforcement=hello.memory_enforcement,
        host_id=hello.host_id,
        uid=hello.uid,
        kernel=hello.kernel,
    )
    state.unit_of_work.save(machine.record)
    # Nothing is sent while the core catches up; afterwards, whatever the agent lacks goes out in order.
    machine.connected, machine.idle_since = False, None
    for report in backlog_of(hello):
        hear(state, name, report)
    on_disk, unfinished = set(hello.nodes), set(hello.unfinished)
    for node in list(machine.nodes.values()):
        _take_back(state, [key for key in node.prefetch if not (key in unfinished and state.suspects.must_fail(key))])
        if node.id not in on_disk and node.record.phase not in _MAY_LACK_DIRECTORY:
            node_lifecycle.replace(state, node)
        elif node.id not in on_disk and node.record.phase is NodePhase.BOOTING:
            preparation.after_restart(state, node, wiped=True)
            node.record.is_set_up = False
            state.unit_of_work.save(node.record)
        if has_restarted:
            _reboot(state, node)
        if before.kernel not in ("", hello.kernel) and hello.synced_by != before.boot:
            _interrupt_uploads(state, node)
        _finish_unknown(state, node, unfinished)
        _reconcile_gangs(state, node)
        if before.lost:
            node_lifecycle.welcome_back(state, node)
        if node.record.address != hello.address:
            node.record.address = hello.address
            state.save_and_mark(node)
    _set_connected(state, machine, connected=True)
    state.unit_of_work.send(
        name, Welcome(session=hello.session, environment=state.environment, settings=state.settings.agents)
    )
    directories.catch_up(state, machine, unfinished)
    _send_what_is_missing(state, machine, unfinished - machine.saves.running.keys())
    if state.settings.is_cluster:
        _erase_departed_nodes(state, machine, hello)
    machines.note_cores(state, machine, before.cores)
    machines.join_default_pool(state, machine)
    for pool in state.pools.values():
        state.mark_dirty(pool)


def backlog_of(hello: Hello) -> list[Repeated]:
    return [*hello.barrier_reports, *hello.finished, *hello.error_reports]


def _erase_departed_nodes(state: State, machine: Machine, hello: Hello) -> None:
    """They left their pools while it was lost. No order is kept for this, as the next Hello would list them again."""
    for node_id in hello.nodes:
        if node_id not in machine.nodes:
            clear = Clear(order=state.unit_of_work.new_key(), node_id=node_id, directory=layout.ROOT, remove=True)
            state.unit_of_work.send(machine.record.name, clear)


def _finish_unknown(state: State, node: Node, unfinished: set[int]) -> None:
    """What is to be stopped, and never reached the agent, need not start."""
    for order in _sent_orders(node):
        if order.stop and order.key not in unfinished:
            _finish(state, order, outcomes.cut_short(order, state.now))


def _reconcile_gangs(state: State, node: Node) -> None:
    for order in node.orders.values():
        if order.kind is OrderKind.ALLOCATION:
            # Its coordination service may have missed a gang status.
            state.gangs[order.task].told = None
            state.mark_dirty(state.gangs[order.task])


def _sent_orders(node: Node) -> list[OrderRecord]:
    sent = (order for order in node.orders.values() if order.sent is not None)
    return [order for order in sent if order.kind is not OrderKind.ALLOCATION and not order.prefetch]


def _send_what_is_missing(state: State, machine: Machine, unfinished: set[int]) -> None:
    for key in sorted(unfinished):
        order = state.orders.get(key)
        if order is None or order.stop is not None:
            state.unit_of_work.send(machine.record.name, Stop(order=key, graceful=order is not None and order.graceful))
    missing = [order for node in machine.nodes.values() for order in _sent_orders(node) if order.key not in unfinished]
    missing = [order for order in missing if not state.suspects.is_held(order.key)]
    # A task's order is older than that of the preparation which it sets off, yet must arrive after it.
    missing.sort(key=lambda order: (order.sent, order.kind is OrderKind.TASK))
    for command in commands_for(state, missing):
        state.unit_of_work.send(machine.record.name, command)


def _reboot(state: State, node: Node) -> None:
    """A new agent has ended all that its predecessor ran, which for a node is a reboot, if with less to repeat."""
    # The end of a preparation task sends the tasks that waited for it back to the queue.
    for order in [order for order in node.orders.values() if order.kind in orders.PROCESS_KINDS and order.sent]:
        _finish(state, order, outcomes.cut_short(order, state.now))
    for allocation in [order for order in node.orders.values() if order.kind is OrderKind.ALLOCATION]:
        task_lifecycle.stop(state, allocation, StopReason.INTERRUPTED)
    if node.record.phase not in (NodePhase.BOOTING, NodePhase.CLEARING, NodePhase.DEALLOCATED, NodePhase.PREEMPTED):
        preparation.after_restart(state, node, wiped=False)
        node_lifecycle.boot(state, node)


def _interrupt_uploads(state: State, node: Node) -> None:
    """Tasks need not sync their files, so after a power cut an upload could pass off empty ones as their outputs."""
    for order in _sent_orders(node):
        if order.kind is OrderKind.UPLOAD and order.stop is None:
            orders.stop(state, order, StopReason.INTERRUPTED)


def _set_connected(state: State, machine: Machine, *, connected: bool) -> None:
    machine.connected = connected
    state.mark_dirty(machine)
    for node in machine.nodes.values():
        state.mark_dirty(node)
