"""Whether a client's jobs can run in its own folder and with its own environment."""

from typing import Annotated

from starlette.responses import Response

from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.core.state import State
from batchyard.model.errors import BatchError
from batchyard.model.protocol.file_requests import CheckFolder
from batchyard.model.specs.fields import Name, at_most
from batchyard.model.specs.runs import Submitter
from batchyard.model.specs.wire import Spec, encode


class _Claim(Spec, frozen=True, kw_only=True):
    """A folder and a user, as the client's kernel knows them."""

    folder: Annotated[str, at_most(4096)]
    boot: Name
    # The folder's, as DEVICE:INODE.
    identity: Name
    uid: Name


async def check_submitter(request: ApiRequest) -> Response:
    """Either `submitter` is null and `reason` says why, or it is the value for a job's `run.submitter`."""
    outcome = await _submitter_or_reason(request, await request.body(_Claim))
    if isinstance(outcome, Submitter):
        return json_reply({"submitter": encode(outcome), "reason": ""})
    return json_reply({"submitter": None, "reason": outcome})


async def _submitter_or_reason(request: ApiRequest, claim: _Claim) -> Submitter | str:
    local = await request.apply(_local_machine)
    if local is None:
        return "the server's tasks run on a cluster"
    if not claim.folder.startswith("/"):
        return "the folder's path is not absolute"
    machine, uid = local
    try:
        file_request = CheckFolder(path=claim.folder, boot=claim.boot, identity=claim.identity)
        reply = await request.service.ask(machine, file_request)
    except ConnectionError:
        raise _agent_away() from None
    if reply.error is not None:
        raise BatchError(reply.error, reply.reason)
    if reply.reason:
        return reply.reason
    if claim.uid != str(uid):
        return "the server's tasks run as another user"
    return Submitter(host_id=reply.data.decode(), uid=claim.uid)


def _local_machine(state: State) -> tuple[str, int | None] | None:
    """Its name, and the user that its tasks run as. None on a cluster."""
    if state.settings.is_cluster:
        return None
    for name, machine in state.machines.items():
        return name, machine.record.uid if state.settings.task_uid is None else state.settings.task_uid
    raise _agent_away()


def _agent_away() -> BatchError:
    """A refusal would decide for good where the job runs, so the client is told to ask again."""
    return BatchError("ServerBusy", "The machine's agent is out of reach.")
