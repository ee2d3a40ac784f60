"""Shows where a running task stands: on request, and unasked for a gang that has long been silent."""

import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from batchyard.cli.output.display import task_name
from batchyard.client.errors import RefusedError
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.model.replies.stacks import TaskStacks
from batchyard.model.times import SECOND, describe_duration

# Who asks `why` suspects a hang already, whereas `run` speaks up by itself.
WHY_SECONDS = 60
RUN_SECONDS = 300
_SECONDS_BETWEEN_LOOKS = 30


def report(client: Client, job_id: str, task_id: str, *, as_json: bool) -> str:
    """What `batchyard stacks` prints."""
    answer = client.get(OWN_ROUTES + route("jobs", job_id, "tasks", task_id, "stacks"))
    if as_json:
        return msgspec.json.encode(answer).decode()
    stacks = msgspec.convert(answer, TaskStacks)
    return f"{stacks.summary}\n\n{stacks.listing}".rstrip()


def silences(client: Client, job_id: str, task_id: str | None = None) -> list[str]:
    """What `why` adds."""
    return [_describe(job_id, gang) for gang in _silent_gangs(client, job_id, WHY_SECONDS, task_id)]


def _silent_gangs(client: Client, job_id: str, seconds: int, task_id: str | None = None) -> list[TaskStacks]:
    query = {"seconds": str(seconds)} | ({} if task_id is None else {"task": task_id})
    answer = client.get(OWN_ROUTES + route("jobs", job_id, "silent-gangs"), query)
    return msgspec.convert(answer["value"], list[TaskStacks])


def _describe(job_id: str, gang: TaskStacks) -> str:
    silence = describe_duration((gang.silent_seconds or 0) * SECOND)
    return (
        f"{task_name(gang.task_id, capital=True)} has written no output for {silence}. {gang.summary}\n"
        f"  `batchyard stacks {job_id} {gang.task_id}` shows the whole stacks."
    )


class SilenceWatch:
    """Tells of each silence once."""

    def __init__(self, client: Client, job_id: str, say: Callable[[str], None]) -> None:
        self._client = client
        self._job_id = job_id
        self._say = say
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        self._told: set[str] = set()

    def look(self) -> None:
        if time.monotonic() < self._next_look:
            return
        # The job may just have been deleted, which its follower finds out for itself.
        with suppress(RefusedError):
            gangs = _silent_gangs(self._client, self._job_id, RUN_SECONDS)
            for gang in gangs:
                if gang.task_id not in self._told:
                    self._say(_describe(self._job_id, gang))
            self._told = {gang.task_id for gang in gangs}
        self._next_look = time.monotonic() + (RUN_SECONDS if self._told else _SECONDS_BETWEEN_LOOKS)
