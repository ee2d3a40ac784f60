"""Finds the container runtime that works on this machine, and runs its commands."""

import asyncio
import logging
import os
import shutil
from collections.abc import Mapping
from typing import NamedTuple

from batchyard.agent.errors import RefusalError
from batchyard.agent.process.subprocesses import CompletedCommand, Subprocess
from batchyard.agent.process.supervisor import Supervisor

log = logging.getLogger(__name__)

DOCKER = "docker"
PODMAN = "podman"
# For commands that pull nothing.
COMMAND_SECONDS = 60

_PROBE_SECONDS = 20
# Each prints something only if there is an engine behind the client, with "true" or "rootless" if that is rootless.
_PROBES = {
    DOCKER: "{{if .ServerVersion}}{{.ServerVersion}} {{.SecurityOptions}}{{end}}",
    PODMAN: "{{.Version.Version}} {{.Host.Security.Rootless}}",
}
# Each prints "memory" if the runtime can give a container's cgroup a limit.
_MEMORY_PROBES = {DOCKER: "{{if .MemoryLimit}}memory{{end}}", PODMAN: "{{.Host.CgroupControllers}}"}


class Runtime(NamedTuple):
    supervisor: Supervisor
    name: str
    # Whether root in a container is the agent's own user outside it.
    is_rootless: bool = False
    limits_memory: bool = False

    def attach(self, container: str, output: tuple[int, int], cwd: str) -> Subprocess:
        """Start a container, with its output going to these files. Raises OSError."""
        return Subprocess(self.supervisor, [self.name, "start", "--attach", container], output=output, cwd=cwd)

    async def call(
        self, *arguments: str, variables: Mapping[str, str] | None = None, seconds: float | None = None, cwd: str = "/"
    ) -> CompletedCommand:
        """A command that cannot be started, or takes too long, fails like any other."""
        try:
            async with asyncio.timeout(seconds):
                return await Subprocess(self.supervisor, [self.name, *arguments], variables, cwd=cwd).outcome()
        except TimeoutError:
            return CompletedCommand(1, "", f"no answer within {seconds} s")
        except (OSError, ValueError) as error:
            return CompletedCommand(1, "", str(error))


class RuntimeFinder:
    """Only a success is remembered, so a runtime can be installed or started while the agent runs."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._found: Runtime | None = None
        self._looking = asyncio.Lock()
        self._searches = 0
        self._causes: list[str] = []

    async def find(self) -> Runtime:
        searches = self._searches
        async with self._looking:
            # Those who waited for one search share its answer.
            if self._found is None and searches == self._searches:
                await self._search()
                self._searches += 1
        if self._found is None:
            message = f"The task needs Docker or Podman, and neither works on its node. {' '.join(self._causes)}"
            raise RefusalError("ContainerRuntimeUnavailable", message, category="servererror")
        return self._found

    async def _search(self) -> None:
        causes = []
        for name, template in _PROBES.items():
            if shutil.which(name, path=os.environ.get("PATH")) is None:
                causes.append(f"There is no {name} on the server's PATH.")
                continue
            runtime = Runtime(self._supervisor, name)
            answer = await runtime.call("info", "--format", template, seconds=_PROBE_SECONDS)
            if answer.status == 0 and answer.stdout.strip():
                log.info("Containers are run by %s %s.", name, answer.stdout.split()[0])
                controllers = await runtime.call("info", "--format", _MEMORY_PROBES[name], seconds=_PROBE_SECONDS)
                self._found = runtime._replace(
                    is_rootless="true" in answer.stdout or "rootless" in answer.stdout,
                    limits_memory="memory" in controllers.stdout,
                )
                return
            causes.append(f"`{name} info` failed: {answer.last_words.rstrip('.')}.")
        self._causes = causes
