"""Finds the jobs that --after and --after-any name."""

from batchyard.cli.errors import CommandError, InputError
from batchyard.cli.jobfile.plan import Plan
from batchyard.cli.status import lookup
from batchyard.client.http import Client
from batchyard.model.specs.runs import After, JobDependency
from batchyard.model.times import parse_instant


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
        created, namesakes = parse_instant(job["creationTime"]), lookup.namesakes(client, job["id"], job.get("owner"))
        if later := [each["id"] for each in namesakes if parse_instant(each["creationTime"]) > created]:
            raise InputError(
                f"{flag} {job['id']} is ambiguous: `run` has since given that name to {', '.join(later)}. "
                f"For the latest, write {flag} {later[-1]}. A script can use the id that `run --detach` prints"
            )
