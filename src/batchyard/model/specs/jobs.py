"""What clients write about jobs."""

from enum import StrEnum
from typing import Annotated

from msgspec.structs import replace

from batchyard.model.errors import PropertyError
from batchyard.model.specs.fields import (
    READ_ONLY,
    DisplayName,
    Duration,
    EnvironmentSetting,
    Id,
    MetadataItem,
    Recorded,
    RetryLimit,
    TaskConstraints,
    TimeLimit,
    at_most,
    between,
    duration,
)
from batchyard.model.specs.files import PackageReference
from batchyard.model.specs.pools import PoolTemplate
from batchyard.model.specs.processes import CommandSpec, WorkSpec
from batchyard.model.specs.runs import JobSecrets, RunSettings, Submitter
from batchyard.model.specs.wire import Check, Spec
from batchyard.model.times import MINUTE, UNLIMITED_TEXT


def _check_parallel_limit(limit: int) -> int:
    if limit < 1 and limit != -1:
        raise ValueError("must be above 0, or -1 for no limit")
    return limit


def _no_retries_by_default(constraints: TaskConstraints) -> TaskConstraints:
    return replace(constraints, max_task_retry_count=constraints.max_task_retry_count or 0)


Priority = Annotated[int, between(-1000, 1000)]
ParallelLimit = Annotated[int, Check(_check_parallel_limit)]

# `run` puts this name in its job's metadata, and makes the job end with its tasks once it has added the last.
MARK_OF_RUN = "batchyard-run"


class OnAllTasksComplete(StrEnum):
    NO_ACTION = "noaction"
    TERMINATE_JOB = "terminatejob"


class OnTaskFailure(StrEnum):
    NO_ACTION = "noaction"
    PERFORM_EXIT_OPTIONS = "performexitoptionsjobaction"


class DisableOption(StrEnum):
    REQUEUE = "requeue"
    TERMINATE = "terminate"
    WAIT = "wait"


class JobConstraints(Spec, frozen=True, kw_only=True):
    max_wall_clock_time: TimeLimit = UNLIMITED_TEXT
    max_task_retry_count: RetryLimit = 0


class PoolLifetime(StrEnum):
    JOB = "job"
    SCHEDULE = "jobschedule"


class AutoPool(Spec, frozen=True, kw_only=True):
    pool_lifetime_option: PoolLifetime
    auto_pool_id_prefix: Annotated[Id, at_most(20)] | None = None
    keep_alive: bool = False
    pool: PoolTemplate = PoolTemplate()


class PoolInfo(Spec, frozen=True, kw_only=True):
    pool_id: Id | None = None
    auto_pool_specification: AutoPool | None = None

    def check(self) -> None:
        if self.pool_id is None and self.auto_pool_specification is None:
            raise PropertyError("poolId", "give this or autoPoolSpecification", code="MissingRequiredProperty")
        if self.pool_id is not None and self.auto_pool_specification is not None:
            raise PropertyError("poolId", "cannot be combined with autoPoolSpecification", self.pool_id)


class ManagerTask(WorkSpec, frozen=True, kw_only=True):
    kill_job_on_completion: bool = True
    run_exclusive: bool = True
    allow_low_priority_node: bool = True


class PreparationTask(CommandSpec, frozen=True, kw_only=True):
    id: Id = "jobpreparation"
    constraints: Annotated[TaskConstraints, Check(_no_retries_by_default)] = TaskConstraints(max_task_retry_count=0)
    wait_for_success: bool = True
    rerun_on_node_reboot_after_success: bool = True


class ReleaseTask(CommandSpec, frozen=True, kw_only=True):
    id: Id = "jobrelease"
    max_wall_clock_time: Annotated[str, duration(shortest=1, longest=15 * MINUTE)] = "PT15M"
    retention_time: Duration = "P7D"


class JobTemplate(Spec, frozen=True, kw_only=True):
    """A job without its id, as a schedule describes it."""

    pool_info: PoolInfo
    display_name: DisplayName | None = None
    priority: Priority = 0
    max_parallel_tasks: ParallelLimit = -1
    allow_task_preemption: bool = False
    uses_task_dependencies: bool = False
    on_all_tasks_complete: OnAllTasksComplete = OnAllTasksComplete.NO_ACTION
    on_task_failure: OnTaskFailure = OnTaskFailure.NO_ACTION
    constraints: JobConstraints = JobConstraints()
    job_manager_task: ManagerTask | None = None
    job_preparation_task: PreparationTask | None = None
    job_release_task: ReleaseTask | None = None
    common_environment_settings: tuple[EnvironmentSetting, ...] = ()
    metadata: tuple[MetadataItem, ...] = ()
    network_configuration: Recorded | None = None
    intercepted: bool = False

    def check(self) -> None:
        others = {task.id.lower() for task in (self.job_preparation_task, self.job_release_task) if task}
        if self.job_manager_task is not None and self.job_manager_task.id.lower() in others:
            problem = "must differ from the ids of preparation and release"
            raise PropertyError("jobManagerTask.id", problem, self.job_manager_task.id)
        if self.job_release_task is None:
            return
        if self.job_preparation_task is None:
            problem = "a job with a jobReleaseTask needs one, as release runs where preparation ran"
            raise PropertyError("jobPreparationTask", problem, code="MissingRequiredProperty")
        if self.job_release_task.id.lower() == self.job_preparation_task.id.lower():
            raise PropertyError("jobReleaseTask.id", "must differ from the preparation's id", self.job_release_task.id)


class JobSpec(JobTemplate, frozen=True, kw_only=True):
    ignored = READ_ONLY | {"executionInfo"}

    id: Id
    # Batchyard's own: each of the job's commands finds a copy of this package in its working directory.
    working_files: PackageReference | None = None
    run: RunSettings | None = None
    # Only in a request. The core takes them out before it stores the job.
    secrets: JobSecrets | None = None

    @property
    def has_private_directories(self) -> bool:
        return self.run is not None and self.run.cwd is None

    def check_place_for(self, command: CommandSpec | None, *steps: str) -> None:
        if command is not None and command.resource_files and self.run is not None and self.run.cwd is not None:
            raise PropertyError(
                (*steps, "resourceFiles"), "cannot be combined with cwd, whose files they could replace"
            )

    def check(self) -> None:
        super().check()
        if self.run is not None and self.run.cwd is not None and self.working_files is not None:
            raise PropertyError("workingFiles", "cannot be combined with run.cwd")
        for key, command in (
            ("jobManagerTask", self.job_manager_task),
            ("jobPreparationTask", self.job_preparation_task),
            ("jobReleaseTask", self.job_release_task),
        ):
            self.check_place_for(command, key)
        if self.secrets is not None and self.secrets.inherited and not (self.run and self.run.submitter):
            raise PropertyError("run.submitter", "an inherited environment needs one", code="MissingRequiredProperty")
        auto_pool = self.pool_info.auto_pool_specification
        if auto_pool is not None and auto_pool.pool_lifetime_option is PoolLifetime.SCHEDULE:
            path = "poolInfo.autoPoolSpecification.poolLifetimeOption"
            raise PropertyError(path, "only a job schedule can use jobschedule", auto_pool.pool_lifetime_option)


class JobPatch(Spec, frozen=True, kw_only=True):
    """Each field that is given replaces the JobSpec field of the same name."""

    ignored = JobSpec.ignored | {"id"}
    fixed = frozenset(JobSpec.__struct_encode_fields__)

    pool_info: PoolInfo | None = None
    priority: Priority | None = None
    max_parallel_tasks: ParallelLimit | None = None
    allow_task_preemption: bool | None = None
    on_all_tasks_complete: OnAllTasksComplete | None = None
    constraints: JobConstraints | None = None
    metadata: tuple[MetadataItem, ...] | None = None
    network_configuration: Recorded | None = None


class JobReplacement(Spec, frozen=True, kw_only=True):
    """Replaces the JobSpec fields of the same names; one that is left out returns to its default."""

    ignored = JobSpec.ignored | set(JobSpec.__struct_encode_fields__)

    pool_info: PoolInfo
    priority: Priority = 0
    max_parallel_tasks: ParallelLimit = -1
    allow_task_preemption: bool = False
    on_all_tasks_complete: OnAllTasksComplete = OnAllTasksComplete.NO_ACTION
    constraints: JobConstraints = JobConstraints()
    metadata: tuple[MetadataItem, ...] = ()


class JobRetry(Spec, frozen=True, kw_only=True):
    # None for all that has not succeeded.
    task_ids: tuple[Id, ...] | None = None
    # These replace the job's.
    working_files: PackageReference | None = None
    submitter: Submitter | None = None
    metadata: tuple[MetadataItem, ...] | None = None
    # Whether each task starts in a new private directory.
    fresh: bool = False


class JobDisabling(Spec, frozen=True, kw_only=True):
    disable_tasks: DisableOption


class JobTermination(Spec, frozen=True, kw_only=True):
    terminate_reason: Annotated[str, at_most(1024)] = "UserTerminate"
