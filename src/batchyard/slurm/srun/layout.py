"""Which of a job's nodes, cores and GPUs a step takes, and where each of its ranks goes."""

from collections.abc import Sequence
from typing import NamedTuple

from batchyard.slurm.errors import SlurmError
from batchyard.slurm.options.layout import check_tasks


class Node(NamedTuple):
    name: str
    # What the job has here.
    tasks: int
    cpus: int
    gpus: int = 0


class Room(NamedTuple):
    cpus: int
    gpus: int


class Request(NamedTuple):
    """None where the option was not given."""

    # The least and the most.
    nodes: tuple[int, int] | None = None
    ntasks: int | None = None
    ntasks_per_node: int | None = None
    cpus_per_task: int | None = None
    gpus_per_task: int | None = None
    gpus_per_node: int | None = None
    gpus: int | None = None
    nodelist: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    relative: int = 0
    is_cyclic: bool = False
    # Whether it takes only its tasks' cores, and not all that the job has on its nodes.
    is_exact: bool = False
    overcommit: bool = False


class Share(NamedTuple):
    """A step's part of one node."""

    node: int
    ranks: list[int]
    cpus: int
    # None if it asked for none. It then sees all of the job's, and reserves none.
    gpus: int | None


class Layout:
    """Raises SlurmError if the job could never hold the step."""

    def __init__(self, nodes: Sequence[Node], request: Request) -> None:
        self.nodes = nodes
        self.request = request
        self._required, self._candidates = self._select()
        self._node_count, self._task_count = self._count()
        if (shares := self.fit([Room(node.cpus, node.gpus) for node in nodes])) is None:
            raise SlurmError(f"the step asks for more than the job has: {self._shortage()}")
        # Its place when no other step is in the way.
        self.alone = shares

    def fit(self, free: Sequence[Room]) -> list[Share] | None:
        """None if it must wait for other steps."""
        limits = {node: limit for node in self._candidates if (limit := self._limit(node, free[node]))}
        if len(limits) < self._node_count or any(node not in limits for node in self._required):
            return None
        others = [node for node in limits if node not in self._required]
        for order in (others, sorted(others, key=lambda node: (-limits[node], -free[node].gpus))):
            chosen = sorted([*self._required, *order][: self._node_count])
            counts = self._task_counts(chosen, [limits[node] for node in chosen])
            if counts and (gpus := self._gpu_counts(counts, [free[node].gpus for node in chosen])):
                places = zip(chosen, _ranks(counts, is_cyclic=self.request.is_cyclic), gpus, strict=True)
                return [Share(node, ranks, self._cpus(node, len(ranks)), count) for node, ranks, count in places]
        return None

    def _select(self) -> tuple[list[int], list[int]]:
        request, names = self.request, [node.name for node in self.nodes]
        if strangers := [name for name in request.nodelist if name not in names]:
            raise SlurmError(f"--nodelist names {strangers[0]}, but the job's nodes are {','.join(names)}")
        candidates = [node for node in range(request.relative, len(names)) if names[node] not in request.exclude]
        # The nodes of a pool on one machine share its name, which then stands for any of them.
        listed = [node for node, name in enumerate(names) if name in request.nodelist]
        required = [node for node in listed if names.count(names[node]) <= request.nodelist.count(names[node])]
        if listed and not request.nodes:
            candidates = [node for node in candidates if node in listed]
        if not candidates or not set(required) <= set(candidates):
            raise SlurmError("--exclude or --relative leaves out a node that the step needs")
        return required, candidates

    def _count(self) -> tuple[int, int]:
        request, available = self.request, len(self._candidates)
        least, most = request.nodes or (1, len(request.nodelist) or available)
        if least > available:
            raise SlurmError(f"the step asks for {least} nodes, but the job has only {available} for it")
        nodes, tasks = min(most, available), request.ntasks
        if tasks is not None and request.ntasks_per_node and not request.nodes and not self._required:
            nodes = min(nodes, -(-tasks // request.ntasks_per_node))
        if tasks is None and request.ntasks_per_node:
            tasks = nodes * request.ntasks_per_node
        elif tasks is None:
            preferred = list(dict.fromkeys([*self._required, *self._candidates]))
            tasks = sum(self.nodes[node].tasks for node in preferred[:nodes])
        if (nodes := min(nodes, tasks)) < len(self._required):
            raise SlurmError(f"--nodelist names {len(self._required)} nodes, but the step would use only {nodes}")
        check_tasks(-(-tasks // nodes))
        return nodes, tasks

    def _limit(self, node: int, free: Room) -> int:
        """How many tasks fit there now."""
        request = self.request
        if free.gpus < (request.gpus_per_node or 0):
            return 0
        if free.cpus < self.nodes[node].cpus and (request.overcommit or not request.is_exact):
            return 0
        limits = [request.ntasks_per_node or self._task_count]
        if not request.overcommit:
            limits.append(free.cpus // (request.cpus_per_task or 1))
        if request.gpus_per_task:
            limits.append(free.gpus // request.gpus_per_task)
        return min(limits)

    def _task_counts(self, chosen: list[int], limits: list[int]) -> list[int] | None:
        planned = [self.nodes[node].tasks for node in chosen]
        fits = all(count <= limit for count, limit in zip(planned, limits, strict=True))
        return planned if fits and sum(planned) == self._task_count else _deal(self._task_count, limits)

    def _gpu_counts(self, tasks: list[int], free: list[int]) -> Sequence[int | None] | None:
        request = self.request
        if request.gpus_per_task:
            return [count * request.gpus_per_task for count in tasks]
        if request.gpus is not None:
            return _deal(request.gpus, free)
        return [request.gpus_per_node] * len(tasks)

    def _cpus(self, node: int, tasks: int) -> int:
        whole = self.nodes[node].cpus
        return min(whole, tasks * (self.request.cpus_per_task or 1)) if self.request.is_exact else whole

    def _shortage(self) -> str:
        request = self.request
        asked = {
            "tasks": self._task_count,
            "nodes": self._node_count,
            "tasks per node": request.ntasks_per_node,
            "cores per task": request.cpus_per_task or 1,
            "GPUs per task": request.gpus_per_task,
            "GPUs per node": request.gpus_per_node,
            "GPUs": request.gpus,
        }
        held = (f"{node.name} (cores: {node.cpus}, GPUs: {node.gpus})" for node in self.nodes)
        return f"{', '.join(f'{name}: {count}' for name, count in asked.items() if count)}. It has {', '.join(held)}"


def _deal(total: int, limits: list[int]) -> list[int] | None:
    """As evenly as the limits allow, with what is left over going to the first."""
    if total > sum(limits):
        return None
    counts = [0] * len(limits)
    while total:
        for place, limit in enumerate(limits):
            if total and counts[place] < limit:
                counts[place] += 1
                total -= 1
    return counts


def _ranks(counts: list[int], *, is_cyclic: bool) -> list[list[int]]:
    slots = [(place, local) for place, count in enumerate(counts) for local in range(count)]
    if is_cyclic:
        slots.sort(key=lambda slot: slot[1])
    ranks: list[list[int]] = [[] for _ in counts]
    for rank, (place, _) in enumerate(slots):
        ranks[place].append(rank)
    return ranks
