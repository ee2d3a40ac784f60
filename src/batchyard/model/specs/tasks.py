"""What clients write about tasks."""

from enum import StrEnum

from batchyard.model.errors import BatchError, PropertyError
from batchyard.model.resources import Resources
from batchyard.model.specs.amounts import Gpus, Memory, MemoryRange, parse_memory
from batchyard.model.specs.fields import READ_ONLY, CommandLineOrEmpty, Id, TaskConstraints
from batchyard.model.specs.gangs import INSTANCE, GangSpec, MultiInstanceSettings, Part, Role
from batchyard.model.specs.jobs import JobSpec, OnTaskFailure
from batchyard.model.specs.processes import WorkSpec
from batchyard.model.specs.wire import Spec

LONGEST_DEPENDENCY_LIST = 64_000
_MOST_DIGITS = 10


class JobAction(StrEnum):
    NONE = "none"
    DISABLE = "disable"
    TERMINATE = "terminate"


class DependencyAction(StrEnum):
    SATISFY = "satisfy"
    BLOCK = "block"


class InclusiveRange(Spec, frozen=True, kw_only=True):
    start: int
    end: int

    def check(self) -> None:
        if self.end < self.start:
            raise PropertyError("end", f"must not be below start ({self.start})", self.end)


class ExitOptions(Spec, frozen=True, kw_only=True):
    job_action: JobAction | None = None
    dependency_action: DependencyAction | None = None


class ExitCodeMapping(Spec, frozen=True, kw_only=True):
    code: int
    exit_options: ExitOptions


class ExitCodeRangeMapping(InclusiveRange, frozen=True, kw_only=True):
    exit_options: ExitOptions


class ExitConditions(Spec, frozen=True, kw_only=True):
    exit_codes: tuple[ExitCodeMapping, ...] = ()
    exit_code_ranges: tuple[ExitCodeRangeMapping, ...] = ()
    pre_processing_error: ExitOptions | None = None
    file_upload_error: ExitOptions | None = None
    default: ExitOptions | None = None

    def all_options(self) -> dict[tuple[str | int, ...], ExitOptions]:
        """Every set of options, by its path."""
        found: dict[tuple[str | int, ...], ExitOptions | None] = {
            ("preProcessingError",): self.pre_processing_error,
            ("fileUploadError",): self.file_upload_error,
            ("default",): self.default,
        }
        for index, code in enumerate(self.exit_codes):
            found["exitCodes", index, "exitOptions"] = code.exit_options
        for index, codes in enumerate(self.exit_code_ranges):
            found["exitCodeRanges", index, "exitOptions"] = codes.exit_options
        return {path: options for path, options in found.items() if options is not None}


class TaskIdRange(InclusiveRange, frozen=True, kw_only=True):
    """With a prefix, which Batch does not have, it names tasks such as fit-001 to fit-500."""

    prefix: Id | None = None
    digits: int | None = None

    def check(self) -> None:
        super().check()
        if self.digits is not None and (self.prefix is None or not 1 <= self.digits <= _MOST_DIGITS):
            raise PropertyError("digits", f"needs a prefix, and is from 1 to {_MOST_DIGITS}", self.digits)

    def name_of(self, number: int) -> str:
        return f"{self.prefix}{number:0{self.digits or 1}d}".lower()


class Dependencies(Spec, frozen=True, kw_only=True):
    task_ids: tuple[Id, ...] = ()
    task_id_ranges: tuple[TaskIdRange, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.task_ids or self.task_id_ranges)


class Affinity(Spec, frozen=True, kw_only=True):
    affinity_id: str


class TaskSpec(WorkSpec, frozen=True, kw_only=True):
    ignored = READ_ONLY | {"executionInfo", "nodeInfo"}

    # A gang whose roles all have their own may leave it out.
    command_line: CommandLineOrEmpty = ""
    memory: Memory | None = None
    gpus: Gpus | None = None
    depends_on: Dependencies | None = None
    exit_conditions: ExitConditions | None = None
    affinity_info: Affinity | None = None
    gang: GangSpec | None = None
    multi_instance_settings: MultiInstanceSettings | None = None

    def check(self) -> None:
        if self.gang and self.multi_instance_settings:
            raise PropertyError("gang", "cannot be combined with multiInstanceSettings")
        roles_have_theirs = self.gang is not None and all(role.command_line for role in self.gang.roles)
        if not self.command_line and not roles_have_theirs and self.container_settings is None:
            raise PropertyError("commandLine", "this property is required", code="MissingRequiredProperty")
        # Shares of one size fit in whatever order they are placed. With several sizes, that is bin packing.
        if self.gang and len({self._resources_of(role).shares for role in self.gang.roles} - {()}) > 1:
            raise PropertyError("gang.roles", "the roles that take a share of a GPU must all take the same share")

    @property
    def resources(self) -> Resources:
        """For a gang, the default of each member."""
        return Resources.of(self.required_slots, self.memory_range().first if self.memory else 0, self.gpus or 0)

    def memory_range(self, role: Role | None = None) -> MemoryRange:
        return parse_memory(self.memory if role is None or role.memory is None else role.memory)

    def parts(self) -> list[Part]:
        """The members of a gang or of a multi-instance task, by rank. Any other task has none."""
        if self.multi_instance_settings is not None:
            role = Role(name=INSTANCE, num_tasks=self.multi_instance_settings.number_of_instances)
            return [self._part(role, index, background=index > 0) for index in range(role.num_tasks)]
        if (gang := self.gang) is None:
            return []
        return [
            self._part(role, index, background=gang.is_background(role))
            for role in gang.roles
            for index in range(role.num_tasks)
        ]

    def _part(self, role: Role, index: int, *, background: bool) -> Part:
        return Part(role, index, self._resources_of(role), role.command_line or self.command_line, background)

    def _resources_of(self, role: Role) -> Resources:
        slots, gpus = role.required_slots or self.required_slots, self.gpus if role.gpus is None else role.gpus
        return Resources.of(slots, self.memory_range(role).first, gpus or 0)

    def check_for(self, job: JobSpec) -> None:
        """Raise BatchError if the job's settings do not allow this task."""
        if job.job_preparation_task and self.id.lower() == job.job_preparation_task.id.lower():
            raise BatchError("TaskIdSameAsJobPreparationTask")
        if job.job_release_task and self.id.lower() == job.job_release_task.id.lower():
            raise BatchError("TaskIdSameAsJobReleaseTask")
        job.check_place_for(self)
        if self.depends_on and not job.uses_task_dependencies:
            raise BatchError("TaskDependenciesNotSpecifiedOnJob", values={"PropertyName": "dependsOn"})
        if self.depends_on and sum(map(len, self.depends_on.task_ids)) > LONGEST_DEPENDENCY_LIST:
            reason = f"The ids may total {LONGEST_DEPENDENCY_LIST} characters; use taskIdRanges for more."
            raise BatchError("TaskDependencyListTooLong", reason, {"PropertyName": "taskIds"})
        if self.exit_conditions is not None:
            _check_exit_conditions(self.exit_conditions, job)


def _check_exit_conditions(conditions: ExitConditions, job: JobSpec) -> None:
    acts_on_failure = job.on_task_failure is OnTaskFailure.PERFORM_EXIT_OPTIONS
    for path, options in conditions.all_options().items():
        if options.dependency_action is not None and not job.uses_task_dependencies:
            problem = "needs a job that sets usesTaskDependencies"
            raise PropertyError(("exitConditions", *path, "dependencyAction"), problem, options.dependency_action)
        if options.job_action is not None and not acts_on_failure:
            problem = f"needs a job whose onTaskFailure is {OnTaskFailure.PERFORM_EXIT_OPTIONS}"
            raise PropertyError(("exitConditions", *path, "jobAction"), problem, options.job_action)


class TaskReplacement(Spec, frozen=True, kw_only=True):
    ignored = TaskSpec.ignored | set(TaskSpec.__struct_encode_fields__)

    constraints: TaskConstraints = TaskConstraints()
