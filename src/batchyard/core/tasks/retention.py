"""Removes what tasks and jobs leave behind. Finished tasks are not in memory, so the store knows which is next.

A directory on a node goes by an order. Private directories, logs and outputs outlive nodes, so the core only records
that they are to be discarded, and the service sees to it.
"""

from collections.abc import Iterable

from batchyard.core.account import applications
from batchyard.core.orders import orders
from batchyard.core.state import State
from batchyard.core.state.compute import Machine
from batchyard.core.state.work import Job
from batchyard.model import layout
from batchyard.model.records import DiscardRecord, FileTally, OrderKind, TaskRecord
from batchyard.model.specs.files import SHIPPED_FOLDERS
from batchyard.model.times import UNLIMITED, Instant, after

# Bounds the work of one step; the rest follows at once, between other events.
_BATCH = 200


def retain(state: State, task: TaskRecord, retention_time: str) -> None:
    task.expires = after(state.now, retention_time)
    state.next_expiry = min(state.next_expiry, task.expires)


def retained_until(state: State, machine: Machine) -> Instant:
    """A time until which a plain job's task has its files there, which no save moves. Ask again when it has come."""
    # A search may pass all retained tasks, so the one that it found answers for as long as it can.
    job_key, task_id = machine.retaining_task
    task = state.find_task(job, task_id) if (job := state.find_job_by_key(job_key)) else None
    if task and not task.cleaned and task.expires and not machine.nodes.keys().isdisjoint(_node_ids(task)):
        return task.expires
    for node_id in machine.nodes:
        if (task := state.unit_of_work.flush().last_to_expire(node_id)) and task.expires:
            machine.retaining_task = task.job, task.id
            return task.expires
    return 0


def _node_ids(task: TaskRecord) -> list[str]:
    return [member.node_id for member in task.gang.members] if task.gang else [task.node_id or ""]


def erase_directory(state: State, job: Job, task: TaskRecord) -> None:
    task.expires = None
    for node_id in dict.fromkeys(_node_ids(task)):
        if node_id in state.nodes and not task.cleaned:
            orders.issue(state, OrderKind.ERASE, state.nodes[node_id], layout.task_directory(job.spec.id, task.id))


def discard_task(state: State, task: TaskRecord, *, logs: bool) -> None:
    """Give up its private directories. A later try starts from its outputs."""
    if task.private.machines or (logs and task.tries):
        task.change_private(generation=task.private.generation + 1)
        discard = DiscardRecord(
            key=state.unit_of_work.new_key(),
            job=task.job,
            task=task.key,
            tries=task.tries if logs else 0,
            generation=task.private.generation,
            has_directories=bool(task.private.machines),
            outputs_folder=state.job_of(task).record.outputs_folder if task.private.machines else "",
        )
        state.unit_of_work.save(discard)
    task.change_private(machines=(), last=(), moved=0, unsaved=(), missed=(), kept_from=task.private.generation)
    if task.private.tally is not None:
        task.change_private(tally=FileTally(outputs=task.private.tally.outputs, matched=task.private.tally.matched))


def discard_preparation(state: State, job: Job) -> None:
    """The logs of preparation and release are numbered by their orders' keys."""
    key = state.unit_of_work.new_key()
    state.unit_of_work.save(DiscardRecord(key=key, job=job.key, task=0, tries=key))


def discard_job(state: State, job: Job) -> None:
    """Call once the job is out of the state."""
    key = state.unit_of_work.new_key()
    discard = DiscardRecord(
        key=key, job=job.key, has_directories=job.spec.has_private_directories, outputs_folder=job.record.outputs_folder
    )
    state.unit_of_work.save(discard)
    applications.release_folder(state, job.spec.working_files, job.record.owner)
    # A node that many jobs share may never be idle, which is when other packages go.
    for node in state.nodes.values() if job.spec.working_files else ():
        for copy in applications.take_stale_copies(state, node, SHIPPED_FOLDERS):
            orders.issue(state, OrderKind.ERASE, node, copy.directory)


def finish_discards(state: State, keys: Iterable[int]) -> None:
    state.unit_of_work.delete_discards(keys)


def expire(state: State) -> None:
    """Each search starts where the last ended, so the rows of a deleted job are passed once and never stay due."""
    expired = state.unit_of_work.flush().expired_tasks(state.now, _BATCH, since=state.next_expiry)
    for task in expired:
        job = state.job_of(task)
        erase_directory(state, job, task)
        discard_task(state, task, logs=job.spec.run is None)
        task.cleaned = True
        state.unit_of_work.save(task)
    since = state.next_expiry if len(expired) == _BATCH else state.now + 1
    state.next_expiry = state.unit_of_work.flush().next_expiry(since) or UNLIMITED
