"""The parts that several resources share."""

from batchyard.api.http.replies import Json
from batchyard.model.records import (
    CertificateRecord,
    Execution,
    Failure,
    JobRecord,
    PoolRecord,
    ScheduleRecord,
    TaskRecord,
)
from batchyard.model.specs.wire import Spec
from batchyard.model.times import Instant, etag, format_instant


def properties_of(kind: type[Spec]) -> frozenset[str]:
    return kind.ignored | kind.refused | set(kind.__struct_encode_fields__)


def present(**values: object) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def time(instant: Instant | None) -> str | None:
    return None if instant is None else format_instant(instant)


def lifecycle(url: str, record: PoolRecord | ScheduleRecord | JobRecord | TaskRecord) -> Json:
    return {
        "url": url,
        "eTag": etag(record.modified),
        "creationTime": time(record.created),
        "lastModified": time(record.modified),
        "state": record.state,
        "stateTransitionTime": time(record.state_time),
    }


def previous_state(record: ScheduleRecord | JobRecord | TaskRecord | CertificateRecord) -> Json:
    return {"previousState": record.previous_state, "previousStateTransitionTime": time(record.previous_state_time)}


def directory(node_url: str, path: str) -> Json:
    return {"taskRootDirectory": path, "taskRootDirectoryUrl": f"{node_url}/files/{path}"}


def affinity_id(node_id: str) -> str:
    return f"TVM:{node_id}"


def run(record: Execution) -> Json:
    completed = record.end_time is not None
    return {"state": "completed" if completed else "running"} | outcome(record, completed=completed)


def run_with_retries(record: Execution) -> Json:
    return run(record) | retries(record)


def outcome(record: Execution | TaskRecord, *, completed: bool) -> Json:
    body = present(startTime=time(record.start_time), endTime=time(record.end_time), exitCode=record.exit_code)
    if (info := record.container) is not None:
        body["containerInfo"] = present(containerId=info.container_id, state=info.state, error=info.error)
    if completed and record.failure:
        return body | {"result": "failure", "failureInfo": failure_info(record.failure)}
    return body | {"result": "success"} if completed else body


def retries(record: Execution | TaskRecord) -> Json:
    return present(retryCount=record.retry_count, lastRetryTime=time(record.last_retry_time))


def failure_info(failure: Failure) -> Json:
    return error(failure, "details") | {"category": failure.category}


def error(failure: Failure, details_key: str = "values") -> Json:
    details = [{"name": detail.name, "value": detail.value} for detail in failure.details]
    return {"code": failure.code, "message": failure.message, details_key: details}
