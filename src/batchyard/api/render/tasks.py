"""Tasks."""

from batchyard.api.http import passwords
from batchyard.api.http.replies import Json
from batchyard.api.render import urls
from batchyard.api.render.common import (
    affinity_id,
    directory,
    failure_info,
    lifecycle,
    outcome,
    present,
    previous_state,
    properties_of,
    retries,
    time,
)
from batchyard.api.render.status import STATUS
from batchyard.model import status
from batchyard.model.layout import member_directory, task_directory
from batchyard.model.records import TaskRecord, TaskState, TryRecord
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.specs.wire import encode
from batchyard.model.times import format_duration

LAST_TRY = "lastTry"
PROPERTIES = {*properties_of(TaskSpec), LAST_TRY, STATUS}


def task(base: str, job_id: str, record: TaskRecord, spec: TaskSpec) -> Json:
    # Lists of tasks are long, so only a task that can hold a password is searched for one.
    settings = passwords.hidden(spec) if spec.container_settings else encode(spec)
    if spec.gang and not spec.command_line:
        del settings["commandLine"]
    return present(
        **settings,
        **lifecycle(urls.task(base, job_id, record.id), record),
        **previous_state(record),
        executionInfo=execution(record),
        nodeInfo=_last_node(base, job_id, record),
    )


def execution(record: TaskRecord) -> Json:
    requeues = present(requeueCount=record.requeue_count, lastRequeueTime=time(record.last_requeue_time))
    return outcome(record, completed=record.state is TaskState.COMPLETED) | retries(record) | requeues


def tries(record: TaskRecord, ended: list[TryRecord]) -> list[Json]:
    shown = list(map(ended_try, ended))
    if record.state is TaskState.RUNNING:
        place = {"poolId": record.pool_id, "nodeId": record.node_id}
        shown.append(
            {"number": record.tries, **place, "startTime": time(record.start_time), STATUS: status.of_try(None)}
        )
    return shown


def ended_try(record: TryRecord) -> Json:
    usage = record.usage
    return present(
        number=record.number,
        poolId=record.pool_id,
        nodeId=record.node_id,
        startTime=time(record.start_time),
        endTime=time(record.end_time),
        result=record.result,
        status=status.of_try(record.result),
        exitCode=record.exit_code,
        failureInfo=record.failure and failure_info(record.failure),
        stderrTail=record.stderr_tail or None,
        usage=usage
        and {
            "wallClockTime": format_duration(usage.wall_time),
            "userCPUTime": format_duration(usage.user_time),
            "kernelCPUTime": format_duration(usage.kernel_time),
            "peakMemoryBytes": usage.peak_memory,
            "readBytes": usage.read_bytes,
            "writeBytes": usage.write_bytes,
        },
    )


def files_directory(job_id: str, record: TaskRecord) -> str:
    """Member 0 stands for its gang."""
    return member_directory(job_id, record.id, 0) if record.gang else task_directory(job_id, record.id)


def node_info(base: str, pool_id: str, node_id: str, path: str) -> Json:
    url = urls.node(base, pool_id, node_id)
    place = {"affinityId": affinity_id(node_id), "poolId": pool_id, "nodeId": node_id, "nodeUrl": url}
    return place | directory(url, path)


def _last_node(base: str, job_id: str, record: TaskRecord) -> Json | None:
    if record.pool_id is None or record.node_id is None:
        return None
    return node_info(base, record.pool_id, record.node_id, files_directory(job_id, record))
