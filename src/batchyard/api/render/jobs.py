"""Jobs, their task counts, and their preparation and release on each node."""

from batchyard.api.http import passwords
from batchyard.api.http.replies import Json
from batchyard.api.render import owners, urls
from batchyard.api.render.common import (
    directory,
    failure_info,
    lifecycle,
    present,
    previous_state,
    properties_of,
    run,
    run_with_retries,
    time,
)
from batchyard.api.render.status import STATUS
from batchyard.model import status
from batchyard.model.layout import task_directory
from batchyard.model.records import Counts, JobNodeRecord, JobRecord
from batchyard.model.specs.jobs import JobSpec, JobTemplate

PROPERTIES = properties_of(JobSpec) | owners.PROPERTIES | {STATUS}
JOB_NODE_PROPERTIES = frozenset(
    {"poolId", "nodeId", "nodeUrl", "jobPreparationTaskExecutionInfo", "jobReleaseTaskExecutionInfo", STATUS}
)


def job(base: str, record: JobRecord) -> Json:
    return present(
        **settings(record.spec),
        **lifecycle(urls.job(base, record.spec.id), record),
        **previous_state(record),
        executionInfo=present(
            startTime=time(record.created),
            endTime=time(record.end_time),
            poolId=record.pool_id,
            schedulingError=record.scheduling_error and failure_info(record.scheduling_error),
            terminateReason=record.terminate_reason,
            warnings=record.warnings or None,
        ),
    )


def settings(spec: JobTemplate) -> Json:
    body = passwords.hidden(spec)
    if spec.job_manager_task is not None:
        body["jobManagerTask"]["constraints"].setdefault("maxTaskRetryCount", spec.constraints.max_task_retry_count)
    return body


def task_counts(counts: Counts) -> Json:
    return {
        "active": counts.active,
        "running": counts.running,
        "completed": counts.succeeded + counts.failed,
        "succeeded": counts.succeeded,
        "failed": counts.failed,
    }


def job_node_status(record: JobNodeRecord) -> Json:
    return {"preparation": status.of_execution(record.preparation), "release": status.of_execution(record.release)}


def job_node(base: str, spec: JobSpec, record: JobNodeRecord) -> Json:
    url = urls.node(base, record.pool_id, record.node_id)
    body: Json = {"poolId": record.pool_id, "nodeId": record.node_id, "nodeUrl": url}
    if record.preparation and spec.job_preparation_task:
        place = directory(url, task_directory(spec.id, spec.job_preparation_task.id))
        body["jobPreparationTaskExecutionInfo"] = run_with_retries(record.preparation) | place
    if record.release and spec.job_release_task:
        place = directory(url, task_directory(spec.id, spec.job_release_task.id))
        body["jobReleaseTaskExecutionInfo"] = run(record.release) | place
    return body
