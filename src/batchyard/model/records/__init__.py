"""What the server knows about each resource. The store keeps these as JSON, so field names and defaults are a format.

A key is a number that the account never uses twice, whereas an id is free again once its owner is deleted.
"""

from batchyard.model.records.account import ApplicationRecord, CertificateRecord, CertificateState, Counters, Package
from batchyard.model.records.common import ContainerInfo, Detail, Execution, Failure, Record
from batchyard.model.records.gangs import Complaint, GangPhase, GangRecord, LastOutput, MemberRecord, Need
from batchyard.model.records.jobs import (
    Counts,
    DiscardRecord,
    JobRecord,
    JobResult,
    JobState,
    NoticeRecord,
    Predecessor,
    Readiness,
    ScheduleRecord,
    ScheduleState,
    VisitRecord,
)
from batchyard.model.records.nodes import MachineRecord, NodeIntent, NodePhase, NodeRecord, NodeState, NodeUser
from batchyard.model.records.orders import OrderKind, OrderRecord, StopReason
from batchyard.model.records.pools import AllocationState, AutoScaleRun, PoolRecord, PoolState, StayRecord
from batchyard.model.records.tasks import TERMINATED, FileTally, TaskRecord, TaskState
from batchyard.model.records.tries import TryRecord, TryResult

__all__ = [
    "TERMINATED",
    "AllocationState",
    "ApplicationRecord",
    "AutoScaleRun",
    "CertificateRecord",
    "CertificateState",
    "Complaint",
    "ContainerInfo",
    "Counters",
    "Counts",
    "Detail",
    "DiscardRecord",
    "Execution",
    "Failure",
    "FileTally",
    "GangPhase",
    "GangRecord",
    "JobRecord",
    "JobResult",
    "JobState",
    "LastOutput",
    "MachineRecord",
    "MemberRecord",
    "Need",
    "NodeIntent",
    "NodePhase",
    "NodeRecord",
    "NodeState",
    "NodeUser",
    "NoticeRecord",
    "OrderKind",
    "OrderRecord",
    "Package",
    "PoolRecord",
    "PoolState",
    "Predecessor",
    "Readiness",
    "Record",
    "ScheduleRecord",
    "ScheduleState",
    "StayRecord",
    "StopReason",
    "TaskRecord",
    "TaskState",
    "TryRecord",
    "TryResult",
    "VisitRecord",
]
