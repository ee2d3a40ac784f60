"""The members of a gang or of a multi-instance task: as subtasks, in full, at barriers, and as a cluster map."""

import re

from starlette.responses import Response

from batchyard.api.batch.tasks import addressed_task
from batchyard.api.http.lists import selector
from batchyard.api.http.replies import Json, json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.render.common import failure_info, present, run
from batchyard.api.render.tasks import node_info
from batchyard.model import layout, status
from batchyard.model.addresses import join_host_port
from batchyard.model.errors import BatchError
from batchyard.model.records import BarrierRecord, GangRecord, MemberRecord, TaskRecord, TaskState, TryRecord
from batchyard.model.specs.gangs import Part
from batchyard.model.times import format_instant
from batchyard.store.queries.view import View

_SUBTASK_PROPERTIES = frozenset(
    {"id", "nodeInfo", "containerInfo", "startTime", "endTime", "exitCode", "result", "failureInfo"}
    | {"state", "stateTransitionTime", "previousState", "previousStateTransitionTime"}
)
_TRY_NUMBER = re.compile(r"[0-9]{1,14}")
_PROTOBUF = "application/x-protobuf"


async def list_subtasks(request: ApiRequest) -> Response:
    select = selector(request, _SUBTASK_PROPERTIES)
    job, task, _ = request.read(lambda view: addressed_task(request, view))
    members = task.gang.members if task.gang else ()
    subtasks = [
        select(_subtask(request.base, job.spec.id, task, rank, members[rank])) for rank in range(1, len(members))
    ]
    return json_reply({"odata.metadata": f"{request.base}/$metadata#subtaskinfo", "value": subtasks})


async def list_members(request: ApiRequest) -> Response:
    """Of the try that `try` names, or else as they are placed now."""

    def reply(view: View) -> Response:
        job, task, spec = addressed_task(request, view)
        gang = _gang_of(task)
        if "try" in request.options and (ended := _ended_try(view, task, _chosen_try(request, task))):
            report = present(attempt=ended.number, poolId=ended.pool_id, culprit=ended.culprit)
            report |= present(stacks=ended.stacks or None)
            records, is_over = ended.members, True
        else:
            previous = gang.previous_failure and failure_info(gang.previous_failure)
            report = present(attempt=gang.attempt, phase=gang.phase, poolId=task.pool_id, previousFailureInfo=previous)
            report |= present(culprit=gang.at_fault(task.failure), stacks=gang.stacks or None)
            records, is_over = gang.members, task.state is TaskState.COMPLETED
        members = [
            _identity(rank, part) | _placement(job.spec.id, task, rank, member) | _outcome(member, is_over=is_over)
            for rank, (part, member) in enumerate(zip(spec.parts(), records, strict=False))
        ]
        return json_reply(report | {"members": members})

    return request.read(reply)


async def list_barriers(request: ApiRequest) -> Response:
    """Of the try that `try` names, or else of the latest."""

    def reply(view: View) -> Response:
        _, task, spec = addressed_task(request, view)
        gang, number = _gang_of(task), _chosen_try(request, task)
        if ended := _ended_try(view, task, number):
            barriers = ended.barriers
        else:
            barriers = gang.barriers if number == task.tries else ()
        names = [part.name for part in spec.parts()]
        return json_reply({"try": number, "memberNames": names, "value": list(map(_barrier, barriers))})

    return request.read(reply)


async def get_cluster(request: ApiRequest) -> Response:
    from google.protobuf.json_format import MessageToDict

    from batchyard.training.protos import cluster_def

    binary = _wants_binary(request)
    _, task, spec = request.read(lambda view: addressed_task(request, view))
    members = _gang_of(task).members
    if not members or not all(member.port for member in members):
        reason = f"The members of task {task.id} have no addresses; they get them when it starts."
        raise BatchError("OperationInvalidForCurrentState", reason)
    addresses: dict[str, list[str]] = {}
    for part, member in zip(spec.parts(), members, strict=True):
        addresses.setdefault(part.role.name, []).append(join_host_port(member.address, member.port))
    cluster = cluster_def(addresses)
    if binary:
        return Response(cluster.SerializeToString(deterministic=True), media_type=_PROTOBUF)
    return json_reply(MessageToDict(cluster))


def _chosen_try(request: ApiRequest, task: TaskRecord) -> int:
    if (text := request.options.get("try")) is None:
        return task.tries
    if not _TRY_NUMBER.fullmatch(text) or not 1 <= int(text) <= task.tries:
        raise request.bad_option("try", f"expected the number of a try, and task {task.id} has had {task.tries}")
    return int(text)


def _ended_try(view: View, task: TaskRecord, number: int) -> TryRecord | None:
    return next((each for each in view.tries(task, after=number - 1, limit=1) if each.number == number), None)


def _barrier(barrier: BarrierRecord) -> Json:
    return present(
        number=barrier.number,
        title=barrier.title,
        state=barrier.state,
        arrived=barrier.arrived,
        missing=barrier.missing,
        left=barrier.left,
        message=barrier.message or None,
    )


def _wants_binary(request: ApiRequest) -> bool:
    if "format" not in request.options:
        return _PROTOBUF in request.headers.get("accept", "").lower()
    if (choice := request.options["format"].lower()) not in ("json", "binary"):
        raise request.bad_option("format", "expected json or binary")
    return choice == "binary"


def _gang_of(task: TaskRecord) -> GangRecord:
    if task.gang is None:
        raise BatchError("TaskHasNoMembers", f"Task {task.id} has neither gang nor multiInstanceSettings.")
    return task.gang


def _subtask(base: str, job_id: str, task: TaskRecord, rank: int, member: MemberRecord) -> Json:
    directory = layout.member_directory(job_id, task.id, rank)
    place = task.pool_id and node_info(base, task.pool_id, member.node_id, directory)
    execution = member.execution
    if execution is None:
        since = {"stateTransitionTime": format_instant(task.state_time)}
    else:
        since = {"stateTransitionTime": format_instant(execution.end_time or execution.start_time)}
        if execution.end_time is not None:
            since |= {"previousState": "running", "previousStateTransitionTime": format_instant(execution.start_time)}
    return present(id=rank, nodeInfo=place) | _progress(member, is_over=task.state is TaskState.COMPLETED) | since


def _identity(rank: int, part: Part) -> Json:
    return {
        "name": part.name,
        "role": part.role.name,
        "roleIndex": part.role_index,
        "rank": rank,
        "background": part.background,
    }


def _placement(job_id: str, task: TaskRecord, rank: int, member: MemberRecord) -> Json:
    return present(
        nodeId=member.node_id,
        address=join_host_port(member.address, member.port) if member.port else None,
        gpus=member.gpus,
        directory=layout.member_directory(job_id, task.id, rank),
    )


def _outcome(member: MemberRecord, *, is_over: bool) -> Json:
    tail = member.execution.stderr_tail if member.execution else ""
    found = status.of_member(member.execution, is_over=is_over)
    return _progress(member, is_over=is_over) | present(status=found, stderrTail=tail or None)


def _progress(member: MemberRecord, *, is_over: bool) -> Json:
    if member.execution is not None:
        return run(member.execution)
    # A member that has not started by the time that its task ends has no result.
    return {"state": TaskState.COMPLETED if is_over else TaskState.PREPARING}
