"""The questions about a job and its tasks that several commands put to the server."""

from collections.abc import Iterator

import msgspec

from batchyard.cli.output.display import Json
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.model.replies.explanations import JobExplanation
from batchyard.model.replies.usage import RequestUsage

WITH_STATUS = {"$select": "*,status"}


def job(client: Client, job_id: str) -> Json:
    found: Json = client.get(route("jobs", job_id), WITH_STATUS)
    return found


def task_counts(client: Client, job_id: str) -> dict[str, int]:
    counts: dict[str, int] = client.get(route("jobs", job_id, "taskcounts"))["taskCounts"]
    return counts


def job_nodes(client: Client, job: Json) -> Iterator[Json]:
    """The job's preparation and release on each node."""
    if "jobPreparationTask" in job:
        yield from client.items(route("jobs", job["id"], "jobpreparationandreleasetaskstatus"), WITH_STATUS)


def gang(client: Client, job_id: str, task_id: str) -> Json:
    report: Json = client.get(OWN_ROUTES + route("jobs", job_id, "tasks", task_id, "members"))
    return report


def barriers(client: Client, job_id: str, task_id: str, try_number: int | None = None) -> Json:
    query = {} if try_number is None else {"try": str(try_number)}
    report: Json = client.get(OWN_ROUTES + route("jobs", job_id, "tasks", task_id, "barriers"), query)
    return report


def job_explanation(client: Client, job_id: str) -> JobExplanation:
    return msgspec.convert(client.get(OWN_ROUTES + route("jobs", job_id, "why")), JobExplanation)


def task_explanation(client: Client, job_id: str, task_id: str) -> Json:
    answer: Json = client.get(OWN_ROUTES + route("jobs", job_id, "tasks", task_id, "why"))
    return answer


def tries(client: Client, job_id: str, task_id: str) -> list[Json]:
    return list(client.items(OWN_ROUTES + route("jobs", job_id, "tasks", task_id, "tries")))


def usage_by_request(client: Client, job_id: str) -> list[RequestUsage]:
    return msgspec.convert(client.get(OWN_ROUTES + route("jobs", job_id, "usage"))["value"], list[RequestUsage])


class DefaultPool(msgspec.Struct, rename="camel"):
    # Of its largest node.
    slots: int
    is_cluster: bool
    # The most that one machine has.
    gpus: int = 0


def default_pool(client: Client) -> DefaultPool:
    return msgspec.convert(client.get(f"{OWN_ROUTES}/default-pool"), DefaultPool)
