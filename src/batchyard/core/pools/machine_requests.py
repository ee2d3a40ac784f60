"""Asks the engine for a machine for each node, where nodes do not share one.

A request is a machine's record without a node. It is stored, so the engine is told the same after a restart.
"""

from batchyard.core.state import State
from batchyard.core.state.entities import Machine, Pool
from batchyard.model.protocol.fleet import MachineRequest
from batchyard.model.records import MachineRecord


def add(state: State, pool: Pool, *, dedicated: bool) -> None:
    record = MachineRecord(
        name=f"machine-{state.unit_of_work.new_key()}",
        boot="",
        address="",
        pool=pool.record.key,
        dedicated=dedicated,
        vm_size=pool.spec.vm_size,
        lease_seconds=state.settings.lease_seconds,
    )
    state.machines[record.name] = pool.requested[record.name] = Machine(record)
    state.unit_of_work.save(record)
    state.requests_changed = True


def keep_open(state: State, pool: Pool, count: int, *, dedicated: bool) -> None:
    """Have so many requests of a kind waiting for a machine."""
    waiting = [machine for machine in pool.requested.values() if machine.record.dedicated == dedicated]
    for machine in waiting[max(count, 0) :]:
        del pool.requested[machine.record.name]
        give_up(state, machine)
    for _ in range(count - len(waiting)):
        add(state, pool, dedicated=dedicated)


def withdraw(state: State, pool: Pool) -> None:
    for dedicated in (True, False):
        keep_open(state, pool, 0, dedicated=dedicated)


def give_up(state: State, machine: Machine) -> None:
    del state.machines[machine.record.name]
    state.forget(machine)
    state.unit_of_work.delete(machine.record)
    state.requests_changed = True


def pool_awaiting(state: State, machine: Machine) -> Pool | None:
    return next((pool for pool in state.pools.values() if machine.record.name in pool.requested), None)


def standing(state: State) -> list[MachineRequest]:
    records = (machine.record for machine in state.machines.values())
    return [
        MachineRequest(name=record.name, vm_size=record.vm_size, host=record.host, lease_seconds=record.lease_seconds)
        for record in records
        if record.pool is not None and not record.lost
    ]
