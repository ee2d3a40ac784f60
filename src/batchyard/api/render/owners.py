"""Whose a thing is, and what other users see of it: names, states and sizes.

Each view lists what it keeps, so a new setting is private until it is added here.
"""

from msgspec.structs import replace

from batchyard.api.http.replies import Json
from batchyard.api.http.request import ApiRequest
from batchyard.model.records import PoolRecord
from batchyard.model.specs.pools import PoolSpec

PROPERTIES = frozenset({"owner", "isRestricted"})

_LIFECYCLE = frozenset(
    {"id", "url", "eTag", "creationTime", "lastModified"}
    | {"state", "stateTransitionTime", "previousState", "previousStateTransitionTime"}
)
_JOB_RUN = frozenset({"startTime", "endTime", "poolId"})
_POOL_SIZE = (
    *("vm_size", "task_slots_per_node", "task_scheduling_policy", "enable_inter_node_communication"),
    *("target_dedicated_nodes", "target_low_priority_nodes", "enable_auto_scale"),
)
_NODE = _LIFECYCLE | frozenset(
    {"schedulingState", "lastBootTime", "allocationTime", "ipAddress", "affinityId", "vmSize", "isDedicated"}
    | {"totalTasksRun", "totalTasksSucceeded", "runningTasksCount", "runningTaskSlotsCount", "taskSlots"}
    | {"recentTasks", "nodeAgentInfo"}
)


def label(request: ApiRequest, owner: int) -> Json:
    """Nothing for a person alone."""
    users = request.service.users
    if not users.is_team:
        return {}
    return {"owner": users[owner].label} | ({} if request.caller.may(owner) else {"isRestricted": True})


def public_job(body: Json) -> Json:
    run = _only(body["executionInfo"], _JOB_RUN)
    return _only(body, _LIFECYCLE) | {"poolInfo": {"poolId": run["poolId"]}, "executionInfo": run}


def public_schedule(body: Json) -> Json:
    return _only(body, _LIFECYCLE | {"schedule", "executionInfo"})


def visible_pool(request: ApiRequest, record: PoolRecord) -> PoolRecord:
    """A record, as the Batch API and the management plane each have their own form of it."""
    if request.caller.may(record.owner):
        return record
    spec = PoolSpec(id=record.spec.id, **{name: getattr(record.spec, name) for name in _POOL_SIZE})
    return replace(record, spec=spec, auto_scale_run=None, resize_errors=())


def public_node(body: Json) -> Json:
    return _only(body, _NODE)


def _only(body: Json, names: frozenset[str]) -> Json:
    return {name: value for name, value in body.items() if name in names}
