"""Compares what a task asks for with what whole machines have: to refuse it, and to raise its memory."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from math import ceil

from msgspec.structs import replace

from batchyard.core.state import State
from batchyard.core.state.compute import Machine, Pool
from batchyard.core.state.work import Job
from batchyard.model.errors import BatchError
from batchyard.model.records import OUT_OF_MEMORY, Failure, GangRecord, Need
from batchyard.model.resources import WHOLE_GPU, Resources, total
from batchyard.model.sizes import MIB, format_bytes

# How many machines there are of each size.
Sizes = Counter[Resources]
_FEW = 32


def require_fit(state: State, job: Job, request: GangRecord) -> None:
    pool = state.pool_of(job)
    needs = least_needs(request, counts_cores=counts_cores(state, pool))
    if not any(need.resources for need in needs):
        return
    machines, sizes, problem = iter(_known_machines(state, pool)), Sizes(), ""
    # Among many machines the first few mostly show that it fits, which spares a look at the others.
    while more := [size_of(machine) for machine in islice(machines, sizes.total() + _FEW)]:
        sizes.update(more)
        if not (problem := shortfall(needs, sizes, apart=request.one_per_node or bool(request.nodes))):
            return
    if problem:
        raise BatchError("NeverFits", problem)


def counts_cores(state: State, pool: Pool | None) -> bool:
    """Whether slots are cores, and all there are. On the local engine, `run` would make a pool with more slots."""
    return pool is not None and pool.record.is_default and state.settings.is_cluster


def size_of(machine: Machine) -> Resources:
    """With a slot for each core."""
    return machine.capacity.with_slots(machine.slots)


def least_needs(request: GangRecord, *, counts_cores: bool) -> tuple[Need, ...]:
    """What it needs of machines. Slots are left out unless they are cores that it will not share."""
    bundles = [(share, None) for share in request.even_shares] if request.nodes else []
    needs = request.bundled(bundles).needs if bundles else request.needs
    if not counts_cores:
        return tuple(replace(need, slots=0) for need in needs)
    return tuple(replace(need, slots=min(request.nodes, 1)) for need in needs) if request.oversubscribes else needs


def _known_machines(state: State, pool: Pool | None) -> Iterable[Machine]:
    """All that a pool could have, up or down. None while any size may come, or its one may have changed unheard."""
    if not state.settings.is_cluster:
        return state.machines.values() if all(machine.connected for machine in state.machines.values()) else ()
    if pool is not None and not pool.record.is_default and pool.nodes and _has_its_machines(pool):
        return (node.machine for node in pool.nodes.values())
    return () if state.settings.is_elastic else state.machines.values()


def _has_its_machines(pool: Pool) -> bool:
    return not (pool.spec.enable_auto_scale or pool.lacking or len(pool.nodes) < pool.target_nodes)


def shortfall(needs: tuple[Need, ...], sizes: Sizes, *, apart: bool = False) -> str:
    """A sentence with both numbers, if the machines lack the cores, memory or GPUs even when they are empty.

    Without one, the members of several roles may still not fit together. Slots in the needs are cores, and
    `apart` gives each of those a machine of its own.
    """
    members = sum(need.count for need in needs)
    who = "The task" if members == 1 else "One node of the gang" if apart else "A member"
    for need in needs:
        if lack := _lack_of_one(need.resources, sizes):
            return f"{who} needs {lack}."
    whole = total(size * count for size, count in sizes.items())
    asked = total(need.resources * need.count for need in needs)
    owners = "the machine has" if sizes.total() == 1 else "the machines have"
    if apart and asked.slots and members > sizes.total():
        return f"The task needs {members} machines, but the cluster has only {sizes.total()}."
    if asked.gpu_count > whole.gpus:
        return f"The gang needs {in_words(replace(asked, memory=0))} at once, but {owners} only {whole.gpus}."
    if asked.memory > whole.memory:
        wants, has = _both(asked.memory, whole.memory)
        return f"The gang needs {wants} of memory at once, but {owners} only {has}."
    if asked.slots > whole.slots:
        return f"The gang needs {asked.slots} cores at once, but {owners} only {whole.slots}."
    for need in needs:
        most = 1 if apart and need.slots else need.count
        if (places := sum(count * min(times_in(size, need), most) for size, count in sizes.items())) < need.count:
            cores = cores_in_words(need.slots) if need.slots else ""
            each = " and ".join(filter(None, (cores, in_words(need.resources))))
            parts = "nodes" if apart else "members"
            return f"The gang needs {need.count} {parts} with {each} each, but {owners} room for only {places}."
    return ""


def _lack_of_one(asked: Resources, sizes: Sizes) -> str:
    gpus = replace(asked.shared, memory=0)
    able = [size for size in sizes if gpus.fits(size)]
    if not able:
        best = max(size.gpus for size in sizes)
        return f"{in_words(gpus)}, but no machine has {f'more than {best}' if best else 'any'}"
    if asked.memory > (best := max(size.memory for size in able)):
        which = "no machine" if len(able) == len(sizes) else f"no machine with {in_words(gpus)}"
        wants, has = _both(asked.memory, best)
        return f"{wants} of memory, but {which} has more than {has}"
    able = [size for size in able if asked.memory <= size.memory]
    if asked.slots > (best := max(size.slots for size in able)):
        which = "no machine" if len(able) == len(sizes) else f"no machine with {in_words(asked)}"
        return f"{asked.slots} cores, but {which} has more than {best}"
    return ""


def cores_in_words(cores: float) -> str:
    return "1 core" if cores == 1 else f"{round(cores, 3):g} cores"


def in_words(amount: Resources) -> str:
    """Its memory and its GPUs."""
    count = amount.gpu_count
    gpus = f"{count:g} of a GPU" if count < 1 else "1 GPU" if count == 1 else f"{count:g} GPUs"
    memory = f"{format_bytes(amount.memory)} of memory"
    return " and ".join([memory] * bool(amount.memory) + [gpus] * amount.has_gpus)


def ran_out_of_memory(failure: Failure | None) -> bool:
    return failure is not None and failure.code == OUT_OF_MEMORY


def with_more_memory(state: State, job: Job, needs: tuple[Need, ...], role: int, most: int) -> tuple[Need, ...] | None:
    """Twice as much for one role, within `most`, the owner's cap and the pool's machines. None if that is no more."""
    pool, present = state.pool_of(job), needs[role].memory
    if (cap := state.users[job.owner].max_memory) is not None:
        spare = cap - sum(need.count * need.memory for need in needs)
        most = min(most, present + spare // needs[role].count)
    sizes = Sizes(map(size_of, {node.machine for node in pool.nodes.values()} if pool else ()))
    # A gang may be sharing its cores, so only an ordinary task's are counted.
    has_cores = counts_cores(state, pool) and sum(need.count for need in needs) == 1

    def fits(memory: int) -> bool:
        least = least_needs(GangRecord(needs=with_memory(memory)), counts_cores=has_cores)
        return not (sizes and shortfall(least, sizes))

    def with_memory(memory: int) -> tuple[Need, ...]:
        return (*needs[:role], replace(needs[role], memory=memory), *needs[role + 1 :])

    # From the largest down, in steps that are worth another try.
    amounts = range(min(2 * present, most), present, -MIB)
    first = bisect_left(amounts, True, key=fits)
    return with_memory(amounts[first]) if first < len(amounts) else None


def times_in(size: Resources, need: Need) -> int:
    limits = [need.count]
    if need.slots:
        limits.append(size.slots // need.slots)
    if need.memory:
        limits.append(size.memory // need.memory)
    if need.gpus:
        limits.append(size.gpus // need.gpus)
    elif need.shares:
        limits.append(size.gpus * (WHOLE_GPU // need.shares[0].size) // len(need.shares))
    return min(limits)


def _both(asked: int, has: int) -> tuple[str, str]:
    """Exactly enough to tell them apart."""
    words = format_bytes(asked), format_bytes(has)
    return words if words[0] != words[1] else (f"{ceil(asked / MIB)} MiB", f"{has // MIB} MiB")
