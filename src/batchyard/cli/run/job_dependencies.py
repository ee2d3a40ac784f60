"""Finds the jobs that --after and --after-any name."""

from batchyard.cli.errors import CommandError, InputError
from batchyard.cli.jobfile.plan import Plan
from batchyard.cli.status import lookup
from batchyard.cli.status.origin import Origin
from batchyard.client.http import Client
from batchyard.model.specs.runs import After, JobDependency
from batchyard.model.times import parse_instant

# The number that `run` adds to a long id takes the place of its end.
_KEPT_OF_AN_ID = 56


def dependencies(plan: Plan) -> tuple[JobDependency, ...]:
    named = [*((name, After.SUCCESS) for name in plan.after), *((name, After.END) for name in plan.after_any)]
    return tuple(JobDependency(job_id=name, condition=condition) for name, condition in dict.fromkeys(named))


def check(client: Client, plan: Plan) -> None:
    for dependency in dependencies(plan):
        flag = "--after" if dependency.condition is After.SUCCESS else "--after-any"
        try:
            job = lookup.job(client, dependency.job_id)
        except CommandError as error:
            raise InputError(f"{flag}: {error}") from None
        if later := _given_again(client, job["id"], job["creationTime"]):
            raise InputError(
                f"{flag} {job['id']} is ambiguous: `run` has since given that name to {', '.join(later)}. "
                f"For the latest, write {flag} {later[-1]}. A script can use the id that `run --detach` prints"
            )


def _given_again(client: Client, name: str, since: str) -> list[str]:
    """The ids of the later jobs that asked for the name, oldest first."""
    query = {"$filter": f"startswith(id, '{name[:_KEPT_OF_AN_ID]}')", "$select": "id,creationTime,metadata"}
    namesakes = sorted(
        (parse_instant(job["creationTime"]), job["id"])
        for job in client.items("/jobs", query)
        if (origin := Origin.of(job)) and origin.name.lower() == name.lower()
    )
    return [job_id for created, job_id in namesakes if created > parse_instant(since)]
