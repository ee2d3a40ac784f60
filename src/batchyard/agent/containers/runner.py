"""Runs launches in containers, and sees to it that none is left behind.

A container's processes are the runtime's and outside our supervision. So each container has a private directory, made
before it and removed after it, whose name is also its label. By these the next agent finds what this one left.
"""

import asyncio
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from batchyard.agent.containers.options import create_options, granted_devices, shares_memory, variable_options
from batchyard.agent.containers.registries import write_credentials
from batchyard.agent.containers.runtimes import COMMAND_SECONDS, DOCKER, PODMAN, Runtime, RuntimeFinder
from batchyard.agent.containers.shared_memory import SharedMemory
from batchyard.agent.containers.terminals import RunningContainer, terminal_options
from batchyard.agent.containers.volumes import keep_access
from batchyard.agent.containers.waiting import wait_for_container
from batchyard.agent.errors import RefusalError, directory_failure
from batchyard.agent.launch.environment import Environments
from batchyard.agent.launch.launcher import Prepared
from batchyard.agent.launch.pytorch import fit_to_machine
from batchyard.agent.launch.terminals import LaunchTerminals, new_terminal
from batchyard.agent.process.operations import Operation
from batchyard.agent.process.subprocesses import CompletedCommand
from batchyard.agent.process.supervisor import Supervisor
from batchyard.model import layout
from batchyard.model.errors import shorten
from batchyard.model.protocol.messages import Finished, Launch, Owner
from batchyard.model.specs.containers import Registry

log = logging.getLogger(__name__)

_LABEL = "batchyard.launch"
# A server waits only so long for an agent's Hello.
_SWEEP_SECONDS = 20
# Runtimes lock their stores, so more at once would only use memory.
_MOST_REMOVALS = 8


class ContainerRunner:
    def __init__(
        self, path: Path, supervisor: Supervisor, environments: Environments, terminals: LaunchTerminals
    ) -> None:
        # By order.
        self.running: dict[int, RunningContainer] = {}
        self._terminals = terminals
        self._path = path
        self._supervisor = supervisor
        self._environments = environments
        self._finder = RuntimeFinder(supervisor)
        self._shared_memory = SharedMemory(path)
        self._removals = asyncio.Semaphore(_MOST_REMOVALS)

    async def sweep(self) -> None:
        """Remove the containers of earlier agents."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SWEEP_SECONDS), asyncio.TaskGroup() as removals:
                for name in (DOCKER, PODMAN):
                    for private in self._path.glob(f"{name}-*"):
                        removals.create_task(self._remove(Runtime(self._supervisor, name), private))
        self._shared_memory.sweep()

    async def pull(self, images: Sequence[str], registries: Sequence[Registry]) -> None:
        """Get those that the machine lacks. Raises RefusalError."""
        runtime = await self._finder.find()
        private = self._new_directory(runtime)
        try:
            with _filling(private):
                credentials = write_credentials(private, registries)
            for image in images:
                if not await _has_image(runtime, image):
                    pulled = await runtime.call("pull", "--quiet", image, variables=credentials)
                    if pulled.status:
                        raise _missing_image(image, pulled)
        finally:
            shutil.rmtree(private, ignore_errors=True)

    async def run(self, operation: Operation[Finished], launch: Launch, prepared: Prepared) -> Finished:
        """Returns when the container has been removed. Raises RefusalError."""
        async with self._shared_memory.of_gang(launch) if shares_memory(launch) else nullcontext() as shared_memory:
            return await self._run(operation, launch, prepared, shared_memory)

    async def _run(
        self, operation: Operation[Finished], launch: Launch, prepared: Prepared, shared_memory: Path | None
    ) -> Finished:
        runtime = await self._finder.find()
        private = self._new_directory(runtime)
        container = None
        try:
            container = await self._create(runtime, private, launch, prepared, shared_memory)
            operation.shield()
            terminal = None
            if launch.terminal is not None:
                terminal = new_terminal(launch.terminal, None, (prepared.stdout, prepared.stderr))
                self._terminals.add(launch.order, terminal, operation.stop)
            self.running[launch.order] = RunningContainer(runtime, container)
            return await wait_for_container(runtime, container, private, operation, launch, prepared, terminal)
        finally:
            self.running.pop(launch.order, None)
            operation.shield()
            await self._remove(runtime, private, container)

    def _new_directory(self, runtime: Runtime) -> Path:
        private = self._path / f"{runtime.name}-{os.urandom(8).hex()}"
        with _filling(private):
            self._path.mkdir(mode=0o700, exist_ok=True)
            private.mkdir(mode=0o700)
        return private

    async def _create(
        self, runtime: Runtime, private: Path, launch: Launch, prepared: Prepared, shared_memory: Path | None
    ) -> str:
        settings = launch.container
        assert settings is not None
        environment = self._environments.in_container(launch, prepared.user)
        arguments = fit_to_machine(launch, environment)
        with _filling(private):
            own = [settings.registry] if settings.registry else []
            credentials = write_credentials(private, [*launch.registries, *own])
            variables, passed = variable_options(private, environment, granted_devices(launch))
        if passed and launch.is_confined:
            message = f"The variable {shorten(min(passed))!r} must be one short line, as it would reach root's runtime."
            raise RefusalError("ContainerInvalidSettings", message)
        options = [f"--label={_LABEL}={private.name}", *variables]
        options += terminal_options(launch.terminal) if launch.terminal else []
        paths = self._environments.paths(launch)
        try:
            options += create_options(runtime, launch, paths, prepared.user, shared_memory)
        except OSError as error:
            raise RefusalError.of(directory_failure(error, "create", (str(error.filename),))) from error
        if launch.owner is Owner.AGENT and not runtime.is_rootless and os.geteuid() != 0:
            for directory in (paths.task, paths.home, f"{paths.root}/{layout.SHARED}"):
                keep_access(directory, os.geteuid())
        created = await runtime.call(
            "create", *options, settings.image_name, *arguments, variables=passed | credentials, cwd=str(private)
        )
        if created.status == 0 and created.stdout.strip():
            return created.stdout.split()[-1]
        # Both runtimes refuse an unknown option before they look for the image, and then point to their help.
        if "--help" not in created.stderr and not await _has_image(runtime, settings.image_name):
            raise _missing_image(settings.image_name, created)
        message = f"{runtime.name} refused the container's settings or containerRunOptions: {created.last_words}"
        raise RefusalError("ContainerInvalidSettings", message)

    async def _remove(self, runtime: Runtime, private: Path, container: str | None = None) -> None:
        async with self._removals:
            if container is None:
                label = f"--filter=label={_LABEL}={private.name}"
                outcome = await runtime.call("ps", "--all", "--quiet", label, seconds=COMMAND_SECONDS)
            else:
                outcome = CompletedCommand(0, container, "")
            if outcome.status == 0 and (found := outcome.stdout.split()):
                outcome = await runtime.call("rm", "--force", "--volumes", *found, seconds=COMMAND_SECONDS)
        shutil.rmtree(private, ignore_errors=True)
        if outcome.status:
            log.error("Cannot remove the container labelled %s: %s", private.name, outcome.last_words)
            with suppress(OSError):  # The next agent tries again, and needs only the name.
                private.mkdir(mode=0o700)


async def _has_image(runtime: Runtime, image: str) -> bool:
    return (await runtime.call("image", "inspect", "--format={{.Id}}", image, seconds=COMMAND_SECONDS)).status == 0


def _missing_image(image: str, outcome: CompletedCommand) -> RefusalError:
    message = f"The image {image!r} is not on the node and cannot be pulled: {outcome.last_words}"
    return RefusalError("ContainerInvalidImage", message)


@contextmanager
def _filling(private: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RefusalError.of(directory_failure(error, "fill", (str(private),))) from error
