"""What a placement costs the real core and store in a large pool, as a multiple of its cost on 100 nodes and 10 jobs.

The pool is full and every job has a backlog. Again and again a task succeeds, picked at random; the core hears of it
and fills the room; and each task that has started is replaced in its job by a new one. Where there are gangs, one
such task in ten is a gang. Each event has its own commit, to a store in memory, and the figure is CPU time. Tasks take
too long to be prefetched.

A second figure is how well a mix of sizes packs: the part of the scarcest resource that is in use while work waits.
"""

import gc
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, cycle
from math import ceil
from operator import attrgetter
from random import Random
from statistics import mean, median
from typing import Any

from msgspec.structs import replace

from batchyard.core import agent_reports
from batchyard.core.account import users
from batchyard.core.jobs import job_operations, task_operations
from batchyard.core.pools import pool_operations
from batchyard.core.scheduler import Core
from batchyard.core.state import State
from batchyard.model.protocol import messages
from batchyard.model.protocol.messages import Command, Finished, Report
from batchyard.model.records import ADMIN
from batchyard.model.resources import Resources, total
from batchyard.model.settings import Settings
from batchyard.model.sizes import GIB
from batchyard.model.specs.fields import TaskConstraints
from batchyard.model.specs.gangs import GangSpec, Role
from batchyard.model.specs.jobs import JobSpec, PoolInfo
from batchyard.model.specs.pools import FillType, PoolSpec, SchedulingPolicy
from batchyard.model.specs.runs import DEFAULT_POOL, RunSettings
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.specs.users import UserSpec
from batchyard.model.times import DAY, SECOND
from batchyard.store.database import IN_MEMORY, Database

SMALL_NODES, SMALL_JOBS = 100, 10
_LARGE_NODES, _LARGE_JOBS = 10_000, 1_000
_SLOTS = 2
_MEMBERS = 4
_BACKLOG = 3
_JOBS_PER_GANG_JOB = _JOBS_PER_RIVAL_JOB = 5
_GANG_SHARE = 0.1
_ROUNDS = 5
_PLACEMENTS = 300
# A third of a machine is no whole number of its cores.
_RIVAL_SLOTS = 3
# Cores, GiB and GPUs. Each machine has up to a GiB more, so that no two are equal.
_MACHINES = ((2, 8, 0), (4, 16, 0), (8, 32, 0), (8, 32, 1), (16, 64, 2), (8, 64, 4), (32, 128, 4))
_MIX_MACHINES, _MIX_JOBS, _MIX_PLACEMENTS, _MIX_SEEDS = 100, 20, 4_000, 3

# Cores, memory and GPUs.
Size = tuple[int, str, float]
# By the resource that each is short of.
MIXES: dict[str, tuple[Size, ...]] = {
    "memory": ((1, "2G", 0), (1, "4G", 0), (1, "8G", 0), (1, "12G", 0), (2, "24G", 0), (2, "48G", 0), (1, "16G", 1)),
    "GPUs": ((1, "1G", 0), (1, "2G", 0.25), (1, "4G", 0.5), (1, "8G", 1), (2, "16G", 2), (4, "32G", 4)),
    "cores": ((1, "1G", 0), (1, "2G", 0), (2, "4G", 0), (4, "8G", 0), (4, "4G", 0.5)),
}
_AMOUNTS: dict[str, Callable[[Resources], float]] = {
    "memory": attrgetter("memory"),
    "GPUs": attrgetter("gpu_count"),
    "cores": attrgetter("slots"),
}
ALL_SIZES = (
    (1, "4G", 0),
    (1, "12G", 0),
    (2, "24G", 0),
    (1, "8G", 0.5),
    (1, "16G", 1),
    (2, "32G", 2),
)


@dataclass(frozen=True)
class Case:
    many_nodes: bool = True
    many_jobs: bool = False
    fill: FillType = FillType.SPREAD
    # Every fifth job runs gangs whose members each take a whole node, so that one always waits and reserves.
    gangs: bool = False
    time_limits: bool = False
    is_cluster: bool = False
    # Each machine has a GPU for each slot, and each slot that is used takes one.
    gpus: bool = False
    # The machines are unequal, the jobs are in the default pool, and each task has one of these sizes.
    sizes: tuple[Size, ...] = ()
    # A client's pool has a node on every machine too, with a job of plain tasks for every five others.
    has_rival: bool = False


CASES = {
    "10,000 nodes, spread": Case(),
    "10,000 nodes, pack, a machine each": Case(fill=FillType.PACK, is_cluster=True),
    "10,000 nodes, gangs": Case(gangs=True),
    "10,000 nodes, gangs, GPUs, a machine each": Case(gangs=True, gpus=True, is_cluster=True),
    "10,000 unequal machines, memory and GPUs": Case(sizes=ALL_SIZES, is_cluster=True),
    "10,000 unequal machines, memory and GPUs, two pools": Case(sizes=ALL_SIZES, is_cluster=True, has_rival=True),
    "1,000 jobs": Case(many_nodes=False, many_jobs=True),
    "10,000 nodes, 1,000 jobs, gangs": Case(many_jobs=True, gangs=True),
    "10,000 nodes, 1,000 jobs, gangs, time limits, a machine each": Case(
        many_jobs=True, gangs=True, time_limits=True, is_cluster=True
    ),
}


class Site:
    """A core, and agents that do at once all that they are told, except to end a task."""

    def __init__(self, case: Case, nodes: int, job_count: int, seed: int = 0, weights: tuple[float, ...] = ()) -> None:
        """With weights, there is a user for each, and the jobs are dealt out among them."""
        self.store = Database(IN_MEMORY)
        self.core = Core(self.store, {}, Settings(is_cluster=case.is_cluster))
        self.placed = self.gangs_placed = 0
        self._case, self._random, self._ids, self._now = case, Random(seed), count(), 20_000 * DAY
        # The processes of each task that runs, with their machines.
        self._processes: dict[int, list[tuple[str, int]]] = {}
        self._plain: list[int] = []
        self._gangs: deque[int] = deque()
        self._reports: defaultdict[str, list[Report]] = defaultdict(list)
        self._to_replace: deque[str] = deque()
        for number, weight in enumerate(weights):
            self._apply(users.add, UserSpec(name=f"user-{number}", trusted=True, weight=weight))
        self._owners = cycle(range(1, len(weights) + 1) or [ADMIN])
        self._add_machines(nodes if case.is_cluster else 1)
        if case.has_rival or not case.sizes:
            self._add_pool(nodes)
        self._fill(nodes, job_count)

    def place(self, placements: int) -> int:
        """Go on until at least so many more tasks have started, and return how many have. A gang counts once."""
        before = self.placed
        while self.placed < before + placements:
            self.end_one()
        return self.placed - before

    def end_one(self) -> None:
        self._now += SECOND // 100
        for machine, order in self._processes.pop(self._next_to_end()):
            self._finish(machine, order, exit_code=0)
        self._deliver()
        self._replace_started()

    def _next_to_end(self) -> int:
        """Left to chance, no gang in the large pool would get its room, and no new plan would be measured."""
        if self._gangs and self._random.random() < _GANG_SHARE:
            return self._gangs.popleft()
        if self._case.gangs and not self._gangs and (kept := self.core.state.reservations.get("pool")):
            for task in (order.task for node in kept.claim.slots for order in node.orders.values()):
                if task in self._processes:
                    return task
        while self._plain:
            index = self._random.randrange(len(self._plain))
            self._plain[index], self._plain[-1] = self._plain[-1], self._plain[index]
            if (task := self._plain.pop()) in self._processes:
                return task
        return self._gangs.popleft()

    def _add_pool(self, nodes: int) -> None:
        policy = SchedulingPolicy(node_fill_type=self._case.fill)
        slots = _RIVAL_SLOTS if self._case.sizes else _SLOTS
        size: dict[str, Any] = {"target_dedicated_nodes": nodes, "task_slots_per_node": slots}
        self._apply(pool_operations.add_pool, PoolSpec(id="pool", task_scheduling_policy=policy, **size))
        self._deliver()

    def _add_machines(self, machines: int) -> None:
        hello = messages.Hello(
            version=messages.PROTOCOL_VERSION,
            boot="1",
            session="1",
            address="a",
            nodes=[],
            unfinished=[],
            finished=[],
            cores=_SLOTS,
            gpus=tuple(map(str, range(_SLOTS * self._case.gpus))),
        )
        for number in range(machines):
            self._reports[f"machine-{number}"].append(self._unequal(hello) if self._case.sizes else hello)
        self._deliver()

    def _unequal(self, hello: messages.Hello) -> messages.Hello:
        cores, gib, gpus = self._random.choice(_MACHINES)
        memory = gib * GIB + self._random.randrange(GIB)
        return replace(hello, cores=cores, memory=memory, gpus=tuple(map(str, range(gpus))))

    def _fill(self, nodes: int, job_count: int) -> None:
        if self._case.sizes:
            self._fill_with_sizes(job_count)
            return
        kinds = ["gangs" if self._case.gangs and not n % _JOBS_PER_GANG_JOB else "plain" for n in range(job_count)]
        job_ids = [f"{kind}-{number}" for number, kind in enumerate(kinds)]
        plain = [job_id for job_id in job_ids if job_id.startswith("plain")]
        for job_id in job_ids:
            self._apply(
                job_operations.add_job, JobSpec(id=job_id, pool_info=PoolInfo(pool_id="pool")), next(self._owners)
            )
        for number in range(nodes * _SLOTS if plain else 0):
            job_id = plain[number % len(plain)]
            self._apply(task_operations.add_task, job_id, self._task(job_id))
        self._to_replace.clear()
        for job_id in job_ids * _BACKLOG:
            self._apply(task_operations.add_task, job_id, self._task(job_id))

    def _fill_with_sizes(self, job_count: int) -> None:
        """Until each job has a backlog that does not fit."""
        job_ids = [f"run-{number}" for number in range(job_count)]
        for job_id in job_ids:
            spec = JobSpec(id=job_id, pool_info=PoolInfo(pool_id=DEFAULT_POOL), run=RunSettings(cwd="/project"))
            self._apply(job_operations.add_job, spec, next(self._owners))
        for number in range(job_count // _JOBS_PER_RIVAL_JOB if self._case.has_rival else 0):
            job_ids.append(f"rival-{number}")
            spec = JobSpec(id=job_ids[-1], pool_info=PoolInfo(pool_id="pool"))
            self._apply(job_operations.add_job, spec, next(self._owners))
        self._deliver()
        for job_id in job_ids * _BACKLOG:
            self._apply(task_operations.add_task, job_id, self._task(job_id))
        self._replace_started()

    def _replace_started(self) -> None:
        while self._to_replace:
            job_id = self._to_replace.popleft()
            self._apply(task_operations.add_task, job_id, self._task(job_id))
            self._deliver()

    def _task(self, job_id: str) -> TaskSpec:
        if (sizes := self._case.sizes) and not job_id.startswith("rival"):
            # A job's tasks are alike, as in a sweep, so that every size always waits.
            slots, memory, share = sizes[int(job_id.partition("-")[2]) % len(sizes)]
            name = f"t{next(self._ids)}"
            return TaskSpec(id=name, command_line="work", required_slots=slots, memory=memory, gpus=share)
        gpus = int(self._case.gpus)
        settings: dict[str, Any] = {"gpus": gpus or None}
        if job_id.startswith("gangs"):
            role = Role(name="worker", num_tasks=_MEMBERS, required_slots=_SLOTS, gpus=_SLOTS * gpus or None)
            settings = {"gang": GangSpec(roles=(role,))}
        if self._case.time_limits:
            settings["constraints"] = TaskConstraints(max_wall_clock_time=f"PT{self._random.choice((1, 4, 12))}H")
        return TaskSpec(id=f"t{next(self._ids)}", command_line="work", **settings)

    def _deliver(self) -> None:
        while self._reports:
            reports, self._reports = self._reports, defaultdict(list)
            self._apply(_receive, reports)

    def _apply(self, operation: Callable[..., object], *arguments: object) -> None:
        self.core.apply(self._now, operation, *arguments)
        commands = self.core.flush()
        self.store.commit()
        started: defaultdict[tuple[int, int], list[tuple[str, int]]] = defaultdict(list)
        for machine, batch in commands.items():
            for command in batch:
                if isinstance(command, messages.Launch) and command.coordinator_config is None:
                    order = self.core.state.orders[command.order]
                    started[order.job, order.task].append((machine, order.key))
                else:
                    self._obey(machine, command)
        for (job, task), processes in started.items():
            self._processes[task] = processes
            (self._gangs if len(processes) > 1 else self._plain).append(task)
            self._to_replace.append(self.core.state.jobs_by_key[job].spec.id)
            self.placed += 1
            self.gangs_placed += len(processes) > 1

    def _obey(self, machine: str, command: Command) -> None:
        if isinstance(command, messages.FindPorts):
            self._finish(machine, command.order, messages.PortsFound, ports=tuple(range(4000, 4000 + command.count)))
        elif isinstance(command, messages.Stop):
            self._finish(machine, command.order, stopped=True)
        elif isinstance(command, messages.Boot):
            self._finish(machine, command.order, messages.Booted)
        elif isinstance(command, messages.Clear):
            self._finish(machine, command.order, messages.Cleared)

    def _finish(self, machine: str, order: int, kind: type[messages.AnyResult] = Finished, **result: Any) -> None:
        self._reports[machine].append(kind(order=order, start_time=self._now - SECOND, end_time=self._now, **result))


def _receive(state: State, reports: dict[str, list[Report]]) -> None:
    for machine, batch in reports.items():
        agent_reports.receive(state, machine, batch)


def measure(scale: float = 1.0) -> dict[str, float]:
    """The ratio for each case. A scale below 1 shrinks the large sizes and the rounds."""
    return {label: ratio(case, scale) for label, case in CASES.items()}


def ratio(case: Case, scale: float = 1.0) -> float:
    nodes = max(round(_LARGE_NODES * scale * case.many_nodes), SMALL_NODES)
    job_count = max(round(_LARGE_JOBS * scale * case.many_jobs), SMALL_JOBS)
    # Unequal machines take several times as many tasks to fill, so a small scale shrinks both pools.
    few = min(SMALL_NODES, max(round(_LARGE_NODES * scale), 10)) if case.sizes else SMALL_NODES
    sites = Site(case, few, SMALL_JOBS), Site(case, nodes if few == SMALL_NODES else few, job_count)
    placements = max(round(_PLACEMENTS * scale), 10)
    for site in sites:
        site.place(2 * placements)
    # The two share a heap, so a full collection would charge whichever it fell on for both.
    gc.collect()
    rounds = [[cost(site, placements) for site in sites] for _ in range(_ROUNDS)]
    for site in sites:
        site.store.close()
    return median(large / small for small, large in rounds)


def measure_packing(scale: float = 1.0) -> dict[str, float]:
    """For each mix, the worst of three seeds. A small scale takes fewer."""
    seeds = range(ceil(_MIX_SEEDS * min(scale, 1)))
    figures = {name: min(packing(name, seed, scale) for seed in seeds) for name in MIXES}
    return figures | {"cores of two pools": min(packing("cores", seed, scale, has_rival=True) for seed in seeds)}


def packing(scarcest: str, seed: int, scale: float = 1.0, *, has_rival: bool = False) -> float:
    """The mean part of that resource that is in use, once the tasks that filled the empty pool have mostly ended.

    Tasks end at random, so the times between two ends are about equal, and each sample counts the same.
    """
    machines = max(round(_MIX_MACHINES * scale), 10)
    site = Site(Case(sizes=MIXES[scarcest], is_cluster=True, has_rival=has_rival), machines, _MIX_JOBS, seed)
    state, amount, samples = site.core.state, _AMOUNTS[scarcest], []
    capacity = amount(total(node.capacity for node in state.pools[DEFAULT_POOL].nodes.values()))
    placements = max(round(_MIX_PLACEMENTS * scale), 40)
    site.place(placements // 2)
    for _ in range(placements // 2):
        site.end_one()
        held = ((state.nodes[order.node_id], amount(order.resources)) for order in state.orders.values())
        samples.append(
            sum(node.cores_for(int(each)) if scarcest == "cores" else each for node, each in held) / capacity
        )
    site.store.close()
    return mean(samples)


def cost(site: Site, placements: int) -> float:
    start = time.process_time()
    placed = site.place(placements)
    return (time.process_time() - start) / placed


if __name__ == "__main__":
    for name, figure in measure().items():
        print(f"{figure:6.2f}  {name}")
    for name, figure in measure_packing().items():
        print(f"{figure:6.1%}  of the {name} in use while work waits")
