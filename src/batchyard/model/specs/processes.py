"""What every kind of task has in common."""

from enum import StrEnum
from typing import Annotated

from batchyard.model.errors import PropertyError
from batchyard.model.specs.containers import ContainerSettings
from batchyard.model.specs.fields import (
    AutoUser,
    CommandLineOrEmpty,
    DisplayName,
    EnvironmentSetting,
    Id,
    TaskConstraints,
    UserIdentity,
    at_most,
)
from batchyard.model.specs.files import OutputFile, PackageReference, ResourceFile
from batchyard.model.specs.gangs import Slots
from batchyard.model.specs.wire import Spec

PackageReferences = Annotated[tuple[PackageReference, ...], at_most(10)]


class CommandSpec(Spec, frozen=True, kw_only=True):
    """An ordinary, manager, start, preparation or release task."""

    # Empty runs the entry point of the container's image.
    command_line: CommandLineOrEmpty
    environment_settings: tuple[EnvironmentSetting, ...] = ()
    user_identity: UserIdentity = UserIdentity(auto_user=AutoUser())
    resource_files: tuple[ResourceFile, ...] = ()
    container_settings: ContainerSettings | None = None
    intercepted: bool = False

    def check(self) -> None:
        if not self.command_line and self.container_settings is None:
            raise PropertyError("commandLine", "names no program", self.command_line)


class AccessScope(StrEnum):
    JOB = "job"


class TokenSettings(Spec, frozen=True, kw_only=True):
    access: tuple[AccessScope, ...] = ()


class WorkSpec(CommandSpec, frozen=True, kw_only=True):
    """An ordinary or a manager task."""

    id: Id
    display_name: DisplayName | None = None
    required_slots: Slots = 1
    constraints: TaskConstraints = TaskConstraints()
    output_files: tuple[OutputFile, ...] = ()
    application_package_references: PackageReferences = ()
    authentication_token_settings: TokenSettings | None = None

    def outputs_due(self, *, succeeded: bool) -> tuple[OutputFile, ...]:
        return self.output_files and tuple(file for file in self.output_files if file.is_due(succeeded=succeeded))
