"""Pools."""

from batchyard.api.http import passwords
from batchyard.api.http.replies import Json
from batchyard.api.render import owners, urls
from batchyard.api.render.common import error, lifecycle, present, properties_of, time
from batchyard.model.records import AllocationState, AutoScaleRun, PoolRecord
from batchyard.model.specs.pools import PoolSpec

PROPERTIES = properties_of(PoolSpec) | owners.PROPERTIES


def pool(base: str, record: PoolRecord) -> Json:
    errors = record.resize_errors if record.allocation_state is AllocationState.STEADY else ()
    return present(
        **passwords.hidden(record.spec),
        **lifecycle(urls.pool(base, record.spec.id), record),
        allocationState=record.allocation_state,
        allocationStateTransitionTime=time(record.allocation_time),
        currentDedicatedNodes=record.dedicated_nodes,
        currentLowPriorityNodes=record.low_priority_nodes,
        autoScaleRun=record.auto_scale_run and auto_scale_run(record.auto_scale_run),
        resizeErrors=[error(failure) for failure in errors] or None,
    )


def auto_scale_run(run: AutoScaleRun) -> Json:
    return present(timestamp=time(run.time), results=run.results, error=run.error and error(run.error))
