"""What the server knows about each resource. The store keeps these as JSON, so field names and defaults are a format.

A key is a number that the account never uses twice, whereas an id is free again once its owner is deleted.
"""

from batchyard.model.records.account import ApplicationRecord, CertificateRecord, CertificateState, Counters, Package
from batchyard.model.records.common import FOLDER_LOST, OUT_OF_MEMORY, ContainerInfo, Detail, Execution, Failure, Record
from batchyard.model.records.gangs import (
    BarrierRecord,
    BarrierState,
    ErrorReport,
    GangPhase,
    GangRecord,
    LastOutput,
    MemberRecord,
    Need,
)
from batchyard.model.records.jobs import (
    Counts,
    DiscardRecord,
    JobNodeRecord,
    JobRecord,
    JobResult,
    JobState,
    NoticeRecord,
    Predecessor,
    Readiness,
    ScheduleRecord,
    ScheduleState,
)
from batchyard.model.records.nodes import (
    AccountCheck,
    MachineRecord,
    Mount,
    NodeIntent,
    NodePhase,
    NodeRecord,
    NodeState,
    NodeUser,
    StartTurn,
)
from batchyard.model.records.orders import OrderKind, OrderRecord, StopReason
from batchyard.model.records.pools import AllocationState, AutoScaleRun, PoolRecord, PoolState, UsageInterval
from batchyard.model.records.tasks import TERMINATED, Copy, FileTally, PrivateFiles, TaskRecord, TaskState
from batchyard.model.records.tries import TryRecord, TryResult
from batchyard.model.records.users import ADMIN, ADMIN_NAME, UserRecord, first_user

__all__ = [
    "ADMIN",
    "ADMIN_NAME",
    "FOLDER_LOST",
    "OUT_OF_MEMORY",
    "TERMINATED",
    "AccountCheck",
    "AllocationState",
    "ApplicationRecord",
    "AutoScaleRun",
    "BarrierRecord",
    "BarrierState",
    "CertificateRecord",
    "CertificateState",
    "ContainerInfo",
    "Copy",
    "Counters",
    "Counts",
    "Detail",
    "DiscardRecord",
    "ErrorReport",
    "Execution",
    "Failure",
    "FileTally",
    "GangPhase",
    "GangRecord",
    "JobNodeRecord",
    "JobRecord",
    "JobResult",
    "JobState",
    "LastOutput",
    "MachineRecord",
    "MemberRecord",
    "Mount",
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
    "PrivateFiles",
    "Readiness",
    "Record",
    "ScheduleRecord",
    "ScheduleState",
    "StartTurn",
    "StopReason",
    "TaskRecord",
    "TaskState",
    "TryRecord",
    "TryResult",
    "UsageInterval",
    "UserRecord",
    "first_user",
]
