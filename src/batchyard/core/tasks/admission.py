"""Turns the spec of a task into its record."""

from collections.abc import Iterator

from msgspec.structs import asdict, replace

from batchyard.core.state import State
from batchyard.core.state.work import Job
from batchyard.core.tasks import capacity, dependencies, node_gpus, task_lifecycle
from batchyard.model import confinement
from batchyard.model.errors import BatchError
from batchyard.model.records import GangRecord, Need, TaskRecord, TaskState
from batchyard.model.specs.fields import TaskConstraints
from batchyard.model.specs.jobs import ManagerTask
from batchyard.model.specs.processes import AccessScope, TokenSettings, WorkSpec
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.times import UNLIMITED, parse_duration


def admit(state: State, job: Job, spec: TaskSpec, *, is_manager: bool = False) -> TaskRecord:
    gang, resources = _gang_of(spec), spec.resources
    task = TaskRecord(
        key=state.unit_of_work.new_key(),
        job=job.key,
        id=spec.id,
        created=state.now,
        modified=state.now,
        state=TaskState.ACTIVE,
        state_time=state.now,
        gang=gang,
        slots=sum(need.count * need.slots for need in gang.needs) if gang else resources.slots,
        memory=0 if gang else resources.memory,
        gpus=0 if gang else resources.gpu_count,
    )
    if not is_manager and (pool := state.pool_of(job)) and pool.record.node_gpus:
        node_gpus.ask_for(state, job, pool, task, spec)
    store_spec(state, job, task, spec, spec.constraints)
    task_lifecycle.add(state, job, task, spec.depends_on)
    return task


def require_allowed(state: State, job: Job, spec: TaskSpec) -> None:
    """Raise BatchError if it asks for more than the job's owner is trusted with, whoever adds it."""
    if not state.users[job.owner].is_confined:
        return
    confinement.require_allowed(spec)
    pool, in_place = state.pools.get(job.pool_name), bool(job.spec.run and job.spec.run.cwd)
    if pool and spec.user_identity.username and pool.spec.is_admin(spec.user_identity.username):
        raise BatchError("Forbidden", confinement.NO_ELEVATION)
    if spec.container_settings and (
        problem := confinement.container_problem(spec.container_settings, in_place=in_place)
    ):
        raise BatchError("Forbidden", problem)


def require_fit(state: State, job: Job, spec: TaskSpec) -> None:
    """Raise BatchError if it asks for more cores, memory or GPUs than there could ever be for it."""
    if gang := _gang_of(spec):
        capacity.require_fit(state, job, gang)
    elif spec.memory or spec.gpus or spec.required_slots > 1:
        capacity.require_fit(state, job, GangRecord(needs=(Need.of(1, spec.resources),)))


def _gang_of(spec: TaskSpec) -> GangRecord | None:
    if not (parts := spec.parts()):
        return None
    return GangRecord(
        needs=tuple(Need.of(part.role.num_tasks, part.resources) for part in parts if part.role_index == 0),
        one_per_node=spec.multi_instance_settings is not None,
        oversubscribes=spec.gang is not None and spec.gang.oversubscribe,
        nodes=(spec.gang and spec.gang.nodes) or 0,
    )


def admit_manager(state: State, job: Job, manager: ManagerTask) -> None:
    shared = {name: value for name, value in asdict(manager).items() if name in WorkSpec.__struct_fields__}
    # Newer clients have no field in which to ask for the token.
    shared["authentication_token_settings"] = TokenSettings(access=(AccessScope.JOB,))
    job.record.manager = admit(state, job, TaskSpec(**shared), is_manager=True).key


def store_spec(state: State, job: Job, task: TaskRecord, spec: TaskSpec, constraints: TaskConstraints) -> None:
    if constraints.max_task_retry_count is None:
        constraints = replace(constraints, max_task_retry_count=job.spec.constraints.max_task_retry_count)
    state.unit_of_work.save_task_spec(task.key, replace(spec, constraints=constraints))
    tries = 1 + (constraints.max_task_retry_count or 0)
    longest = tries * parse_duration(constraints.max_wall_clock_time)
    task.longest = longest if 0 < longest < UNLIMITED else None


def load_tasks(state: State, job: Job) -> None:
    # As they come, so that a start never holds the records of all.
    job.tasks.pack(_load_each(state, job))


def _load_each(state: State, job: Job) -> Iterator[TaskRecord]:
    for task in state.unit_of_work.flush().unfinished_tasks(job.key):
        job.tasks[task.key] = task
        if task.state is TaskState.ACTIVE and task.key not in job.placed:
            waits_for = state.unit_of_work.task_spec(task.key).depends_on if task.blocked else None
            dependencies.enqueue(state, job, task, waits_for)
            yield task
