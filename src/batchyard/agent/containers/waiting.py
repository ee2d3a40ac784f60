"""Starts a container that has been created, ends it on request, and tells how it went."""

import asyncio

import msgspec
from msgspec.structs import replace

from batchyard.agent.clock import ended
from batchyard.agent.containers.runtimes import COMMAND_SECONDS, Runtime
from batchyard.agent.errors import RefusalError
from batchyard.agent.launch.launcher import Prepared
from batchyard.agent.launch.run import quote
from batchyard.agent.process.operations import Operation
from batchyard.agent.process.subprocesses import CompletedCommand, Subprocess
from batchyard.model.protocol.messages import Finished, Launch
from batchyard.model.records import ContainerInfo, Failure
from batchyard.model.usage import Usage

_SIGNAL_AGAIN_SECONDS = 0.1
_DYING_SECONDS = 10


class _State(msgspec.Struct, rename="pascal"):
    status: str
    exit_code: int = 0
    error: str = ""
    is_out_of_memory: bool = msgspec.field(default=False, name="OOMKilled")


async def wait_for_container(
    runtime: Runtime, container: str, operation: Operation[Finished], launch: Launch, prepared: Prepared
) -> Finished:
    try:
        client = runtime.attach(container, (prepared.stdout, prepared.stderr))
    except OSError as error:
        raise RefusalError("ContainerRunError", f"{runtime.name} cannot be run: {error.strerror}.") from error
    await _first(client.exited, operation.stopping)
    if stopped := not client.exited.done():
        await _end(runtime, container, client, operation)
    state = await _inspect(runtime, container)
    outputs = [prepared.stderr, prepared.stdout] if launch.quotes_stdout else [prepared.stderr]
    result = ended(Finished, launch.order, operation.start_time, stopped=stopped)
    if state.status in ("exited", "stopped"):
        # The runtime's processes do the work, so wait4 knows nothing of it.
        result = replace(result, exit_code=state.exit_code, usage=Usage(result.end_time - result.start_time))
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


async def _end(runtime: Runtime, container: str, client: Subprocess, operation: Operation[Finished]) -> None:
    """SIGTERM, and SIGKILL after the grace. A container takes no signal until it has started, hence the repeats."""
    while not client.exited.done():
        overdue = operation.overdue.done()
        signal = "KILL" if overdue else "TERM"
        sent = await runtime.call("kill", f"--signal={signal}", container, seconds=COMMAND_SECONDS)
        if not overdue:
            await _first(client.exited, operation.overdue, seconds=_SIGNAL_AGAIN_SECONDS if sent.status else None)
            continue
        await _first(client.exited, seconds=_SIGNAL_AGAIN_SECONDS if sent.status else _DYING_SECONDS)
        # The removal that follows is forced.
        await client.kill()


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
