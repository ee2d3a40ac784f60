"""Terminals in tasks. They live with the agents, so they outlast a restart of the server."""

from base64 import b64decode

from starlette.responses import Response

from batchyard.api.batch.tasks import addressed_task
from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.native.logs.selection import number
from batchyard.model import layout
from batchyard.model.errors import BatchError, PropertyError
from batchyard.model.protocol.file_requests import FileReply
from batchyard.model.protocol.terminals import CloseTerminal, OpenTerminal, ReadTerminal, TerminalRequest, WriteTerminal
from batchyard.model.records import TaskState
from batchyard.model.specs.terminals import TerminalInput, TerminalOpening
from batchyard.service import server_log
from batchyard.store.queries import log_queries
from batchyard.store.queries.view import View


async def open_terminal(request: ApiRequest) -> Response:
    """The reply names the machine, under which the terminal can be read even when its task is gone."""
    opening = await request.body(TerminalOpening)
    machine, node_id, directory = request.read(lambda view: _place(request, view, opening.member))
    terminal = _own(request, opening.id)
    question = OpenTerminal(
        terminal=terminal, node_id=node_id, directory=directory, arguments=opening.command, settings=opening.settings
    )
    await _ask(request, machine, question)
    server_log.log.info("A terminal was opened in %s on node %s.", directory, node_id)
    return json_reply({"machine": machine}, 201)


async def read_terminal(request: ApiRequest) -> Response:
    stdout, stderr = number(request, "stdout") or 0, number(request, "stderr") or 0
    question = ReadTerminal(terminal=_addressed(request), stdout=stdout, stderr=stderr)
    return json_reply((await _ask(request, request.segment("machine"), question)).output)


async def write_terminal(request: ApiRequest) -> Response:
    given = await request.body(TerminalInput)
    question = WriteTerminal(
        terminal=_addressed(request),
        offset=number(request, "offset") or 0,
        data=b64decode(given.data),
        is_last=given.is_last,
        window=given.window,
    )
    return json_reply({"taken": (await _ask(request, request.segment("machine"), question)).taken})


async def close_terminal(request: ApiRequest) -> Response:
    await _ask(request, request.segment("machine"), CloseTerminal(terminal=_addressed(request)))
    return Response(status_code=204)


def _own(request: ApiRequest, terminal_id: str) -> str:
    """Each user has ids of their own, so a terminal is reached only by whoever opened it."""
    return f"{request.caller.user.id}/{terminal_id}"


def _addressed(request: ApiRequest) -> str:
    return _own(request, request.segment("terminal"))


def _place(request: ApiRequest, view: View, member: str | None) -> tuple[str, str, str]:
    """The machine, node and directory of the task, or of one of its members."""
    job, task, _ = addressed_task(request, view)
    if task.state is not TaskState.RUNNING:
        raise BatchError("TaskNotRunning", f"Task {task.id} is {task.state}.")
    if task.gang is not None:
        rank = _rank(log_queries.member_labels(view, task=task.key), member or "0")
        node_id, directory = task.gang.members[rank].node_id, layout.member_directory(job.spec.id, task.id, rank)
    elif member is None:
        node_id, directory = task.node_id or "", layout.task_directory(job.spec.id, task.id)
    else:
        raise BatchError("TaskHasNoMembers")
    if (machine := view.machine_of(node_id)) is None:
        raise BatchError("TaskNotRunning", f"Node {node_id} has been removed.")
    return machine, node_id, directory


def _rank(names: list[str], member: str) -> int:
    for rank, name in enumerate(names):
        if member in (name, str(rank)):
            return rank
    raise PropertyError("member", f"expected a name such as {names[-1]}, or a rank below {len(names)}", member)


async def _ask(request: ApiRequest, machine: str, question: TerminalRequest) -> FileReply:
    try:
        reply = await request.service.terminals.ask(request.caller, machine, question)
    except ConnectionError:
        if await request.apply(lambda state: machine in state.machines):
            raise BatchError("ServerBusy", "The terminal's machine is out of reach.") from None
        raise BatchError("TerminalNotFound", "Its machine is gone.") from None
    if reply.error is not None:
        raise BatchError(reply.error, reply.reason)
    return reply
