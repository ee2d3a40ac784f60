"""`batchyard why`, and `batchyard metrics-token`, which lets Prometheus in."""

from batchyard.cli.commands.arguments import Job, OptionalTask
from batchyard.cli.errors import printable
from batchyard.cli.options import AsJson, Data


def why(job: Job, task: OptionalTask = None, as_json: AsJson = False, data: Data = None) -> None:
    """Say why a job or a task waits or why it failed, and what to do about it."""
    from batchyard.cli.status import lookup
    from batchyard.cli.status.explanations import job_report, task_report
    from batchyard.client.discovery import connect

    with connect(data) as client:
        job = lookup.job(client, job)["id"]
        if task is None:
            report = job_report(client, job, as_json=as_json)
        else:
            report = task_report(client, job, lookup.task(client, job, task)["id"], as_json=as_json)
    print(printable(report), flush=True)


def metrics_token(data: Data = None) -> None:
    """Print the bearer token for Prometheus, which reaches only /metrics."""
    from batchyard.client.discovery import connect
    from batchyard.model import tokens

    with connect(data) as client:
        print(tokens.mint(tokens.secret_of(client.credentials.key), tokens.METRICS_SCOPE), flush=True)
