"""Stores the small outputs that came with tasks' results. All that arrive during one sync share the next."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from functools import partial

from batchyard.model.errors import BatchError
from batchyard.model.protocol.messages import Store, Uploaded
from batchyard.service.loop import Service
from batchyard.storage.outputs import OutputStore
from batchyard.store.errors import StoreError
from batchyard.store.queries.results import running_tries

_log = logging.getLogger(__name__)

# This bounds how long the first of a group waits for the last.
_LARGEST_GROUP = 128


async def store_parcels(service: Service, outputs: OutputStore) -> None:
    while True:
        group = [await service.parcels.get()]
        while len(group) < _LARGEST_GROUP and not service.parcels.empty():
            group.append(service.parcels.get_nowait())
        stored = await asyncio.to_thread(_store, service, outputs, [store for _, store in group])
        answers, now = defaultdict[str, list[Uploaded]](list), service.now()
        for machine, store in group:
            declined = Uploaded(order=store.order, start_time=now, end_time=now, stopped=True)
            answers[machine].append(store.parcel.answer(store.order, now) if store.order in stored else declined)
        for machine, each in answers.items():
            service.stored(machine, each)


def _store(service: Service, outputs: OutputStore, stores: Sequence[Store]) -> Set[int]:
    """The others are then collected one by one, and each task is told its own trouble."""
    try:
        return outputs.store_first(stores, partial(_still_due, service))
    except (OSError, BatchError, StoreError):
        return set()
    except Exception:
        _log.exception("Small outputs could not be stored together")
        return set()


def _still_due(service: Service, stores: Iterable[Store]) -> list[Store]:
    """A task may have been cancelled, or have lost its machine, while its parcel waited."""
    tries = [(each, (sent.task, sent.number)) for each in stores if (sent := each.parcel.delivery)]
    with service.reader.view() as view:
        running = running_tries(view, (task for _, (task, _) in tries))
    return [each for each, its_try in tries if its_try in running]
