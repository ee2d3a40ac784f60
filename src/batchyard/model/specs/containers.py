"""What clients write about containers."""

from enum import StrEnum
from typing import Annotated

from batchyard.model.specs.fields import CommandLineOrEmpty
from batchyard.model.specs.wire import Check, Spec


def _check_image_name(text: str) -> str:
    if not text or text.startswith("-") or not text.isprintable() or " " in text:
        raise ValueError("is not the name of an image")
    return text


ImageName = Annotated[str, Check(_check_image_name)]


class Registry(Spec, frozen=True, kw_only=True):
    """The password is stored, and never returned."""

    # No registry knows the account's identity.
    refused = frozenset({"identityReference"})

    registry_server: str | None = None
    username: str | None = None
    password: str | None = None


class WorkingDirectory(StrEnum):
    TASK = "taskWorkingDirectory"
    IMAGE = "containerImageDefault"


class MountSource(StrEnum):
    SHARED = "Shared"
    STARTUP = "Startup"
    MOUNTS = "VfsMounts"
    TASK = "Task"
    PREPARATION = "JobPrep"
    APPLICATIONS = "Applications"


class BindMount(Spec, frozen=True, kw_only=True):
    source: MountSource
    is_read_only: bool = False


class ContainerSettings(Spec, frozen=True, kw_only=True):
    image_name: ImageName
    container_run_options: CommandLineOrEmpty | None = None
    registry: Registry | None = None
    working_directory: WorkingDirectory | None = None
    # None mounts the node's whole root, and an empty list nothing.
    container_host_batch_bind_mounts: tuple[BindMount, ...] | None = None


class ContainerConfiguration(Spec, frozen=True, kw_only=True):
    type: str = "dockerCompatible"
    container_image_names: tuple[ImageName, ...] = ()
    container_registries: tuple[Registry, ...] = ()
