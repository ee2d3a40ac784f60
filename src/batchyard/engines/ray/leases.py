"""Both ends of a machine's lease, which keeps two copies of a task from running at once.

A machine renews its lease by writing a new entry to the head's control store, which says for how long it will now run
tasks. Only once that is stored does it extend the lease, and it counts from before it wrote. The server counts from
after it first read an entry, and declares the machine lost if a read that began after that time, plus the margin, still
finds the same one. Any later renewal is then stored after the lease has ended, and an ended lease is never revived:
its agent kills every task, and only a new agent runs under the next.

The server's count needs no memory, so after a restart of the server, the driver or the head it only begins again. Each
entry covers all that is left of the earlier ones, so `--lease` may change. What Ray thinks of a node plays no part, and
neither does the server while it is down.
"""

import fcntl
import logging
import os
import threading
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import msgspec

from batchyard.engines.base import EngineError
from batchyard.engines.ray import OWNER_FILE
from batchyard.engines.ray.control_store import ControlStore
from batchyard.host.descriptors import Descriptor
from batchyard.host.home import Home
from batchyard.host.lease import MARGIN_SECONDS, lease_clock

log = logging.getLogger(__name__)

# A cut may begin just before a renewal and end just after a try. With this on top, one of nearly `--lease` is survived.
SLACK_SECONDS = 5.0
_SECONDS_BETWEEN_RENEWALS = 1.5
_SECONDS_BETWEEN_TRIES = 0.25


class Renewal(msgspec.Struct, frozen=True):
    # Differs each time.
    token: bytes
    seconds: float


class LeaseTable:
    """One server's entries in the control store. All methods block, and raise EngineError."""

    def __init__(self, store: ControlStore, namespace: str) -> None:
        self._store = store
        self._prefix = f"{namespace}/lease"

    def set_length(self, seconds: float) -> None:
        self._store.put(self._prefix, msgspec.msgpack.encode(seconds))

    def length(self) -> float:
        if not (value := self._store.get(self._prefix)):
            raise EngineError("The head knows nothing of this machine's server.")
        return msgspec.msgpack.decode(value, type=float)

    def record(self, machine: str, seconds: float) -> None:
        self._store.put(f"{self._prefix}/{machine}", msgspec.msgpack.encode(Renewal(os.urandom(8), seconds)))

    def renewals(self, machines: Iterable[str]) -> dict[str, Renewal]:
        names = {f"{self._prefix}/{machine}": machine for machine in machines}
        found = self._store.get_many(names) if names else {}
        return {names[key]: msgspec.msgpack.decode(value, type=Renewal) for key, value in found.items()}

    def forget(self, machine: str) -> None:
        self._store.delete(f"{self._prefix}/{machine}")

    def close(self) -> None:
        self._store.close()


class LeaseKeeper:
    """Renews the lease of a home from a thread, for as long as it is entered.

    The actor has one, which also `grants` a new lease after one has ended. `join` has another, for the time between two
    Ray nodes.
    """

    def __init__(self, home: Home, store: ControlStore, *, grants: bool) -> None:
        # The server's `--lease`, as last read.
        self.length: float | None = None
        self._home = home
        self._store = store
        self._grants = grants
        self._stopped = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._run, name="lease", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def renew(self) -> None:
        """Raises EngineError or OSError."""
        lease = self._home.lease
        if not self._may_extend():
            return
        with Descriptor(os.open(self._home.path / "renewal.lock", os.O_RDWR | os.O_CREAT, 0o600)) as lock:
            # The last entry must be that of the last extension.
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                namespace, _, machine = (self._home.path / OWNER_FILE).read_text().partition("/")
                table = LeaseTable(self._store, namespace)
                self.length = table.length()
                seconds, asked = self.length + SLACK_SECONDS, lease_clock()
                table.record(machine, max(seconds, lease.seconds_left()))
                if self._may_extend():
                    lease.extend_to(asked + seconds)
            finally:
                # Closing is not enough while another thread's new child still shares the descriptor.
                fcntl.flock(lock, fcntl.LOCK_UN)

    def _may_extend(self) -> bool:
        return not self._stopped.is_set() and (self._grants or self._home.lease.holds())

    def _run(self) -> None:
        pause, failing = 0.0, False
        while not self._stopped.wait(pause):
            try:
                self.renew()
                pause, failing = _SECONDS_BETWEEN_RENEWALS, False
            # Whatever the fault, giving up would cost every task here.
            except Exception as fault:
                if not failing:
                    log.warning(
                        "Cannot renew the lease, which holds for %d s. %s", self._home.lease.seconds_left(), fault
                    )
                pause, failing = _SECONDS_BETWEEN_TRIES, True
        self._store.close()


class _Sighting(NamedTuple):
    renewal: Renewal | None
    stopped_by: float


class LeaseWatch:
    """The server's count. It reads no clock and no store itself."""

    def __init__(self) -> None:
        self._sightings: dict[str, _Sighting] = {}

    def heard(self, machine: str) -> None:
        """A Hello may be newer than a read that is under way, and work will follow it."""
        self._sightings.pop(machine, None)

    def ended(
        self, lengths: Mapping[str, float], renewals: Mapping[str, Renewal], *, asked: float, answered: float
    ) -> list[str]:
        """The machines that have surely stopped, by one read of the table.

        `lengths` names those to watch, each with the lease on record, in case the head has lost its entry.
        """
        earlier, self._sightings = self._sightings, {}
        ended = []
        for machine, length in lengths.items():
            renewal, sighting = renewals.get(machine), earlier.get(machine)
            if sighting is None or sighting.renewal != renewal:
                seconds = max(renewal.seconds if renewal else 0, length + SLACK_SECONDS)
                self._sightings[machine] = _Sighting(renewal, answered + seconds + MARGIN_SECONDS)
            elif asked > sighting.stopped_by:
                ended.append(machine)
            else:
                self._sightings[machine] = sighting
        return ended
