"""Carries out the core's discards."""

import asyncio

from batchyard.core import applications
from batchyard.service.loop import Service
from batchyard.storage import Storage


async def sweep_packages(service: Service, storage: Storage) -> None:
    async with storage.packages.changing:
        await asyncio.to_thread(storage.packages.sweep, await service.apply(applications.digests))
