"""Finds hosts on a shared cluster for the work that waits.

Each machine that is lacking is a placement group of its shape. Ray puts it on a host that has the room, and if there is
none its autoscaler brings one. The groups end with this process, so a server that is down asks for nothing.
"""

import threading
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import ray

from batchyard.engines.ray.calls import off_loop
from batchyard.engines.ray.hosts import ID_LABEL, Host
from batchyard.model.protocol.fleet import SIZE_LABEL, Shape

# Of one shape at a time. More follow as these are met.
_MOST_GROUPS = 64


class Need(NamedTuple):
    """In Ray's terms. The rarest resource comes first, for sorting."""

    gpus: int
    # The spellings of its vm-size label, or none if any host will do.
    sizes: tuple[str, ...]
    memory: int
    cores: int
    avoided: tuple[str, ...] = ()

    @property
    def bundle(self) -> dict[str, float]:
        amounts = {"CPU": self.cores, "GPU": self.gpus, "memory": self.memory}
        return {name: amount for name, amount in amounts.items() if amount}

    def is_met_by(self, host: Host) -> bool:
        is_large_enough = all(host.resources.get(name, 0) >= amount for name, amount in self.bundle.items())
        has_size = not self.sizes or host.labels.get(SIZE_LABEL) in self.sizes
        return is_large_enough and has_size and host.id not in self.avoided


def unmet(wanted: Iterable[Shape], hosts: Iterable[Host], arriving: Iterable[Host]) -> Counter[Need]:
    """What is still to be found, given the hosts that have been taken but that the server does not count yet."""
    # Dead hosts count too, so that a machine is not replaced by one of another size.
    labels = sorted({host.labels[SIZE_LABEL] for host in hosts if host.labels.get(SIZE_LABEL)})
    needs: Counter[Need] = Counter()
    for shape in wanted:
        sizes = tuple(label for label in labels if label.casefold() == shape.vm_size.casefold())
        needs[Need(shape.gpus, sizes, shape.memory, max(shape.cores, 1), shape.avoided)] += shape.count
    for host in arriving:
        if met := [need for need in +needs if need.is_met_by(host)]:
            needs[max(met)] -= 1
    return +needs


class HostSearch:
    def __init__(self) -> None:
        self._groups: dict[Need, list[Any]] = {}
        # A call goes on in its thread when its caller is cancelled.
        self._lock = threading.Lock()

    async def advance(self, needs: Counter[Need], excluded: Collection[str]) -> set[str]:
        """Ask Ray for just these needs, and return the hosts that it has found since the last call."""
        if not needs and not self._groups:
            return set()

        def advance() -> set[str]:
            with self._lock:
                return self._advance(needs, excluded)

        return await off_loop(advance)

    def _advance(self, needs: Counter[Need], excluded: Collection[str]) -> set[str]:
        found: set[str] = set()
        for need in sorted({*needs, *self._groups}, reverse=True):
            groups, count = self._groups.setdefault(need, []), min(needs[need], _MOST_GROUPS)
            while len(groups) > count:
                ray.util.remove_placement_group(groups.pop())
            while len(groups) < count:
                groups.append(
                    ray.util.placement_group([need.bundle], bundle_label_selector=[_selector(need, excluded)])
                )
            for group in list(groups):
                if (table := ray.util.placement_group_table(group)).get("state") == "CREATED":
                    found.update(table["bundles_to_node_id"].values())
                    groups.remove(group)
                    ray.util.remove_placement_group(group)
            if not groups:
                del self._groups[need]
        return found.difference(excluded)


def _selector(need: Need, excluded: Collection[str]) -> dict[str, str]:
    selector = {}
    if need.sizes:
        selector[SIZE_LABEL] = f"in({','.join(need.sizes)})"
    if excluded := {*excluded, *need.avoided}:
        selector[ID_LABEL] = f"!in({','.join(sorted(excluded))})"
    return selector
