"""The rules that tie one field of a spec to another, or to the world outside."""

import msgspec
import pytest

from batchyard.model.errors import PropertyError
from batchyard.model.specs.files import OutputFile, ResourceFile, UploadHeader
from batchyard.model.specs.jobs import JobSpec, PoolInfo
from batchyard.model.specs.pools import PoolSpec
from batchyard.model.specs.schedules import ScheduleSpec, Timetable
from batchyard.model.specs.wire import decode

AUTO_POOL = {"autoPoolSpecification": {"poolLifetimeOption": "jobSchedule", "pool": {"targetDedicatedNodes": 1}}}
JOB = {"id": "j", "poolInfo": {"poolId": "p"}}
SCALING = {"id": "p", "enableAutoScale": True}
CONTAINER = {"autoStorageContainerName": "inputs"}


@pytest.mark.parametrize(
    ("kind", "body", "field"),
    [
        (PoolInfo, {}, "poolId"),
        (PoolInfo, {"poolId": "p", **AUTO_POOL}, "poolId"),
        (JobSpec, JOB | {"poolInfo": AUTO_POOL}, "poolLifetimeOption"),
        (
            JobSpec,
            JOB
            | {
                "jobManagerTask": {"id": "JobPreparation", "commandLine": "a"},
                "jobPreparationTask": {"commandLine": "b"},
            },
            "jobManagerTask.id",
        ),
        (
            Timetable,
            {"doNotRunUntil": "2030-01-02T00:00:00Z", "doNotRunAfter": "2030-01-01T00:00:00Z"},
            "doNotRunAfter",
        ),
        (Timetable, {"startWindow": "PT59S"}, "startWindow"),
        (Timetable, {"recurrenceInterval": "PT0S"}, "recurrenceInterval"),
        (PoolSpec, SCALING, "autoScaleFormula"),
        (PoolSpec, {"id": "p", "autoScaleFormula": "a = 1"}, "autoScaleFormula"),
        (PoolSpec, SCALING | {"autoScaleFormula": "a = 1", "targetLowPriorityNodes": 1}, "targetLowPriorityNodes"),
        (ResourceFile, {}, "httpUrl"),
        (ResourceFile, CONTAINER | {"storageContainerUrl": "batchyard://inputs"}, "httpUrl"),
        (ResourceFile, {"httpUrl": "file:///data", "filePath": "a"}, "httpUrl"),
        (ResourceFile, {"httpUrl": "batchyard://inputs/a"}, "filePath"),
        (ResourceFile, CONTAINER | {"filePath": "a/../../b"}, "filePath"),
        (ResourceFile, CONTAINER | {"fileMode": "0999"}, "fileMode"),
        (UploadHeader, {"name": "x-note", "value": "two\nlines"}, "value"),
    ],
)
def test_a_refusal_names_the_field_at_fault(kind, body, field):
    with pytest.raises(PropertyError, match=f"{field}: "):
        decode(kind, body)


def test_a_schedule_may_share_an_auto_pool_and_survives_the_store():
    template = {"poolInfo": AUTO_POOL, "jobManagerTask": {"id": "m", "commandLine": "true"}}
    spec = decode(ScheduleSpec, {"id": "s", "schedule": {"recurrenceInterval": "PT1S"}, "jobSpecification": template})

    manager = spec.job_specification.job_manager_task
    assert (manager.kill_job_on_completion, manager.run_exclusive) == (True, True)
    assert msgspec.json.decode(msgspec.json.encode(spec), type=ScheduleSpec) == spec


@pytest.mark.parametrize(
    ("condition", "due"), [("taskSuccess", [True]), ("taskFailure", [False]), ("taskCompletion", [True, False])]
)
def test_an_output_file_is_due_by_its_condition(condition, due):
    destination = {"container": {"containerUrl": "batchyard://results"}}
    body = {"filePattern": "*", "destination": destination, "uploadOptions": {"uploadCondition": condition}}
    assert [result for result in (True, False) if decode(OutputFile, body).is_due(succeeded=result)] == due
