"""Whose jobs hold a machine's resources, and how much of a pool's room other pools have taken."""

from collections.abc import Iterable
from dataclasses import dataclass

from batchyard.core.state import State
from batchyard.core.state.compute import Machine


@dataclass
class Holding:
    """What one job holds on one machine. Each member of a gang counts as a task."""

    # None for a deleted job whose processes have yet to end.
    job_id: str | None
    owner: int
    tasks: int = 0
    cores: float = 0
    memory: int = 0
    gpus: float = 0


def on_machines(state: State, names: Iterable[str]) -> dict[str, list[Holding]]:
    return {name: _on(state, state.machines[name]) for name in names if name in state.machines}


def _on(state: State, machine: Machine) -> list[Holding]:
    """The oldest job first."""
    found: dict[int, Holding] = {}
    for node in machine.nodes.values():
        has_cores = node.pool.record.is_default or state.settings.is_cluster
        for order in node.orders.values():
            if order.slots and not order.prefetch:
                job = state.jobs_by_key.get(order.job)
                holding = found.setdefault(order.job, Holding(job.spec.id if job else None, order.owner))
                holding.tasks += 1
                holding.cores += node.cores_for(order.slots) if has_cores else 0
                holding.memory += order.memory
                holding.gpus += order.resources.gpu_count
    return [found[key] for key in sorted(found)]


def slots_taken_by_other_pools(state: State, pool_id: str) -> dict[str, int]:
    """By node: those whose cores are in use on another node of its machine."""
    crowded = (node for node in state.pool(pool_id).nodes.values() if node.is_crowded)
    return {node.id: node.slots - node.record.used_slots - node.free_slots for node in crowded}
