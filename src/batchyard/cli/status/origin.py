"""What `run` records in a job's metadata, so that `attach`, `retry` and `why` can go on from there."""

import json
import os
import socket
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Self

import msgspec

from batchyard.cli.output.display import Json
from batchyard.cli.status import owners
from batchyard.client.http import Client
from batchyard.model.specs.fields import MetadataItem

_ITEM = "batchyard-origin"
_MOST_WITHHELD = 200


def this_user() -> str:
    return f"{os.geteuid()}@{socket.gethostname()}"


class Origin(msgspec.Struct, rename="camel", kw_only=True, frozen=True, omit_defaults=True):
    # The id that was asked for. The job's own has a number after it, if this was taken.
    name: str
    task_count: int
    # Who submitted the job, and where. The paths below mean nothing to anyone else.
    user: str
    # The job file's folder, or the one in which the command was typed.
    folder: str
    # The folder that was shipped, and the paths in it that were shipped on request.
    files: str | None = None
    ship: tuple[str, ...] = ()
    # Paths in the shipped folder that stayed behind, each with the reason.
    withheld: dict[str, str] = {}
    # The folder that holds the job's own folder of outputs.
    outputs: str | None = None
    # Whether the job is one command, whose exit status is passed on.
    is_command: bool = False

    @classmethod
    def of(cls, job: Json) -> Self | None:
        """None for a job that `run` did not make, or whose metadata a client has since replaced."""
        for item in job.get("metadata", ()):
            if item["name"] == _ITEM:
                try:
                    return msgspec.convert(json.loads(item["value"]), cls)
                except ValueError:
                    return None
        return None

    @classmethod
    def for_paths(cls, client: Client, job: Json) -> Self | None:
        """Anyone can write any origin, so the paths in another user's job never count as this machine's."""
        origin = cls.of(job)
        if origin and (owner := owners.other_owner(client, job)):
            return msgspec.structs.replace(origin, user=f"the user {owner}")
        return origin

    @property
    def metadata(self) -> MetadataItem:
        # Unlike msgspec, the standard library can encode a path that is not UTF-8.
        return MetadataItem(name=_ITEM, value=json.dumps(msgspec.to_builtins(self), separators=(",", ":")))

    def with_files(self, root: Path, ship: tuple[Path, ...], withheld: Mapping[str, str]) -> Self:
        # Every listing of jobs carries the metadata, so it stays small.
        kept = dict(islice(withheld.items(), _MOST_WITHHELD))
        return msgspec.structs.replace(self, files=str(root), ship=tuple(map(str, ship)), withheld=kept)

    @property
    def is_local(self) -> bool:
        return self.user == this_user()

    def missing_tasks(self, job: Json, counts: dict[str, int]) -> int:
        """How many tasks were never added, because the submission was cut short."""
        # `run` sets this after the last task. From then on, a task that is absent was deleted on purpose.
        if job.get("onAllTasksComplete") == "terminatejob":
            return 0
        return max(self.task_count - counts["active"] - counts["running"] - counts["completed"], 0)


def outputs_folder(client: Client, job: Json) -> Path:
    """Where a job's outputs go, unless the user names a folder."""
    origin = Origin.for_paths(client, job)
    parent = origin.outputs if origin and origin.is_local else None
    return Path(parent or "outputs", job["id"]).absolute()
