"""Puts into words the server's answer to why work waits or why it failed."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import msgspec

from batchyard.cli.errors import CommandError, InputError, printable
from batchyard.cli.output import barriers, executions
from batchyard.cli.output.display import Json, counted, duration, task_name
from batchyard.cli.status import lookup, queries, stacks, unshipped
from batchyard.cli.status.origin import Origin
from batchyard.client.http import Client, route
from batchyard.model.replies.explanations import Explanation, JobExplanation, Outlook, StepFailure
from batchyard.model.replies.states import TryResult
from batchyard.model.terminal_text import as_shown

_TAIL_LINES = 10
_MOST_TRIES = 20
_MOST_DIAGNOSED = 20
_RESULTS: dict[str | None, str] = {
    None: "running for {span}",
    TryResult.SUCCEEDED: "succeeded in {span}",
    TryResult.FAILED: "failed after {span}",
    TryResult.TIMED_OUT: "timed out after {span}",
    TryResult.CANCELLED: "cancelled after {span}",
    TryResult.INTERRUPTED: "interrupted after {span}",
}
_LABELS: dict[Outlook | None, str] = {Outlook.NOT_YET: "Not yet.", Outlook.NEVER: "Never, unless you act."}


def report(client: Client, job_id: str, task_id: str | None, try_number: int | None = None, *, as_json: bool) -> str:
    """What `batchyard why` prints."""
    job_id = lookup.job(client, job_id)["id"]
    if try_number is not None:
        task = _only_task(client, job_id) if task_id is None else lookup.task(client, job_id, task_id)
        return try_report(client, job_id, task, try_number, as_json=as_json)
    if task_id is None:
        return _job_report(client, job_id, as_json=as_json)
    return task_report(client, job_id, lookup.task(client, job_id, task_id)["id"], as_json=as_json)


def _only_task(client: Client, job_id: str) -> Json:
    tasks = list(islice(client.items(route("jobs", job_id, "tasks"), {"maxresults": "2"}), 2))
    if len(tasks) != 1:
        raise InputError(f"--try needs a task, unless the job has just one: batchyard why {job_id} TASK --try N")
    return tasks[0]


def task_report(client: Client, job_id: str, task_id: str, *, as_json: bool = False) -> str:
    answer = queries.task_explanation(client, job_id, task_id)
    tries = queries.tries(client, job_id, task_id)
    has_failed = answer.get("outlook") == Outlook.FAILED
    causes = unshipped.diagnoses(client, client.get(route("jobs", job_id)), [task_id]) if has_failed else []
    if as_json:
        return json.dumps(answer | {"tries": tries, "notShipped": causes})
    lines = [describe([msgspec.convert(answer, Explanation)]), *causes]
    if answer.get("outlook") == Outlook.UNDER_WAY:
        lines += stacks.silences(client, job_id, task_id)
    # The explanation says all that there is to say of a lone try that is still the latest word.
    if len(tries) > 1 or (tries and answer.get("outlook") in (Outlook.NOT_YET, Outlook.NEVER)):
        lines += _tries(job_id, task_id, tries)
    return "\n".join(lines)


def _tries(job_id: str, task_id: str, tries: list[Json]) -> list[str]:
    shown = tries[-_MOST_TRIES:]
    lines = ["Tries:" if shown == tries else f"Tries (the last {len(shown)} of {len(tries):,}):"]
    for each in shown:
        cause = executions.cause(each)
        lines.append(f"  {each['number']}: {_course(each)}" + (f": {cause}" if cause else ""))
    return [*lines, f"Read one with `batchyard logs {job_id} {task_id} --try {shown[0]['number']}`."]


def _course(of_try: Json) -> str:
    span = duration(of_try)
    return f"on {of_try['nodeId']}, {_RESULTS[of_try.get('result')].format(span=span.pretty if span else '')}"


def try_report(client: Client, job_id: str, task: Json, number: int, *, as_json: bool = False) -> str:
    """How one try ended, in full. For a gang that is its verdict and its barriers."""
    tries = queries.tries(client, job_id, task["id"])
    if (chosen := next((each for each in tries if each["number"] == number), None)) is None:
        known = f"tries {tries[0]['number']} to {tries[-1]['number']} are" if tries else "none is"
        raise CommandError(f"{task_name(task['id'])} has no try {number}: {known} on record")
    record = queries.barriers(client, job_id, task["id"], number) if "gang" in task else None
    if as_json:
        return json.dumps(chosen | ({"barriers": record["value"]} if record else {}))
    lines = [f"Try {number} of {task_name(task['id'])}: {_course(chosen)}."]
    if failure := chosen.get("failureInfo"):
        lines += [with_code(failure["message"], failure["code"]), *quote_tail(chosen.get("stderrTail", ""))]
    return "\n".join(lines + (barriers.describe(record) if record else []))


def _job_report(client: Client, job_id: str, *, as_json: bool) -> str:
    explanation = queries.job_explanation(client, job_id)
    job = queries.job(client, job_id)
    counts = queries.task_counts(client, job_id)
    causes = unshipped.diagnoses(client, job, islice(_named(explanation.failed), _MOST_DIAGNOSED))
    if as_json:
        facts = {
            "jobId": job["id"],
            "state": job["state"],
            "status": job["status"],
            "executionInfo": job.get("executionInfo", {}),
        }
        return json.dumps(facts | {"taskCounts": counts, "notShipped": causes} | msgspec.to_builtins(explanation))
    lines = _headlines(job, counts, explanation)
    for title, samples, total in (
        ("Waiting", explanation.waiting, counts["active"]),
        ("Failed", explanation.failed, counts["failed"]),
    ):
        if covered := sum(sample.count for sample in samples):
            lines.append(f"{title} ({covered:,} of {total:,}):" if covered < total else f"{title}:")
            lines.append(textwrap.indent(describe(samples), "  "))
    lines += causes
    if counts["running"]:
        lines += stacks.silences(client, job_id)
    if explanation.notice:
        lines.append(explanation.notice)
    # A preparation that holds tasks up has been explained with them.
    is_told = any(each.code == "PreparationFailed" for each in explanation.waiting)
    lines += describe_steps(each for each in explanation.steps if each.step == "release" or not is_told)
    return "\n".join(lines)


def _named(explanations: tuple[Explanation, ...]) -> list[str]:
    """One task of each cause comes before a second of any."""
    return [each.task_id for each in explanations] + [other for each in explanations for other in each.others]


def describe_steps(failures: Iterable[StepFailure]) -> list[str]:
    lines = []
    for each in failures:
        nodes = each.node_ids[0] + (f" and {each.count - 1:,} more" if each.count > 1 else "")
        lines.append(f"Job {each.step} failed on {nodes}: {with_code(each.message, each.code)}")
        lines += [*quote_tail(each.stderr_tail), f"  {each.remedy}"]
    return lines


def _headlines(job: Json, counts: dict[str, int], explanation: JobExplanation) -> list[str]:
    execution, status = job.get("executionInfo", {}), job["status"]
    name = f" ({printable(job['displayName'])})" if job.get("displayName") else ""
    headline = f"Job {job['id']}{name} {executions.predicate(status)}. Tasks: {executions.shares(status)}."
    lines = [headline, *execution.get("warnings", ())]
    if error := execution.get("schedulingError"):
        lines.append(with_code(error["message"], error["code"]))
    elif "detail" in status and not explanation.silence:
        lines.append(status["detail"])
    if explanation.silence:
        lines.append(explanation.silence)
    origin = Origin.of(job)
    if origin and job["state"] == "completed" and (missing := origin.missing_tasks(job, counts)):
        lines.append(f"It ended before {counted(missing, 'task')} had been submitted. Submit the job again.")
    elif explanation.stuck and job["state"] == "completed":
        lines.append(f"It ended before all its tasks could run. `batchyard retry {job['id']}` runs the rest.")
    elif explanation.stuck and status["result"] != "stuck":
        lines.append("Nothing more will run unless something is changed.")
    return lines


def describe(explanations: Iterable[Explanation], *, commands: bool = True) -> str:
    """An entry for each cause, with the tasks that share it and the remedy for the first of them.

    Without `commands`, for a job that is about to be ended, a remedy keeps only what to change before submitting again.
    """
    lines = []
    for item in explanations:
        lines += [f"{_subjects(item)}: {with_code(item.message, item.code)}", *quote_tail(item.stderr_tail)]
        sentences = [_LABELS.get(item.outlook, ""), *re.split(r"(?<=\.) ", item.remedy)]
        if not commands:
            sentences = [sentence for sentence in sentences[1:] if "`batchyard " not in sentence]
        if advice := " ".join(sentences).strip():
            lines.append(f"  {advice}")
    return "\n".join(lines)


def _subjects(item: Explanation) -> str:
    ids, unnamed = ", ".join((item.task_id, *item.others)), item.count - 1 - len(item.others)
    if item.count == 1:
        return task_name(ids, capital=True)
    return f"Tasks {ids}" + (f" and {unnamed:,} more" if unnamed else "")


def with_code(message: str, code: str) -> str:
    """A message's further lines, such as the last output of each member of a stalled gang, go under its first."""
    first, *others = message.split("\n")
    return "\n  ".join([f"{first} [{code}]", *others])


def quote_culprit(failure: Mapping[str, Any]) -> list[str]:
    """The end of the standard error that a gang's failureInfo holds."""
    return quote_tail(executions.detail(failure, "StderrTail"))


def quote_tail(stderr: str) -> list[str]:
    return [f"  | {line}" for line in as_shown(stderr).splitlines()[-_TAIL_LINES:]]
