"""Nodes, their counts and their extensions."""

from collections.abc import Mapping

from batchyard import __version__
from batchyard.api.http import passwords
from batchyard.api.http.replies import Json
from batchyard.api.render import tasks, urls
from batchyard.api.render.common import affinity_id, error, present, run_with_retries, time
from batchyard.api.render.status import STATUS
from batchyard.model.records import NodeRecord, NodeState, PoolRecord, TaskRecord
from batchyard.model.specs.wire import encode
from batchyard.odata.properties import AZURE_ONLY_NODE_STATES

PROPERTIES = frozenset(
    {"id", "url", "state", "schedulingState", "stateTransitionTime", "lastBootTime", "allocationTime", "errors"}
    | {"ipAddress", "ipv6Address", "affinityId", "vmSize", "isDedicated", "nodeAgentInfo", "virtualMachineInfo"}
    | {"totalTasksRun", "totalTasksSucceeded", "runningTasksCount", "runningTaskSlotsCount", "recentTasks"}
    | {"startTask", "startTaskInfo", "certificateReferences", "endpointConfiguration"}
    | {"publicIPAddress", "publicIPv6Address", STATUS}
)
EXTENSION_PROPERTIES = frozenset({"provisioningState", "vmExtension", "instanceView"})

_COUNT_KEYS = {key.lower(): key for key in ("leavingPool", "startTaskFailed", "upgradingOS", "waitingForStartTask")}
_NOT_INSTALLED = {"code": "RecordedOnly", "level": "Info", "message": "Batchyard installs no extensions."}


def node(base: str, owner: PoolRecord, record: NodeRecord, recent: list[tuple[str, TaskRecord]]) -> Json:
    booted = time(record.boot_time)
    image = (owner.spec.virtual_machine_configuration or {}).get("imageReference")
    return present(
        id=record.id,
        url=urls.node(base, owner.spec.id, record.id),
        state=record.state,
        schedulingState="enabled" if record.scheduling_enabled else "disabled",
        stateTransitionTime=time(record.state_time),
        lastBootTime=booted,
        allocationTime=time(record.allocated),
        ipAddress=record.address or None,
        **_public_address(owner, record),
        affinityId=affinity_id(record.id),
        vmSize=owner.spec.vm_size,
        isDedicated=record.dedicated,
        totalTasksRun=record.tasks_run,
        totalTasksSucceeded=record.tasks_succeeded,
        runningTasksCount=record.running_tasks,
        runningTaskSlotsCount=record.used_slots,
        # Batchyard's own, for the default pool, whose nodes differ.
        taskSlots=record.slots,
        recentTasks=[_recent_task(base, *entry) for entry in recent] or None,
        startTask=record.start_task and passwords.hidden(record.start_task),
        startTaskInfo=record.start_task_info and run_with_retries(record.start_task_info),
        certificateReferences=[encode(reference) for reference in owner.spec.certificate_references] or None,
        errors=[error(failure, "errorDetails") for failure in record.errors] or None,
        nodeAgentInfo=booted and {"version": __version__, "lastUpdateTime": booted},
        virtualMachineInfo={"imageReference": image} if image else None,
    )


def counts(by_state: Mapping[str, int]) -> Json:
    states = (*map(str, NodeState), *AZURE_ONLY_NODE_STATES)
    return {_COUNT_KEYS.get(state, state): by_state.get(state, 0) for state in states} | {
        "total": sum(by_state.values())
    }


def extensions(owner: PoolRecord) -> dict[str, Json]:
    """By lower-cased name. The pool's list was recorded unchecked, so it may have any shape."""
    listed = (owner.spec.virtual_machine_configuration or {}).get("extensions")
    return {
        entry["name"].lower(): {
            "vmExtension": entry,
            "instanceView": {"name": entry["name"], "statuses": [_NOT_INSTALLED]},
        }
        for entry in (listed if isinstance(listed, list) else ())
        if isinstance(entry, dict) and isinstance(entry.get("name"), str)
    }


def _public_address(owner: PoolRecord, record: NodeRecord) -> Json:
    """With no load balancer, a node is reached at its machine's address. The pool's setting may have any shape."""
    public = (owner.spec.network_configuration or {}).get("publicIPAddressConfiguration")
    if isinstance(public, dict) and str(public.get("provision")).lower() == "nopublicipaddresses":
        return {}
    return {"publicIPv6Address" if ":" in record.address else "publicIPAddress": record.address or None}


def _recent_task(base: str, job_id: str, record: TaskRecord) -> Json:
    return {
        "taskUrl": urls.task(base, job_id, record.id),
        "jobId": job_id,
        "taskId": record.id,
        "taskState": record.state,
        "executionInfo": tasks.execution(record),
    }
