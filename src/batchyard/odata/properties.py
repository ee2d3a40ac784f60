"""The properties that each list can be filtered by."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

from batchyard.model.records import (
    AllocationState,
    CertificateState,
    JobState,
    NodeState,
    PoolState,
    ScheduleState,
    TaskState,
)
from batchyard.odata.expressions import Operator


class PropertyType(Enum):
    """What a property is compared with. The values are the words for it in an error."""

    TEXT = "text in single quotes"
    PATH = "a path in single quotes"
    INTEGER = "an integer"
    FLAG = "true or false"
    TIME = "a time such as datetime'2030-01-31T12:00:00Z'"


@dataclass(frozen=True)
class Property:
    kind: PropertyType
    operators: tuple[Operator, ...]
    # If there are any, a value outside them is a slip that would silently match nothing.
    choices: tuple[str, ...] = ()


Properties: TypeAlias = Mapping[str, Property]

_EQUALITY = (Operator.EQ, Operator.NE)
_ORDER = (*_EQUALITY, Operator.GT, Operator.GE, Operator.LT, Operator.LE)


def _one_of(choices: Iterable[str], operators: tuple[Operator, ...] = _EQUALITY) -> Property:
    return Property(PropertyType.TEXT, operators, tuple(choices))


_ID = Property(PropertyType.TEXT, tuple(Operator))
_NAME = Property(PropertyType.TEXT, _EQUALITY)
_FLAG = Property(PropertyType.FLAG, _EQUALITY)
_TIME = Property(PropertyType.TIME, _ORDER)
_TIMES = {"creationTime": _TIME, "lastModified": _TIME, "stateTransitionTime": _TIME}
_RUN_STATE = _one_of(("running", "completed"), (Operator.EQ,))

# Programs written for Azure may ask for states that never occur here.
AZURE_ONLY_NODE_STATES = ("unknown", "upgradingos")


def _execution(parent: str) -> dict[str, Property]:
    return {
        f"{parent}/startTime": _TIME,
        f"{parent}/endTime": _TIME,
        f"{parent}/exitCode": Property(PropertyType.INTEGER, _ORDER),
        f"{parent}/result": _one_of(("success", "failure")),
    }


POOLS: Properties = {
    "id": _ID,
    "state": _one_of(PoolState),
    **_TIMES,
    "allocationState": _one_of(AllocationState, (Operator.EQ,)),
    "allocationStateTransitionTime": _TIME,
    "vmSize": _NAME,
    "enableAutoScale": _FLAG,
    "enableInterNodeCommunication": _FLAG,
}
NODES: Properties = {
    "state": _one_of((*NodeState, *AZURE_ONLY_NODE_STATES)),
    "stateTransitionTime": _TIME,
    "lastBootTime": _TIME,
    "allocationTime": _TIME,
    "startTaskInfo/state": _RUN_STATE,
    **_execution("startTaskInfo"),
}
NODE_COUNTS: Properties = {"poolId": Property(PropertyType.TEXT, (Operator.EQ,))}
JOBS: Properties = {
    "id": _ID,
    "state": _one_of((*JobState, "enabling")),
    **_TIMES,
    "executionInfo/poolId": _ID,
    "executionInfo/startTime": _TIME,
    "executionInfo/endTime": _TIME,
}
SCHEDULES: Properties = {
    "id": _ID,
    "state": _one_of(ScheduleState),
    **_TIMES,
    "executionInfo/endTime": _TIME,
    "schedule/doNotRunUntil": _TIME,
    "schedule/doNotRunAfter": _TIME,
}
TASKS: Properties = {
    "id": _ID,
    "state": _one_of(TaskState),
    **_TIMES,
    "lastModifiedTime": _TIME,
    **_execution("executionInfo"),
}
JOB_NODES: Properties = {
    "poolId": _NAME,
    "nodeId": _NAME,
    "jobPreparationTaskExecutionInfo/state": _RUN_STATE,
    **_execution("jobPreparationTaskExecutionInfo"),
    "jobReleaseTaskExecutionInfo/state": _RUN_STATE,
    **_execution("jobReleaseTaskExecutionInfo"),
}
FILES: Properties = {"name": Property(PropertyType.PATH, (Operator.STARTS_WITH,))}
CERTIFICATES: Properties = {"state": _one_of((*CertificateState, "deleting")), "stateTransitionTime": _TIME}
USAGE_METRICS: Properties = {"poolId": _ID}
IMAGES: Properties = {
    "osType": _one_of(("linux", "windows")),
    "verificationType": _one_of(("verified", "unverified")),
    "nodeAgentSKUId": _NAME,
}
