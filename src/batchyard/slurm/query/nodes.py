"""Pools and machines, seen as Slurm's partitions and nodes."""

from typing import NamedTuple

from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.slurm.query.jobs import Json
from batchyard.slurm.query.values import MIB

DEFAULT_PARTITION = "default"
SHORT_STATES = {
    "down": "down",
    "draining": "drng",
    "drained": "drain",
    "mixed": "mix",
    "allocated": "alloc",
    "idle": "idle",
}


class Node(NamedTuple):
    name: str
    address: str
    state: str
    # Why it takes no work.
    reason: str
    cpus: int
    used_cpus: int
    # In MiB.
    memory: int
    used_memory: int
    gpus: int
    used_gpus: float

    @property
    def gres(self) -> str:
        return f"gpu:{self.gpus}" if self.gpus else "(null)"


class Partition(NamedTuple):
    name: str
    is_up: bool
    nodes: list[Node]

    @property
    def is_default(self) -> bool:
        return self.name.lower() == DEFAULT_PARTITION


def partitions(client: Client) -> list[Partition]:
    machines = [each for each in client.items(f"{OWN_ROUTES}/machines") if each["machine"]]
    found = [_partition(client, pool, machines) for pool in client.items("/pools", {"$select": "id,state"})]
    if not any(each.is_default for each in found):
        # The first job makes it, with every machine.
        found.append(Partition(DEFAULT_PARTITION, True, [_node(each, [], 0) for each in machines]))
    return sorted(found, key=lambda each: (not each.is_default, each.name))


def _partition(client: Client, pool: Json, machines: list[Json]) -> Partition:
    """Several of a pool's nodes on one machine count as one."""
    listed = client.items(route("pools", pool["id"], "nodes"), {"$select": "id,runningTaskSlotsCount"})
    slots = {node["id"]: node["runningTaskSlotsCount"] for node in listed}
    nodes = [
        _node(machine, places, sum(slots.get(place["nodeId"], 0) for place in places))
        for machine in machines
        if (places := [place for place in machine["nodes"] if place["poolId"] == pool["id"]])
    ]
    return Partition(pool["id"], pool["state"] == "active", nodes)


def _node(machine: Json, places: list[Json], used_slots: int) -> Node:
    """The slots of some pools reserve no cores, but a machine that runs their tasks is not idle."""
    reserved = machine["reserved"]
    used = min(machine["cores"], -int(-reserved["cores"] // 1) or used_slots)
    if machine["state"] not in ("up", "leaving"):
        state, reason = "down", "Not responding"
    elif machine["drained"] or machine["state"] == "leaving" or (places and all(each["drained"] for each in places)):
        state, reason = "draining" if used else "drained", "Drained"
    else:
        state, reason = "allocated" if used == machine["cores"] else "mixed" if used else "idle", "none"
    return Node(
        name=machine["hostname"],
        address=machine["address"],
        state=state,
        reason=reason,
        cpus=machine["cores"],
        used_cpus=used,
        memory=(machine["memory"] or 0) // MIB,
        used_memory=reserved["memory"] // MIB,
        gpus=machine["gpus"],
        used_gpus=reserved["gpus"],
    )
