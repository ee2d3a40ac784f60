"""Job schedules."""

from batchyard.api.http import passwords
from batchyard.api.http.replies import Json
from batchyard.api.render import jobs, owners, urls
from batchyard.api.render.common import lifecycle, present, previous_state, properties_of, time
from batchyard.model.records import ScheduleRecord
from batchyard.model.specs.schedules import ScheduleSpec

PROPERTIES = properties_of(ScheduleSpec) | owners.PROPERTIES


def schedule(base: str, record: ScheduleRecord) -> Json:
    recent = record.recent_job
    return present(
        **(passwords.hidden(record.spec) | {"jobSpecification": jobs.settings(record.spec.job_specification)}),
        **lifecycle(urls.schedule(base, record.spec.id), record),
        **previous_state(record),
        executionInfo=present(
            nextRunTime=time(record.due),
            recentJob=recent and {"id": recent, "url": urls.job(base, recent)},
            endTime=time(record.end_time),
        ),
    )
