"""Says a launch in the options of `docker create`, which Podman shares."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from batchyard.agent.containers.runtimes import DOCKER, Runtime
from batchyard.agent.containers.selinux import Labelling, choose_labelling
from batchyard.agent.containers.shared_memory import SHARED_MEMORY
from batchyard.agent.containers.volumes import OwnOptions, adapt, volume_option
from batchyard.agent.errors import RefusalError
from batchyard.agent.files.directories import read_only_folders
from batchyard.agent.files.users import User
from batchyard.agent.launch.environment import LaunchPaths, package_directories
from batchyard.agent.launch.interception import reaches_proxy
from batchyard.host.linux import FIRST_VICTIM
from batchyard.model import layout
from batchyard.model.errors import shorten
from batchyard.model.protocol.messages import Launch, Owner
from batchyard.model.specs.containers import BindMount, ContainerSettings, MountSource, WorkingDirectory

# Both runtimes read a file of variables by lines, and these must be shorter than 64 KiB.
_LONGEST_LINE = 60_000
# Runtimes refuse a lower limit.
_LEAST_MEMORY = 6 * 1024 * 1024
# The image is the user's, and may hold a program that is setuid root.
_UNPRIVILEGED = ("--cap-drop=ALL", "--security-opt=no-new-privileges")
_RUNTIME_PREFIXES = ("LD_", "DOCKER_", "CONTAINER", "REGISTRY_", "XDG_")


def create_options(
    runtime: Runtime, launch: Launch, paths: LaunchPaths, user: User | None, shared_memory: Path | None = None
) -> list[str]:
    """The task's own options come after ours, so that they win. Raises OSError."""
    settings = launch.container
    assert settings is not None
    own = adapt(shlex.split(settings.container_run_options or ""), paths.root, makes_sources=runtime.name == DOCKER)
    theirs = own.options
    mounts = dict((_confined_mounts if launch.is_confined else _mounts)(launch, settings, paths))
    options = [f"--user={_ids(runtime, launch, user)}", f"--oom-score-adj={FIRST_VICTIM}"]
    options += _UNPRIVILEGED if launch.is_confined else ()
    if limit := cgroup_limit(runtime, launch):
        options += [f"--memory={limit}", f"--memory-swap={limit}"]
    working = paths.working
    if working != f"{paths.task}/{layout.WORKING}":
        # The user's folder or a private directory. It keeps its owner.
        mounts[working] = False
    if paths.authorities:
        mounts[paths.authorities] = True
    sources = [*mounts, str(shared_memory)] if shared_memory else mounts
    linked = {} if launch.is_confined else _linked_folders(launch, paths.root, mounts, own)
    labelling = choose_labelling(sources, in_place=bool(launch.cwd or linked))
    if labelling is Labelling.UNCONFINED and not _has_own_label(theirs):
        options.append("--security-opt=label=disable")
    relabel = labelling is Labelling.RELABEL and not _has_own_label(theirs)
    for target, (source, read_only) in (linked | {path: (path, mounts[path]) for path in mounts}).items():
        if target not in own.targets:
            options.append(volume_option(source, target, f"{'ro' if read_only else 'rw'}{',z' if relabel else ''}"))
    if shared_memory:
        options.append(f"--volume={shared_memory}:{SHARED_MEMORY}:rw{',z' if relabel else ''}")
    is_mounted = any(f"{working}/".startswith(f"{path}/") for path in mounts)
    if is_mounted and settings.working_directory is not WorkingDirectory.IMAGE:
        options.append(f"--workdir={working}")
    # Members listen on the ports that were found for them on the host, and the agent's proxy on its loopback.
    needs_host = launch.is_member or reaches_proxy(launch)
    if needs_host and not any(option.partition("=")[0] in ("--net", "--network") for option in theirs):
        options.append("--network=host")
    if gpus := granted_devices(launch):
        if runtime.name == DOCKER:
            options.append(f'--gpus="device={",".join(gpus)}"')
        else:
            options += [f"--device=nvidia.com/gpu={gpu}" for gpu in gpus]
    # The agent keeps the grace itself, and removes the container only after it has looked at it.
    return [*options, *theirs, "--stop-timeout=0", "--rm=false", "--restart=no"]


def granted_devices(launch: Launch) -> tuple[str, ...]:
    """NCCL reaches a peer's GPU directly only if the container has that device too."""
    return launch.gang_devices or launch.devices


def shares_memory(launch: Launch) -> bool:
    """Whether it gets its gang's /dev/shm, which it does unless its own options say where that comes from."""
    assert launch.container is not None
    theirs = launch.container.container_run_options or ""
    return launch.is_member and re.search(rf"--ipc\b|{SHARED_MEMORY}(?![\w/])", theirs) is None


def cgroup_limit(runtime: Runtime, launch: Launch) -> int:
    """The memory limit that the runtime is given, or 0. A task's own options for memory take its place."""
    assert launch.container is not None
    theirs = shlex.split(launch.container.container_run_options or "")
    has_own = any(option.startswith(("--memory", "-m")) for option in theirs)
    limit = launch.resources.memory
    return limit if runtime.limits_memory and limit >= _LEAST_MEMORY and not has_own else 0


def variable_options(
    private: Path, environment: Mapping[str, str], devices: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """Keeps values out of arguments, which any user can read. Returns options, and variables for the runtime.

    A value goes through the runtime's own environment only if it does not fit on a line of a file.
    """
    # Where NVIDIA's runtime is the default, this variable grants devices, and CUDA's images set it to "all".
    environment = {**environment, "NVIDIA_VISIBLE_DEVICES": ",".join(devices) or "void"}
    if devices:
        # A container numbers the devices that it is given from 0, in the machine's order. A UUID holds anywhere.
        numbers = {device: str(number) for number, device in enumerate(sorted(filter(str.isdecimal, devices), key=int))}
        visible = environment["CUDA_VISIBLE_DEVICES"].split(",")
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(numbers.get(device, device) for device in visible)
    lines, passed = [], {}
    for name, value in environment.items():
        line = os.fsencode(f"{name}={value}")
        if len(line) < _LONGEST_LINE and b"\n" not in line and b"\r" not in line and not name.startswith("#"):
            lines.append(line + b"\n")
        elif name in os.environ or name.startswith(_RUNTIME_PREFIXES):
            message = f"The variable {shorten(name)!r} must be one short line, as the container runtime reads it too."
            raise RefusalError("ContainerInvalidSettings", message)
        else:
            passed[name] = value
    file = private / "variables"
    file.write_bytes(b"".join(lines))
    # The runtime must run in that directory: Podman would split a full path at its commas.
    return [f"--env-file={file.name}", *(f"--env={name}" for name in passed)], passed


def _has_own_label(options: Sequence[str]) -> bool:
    return re.search(r"--security-opt[= ]label[=:]", " ".join(options)) is not None


def _linked_folders(
    launch: Launch, root: str, mounts: Mapping[str, bool], own: OwnOptions
) -> dict[str, tuple[str, bool]]:
    """The pool's mounts whose links it sees, by their paths in the container, and whether each is read-only."""
    linked = {}
    for mount in launch.mounts:
        link = f"{root}/{layout.MOUNTS}/{mount.name}"
        ours = [read_only for path, read_only in mounts.items() if link.startswith(f"{path}/")]
        if ours or any(link.startswith(f"{path}/") for path in own.sources):
            linked[mount.folder] = mount.folder, any(ours) or mount.folder in read_only_folders(launch.mounts)
        azures = f"{layout.AZURE_ROOT}/{layout.MOUNTS}/{mount.name}"
        if ours and not any(azures.startswith(f"{path}/") for path in own.targets):
            linked[azures] = mount.folder, any(ours) or mount.is_read_only
    return linked


def _ids(runtime: Runtime, launch: Launch, user: User | None) -> str:
    if user is not None:
        return f"{user.uid}:{user.gid}"
    return "0:0" if runtime.is_rootless or launch.owner is Owner.AGENT else f"{os.geteuid()}:{os.getegid()}"


def _confined_mounts(launch: Launch, settings: ContainerSettings, paths: LaunchPaths) -> Iterator[tuple[str, bool]]:
    """The runtime follows links and enters the working directory as root, whom no closed directory keeps out.

    So the container gets nothing that holds others' files, and no path in which the user could put a link.
    """
    own = {
        MountSource.APPLICATIONS: package_directories(launch),
        MountSource.SHARED: [launch.shared],
        MountSource.STARTUP: [layout.STARTUP] if launch.shared == layout.SHARED else [],
        MountSource.MOUNTS: [],
        # The directory above a member's is the user's.
        MountSource.TASK: [launch.directory_variables.get("AZ_BATCH_TASK_SHARED_DIR", launch.directory)],
        MountSource.PREPARATION: [launch.preparation_directory] if launch.preparation_directory else [],
    }
    asked = settings.container_host_batch_bind_mounts
    for mount in [BindMount(source=source) for source in MountSource] if asked is None else asked:
        yield from ((f"{paths.root}/{directory}", mount.is_read_only) for directory in own[mount.source])


def _mounts(launch: Launch, settings: ContainerSettings, paths: LaunchPaths) -> Iterator[tuple[str, bool]]:
    """Each path, and whether it is read-only."""
    if settings.container_host_batch_bind_mounts is None:
        yield paths.root, False
    below_root = {
        MountSource.APPLICATIONS: layout.APPLICATIONS,
        MountSource.SHARED: launch.shared,
        MountSource.STARTUP: layout.STARTUP,
        MountSource.MOUNTS: layout.MOUNTS,
        MountSource.TASK: launch.directory,
        MountSource.PREPARATION: launch.preparation_directory,
    }
    for mount in settings.container_host_batch_bind_mounts or ():
        if directory := below_root[mount.source]:
            yield f"{paths.root}/{directory}", mount.is_read_only
