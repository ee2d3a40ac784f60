"""Knows which machines have a task's private directories, and has them saved to storage when another needs them.

Nothing is copied while a task stays on one machine. A try that follows one on other machines waits in its slots until
each of those has saved its directories, and its agents then restore them. A machine that is lost is not waited for. The
task then goes on in a new generation, so what lies there is neither used nor overwritten if the machine returns.

A save belongs to a machine and needs no node. It is not stored: the tasks' records say what is unsaved, and after a
restart whoever still needs it asks again.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from batchyard.core.orders.commands import private_directory
from batchyard.core.state import State
from batchyard.core.state.compute import Machine, Node, PendingSave, Saves
from batchyard.core.state.work import Job
from batchyard.model.protocol.messages import Result, Save, Stop
from batchyard.model.records import Copy, Failure, FileTally, JobState, OrderKind, TaskRecord, TaskState
from batchyard.model.times import SECOND

NOT_MOVED = "DirectoryNotMoved"

# When a machine is to be emptied.
_AT_ONCE = 8
_RETRY_TIME = 300 * SECOND


def gather(state: State, job: Job, task: TaskRecord, nodes: Iterable[Node]) -> bool | Failure:
    """Whether a try can begin on these nodes. If not yet, its job node or gang is marked when that may have changed."""
    if not task.private.unsaved or _stays(task, _machines_of(nodes)):
        return True
    is_ready = True
    for machine, copy in _reachable(state, task):
        if failure := machine.saves.refusals.pop(job.placed[task.key].key, None):
            message = f"The task's directory cannot be moved from {host_of(machine)}, where it stays. {failure.message}"
            return replace(failure, code=NOT_MOVED, message=message)
        machine.saves.waiting[task.key], is_ready = job.key, False
        _save(state, machine, job, task, copy)
    return is_ready


def awaited(state: State, task: TaskRecord) -> list[Machine]:
    """The machines for which a task that holds its slots waits."""
    return [machine for machine, _ in _reachable(state, task) if task.key in machine.saves.waiting]


def host_of(machine: Machine) -> str:
    return machine.record.hostname or machine.record.name


def begin_try(state: State, task: TaskRecord, nodes: Iterable[Node]) -> None:
    """Call once the try is counted."""
    before, machines = task.private, _machines_of(nodes)
    generation, moved, missed, tally = before.generation, before.moved, before.missed, before.tally
    unsaved = [copy for copy in before.unsaved if copy.generation != generation]
    if _stays(task, machines):
        _stop_saves(state, task, state.machines[machines[0]])
        tally = tally and replace(tally, is_behind=False)
    elif task.tries - 1 > before.fresh_after and (tally is not None or task.gang):
        moved = task.tries
        if lost := [copy for copy in before.unsaved if copy.generation == generation]:
            generation, missed, unsaved = generation + 1, (*missed, *lost), [*unsaved, *lost]
    unsaved += (Copy(machine=name, generation=generation, number=task.tries, moved=moved) for name in machines)
    task.change_private(
        generation=generation,
        machines=tuple(dict.fromkeys((*before.machines, *machines))),
        tally=tally,
        last=machines,
        moved=moved,
        unsaved=tuple(unsaved),
        missed=missed,
    )


def begin_afresh(task: TaskRecord) -> None:
    """The next try gets new, empty directories. The old ones stay."""
    # Its old outputs must still give way to the new.
    tally = task.private.tally and FileTally()
    generation = task.private.generation + 1
    task.change_private(
        generation=generation, tally=tally, last=(), moved=0, missed=(), was_saved=False, fresh_after=task.tries
    )


def note_stored(task: TaskRecord, node: Node) -> None:
    """The last try left nothing on this node's machine that storage lacks."""
    own = node.record.machine, task.private.generation
    task.change_private(unsaved=tuple(copy for copy in task.private.unsaved if (copy.machine, copy.generation) != own))


def save_from(state: State, job: Job, task: TaskRecord, node: Node) -> None:
    """For a machine that may well go before anyone asks for the task's files. Its try there must have ended."""
    for machine, copy in _reachable(state, task):
        if machine is node.machine:
            _save(state, machine, job, task, copy)


def evacuate(state: State, machine: Machine) -> bool:
    """Whether no file exists only on this idle machine. If not, some are saved, and it is marked when to ask again."""
    saves = machine.saves
    tasks = state.unit_of_work.flush().tasks_unsaved_on(machine.record.name, _AT_ONCE)
    for task in tasks if saves.failure is None else ():
        job = state.job_of(task)
        task = job.tasks.get(task.key, task)
        for copy in task.private.unsaved:
            is_in_use = task.state is TaskState.RUNNING and copy.number == task.tries
            if copy.machine == machine.record.name and not is_in_use and len(saves.running) < _AT_ONCE:
                _save(state, machine, job, task, copy)
    if tasks and not saves.running and saves.failure is None:
        # They are in use, or about to be deleted.
        state.timers.set(saves, state.now + _RETRY_TIME)
    return not tasks and not saves.running


def finish_save(state: State, machine: Machine, report: Result) -> None:
    saves = machine.saves
    save = saves.running.pop(report.order)
    job = state.find_job_by_key(save.job)
    task = state.find_task(job, save.task_id) if job else None
    if job is not None and task is not None and save.copy in task.private.unsaved and task.key == save.task:
        if report.failure is not None:
            saves.failure = report.failure
            state.timers.set(saves, state.now + _RETRY_TIME)
            if task.key in saves.waiting and task.key in job.placed and save.copy.generation == task.private.generation:
                saves.refusals[job.placed[task.key].key] = report.failure
        elif not report.stopped:
            task.change_private(unsaved=tuple(copy for copy in task.private.unsaved if copy != save.copy))
            state.unit_of_work.save(task)
    _wake(state, saves, [save.task])


def catch_up(state: State, machine: Machine, unfinished: set[int]) -> None:
    """The machine has said Hello, or is lost. The saves that it does not have are asked for again, or done without."""
    saves = machine.saves
    saves.running = {key: save for key, save in saves.running.items() if key in unfinished}
    _wake(state, saves, list(saves.waiting))


def reconcile(state: State, saves: Saves) -> None:
    """It is time to try again."""
    saves.failure = None
    saves.refusals.clear()
    _wake(state, saves, list(saves.waiting))


def _machines_of(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node.record.machine for node in nodes))


def _stays(task: TaskRecord, machines: tuple[str, ...]) -> bool:
    return len(machines) == 1 and machines == task.private.last


def _reachable(state: State, task: TaskRecord) -> list[tuple[Machine, Copy]]:
    """What the last try left on machines that are up, or have been out of reach for less than their lease."""
    copies = (copy for copy in task.private.unsaved if copy.generation == task.private.generation)
    return [(each, copy) for copy in copies if (each := state.machines.get(copy.machine)) and not each.record.lost]


def _save(state: State, machine: Machine, job: Job, task: TaskRecord, copy: Copy) -> None:
    save = PendingSave(job.key, task.key, task.id, copy)
    if not machine.connected or job.record.state is JobState.DELETING or save in machine.saves.running.values():
        return
    key = state.unit_of_work.new_key()
    machine.saves.running[key] = save
    task.change_private(was_saved=task.private.was_saved or copy.number > task.private.fresh_after)
    state.unit_of_work.save(task)
    private = replace(private_directory(job, task), generation=copy.generation, moved=copy.moved, is_stored=False)
    state.unit_of_work.send(machine.record.name, Save(order=key, private=private, try_number=copy.number))


def _stop_saves(state: State, task: TaskRecord, machine: Machine) -> None:
    """The task has come back, and would wait for a copy that its next try makes useless."""
    for key, save in machine.saves.running.items():
        if save.task == task.key and machine.connected:
            state.unit_of_work.send(machine.record.name, Stop(order=key))


def _wake(state: State, saves: Saves, tasks: Iterable[int]) -> None:
    if state.machines.get(saves.machine.record.name) is saves.machine:
        state.mark_dirty(saves.machine)
    for key in tasks:
        job = state.jobs_by_key.get(saves.waiting.pop(key, 0))
        if job is not None and (order := job.placed.get(key)):
            state.mark_dirty(state.gangs[key] if order.kind is OrderKind.ALLOCATION else job.job_nodes[order.node_id])
