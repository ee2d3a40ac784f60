"""Finds the jobs that ids and filters name."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

from batchyard.client.http import OWN_ROUTES, Client
from batchyard.slurm.errors import SlurmError
from batchyard.slurm.query.arguments import Arguments, split
from batchyard.slurm.query.jobs import Job, Json, elements
from batchyard.slurm.wrapper import hostlist

# How long a finished job stays in `squeue --states=all` and `scontrol show job`, unless it is asked for by id.
RECENT_SECONDS = 300

# That many of the longest ids fit in the head of a request.
_IDS_AT_ONCE = 100
_NUMBERED = re.compile(r"([0-9]{1,18})(?:_(?:([0-9]{1,18}|\*)|\[([0-9,:-]+)(?:%[0-9]+)?\]))?(?:\.(\w+))?")


class JobId(NamedTuple):
    text: str
    job: str
    # Of an array's elements. None stands for all.
    indexes: tuple[range, ...] | None = None
    step: str = ""

    @classmethod
    def read(cls, text: str) -> Self:
        if match := _NUMBERED.fullmatch(text):
            chosen = match[2] or match[3] or "*"
            indexes = None if chosen == "*" else tuple(_range(piece, text) for piece in chosen.split(","))
            return cls(text, str(int(match[1])), indexes, match[4] or "")
        if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", text):
            return cls(text, text)
        raise SlurmError(f"Invalid job id {text}")

    def names(self, job: Job) -> bool:
        if self.indexes is None:
            return self.job.lower() in (job.parent.lower(), job.raw_id)
        return job.is_array and job.parent == self.job and any(int(job.tasks[0]["id"]) in r for r in self.indexes)


def _range(piece: str, text: str) -> range:
    if not (match := re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18})(?::([1-9][0-9]{0,17}))?)?", piece)):
        raise SlurmError(f"Invalid job id {text}")
    return range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))


def read_ids(words: Iterable[str]) -> list[JobId]:
    return [JobId.read(text) for word in words for text in split(word) or [word]]


def named(client: Client, ids: Sequence[JobId]) -> dict[JobId, list[Job]]:
    """Each id's jobs, of which an unknown id has none."""
    wanted = list(dict.fromkeys(each.job for each in ids))
    listed: dict[str, Json] = {}
    for start in range(0, len(wanted), _IDS_AT_ONCE):
        query = {"ids": ",".join(wanted[start : start + _IDS_AT_ONCE])}
        listed |= {each["id"]: each for each in client.items(f"{OWN_ROUTES}/queue", query)}
    # A tool may ask for each of an array's thousands of elements by itself.
    candidates: dict[str, list[Job]] = {}
    for each in listed.values():
        for job in elements(each):
            for key in {job.parent.lower(), job.raw_id.lower(), job.id.lower()}:
                candidates.setdefault(key, []).append(job)
    return {
        each: [job for job in candidates.get(each.text.lower()) or candidates.get(each.job, []) if each.names(job)]
        for each in ids
    }


def merged(found: dict[JobId, list[Job]]) -> list[Job]:
    return sorted(dict.fromkeys(job for jobs in found.values() for job in jobs), key=lambda job: job.position)


def listed(client: Client, query: dict[str, str]) -> list[Job]:
    return [job for each in client.items(f"{OWN_ROUTES}/queue", query) for job in elements(each)]


class Filters:
    """The options that the commands share for choosing jobs. Every one that is given must hold."""

    def __init__(self, given: Arguments) -> None:
        self.users = given.items("user", "uid")
        self._names = given.items("name", "jobname")
        self._is_mine = "me" in given
        wanted: list[tuple[Iterable[str], Callable[[Job], Iterable[str]]]] = [
            (self.users, lambda job: (job.user, job.listed["owner"], str(job.listed["uid"]))),
            (self._names, lambda job: (job.name,)),
            ([name.lower() for name in given.items("partition")], lambda job: (job.partition.lower(),)),
            (given.items("account", "accounts"), lambda job: (job.noted("account", ""),)),
            (given.items("qos"), lambda job: (job.noted("qos", "normal"),)),
            (given.items("wckey", "wckeys"), lambda job: (job.noted("wckey", ""),)),
            (read_hosts(given.items("nodelist")), lambda job: job.hosts),
        ]
        self._tests = [(allowed, read) for items, read in wanted if (allowed := set(items))]

    def __bool__(self) -> bool:
        return self._is_mine or bool(self._tests)

    @property
    def query(self) -> dict[str, str]:
        """The part of them that the server can apply."""
        query = {"name": self._names[0]} if len(self._names) == 1 else {}
        return query | ({"mine": "true"} if self._is_mine else {})

    def apply(self, client: Client, jobs: Iterable[Job]) -> list[Job]:
        if self._is_mine:
            me = client.get(f"{OWN_ROUTES}/caller")["name"]
            jobs = [job for job in jobs if job.listed["owner"] == me]
        return [job for job in jobs if all(not allowed.isdisjoint(read(job)) for allowed, read in self._tests)]


def read_hosts(lists: Iterable[str]) -> list[str]:
    try:
        return hostlist.expand(",".join(lists))
    except ValueError as error:
        raise SlurmError(f"Invalid hostlist: {error}") from None
