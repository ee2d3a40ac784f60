"""Sends short tasks to a busy node ahead of time, so that a freed slot need not wait for a commit.

That is done only while the core would choose the same itself: the pool is full, one job is sure to get the next
slot, its owner has no cap, and no other pool waits for the machine's cores. As soon as that stops being true, the tasks
are recalled. Until it starts, such a task is `active`.
"""

from heapq import merge
from itertools import islice

from batchyard.core.orders import orders
from batchyard.core.state import State, fair_share, queues
from batchyard.core.state.compute import Node, Pool, SuccessRate
from batchyard.core.state.work import Job
from batchyard.core.tasks import preparation, task_lifecycle
from batchyard.model import layout
from batchyard.model.protocol.messages import Finished, Recall
from batchyard.model.records import OrderKind, OrderRecord, StopReason
from batchyard.model.resources import ONE_SLOT
from batchyard.model.specs.jobs import OnTaskFailure
from batchyard.model.times import SECOND

# A node holds as many tasks as it would get through in this time, which covers a batch of reports and a slow commit.
HORIZON = SECOND // 4
# A job earns its prefetch: one task for each success in a row beyond these.
PROVING_RUNS = 8
_MOST_PER_SLOT = 160
# Of a node. Parcels are stored without a slot, so nothing else would keep tasks from outrunning the server's disk.
_MOST_UPLOADS = 256


def note_rate(state: State, order: OrderRecord, report: Finished) -> None:
    """Call while the order is open, and its task therefore unfinished."""
    node = state.nodes[order.node_id]
    took = report.end_time - report.start_time
    if node.rate.job != order.job:
        node.rate = SuccessRate(order.job, 0, took)
    rate = node.rate
    rate.streak = rate.streak + 1 if _could_hand_on(state, order, report) else rate.streak // 2
    # A task that was held up for a moment should not empty the prefetch queue, but one that is really long must.
    rate.duration = took if took > HORIZON else (3 * min(rate.duration, HORIZON) + took) // 4
    if rate.streak > PROVING_RUNS:
        node.pool.to_prefetch[node.id] = node


def reconcile_pool(state: State, pool: Pool) -> None:
    """Follows placement."""
    if not pool.prefetching and not pool.to_prefetch:
        return
    job = _job_to_prefetch(state, pool)
    if job is None or job.key != pool.prefetch_job:
        for node in list(pool.prefetching.values()):
            _recall(state, node)
    if job is not None:
        pool.prefetch_job = job.key
        for node in pool.to_prefetch.values():
            if _takes_prefetch(state, job, node):
                _top_up(state, job, node)
    pool.to_prefetch.clear()


def reconcile_node(state: State, node: Node) -> None:
    # A node that has just come up may be the first that its pool has on the machine.
    for each in node.machine.nodes.values() if _pools_compete(state) else (node,):
        if each.id in each.pool.prefetching and not _may_hand_on(state, each):
            _recall(state, each)


def is_on_its_way_back(state: State, job: Job) -> bool:
    """Whether a job will have a task to place after one round trip, so that no job behind it may take the room."""
    return any(state.nodes[order.node_id].machine.connected for order in job.prefetch.values())


def may_store_without_slot(job: Job, node: Node) -> bool:
    """Whether a task with a parcel gives its slot up. If it kept it, that would come free and recall what waits."""
    if node.rate.job != job.key or node.rate.streak <= PROVING_RUNS or _lags(node):
        return False
    return job.spec.on_task_failure is not OnTaskFailure.PERFORM_EXIT_OPTIONS


def start(state: State, order: OrderRecord, predecessor: Finished) -> None:
    assert order.sent is not None
    # The report may be late, and the agent's clock may be wrong.
    order.sent = min(state.now, max(order.sent, predecessor.end_time))
    orders.promote(state, order)
    if order.stop is not StopReason.ABANDONED:
        job = state.jobs_by_key[order.job]
        task = job.tasks[order.task]
        task_lifecycle.note_node(state, task, state.nodes[order.node_id])
        task_lifecycle.begin_try(state, job, task, [state.nodes[order.node_id]])
        orders.limit(state, order, state.unit_of_work.task_spec(task.key).constraints.max_wall_clock_time)


def take_back(state: State, order: OrderRecord) -> None:
    node = state.nodes[order.node_id]
    if order.stop is None and node.id in node.pool.prefetching:
        # It waited too long, so the node is slower than its tasks are. As many again would only come back again.
        node.rate.streak = min(node.rate.streak, PROVING_RUNS + len(node.prefetch))
    orders.close(state, order)
    if order.stop is StopReason.ABANDONED:
        return
    job = state.jobs_by_key[order.job]
    task = job.tasks[order.task]
    task_lifecycle.unplace(job, order)
    if order.stop is StopReason.CANCELLED:
        task_lifecycle.terminate_unstarted(state, job, task)
    else:
        queues.add_ready(job, task)


def _could_hand_on(state: State, order: OrderRecord, report: Finished) -> bool:
    """A task whose files need a further order keeps its slot for them, so prefetch behind it is in vain."""
    if report.exit_code != 0 or order.stop is not None or state.unit_of_work.task_spec(order.task).output_files:
        return False
    job = state.jobs_by_key[order.job]
    is_collected = report.left_nothing or report.parcel is not None
    return not job.spec.has_private_directories or (is_collected and job.may_skip_collecting(job.tasks[order.task]))


def _job_to_prefetch(state: State, pool: Pool) -> Job | None:
    job = None if pool.vacancies or pool.name in state.reservations else queues.sure_next_job(state, pool)
    # Where any task's end may end the job, the core must hear of it before the next one starts.
    if job is None or job.spec.on_task_failure is OnTaskFailure.PERFORM_EXIT_OPTIONS:
        return None
    if fair_share.caps_of(state, job.owner):
        return None
    is_uniform = all(size.resources == ONE_SLOT and not size.needs for size in job.ready)
    return job if is_uniform and job.waiting_manager is None and job.spec.max_parallel_tasks < 0 else None


def _takes_prefetch(state: State, job: Job, node: Node) -> bool:
    is_being_recalled = bool(node.prefetch) and node.id not in node.pool.prefetching
    if node.rate.job != job.key or is_being_recalled or not _may_hand_on(state, node):
        return False
    return preparation.is_done(job, node) and not _lags(node)


def _may_hand_on(state: State, node: Node) -> bool:
    if not node.is_schedulable or node.free_slots:
        return False
    others = node.machine.nodes.values() if _pools_compete(state) else ()
    return not any(other.pool is not node.pool and other.pool.name in state.queues for other in others)


def _pools_compete(state: State) -> bool:
    return len(state.queues) > 1 and state.settings.is_cluster


def _top_up(state: State, job: Job, node: Node) -> None:
    per_slot = min(HORIZON // max(node.rate.duration, 1), _MOST_PER_SLOT)
    wanted = min(
        node.record.used_slots * per_slot,
        node.rate.streak - PROVING_RUNS,
        (sum(map(len, job.ready.values())) + len(job.prefetch)) // len(node.pool.nodes),
    )
    for key in list(islice(merge(*job.ready.values()), max(wanted - len(node.prefetch), 0))):
        task = job.tasks[key]
        if task.private.tally is not None:
            # Its directory may have to come from another machine first.
            break
        queues.remove_ready(job, task)
        directory = layout.task_directory(job.spec.id, task.id)
        order = orders.create(state, OrderKind.TASK, node, directory, job, task=key, resources=ONE_SLOT, prefetch=True)
        task_lifecycle.place(job, order)
        orders.send(state, order)
        node.pool.prefetching[node.id] = node


def _lags(node: Node) -> bool:
    """Each running task beyond the slots in use is an upload without any."""
    return node.record.running_tasks - node.record.used_slots >= _MOST_UPLOADS


def _recall(state: State, node: Node) -> None:
    del node.pool.prefetching[node.id]
    if node.machine.connected:
        state.unit_of_work.send(node.machine.record.name, Recall(node_id=node.id))
