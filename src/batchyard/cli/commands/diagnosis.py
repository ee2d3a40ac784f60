"""`batchyard why`, and `batchyard metrics-token`, which lets Prometheus in."""

from typing import Annotated

from typer import Argument, Option

from batchyard.cli.errors import printable
from batchyard.cli.options import Data


def why(
    job: str,
    task: Annotated[str | None, Argument()] = None,
    data: Data = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Say why a job or a task waits or why it failed, and what to do about it."""
    from batchyard.cli.why import job_report, task_report
    from batchyard.client.discovery import connect

    with connect(data) as client:
        if task is None:
            report = job_report(client, job, as_json=as_json)
        else:
            report = task_report(client, job, task, as_json=as_json)
    print(printable(report), flush=True)


def metrics_token(data: Data = None) -> None:
    """Print the bearer token for Prometheus, which reaches only /metrics."""
    from batchyard.client.discovery import connect
    from batchyard.model import tokens

    with connect(data) as client:
        print(tokens.mint(tokens.secret_of(client.credentials.key), tokens.METRICS_SCOPE), flush=True)
