"""The figures that an autoscale formula can ask for."""

from statistics import fmean

from batchyard.core.state import State, queues
from batchyard.core.state.compute import Pool
from batchyard.core.state.work import Job
from batchyard.model.records import JobState, NodeState, OrderKind
from batchyard.model.scaling import Metric
from batchyard.model.times import SECOND
from batchyard.model.usage import HostMetrics


def of_work(state: State, pool: Pool) -> dict[Metric, float]:
    jobs = [job for job in state.jobs.values() if state.pool_of(job) is pool]
    active = [job for job in jobs if job.record.state is JobState.ACTIVE and not job.is_held]
    ready = sum(map(_tasks_ready, active))
    running = sum(job.record.task_counts.running + _subtasks_running(job) for job in jobs)
    changed = state.unit_of_work.changed_jobs
    completed = state.unit_of_work.unflushed.completed_counts(pool.name, changed)
    counts = [
        job.record.task_counts for job in jobs if job.record.state is not JobState.COMPLETED or job.key in changed
    ]
    counts += (each for owner, each in completed.items() if state.is_open_to(pool, owner))
    return {
        Metric.ACTIVE_TASKS: ready,
        Metric.RUNNING_TASKS: running,
        Metric.PENDING_TASKS: ready + running,
        Metric.PENDING_TASK_SLOTS: sum(_slots_awaited(pool, job) for job in active) + _slots_held(state, pool),
        Metric.SUCCEEDED_TASKS: sum(each.succeeded for each in counts),
        Metric.FAILED_TASKS: sum(each.failed for each in counts),
        Metric.DEDICATED_NODES: pool.record.dedicated_nodes,
        Metric.LOW_PRIORITY_NODES: pool.record.low_priority_nodes,
        Metric.SLOTS_PER_NODE: pool.spec.task_slots_per_node,
        Metric.PREEMPTED_NODES: sum(node.record.state is NodeState.PREEMPTED for node in pool.nodes.values()),
        Metric.SAMPLE_NODES: sum(node.machine.connected for node in pool.nodes.values()),
        Metric.USABLE_NODES: sum(node.is_schedulable for node in pool.nodes.values()),
    }


def of_machines(before: dict[str, HostMetrics], after: dict[str, HostMetrics]) -> dict[Metric, float]:
    """Averages over the machines that have two readings. A pool with none has no such samples."""
    spans = [
        _between(before[name], reading)
        for name, reading in after.items()
        if name in before and reading.time > before[name].time
    ]
    return {metric: fmean(span[metric] for span in spans) for metric in spans[0]} if spans else {}


def _tasks_ready(job: Job) -> int:
    """Each instance counts as a task, or the usual formulas would never bring a multi-instance task its nodes."""
    lines = job.ready.items()
    return len(job.prefetch) + sum(
        len(line) * (size.needs[0].count if size.one_per_node else 1) for size, line in lines
    )


def _subtasks_running(job: Job) -> int:
    gangs = (job.tasks[key].gang for key in job.placed)
    return sum(len(gang.members) - 1 for gang in gangs if gang is not None and gang.one_per_node)


def _slots_awaited(pool: Pool, job: Job) -> int:
    """An instance counts as a whole node, as no two can share one."""
    per_node = pool.spec.task_slots_per_node
    slots = len(job.prefetch)
    for size, line in job.ready.items():
        slots += len(line) * (size.needs[0].count * per_node if size.one_per_node else size.resources.slots)
    if manager := job.waiting_manager:
        slots += queues.resources_on(pool, job, manager).slots - manager.slots
    return slots


def _slots_held(state: State, pool: Pool) -> int:
    slots = 0
    for node in pool.nodes.values():
        allocations = (order for order in node.orders.values() if order.kind is OrderKind.ALLOCATION)
        tasks = (
            job.tasks.get(allocation.task)
            for allocation in allocations
            if (job := state.jobs_by_key.get(allocation.job))
        )
        has_instance = any(task and task.gang and task.gang.one_per_node for task in tasks)
        slots += node.slots if has_instance else node.record.used_slots
    return slots


def _between(before: HostMetrics, after: HostMetrics) -> dict[Metric, float]:
    cpu_seconds = after.total_cpu_seconds - before.total_cpu_seconds
    # Rounding can make a fully busy machine seem busier still.
    busy_seconds = min(after.busy_cpu_seconds - before.busy_cpu_seconds, cpu_seconds)
    changes = {
        Metric.CPU: busy_seconds / cpu_seconds if cpu_seconds > 0 else 0,
        Metric.WALL_CLOCK_SECONDS: (after.time - before.time) / SECOND,
        Metric.DISK_READ_BYTES: after.disk_read_bytes - before.disk_read_bytes,
        Metric.DISK_WRITE_BYTES: after.disk_write_bytes - before.disk_write_bytes,
        Metric.DISK_READ_OPERATIONS: after.disk_read_operations - before.disk_read_operations,
        Metric.DISK_WRITE_OPERATIONS: after.disk_write_operations - before.disk_write_operations,
        Metric.NETWORK_IN_BYTES: after.network_in_bytes - before.network_in_bytes,
        Metric.NETWORK_OUT_BYTES: after.network_out_bytes - before.network_out_bytes,
    }
    # A machine's counters start again when it boots.
    sizes: dict[Metric, float] = {Metric.MEMORY_BYTES: after.memory_bytes, Metric.DISK_BYTES: after.disk_bytes}
    return {metric: max(change, 0) for metric, change in changes.items()} | sizes
