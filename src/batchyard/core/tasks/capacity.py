"""Compares what a task asks for with what whole machines have: to refuse it, and to raise its memory."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection
from itertools import islice
from math import ceil

from msgspec.structs import replace

from batchyard.core.state import State
from batchyard.core.state.entities import Job, Machine, Pool
from batchyard.model.errors import BatchError
from batchyard.model.records import OUT_OF_MEMORY, Failure, Need
from batchyard.model.resources import WHOLE_GPU, Resources, total
from batchyard.model.sizes import MIB, format_bytes

# How many machines there are of each size.
Sizes = Counter[Resources]
_FEW = 32


def _known_sizes(state: State, job: Job) -> Sizes:
    """Of the machines that the job could run on. Empty while others may come, or one may have changed unheard."""
    if not state.settings.is_cluster:
        machines: Collection[Machine] = state.machines.values()
    elif (pool := state.pools.get(job.pool_name)) and _has_its_machines(pool):
        machines = [node.machine for node in pool.nodes.values()]
    else:
        return Sizes()
    return Sizes(machine.capacity for machine in machines) if all(each.connected for each in machines) else Sizes()


def _has_its_machines(pool: Pool) -> bool:
    return not (pool.spec.enable_auto_scale or pool.lacking or len(pool.nodes) < pool.target_nodes)


def require_fit(state: State, job: Job, needs: tuple[Need, ...]) -> None:
    if not any(need.resources.shared for need in needs):
        return
    # In a large pool the first few machines mostly show that it fits, which spares a look at the others.
    pool = state.pools.get(job.pool_name)
    few = islice(pool.nodes.values(), _FEW) if pool and state.settings.is_cluster else ()
    if (sizes := Sizes(node.machine.capacity for node in few)) and not shortfall(needs, sizes):
        return
    if (sizes := _known_sizes(state, job)) and (problem := shortfall(needs, sizes)):
        raise BatchError("NeverFits", problem)


def shortfall(needs: tuple[Need, ...], sizes: Sizes) -> str:
    """A sentence with both numbers, if the machines lack the memory or the GPUs even when they are empty.

    Without one, the members of several roles may still not fit together.
    """
    members = sum(need.count for need in needs)
    who, whole = "A member" if members > 1 else "The task", total(size * count for size, count in sizes.items())
    for need in needs:
        asked = need.resources.shared
        gpus = replace(asked, memory=0)
        able = [size for size in sizes if gpus.fits(size)]
        if not able:
            best = max(size.gpus for size in sizes)
            return f"{who} needs {in_words(gpus)}, but no machine has {f'more than {best}' if best else 'any'}."
        if asked.memory > (best := max(size.memory for size in able)):
            which = "no machine" if len(able) == len(sizes) else f"no machine with {in_words(gpus)}"
            wants, has = _both(asked.memory, best)
            return f"{who} needs {wants} of memory, but {which} has more than {has}."
    asked = total(need.resources * need.count for need in needs)
    owners = "the machine has" if sizes.total() == 1 else "the machines have"
    if asked.gpu_count > whole.gpus:
        return f"The gang needs {in_words(replace(asked, memory=0))} at once, but {owners} only {whole.gpus}."
    if asked.memory > whole.memory:
        wants, has = _both(asked.memory, whole.memory)
        return f"The gang needs {wants} of memory at once, but {owners} only {has}."
    for need in needs:
        if (places := sum(count * _times_in(size, need) for size, count in sizes.items())) < need.count:
            each = in_words(need.resources)
            return f"The gang needs {need.count} members with {each} each, but {owners} room for only {places}."
    return ""


def in_words(amount: Resources) -> str:
    """Its memory and its GPUs."""
    count = amount.gpu_count
    gpus = f"{count:g} of a GPU" if count < 1 else "1 GPU" if count == 1 else f"{count:g} GPUs"
    memory = f"{format_bytes(amount.memory)} of memory"
    return " and ".join([memory] * bool(amount.memory) + [gpus] * amount.has_gpus)


def ran_out_of_memory(failure: Failure | None) -> bool:
    return failure is not None and failure.code == OUT_OF_MEMORY


def with_more_memory(state: State, job: Job, needs: tuple[Need, ...], role: int, most: int) -> tuple[Need, ...] | None:
    """Twice as much for one role, within `most` and within what the pool's machines have. None if that is no more."""
    pool, present = state.pools.get(job.pool_name), needs[role].memory
    sizes = Sizes(machine.capacity for machine in {node.machine for node in pool.nodes.values()}) if pool else Sizes()

    def with_memory(memory: int) -> tuple[Need, ...]:
        return (*needs[:role], replace(needs[role], memory=memory), *needs[role + 1 :])

    # From the largest down, in steps that are worth another try.
    amounts = range(min(2 * present, most), present, -MIB)
    first = bisect_left(amounts, True, key=lambda memory: not (sizes and shortfall(with_memory(memory), sizes)))
    return with_memory(amounts[first]) if first < len(amounts) else None


def _times_in(size: Resources, need: Need) -> int:
    limits = [need.count]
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
