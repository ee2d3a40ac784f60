"""Finds the folder behind each of a pool's mounts, and has a node's machine prove that it sees that very folder."""

import asyncio
import hashlib
import os
import pwd
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from batchyard.core.pools import mounts
from batchyard.host.folders import checking
from batchyard.model.blobs import check_blob_name
from batchyard.model.errors import BatchError, shorten
from batchyard.model.protocol.folders import CheckMount, FolderReply
from batchyard.model.records import ADMIN, Failure, Mount, UserRecord
from batchyard.service.loop import Service
from batchyard.service.users import Rights
from batchyard.storage import Storage

MOST_MOUNTS = 10

_BLOBS = "azureBlobFileSystemConfiguration"
# For each kind of mount, the properties that tell its source from any other.
_KINDS = {
    _BLOBS: ("accountName", "containerName"),
    "azureFileShareConfiguration": ("azureFileUrl",),
    "nfsMountConfiguration": ("source",),
    "cifsMountConfiguration": ("source",),
}
_ACCESS = {"ro": True, "--read-only": True, "--read-only=true": True, "rw": False}
_REST_SECONDS, _RETRY_SECONDS, _IDLE_SECONDS = 0.05, 2, 300
_SECONDS_FOR_REPLY = checking.ANSWER_SECONDS + 6
_MOST_AT_ONCE = 8


class _MountError(Exception):
    """Its message is a clause about one mount."""


class _Source(NamedTuple):
    name: str
    kind: str
    address: tuple[str, ...]
    is_read_only: bool


@dataclass(frozen=True)
class MountProvider:
    service: Service
    storage: Storage
    account: str
    # Those of `serve --mount`, and the directory of the folders that stand in for all other remote file systems.
    named: Mapping[str, Path]
    stand_ins: Path
    task_user: str | None

    async def keep_up(self) -> None:
        """Runs until it is cancelled or the service stops."""
        under_way: dict[tuple[int, str], asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while not self.service.is_stopping:
                under_way = {place: task for place, task in under_way.items() if not task.done()}
                with suppress(BatchError):
                    for request in await self.service.apply(mounts.wanted) if self.service.has_mounts_due else ():
                        place = request.pool, request.machine
                        if place not in under_way and len(under_way) < _MOST_AT_ONCE:
                            under_way[place] = group.create_task(self._answer(request))
                await asyncio.sleep(_REST_SECONDS)
                await self.service.until(lambda: self.service.has_mounts_due, _IDLE_SECONDS)

    async def _answer(self, request: mounts.Request) -> None:
        try:
            await self.service.apply(mounts.provide, request.orders, await self._provide(request))
        except (BatchError, OSError):  # Out of reach or too busy, which says nothing about the mounts.
            await asyncio.sleep(_RETRY_SECONDS)

    async def _provide(self, request: mounts.Request) -> tuple[Mount, ...] | Failure:
        provided: list[Mount] = []
        subject = "mountConfiguration"
        try:
            for source in _sources(request.configuration):
                subject = f"The mount {shorten(source.name)!r}"
                folder = await asyncio.to_thread(self._folder, source, request.owner)
                await self._check(request.machine, folder, self._unix_user(request.owner))
                provided.append(Mount(name=source.name, folder=str(folder), is_read_only=source.is_read_only))
        except _MountError as fault:
            return Failure(code="MountConfigurationError", message=f"{subject} cannot be used: {fault}.")
        return tuple(provided)

    def _unix_user(self, owner: UserRecord) -> str | None:
        return owner.unix_user or self.task_user

    def _folder(self, source: _Source, owner: UserRecord) -> Path:
        try:
            if source.name in self.named:
                folder = self.named[source.name]
            elif source.kind == _BLOBS and source.address[0].lower() == self.account:
                folder = self._container(source, owner)
            else:
                folder = self._stand_in(source, owner)
            folder = Path(os.path.realpath(folder))
            str(folder).encode()
        except UnicodeEncodeError:
            raise _MountError("the path of its folder is not UTF-8") from None
        except BatchError as fault:
            raise _MountError(f"its container is refused ({str(fault).rstrip('.')})") from None
        except OSError as fault:
            raise _MountError(f"its folder cannot be made ({fault.strerror})") from None
        return folder

    def _container(self, source: _Source, owner: UserRecord) -> Path:
        if self._unix_user(owner) is not None:
            raise _MountError("the task user may not enter the account's storage. Name a folder with `serve --mount`")
        return self.storage.blobs.limited_to(Rights(owner, self.service.users, is_task=True)).mount(source.address[1])

    def _stand_in(self, source: _Source, owner: UserRecord) -> Path:
        """Named after its source, so that every pool of one user's which mounts that gets the same."""
        address = "/".join(source.address).rstrip("/")
        identity = (source.kind, address) if owner.id == ADMIN else (source.kind, address, owner.id)
        digest = hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]
        folder = self.stand_ins / f"{re.sub('[^A-Za-z0-9]+', '-', address)[-48:].strip('-') or 'mount'}-{digest}"
        self.stand_ins.mkdir(mode=0o700, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        if (unix_user := self._unix_user(owner)) is not None:
            # On a cluster the server's own host need not know the user, and the check then fails.
            with suppress(KeyError):
                user = pwd.getpwnam(unix_user)
                os.chown(folder, user.pw_uid, user.pw_gid)
                self.stand_ins.chmod(0o711)
        return folder

    async def _check(self, machine: str, folder: Path, unix_user: str | None) -> None:
        try:
            described = await asyncio.to_thread(checking.describe, folder)
        except OSError as fault:
            raise _MountError(f"the server does not find {folder} ({fault.strerror})") from None

        async def ask(proof: str) -> FolderReply:
            request = CheckMount(folder=described, task_user=unix_user, proof=proof)
            async with asyncio.timeout(_SECONDS_FOR_REPLY):
                reply = await self.service.ask(machine, request)
            if reply.folder is None:
                raise ConnectionError(reply.reason)
            return reply.folder

        reply = await ask("")
        if reply.needs_proof:
            mark = await asyncio.to_thread(checking.Mark, described.path, described.inode)
            try:
                reply = await ask(mark.proof)
            finally:
                await asyncio.to_thread(mark.remove)
        if reply.problem:
            raise _MountError(
                f"tasks on the node's machine do not see the server's {folder}, as {reply.problem}. "
                "Give `serve --mount` a folder that they share, and reboot the node"
            )


def _sources(configuration: tuple[dict[str, Any], ...]) -> list[_Source]:
    if len(configuration) > MOST_MOUNTS:
        raise _MountError(f"a pool has at most {MOST_MOUNTS} mounts")
    sources = [_source(entry) for entry in configuration]
    for source in sources:
        if sum(f"{other.name}/".startswith(f"{source.name}/") for other in sources) > 1:
            raise _MountError(f"there is a second mount at or below {shorten(source.name)!r}")
    return sources


def _source(entry: dict[str, Any]) -> _Source:
    kinds = [kind for kind in _KINDS if isinstance(entry.get(kind), dict)]
    if len(kinds) != 1:
        raise _MountError(f"each entry needs exactly one of {', '.join(_KINDS)}")
    (kind,) = kinds
    keys = ("relativeMountPath", *_KINDS[kind])
    path, *address = values = [entry[kind].get(key) for key in keys]
    if not all(value and isinstance(value, str) for value in values):
        raise _MountError(f"{kind} needs {' and '.join(keys)}")
    try:
        return _Source(check_blob_name(path.strip("/")), kind, tuple(address), _is_read_only(entry[kind]))
    except ValueError:
        raise _MountError(f"relativeMountPath {shorten(path)!r} is no path below the directory of mounts") from None


def _is_read_only(settings: dict[str, Any]) -> bool:
    """As for `mount`, the last of ro and rw counts."""
    words = re.split(r"[\s,]+", f"{settings.get('mountOptions')} {settings.get('blobfuseOptions')}")
    said = [_ACCESS[word] for word in (each.removeprefix("-o") for each in words) if word in _ACCESS]
    return bool(said) and said[-1]
