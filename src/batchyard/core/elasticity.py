"""Where machines are taken on demand: which ones waiting work lacks, and which have been idle long enough to go back.

None of this is stored. It follows from the queues, and is worked out at most once a second.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from math import ceil

from msgspec.structs import replace

from batchyard.core.placement import binpack, caps, sizing
from batchyard.core.pools import machines
from batchyard.core.state import State, queues
from batchyard.core.state.compute import Machine, Node, Pool
from batchyard.core.state.room import Room
from batchyard.core.state.work import Job
from batchyard.core.tasks import capacity, directories, eligibility, preparation, retention
from batchyard.model.protocol.fleet import Shape
from batchyard.model.records import Need, NodePhase, Readiness
from batchyard.model.resources import Resources
from batchyard.model.times import DAY, SECOND, UNLIMITED, Instant

IDLE_TIME = 30 * SECOND
# An autoscaler's machines seldom return, and nobody would remove them by hand.
LOST_TIME = DAY
# Hosts that were useless to a job get another chance when no other has been tried for this long.
AVOIDANCE_TIME = 600 * SECOND
# Each machine on which a job's preparation fails is kept for its files, so such a job must not try them all.
MOST_FAILED = 3
# For the tasks of one size. More follow as these arrive.
MOST_WANTED = 64
_PERIOD = SECOND
_SAMPLED_JOBS = 200
_MOST_COUNTED = 1_000


@dataclass(slots=True)
class _Room:
    """What is free on a machine, or will be on one that is starting or has only been asked for."""

    free: Resources
    node: Node | None = None
    avoided: tuple[str, ...] = ()


def review(state: State) -> None:
    """Call when nothing is dirty, and all that fits has been placed."""
    if state.now < state.last_review + _PERIOD and not state.fleet_changed:
        state.next_review = state.last_review + _PERIOD
        return
    state.avoided = {job: (hosts, end) for job, (hosts, end) in state.avoided.items() if end > state.now}
    pool = state.default_pool
    wanted, needed, useless = _for_tasks(state, pool) if pool and pool.is_active else (Counter(), set(), set())
    for pool in state.pools.values():
        if pool.lacking:
            # Pools share machines, so the one that lacks the most speaks for all of its kind.
            shape = replace(_shape_of(machines.largest_request(state, pool)), vm_size=pool.spec.vm_size)
            away = (each for each in state.machines.values() if not (each.connected or each.record.lost))
            returning = sum(all(node.pool is not pool for node in each.nodes.values()) for each in away)
            wanted[shape] = max(wanted[shape], pool.lacking - returning)
    shapes = tuple(replace(shape, count=count) for shape, count in wanted.items() if count > 0)
    state.fleet_changed |= shapes != state.wanted
    state.wanted, state.last_review = shapes, state.now
    due = [_give_back_if_due(state, machine, is_needed=machine in needed) for machine in state.machines.values()]
    for job, machine in useless:
        if machine.record.is_leaving:
            state.avoided[job] = (*_avoided(state, job), machine.record.host), state.now + AVOIDANCE_TIME
    state.next_review = min([*due, *(end for _, end in state.avoided.values())], default=UNLIMITED)


def _for_tasks(state: State, pool: Pool) -> tuple[Counter[Shape], set[Machine], set[tuple[int, Machine]]]:
    """The machines that the default pool's queue lacks, those that it waits to use, and by job those that it cannot."""
    wanted, needed, useless = Counter[Shape](), set[Machine](), set[tuple[int, Machine]]()
    nodes = [node for node in pool.nodes.values() if not (node.is_leaving or node.machine.record.lost)]
    rooms = [_Room(node.free, node) for node in nodes]
    sizes = sorted({node.capacity for node in nodes}, key=lambda size: size.scarcest_first, reverse=True)
    jobs = islice(queues.jobs_in(state, pool.name), _SAMPLED_JOBS)
    waiting = [(job, *each) for job in jobs for each in _waiting(state, pool, job)]
    for job, need, apart in sorted(waiting, key=lambda each: each[1].resources.scarcest_first, reverse=True):
        asked, left = need.resources, need.count
        shape = replace(_shape_of(asked), avoided=_avoided(state, job.key))
        for room in (room for room in rooms if left and asked.fits(room.free)):
            if room.node is None and not set(room.avoided) <= set(shape.avoided):
                continue
            if room.node is None or _may_serve(state, job, room.node):
                left -= _fill(room, asked, min(left, apart or left))
                needed.update([room.node.machine] if room.node else ())
            elif not _is_in_use(machine := room.node.machine):
                useless.add((job.key, machine))
                # The next machine may be as useless, so they are tried one at a time, and not all taken.
                if not machine.is_kept_for_files or _failures(job) >= MOST_FAILED:
                    left = 0
        if (size := next((size for size in sizes if asked.fits(size)), None)) is not None:
            while left and wanted[shape] < MOST_WANTED:
                rooms.append(_Room(size, avoided=shape.avoided))
                left -= _fill(rooms[-1], asked, min(left, apart or left))
                wanted[shape] += 1
        elif left and (apart or not any(_covers(other, shape) for other in +wanted)):
            # The first to arrive shows how many such tasks a machine holds.
            wanted[shape] = max(wanted[shape], min(left, MOST_WANTED) if apart else 1)
    held_up = {job for job, machine in useless if not machine.is_kept_for_files}
    for job in dict.fromkeys(job for job, need, _ in waiting if need.count and job.key not in held_up):
        if not +wanted and (shape_lacking := _for_mixed_gang(state, pool, job, nodes)):
            wanted[shape_lacking] = 1
            needed.update(node.machine for node in nodes if _may_serve(state, job, node))
    return +wanted, needed, useless


def _for_mixed_gang(state: State, pool: Pool, job: Job, nodes: list[Node]) -> Shape | None:
    """Counting may find room for members of mixed sizes where placement finds none. One more machine settles it."""
    for task in () if job.waiting_manager or _failures(job) >= MOST_FAILED else queues.next_tasks(job):
        if task.gang and len(task.gang.needs) > 1 and caps.allow(state, pool, job, task):
            request = sizing.request_of(state, pool, job, task)
            if binpack.fit(request, Room.of_empty(node for node in nodes if _may_serve(state, job, node))) is None:
                largest = max((need.resources for need in request.needs), key=lambda each: each.scarcest_first)
                return replace(_shape_of(largest), avoided=_avoided(state, job.key))
    return None


def _avoided(state: State, job: int) -> tuple[str, ...]:
    return state.avoided[job][0] if job in state.avoided else ()


def _failures(job: Job) -> int:
    return sum(each.record.readiness is Readiness.FAILED for each in job.job_nodes.values())


def _waiting(state: State, pool: Pool, job: Job) -> Iterator[tuple[Need, bool]]:
    """The processes that could start if there were room, and whether each needs a machine of its own."""
    if manager := job.waiting_manager:
        yield Need.of(int(caps.allow(state, pool, job, manager)), manager.resources), False
        return
    allowed = job.spec.max_parallel_tasks - len(job.placed) if job.spec.max_parallel_tasks > 0 else _MOST_COUNTED
    for task in queues.next_tasks(job):
        tasks = max(min(len(queues.line_of(job, task)), allowed, caps.room_for(state, pool, job, task)), 0)
        allowed -= tasks
        gang = task.gang
        if gang is None or not (gang.one_per_node or gang.nodes):
            for need in gang.needs if gang else (Need.of(1, task.resources),):
                yield replace(need, count=need.count * tasks), False
            continue
        # One need stands for all its parts, or two of them might count on the same machine.
        parts = capacity.least_needs(gang, counts_cores=True)
        largest = max((part.resources for part in parts), key=lambda each: each.scarcest_first)
        largest = replace(largest, slots=max(part.slots for part in parts), memory=max(part.memory for part in parts))
        yield Need.of(sum(part.count for part in parts) * tasks, largest), True


def _may_serve(state: State, job: Job, node: Node) -> bool:
    job_node = job.job_nodes.get(node.id)
    if eligibility.is_foreign(state, job, node) or (job_node and job_node.record.readiness is Readiness.FAILED):
        return False
    return node.in_service or node.record.phase in (NodePhase.BOOTING, NodePhase.START_TASK)


def _fill(room: _Room, asked: Resources, most: int) -> int:
    taken = 0
    while taken < most and asked.fits(room.free):
        room.free -= asked
        taken += 1
    return taken


def _shape_of(asked: Resources) -> Shape:
    return Shape(cores=max(asked.slots, 1), memory=asked.memory, gpus=ceil(asked.gpu_count))


def _covers(large: Shape, small: Shape) -> bool:
    is_as_large = large.cores >= small.cores and large.memory >= small.memory and large.gpus >= small.gpus
    return is_as_large and set(large.avoided) <= set(small.avoided)


def _is_in_use(machine: Machine) -> bool:
    return any(node.record.running_tasks or not node.pool.record.is_default for node in machine.nodes.values())


def _give_back_if_due(state: State, machine: Machine, *, is_needed: bool) -> Instant:
    """Returns when to look again. One that is out of reach waits, as its logs and files cannot be fetched."""
    record, nodes = machine.record, machine.nodes.values()
    is_in_use = is_needed or _is_in_use(machine)
    if record.is_leaving or not (record.lost or (machine.connected and not is_in_use)):
        machine.idle_since, machine.is_kept_for_files = None, False
        return UNLIMITED
    # A short task may have come and gone since the last look.
    machine.idle_since = max([machine.idle_since or state.now, *(node.record.state_time for node in nodes)])
    due = machine.idle_since + (LOST_TIME if record.lost else IDLE_TIME)
    if state.now < due:
        return due
    if not (record.lost or directories.evacuate(state, machine)):
        return UNLIMITED
    due = _retained_until(state, machine)
    was_kept, machine.is_kept_for_files = machine.is_kept_for_files, state.now < due
    if machine.is_kept_for_files:
        # Work that it cannot serve has been waiting for it to go.
        return due if was_kept else state.now + _PERIOD
    machines.retire(state, machine)
    return UNLIMITED


def _retained_until(state: State, machine: Machine) -> Instant:
    job_nodes = (each for node in machine.nodes.values() for each in node.job_nodes.values())
    prepared = (preparation.retained_until(each) for each in job_nodes if each.job.spec.run is None)
    return max([retention.retained_until(state, machine), *prepared])
