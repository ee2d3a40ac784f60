"""What a person can do about each reason: a command, or else a key of the job file or an operation of Batch."""

import shlex

from batchyard.core.pools import default_pool
from batchyard.core.state import State
from batchyard.core.state.compute import Node, Pool
from batchyard.core.state.work import Job
from batchyard.model.records import TIMED_OUT, JobState, TaskRecord

_HIGHEST_PRIORITY = 1000
MORE_MEMORY = "Submit it with a lower memory, or give the pool a machine that has enough."
WAIT_FOR_SHARE = "Users take turns as tasks end, whatever their priorities. `batchyard usage` shows who used what."
ADD_MACHINE = "Add a machine with the line that `batchyard join-command` prints; `batchyard machines` lists them."
CHECK_RAY = "`ray status` shows whether the cluster has such a machine, or its autoscaler is starting one."
CHANGE_FORMULA = "Change the pool's autoScaleFormula (Batch's Enable Auto Scale); $PendingTaskSlots is the demand."
# A retry runs the very same task, so for these failures something else must change first.
_BEFORE_RETRY = {
    "CommandProgramNotFound": "Install the program, or correct the command and submit the task again.",
    "CommandLaunchFailed": "Mend the program's file, or correct the command and submit the task again.",
    "DiskFull": "Free some space on the node's disk.",
    "ResourcesExhausted": "Raise the limit on the node's machine, or give the pool fewer slots.",
}


def command(name: str, *arguments: str | int, option: str | None = None) -> str:
    words = [str(argument) for argument in arguments]
    # An id may begin with a hyphen, and would be taken for an option.
    options = [option] if option else []
    words = [*options, "--", *words] if any(word.startswith("-") for word in words) else [*words, *options]
    return f"`{shlex.join(['batchyard', name, *words])}`"


def grow(pool: Pool, more: int) -> str:
    if pool.spec.enable_auto_scale:
        return CHANGE_FORMULA
    if pool.record.is_default and pool.target_nodes:
        return "Its slots are the machine's cores. Ask for fewer, or give the job a pool of its own with --nodes."
    target = max(pool.spec.target_dedicated_nodes, pool.record.dedicated_nodes + more)
    remedy = f"Give the pool more nodes: {command('resize', pool.spec.id, target)}."
    if any(error.code == "AllocationTimedout" for error in pool.record.resize_errors):
        return f"Its last resize found too few machines. {ADD_MACHINE} {remedy}"
    return remedy


def more_room(pool: Pool, job: Job, holder: Job | None) -> str:
    """More nodes would give the default pool no more cores, so there the remedy is to free some."""
    if holder is not None and holder.owner != job.owner:
        return WAIT_FOR_SHARE
    if holder is not None:
        cancel = command("cancel", holder.spec.id)
        return f"Jobs take turns. Job {holder.spec.id} holds cores, which {cancel} would free."
    if not pool.record.is_default:
        return grow(pool, 1)
    return "Only more cores, or a lower --cpus, would let more of its tasks run at once."


def resume(job: Job) -> str:
    return f"{command('retry', job.spec.id)}, any `batchyard run`, or `batchyard serve` lets all work go on."


def create_pool(state: State, job: Job) -> str:
    pool_id = job.record.pool_id
    if default_pool.is_wanted_by(state, job):
        return f"{command('retry', job.spec.id)} makes it again, as does the next `batchyard run`."
    return (
        f"Create it with Batch's Add Pool, or by running a job file with `pool: {{id: {pool_id}}}`. "
        f"{command('pools')} lists those that exist; {command('cancel', job.spec.id)} gives the job up."
    )


def larger_nodes(pool: Pool, slots: int) -> str:
    most = pool.spec.task_slots_per_node
    if pool.record.is_default:
        return f"Its slots are the machine's cores. Submit it again, and `run` gives it a pool of {slots} slots."
    return f"Submit it with requiredSlots of at most {most}, or to a pool with taskSlotsPerNode of at least {slots}."


def more_gpus(state: State, gpus: int) -> str:
    start = "join" if state.settings.is_cluster else "serve"
    return (
        "Submit it with a lower gpus, or give the pool a machine that has enough. "
        f"If GPUs were overlooked, start `batchyard {start}` with `--gpus {gpus}`."
    )


def free_shared(key: str, job: Job, holder: Job | None) -> str:
    """`key` is the task's field for what it lacks."""
    what = "GPUs" if key == "gpus" else key
    if holder is None:
        return f"Only more {what}, or a lower {key} for each task, would let more run at once."
    if holder.owner != job.owner:
        return WAIT_FOR_SHARE
    return f"Job {holder.spec.id} holds {what}, which {command('cancel', holder.spec.id)} would free."


def overtake(job: Job, rival: Job) -> str:
    cancel = command("cancel", rival.spec.id)
    if rival.spec.priority < _HIGHEST_PRIORITY:
        change = f"set the priority of job {job.spec.id} to {rival.spec.priority + 1}"
    else:
        change = f"give job {rival.spec.id} a lower priority than job {job.spec.id}"
    return f"To go first, {change} (Batch's Update Job), or end the other job with {cancel}."


def pass_reservation(job: Job, holder: Job, task: TaskRecord, *, has_gap: bool) -> str:
    fill_in = "A task whose constraints.maxWallClockTime ends before that may use the room. " if has_gap else ""
    if holder is job:
        kind = "gang" if task.gang else "task"
        return f"{fill_in}To free the room, end the {kind} with {command('cancel', job.spec.id, task.id)}."
    return fill_in + (overtake(job, holder) if holder.owner == job.owner else WAIT_FOR_SHARE)


def enable(job: Job) -> str:
    if job.record.numbers:
        return f"Let it start with `scontrol release {job.spec.id}`."
    return f"Enable it with Batch's Enable Job: `az batch job enable --job-id={shlex.quote(job.spec.id)}`."


def reopen(job: Job) -> str:
    if _can_retry(job):
        return f"{command('retry', job.spec.id)} runs all of the job that has not succeeded."
    return "Submit the task in a new job."


def mend_failure(state: State, job: Job, task: TaskRecord) -> str:
    assert task.failure is not None
    first = _BEFORE_RETRY.get(task.failure.code)
    if first is None:
        first = f"Read its output with {command('logs', job.spec.id, task.id)}." if _has_log(state, job, task) else ""
    if task.failure.message.startswith(TIMED_OUT):
        limit = "--time" if job.record.numbers else "--timeout or maxWallClockTime"
        first += f" A retry has the same limit; for more time, submit it again with a longer {limit}."
    if not _can_retry(job):
        return f"{first} This job cannot be opened again, so submit the task in a new one.".lstrip()
    has_others = job.record.task_counts.failed > 1
    every = f", and {command('retry', job.spec.id)} all that has not succeeded" if has_others else ""
    return f"{first} {command('retry', job.spec.id, task.id)} runs it again{every}.".lstrip()


def _has_log(state: State, job: Job, task: TaskRecord) -> bool:
    if task.tries:
        return job.spec.run is not None or not task.cleaned
    # A task that ended before tries were recorded has its output only on its node.
    return task.start_time is not None and task.node_id in state.nodes and not task.cleaned


def _can_retry(job: Job) -> bool:
    return job.record.state is not JobState.DELETING and not (job.has_ended and job.record.schedule is not None)


def for_node(code: str, job: Job, node: Node) -> str:
    """For a node that will not take the job's tasks until someone acts."""
    pool = node.pool
    match code:
        case "PreparationFailed":
            return (
                f"Read its output with {command('logs', job.spec.id, option='--preparation')}. "
                "Correct jobPreparationTask and submit the job again; "
                f"or, if the node was at fault, Batch's Reimage Node on {node.id} tries again."
            )
        case "StartTaskFailed":
            return (
                f"Read its output with {command('logs', option=f'--start-task={pool.spec.id}')}. Correct the pool's "
                f"startTask (Batch's Update Pool); Batch's Reboot Node on {node.id} then runs it again."
            )
        case "SchedulingDisabled":
            return f"Put the node back to work with {command('drain', pool.spec.id, node.id, option='--undo')}."
        case "NotSubmittersMachine":
            return (
                "The job runs in place, so it needs a machine that sees its folder and runs tasks as its submitter. "
                "Mend that, or submit the job anew with `--files .`"
            )
        case "FolderReplaced":
            return (
                f"To go on in the new folder, use {command('cancel', job.spec.id)} and then "
                f"{command('retry', job.spec.id)} where you submitted it. Or put the old folder back."
            )
        case "Deallocated":
            return f"Wake {node.id} with Batch's Start Node."
        case "NoDedicatedNode":
            return f"{grow(pool, 1)} Or submit the job with jobManagerTask.allowLowPriorityNode set to true."
    return f"Mend the cause, and then use Batch's Reboot Node on {node.id}. {grow(pool, 1)}"
