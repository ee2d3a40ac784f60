"""Removes the logs, outputs and private directories that the core has given up, and abandoned uploads.

A discard stays in the database until all of it has been done, and each part is safe to repeat. So one that a
lost machine has missed stays until that returns or is forgotten.
"""

import asyncio
import logging
import time
from itertools import groupby

from batchyard.core.account import applications
from batchyard.core.tasks import retention
from batchyard.model.errors import BatchError
from batchyard.model.protocol.file_requests import DiscardDirectories
from batchyard.model.records import DiscardRecord
from batchyard.service.backoff import Backoff
from batchyard.service.loop import Service
from batchyard.storage import Storage
from batchyard.store.errors import StoreError

_log = logging.getLogger(__name__)

_BATCH = 500
_DAY_SECONDS = 24 * 60 * 60
_BLOB_SWEEP_SECONDS = 60 * 60
_TRANSIENT_FAULTS = (OSError, StoreError, BatchError)


class GarbageCollector:
    def __init__(self, service: Service, storage: Storage) -> None:
        self._service = service
        self._storage = storage
        self._backoff = Backoff()
        self._last_warning = ""
        # The discards up to this key are done but for these lost machines.
        self._done_until = 0
        self._awaited: frozenset[str] = frozenset()

    async def run(self) -> None:
        sweeping = asyncio.create_task(_sweep_blobs(self._storage))
        try:
            await self._collect_until_stopped()
        finally:
            sweeping.cancel()

    async def _collect_until_stopped(self) -> None:
        while not self._service.is_stopping:
            try:
                await self._service.until(self._has_work, _DAY_SECONDS)
                await self._collect()
            except _TRANSIENT_FAULTS as fault:
                self._note(fault)
            await asyncio.sleep(self._backoff.seconds_left)

    def _has_work(self) -> bool:
        if not self._awaited <= self._service.lost_machines:
            self._done_until, self._awaited = 0, frozenset()
        return self._service.has_discards and (not self._done_until or bool(self._due(self._done_until)))

    async def _collect(self) -> None:
        after, lost, is_complete = self._done_until, self._service.lost_machines, True
        while due := self._due(after):
            after = due[-1].key
            for job, group in groupby(due, lambda discard: discard.job):
                # One job's trouble must not keep the others' files.
                try:
                    await self._discard(job, list(group), lost)
                except _TRANSIENT_FAULTS as fault:
                    self._note(fault)
                    is_complete = False
        if lost and is_complete:
            self._done_until, self._awaited = after, self._awaited | lost

    async def _discard(self, job: int, due: list[DiscardRecord], lost: frozenset[str]) -> None:
        whole = next((each for each in due if each.task is None), None)
        tries = {each.task or 0: each.tries for each in due if each.tries}
        if whole or tries:
            await self._service.logs.discard(job, None if whole else tries)
        if whole and whole.outputs_folder:
            await asyncio.to_thread(self._storage.outputs.remove, whole.outputs_folder)
        for each in due:
            if each.task and each.outputs_folder:
                await asyncio.to_thread(self._storage.saved.discard, each.outputs_folder, each.task, each.generation)
        if any(each.has_directories for each in due):
            generations = {each.task or 0: each.generation for each in due if each.has_directories}
            await self._ask_machines(DiscardDirectories(job=job, tasks=None if whole else generations), lost)
        if whole:
            await sweep_packages(self._service, self._storage)
        done = [each.key for each in due if not (lost and each.has_directories)]
        await self._service.apply(retention.finish_discards, done)

    async def _ask_machines(self, request: DiscardDirectories, lost: frozenset[str]) -> None:
        with self._service.reader.view() as view:
            machines = [machine for machine in view.joined_machines() if machine not in lost]
        for machine in machines:
            if (reply := await self._service.ask(machine, request)).error:
                raise OSError(f"{machine}: {reply.reason}")

    def _due(self, after: int) -> list[DiscardRecord]:
        with self._service.reader.view() as view:
            return view.discards(after, _BATCH)

    def _note(self, fault: Exception) -> None:
        self._backoff.note_fault()
        is_told_elsewhere = isinstance(fault, ConnectionError | BatchError | StoreError)
        if not is_told_elsewhere and str(fault) != self._last_warning:
            self._last_warning = str(fault)
            _log.warning("Files that are due for removal cannot be removed yet: %s", fault)


async def _sweep_blobs(storage: Storage) -> None:
    while True:
        try:
            await asyncio.to_thread(storage.blobs.sweep, time.time())
        except (OSError, BatchError) as fault:
            _log.warning("Abandoned uploads cannot be removed yet: %s", fault)
        await asyncio.sleep(_BLOB_SWEEP_SECONDS)


async def sweep_packages(service: Service, storage: Storage) -> None:
    async with storage.packages.changing:
        await asyncio.to_thread(storage.packages.sweep, await service.apply(applications.digests))
