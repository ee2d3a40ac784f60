"""Rebuilds the core's memory from the store."""

from msgspec.structs import replace

from batchyard.core.jobs import job_lifecycle, schedules
from batchyard.core.orders import orders
from batchyard.core.pools import node_lifecycle
from batchyard.core.state import State, fair_share
from batchyard.core.state.compute import Machine, Pool
from batchyard.core.state.unit_of_work import UnitOfWork
from batchyard.core.state.work import JobNode
from batchyard.core.tasks import admission, preparation, task_lifecycle
from batchyard.model.records import ADMIN, OrderKind, OrderRecord, StopReason
from batchyard.model.settings import Settings
from batchyard.model.specs.certificates import certificate_name
from batchyard.model.store import Store
from batchyard.model.times import UNLIMITED


def restore(store: Store, environment: dict[str, str], settings: Settings) -> State:
    snapshot = store.snapshot()
    state = State(UnitOfWork(store, snapshot.counters), environment, settings, now=snapshot.counters.clock)
    users = {**state.users, **{user.id: user for user in snapshot.users}}
    state.users = users | {ADMIN: replace(users[ADMIN], key=settings.key)}
    state.machines = {record.name: Machine(record) for record in snapshot.machines}
    pools = {record.key: Pool(record) for record in snapshot.pools}
    for pool in pools.values():
        state.pools[pool.name] = pool
        state.mark_dirty(pool)
        state.mark_dirty(pool.scaler)
    for node in snapshot.nodes:
        state.mark_dirty(node_lifecycle.index(state, pools[node.pool], node))
    for machine in state.machines.values():
        # The data directory has changed its engine, which it can do only with no nodes.
        if not machine.nodes and bool(machine.record.host) != settings.is_cluster:
            machine.record.is_leaving = True
        if machine.record.is_leaving or machine.record.lost:
            state.mark_dirty(machine)
    state.applications = {record.id.lower(): record for record in snapshot.applications}
    state.certificates = {
        certificate_name(each.thumbprint_algorithm, each.thumbprint): each for each in snapshot.certificates
    }
    for schedule in snapshot.schedules:
        state.mark_dirty(schedules.index(state, schedule))
    for job in snapshot.jobs:
        state.mark_dirty(job_lifecycle.index(state, job))
    for job_node in snapshot.job_nodes:
        preparation.index(state, JobNode(job_node, state.jobs_by_key[job_node.job]))
    for order in snapshot.orders:
        _restore_order(state, order)
    fair_share.recall(state, snapshot.usage)
    for unfinished in state.jobs.values():
        if unfinished.record.end_time is None:
            admission.load_tasks(state, unfinished)
    state.next_expiry = store.next_expiry() or UNLIMITED
    return state


def _restore_order(state: State, order: OrderRecord) -> None:
    if order.kind is OrderKind.ERASE and order.sent is None:
        state.nodes[order.node_id].deferred.append(order)
        return
    orders.index(state, order)
    state.timers.set(order.key, order.deadline or UNLIMITED)
    if order.kind is OrderKind.ALLOCATION:
        state.gangs[order.task].cleanup_ordered |= order.stop is StopReason.ABANDONED
        state.mark_dirty(state.gangs[order.task])
    job = state.jobs_by_key.get(order.job)
    if job is None or order.stop is StopReason.ABANDONED:
        return
    if order.kind in orders.SLOT_KINDS and order.rank == 0:
        task_lifecycle.place(job, order)
        if order.sent is None and order.kind is OrderKind.TASK:
            job.job_nodes[order.node_id].waiting[order.key] = order
            state.mark_dirty(job.job_nodes[order.node_id])
    elif order.kind in (OrderKind.PREPARATION, OrderKind.RELEASE):
        job.job_nodes[order.node_id].order = order
