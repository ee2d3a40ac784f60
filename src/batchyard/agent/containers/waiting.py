"""Starts a container that has been created, ends it on request, and tells how it went."""

import asyncio
import signal
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from batchyard.agent.clock import ended
from batchyard.agent.containers.options import cgroup_limit
from batchyard.agent.containers.runtimes import COMMAND_SECONDS, PODMAN, Runtime
from batchyard.agent.containers.terminals import attach
from batchyard.agent.errors import RefusalError, memory_failure
from batchyard.agent.launch.launcher import Prepared
from batchyard.agent.launch.run import quote
from batchyard.agent.pressure import suppress_exhaustion
from batchyard.agent.process.operations import Operation
from batchyard.agent.process.subprocesses import CompletedCommand, Subprocess
from batchyard.agent.process.terminal import Terminal
from batchyard.agent.process.watching import Watch
from batchyard.host import linux
from batchyard.model.protocol.messages import Finished, Launch
from batchyard.model.records import ContainerInfo, Failure
from batchyard.model.usage import Usage

_SIGNAL_AGAIN_SECONDS = 0.1
_DYING_SECONDS = 10
# A shorter container is not worth the command that asks for its pid, unless it has a limit.
_WATCH_SECONDS = 1.0
_LIMITED_WATCH_SECONDS = 0.2


class _State(msgspec.Struct, rename="pascal"):
    status: str
    pid: int = 0
    exit_code: int = 0
    error: str = ""
    is_out_of_memory: bool = msgspec.field(default=False, name="OOMKilled")


async def wait_for_container(
    runtime: Runtime,
    container: str,
    private: Path,
    operation: Operation[Finished],
    launch: Launch,
    prepared: Prepared,
    terminal: Terminal | None,
) -> Finished:
    try:
        if terminal is None:
            client = runtime.attach(container, (prepared.stdout, prepared.stderr), str(private))
        else:
            client = attach(runtime, container, terminal, str(private))
    except OSError as error:
        raise RefusalError("ContainerRunError", f"{runtime.name} cannot be run: {error.strerror}.") from error
    killed_at_peak = await _watch(runtime, container, client, operation, launch.resources.memory)
    stopped = not client.exited.done() and not killed_at_peak
    await _end(runtime, container, client, operation)
    state = await _inspect(runtime, container)
    # Podman 4 does not notice the file that its monitor leaves for this, in the directory where it was started.
    state.is_out_of_memory |= (private / "oom").exists()
    outputs = [prepared.stderr, prepared.stdout] if launch.quotes_stdout else [prepared.stderr]
    result = ended(Finished, launch.order, operation.start_time, stopped=stopped)
    if state.status in ("exited", "stopped"):
        # The runtime's processes do the work, so wait4 knows nothing of it, and the last sample must do.
        if state.is_out_of_memory and (limit := cgroup_limit(runtime, launch)):
            killed_at_peak = killed_at_peak or limit
            # The kernel may have killed just one process, and a command that went on without it has not succeeded.
            state.exit_code = state.exit_code or 128 + signal.SIGKILL
        peak = max(killed_at_peak, operation.watch.peak if operation.watch else 0)
        cpu_time = operation.usage.cpu_time if operation.usage else 0
        usage = Usage(result.end_time - result.start_time, cpu_time, peak_memory=peak)
        result = replace(result, exit_code=state.exit_code, usage=usage)
        if killed_at_peak and state.exit_code and not stopped:
            result = replace(result, failure=memory_failure(launch.resources.memory, peak))
    elif not stopped:
        state.error = state.error or quote(outputs).strip()
        cause = "could not be started" if state.status in ("created", "configured") else "was lost"
        failure = Failure(code="ContainerRunError", message=f"The container {cause}: {state.error or state.status}")
        result = replace(result, failure=failure)
    problem = state.error or ("It ran out of memory." if state.is_out_of_memory else None)
    return replace(
        result,
        stderr_tail=quote(outputs) if result.exit_code or stopped else "",
        container=ContainerInfo(container_id=container, state=state.status, error=problem),
    )


async def _watch(
    runtime: Runtime, container: str, client: Subprocess, operation: Operation[Finished], limit: int
) -> int:
    """Until it exits or is to be ended. Returns its size if that exceeded the limit, and otherwise 0."""
    exceeded_at = 0

    def exceed(size: int) -> None:
        nonlocal exceeded_at
        if not operation.stopping.done():
            exceeded_at = size
        operation.kill()

    pid = 0
    while not pid:
        await _first(client.exited, operation.stopping, seconds=_LIMITED_WATCH_SECONDS if limit else _WATCH_SECONDS)
        if client.exited.done() or operation.stopping.done():
            return 0
        pid = (await _inspect(runtime, container)).pid
    if _is_here(runtime, container, pid):
        watch = operation.watch = Watch(pid, limit, exceed)
        runtime.supervisor.watcher.add(watch)
        client.exited.add_done_callback(lambda _: runtime.supervisor.watcher.remove(watch))
    await _first(client.exited, operation.stopping)
    return exceeded_at


def _is_here(runtime: Runtime, container: str, pid: int) -> bool:
    """Docker's engine may count pids in another namespace, or on another machine."""
    with suppress(OSError):
        return runtime.name == PODMAN or container.encode() in linux.read(f"/proc/{pid}/cgroup")
    return False


async def _end(runtime: Runtime, container: str, client: Subprocess, operation: Operation[Finished]) -> None:
    """SIGTERM, and SIGKILL after the grace. A container takes no signal until it has started, hence the repeats."""
    while not client.exited.done():
        # Listed first, so that what a handler starts in order to save is spared.
        others = [] if operation.overdue.done() else await _below_first_process(runtime, container)
        overdue = operation.overdue.done()
        name = "KILL" if overdue else "TERM"
        sent = await runtime.call("kill", f"--signal={name}", container, seconds=COMMAND_SECONDS)
        if not overdue:
            linux.signal_all([] if sent.status else others, signal.SIGTERM)
            await _first(client.exited, operation.overdue, seconds=_SIGNAL_AGAIN_SECONDS if sent.status else None)
            continue
        await _first(client.exited, seconds=_SIGNAL_AGAIN_SECONDS if sent.status else _DYING_SECONDS)
        # The removal that follows is forced.
        await client.kill()


async def _below_first_process(runtime: Runtime, container: str) -> list[int]:
    """A runtime signals only the first process, and a shell in that place passes nothing on."""
    pid = (await _inspect(runtime, container)).pid
    with suppress_exhaustion():
        if pid and _is_here(runtime, container, pid):
            return list(linux.Family(linux.statuses(linux.all_pids())).below(pid))
    return []


async def _first(
    *futures: asyncio.Future[CompletedCommand] | asyncio.Future[None], seconds: float | None = None
) -> None:
    await asyncio.wait(futures, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)


async def _inspect(runtime: Runtime, container: str) -> _State:
    """The client's status will not do: it cannot tell the runtime's failures from the command's."""
    answer = await runtime.call("container", "inspect", "--format={{json .State}}", container, seconds=COMMAND_SECONDS)
    try:
        return msgspec.json.decode(answer.stdout, type=_State)
    except msgspec.DecodeError:
        return _State("unknown", error=answer.last_words)
