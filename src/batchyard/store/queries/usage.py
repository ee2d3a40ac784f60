"""Reads what a job's tasks used, grouped by what they asked for."""

from batchyard.model.records import OUT_OF_MEMORY, JobRecord
from batchyard.model.replies.usage import RequestUsage
from batchyard.model.times import SECOND
from batchyard.store.queries.view import View

# The cores of a shorter task say more about its start than about its work.
_LEAST_TIME_FOR_CORES = 5 * SECOND
_MOST_REQUESTS = 100

# A Usage is stored as an array: wall, user and kernel time, and the peak of memory. A gang's is a sum over members.
_BY_REQUEST = """
    WITH measured AS (
        SELECT key, result,
            coalesce(json_extract(record, '$.slots'), 1) AS slots,
            coalesce(json_extract(record, '$.memory'), 0) AS memory,
            json_extract(record, '$.usage[0]') AS wall,
            json_extract(record, '$.usage[1]') + json_extract(record, '$.usage[2]') AS cpu,
            json_extract(record, '$.usage[3]') AS peak
        FROM tasks WHERE job = :job AND json_extract(record, '$.gang') IS NULL
    )
    SELECT slots, memory, count(*), sum(result IS 'success'),
        sum(EXISTS (SELECT 1 FROM tries WHERE task = key AND json_extract(record, '$.failure.code') = :code)),
        max(CASE WHEN wall >= :least AND cpu THEN 1.0 * cpu / wall END), max(peak)
    FROM measured WHERE (memory OR wall >= :least) AND peak GROUP BY slots, memory ORDER BY count(*) DESC LIMIT :limit
"""


def by_request(view: View, job: JobRecord) -> list[RequestUsage]:
    """The commonest first. A short task that reserved no memory has nothing to compare, and is left out."""
    values = {"job": job.key, "least": _LEAST_TIME_FOR_CORES, "code": OUT_OF_MEMORY, "limit": _MOST_REQUESTS}
    return [RequestUsage(*row) for row in view.rows(_BY_REQUEST, values)]
