"""The figures that Prometheus scrapes. They are worked out only then, from jobs' counts and never from tasks."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from starlette.responses import Response

from batchyard import __version__
from batchyard.model.errors import BatchError
from batchyard.model.records import JobState, NodeState
from batchyard.model.replies.usage import GpuUsage, MachineUsage
from batchyard.service.health import COMMIT_BOUNDS
from batchyard.service.loop import Service
from batchyard.service.workers.usage import survey
from batchyard.store.errors import StoreError
from batchyard.store.queries import totals
from batchyard.store.queries.view import View

# Prometheus gives a scrape ten seconds, unless it is told otherwise.
_SECONDS_FOR_MACHINES = 8

_MACHINE_GAUGES: dict[str, tuple[str, Callable[[MachineUsage], float | None]]] = {
    "up": ("1 if its agent gave figures.", lambda machine: machine.clock is not None),
    "cores": ("The cores that its agent may use.", lambda machine: machine.cores),
    "cores_reserved": ("The cores that tasks hold.", lambda machine: machine.reserved.cores),
    "memory_bytes": ("All its memory.", lambda machine: machine.total_memory),
    "memory_used_bytes": ("The memory in use, by anyone.", lambda machine: machine.memory),
    "memory_reserved_bytes": ("The memory that tasks hold.", lambda machine: machine.reserved.memory),
}
_GPU_GAUGES: dict[str, tuple[str, Callable[[GpuUsage], float | None]]] = {
    "utilization_ratio": ("The share of the time in which it ran a kernel.", lambda gpu: gpu.busy),
    "reserved_ratio": ("The share that tasks hold.", lambda gpu: gpu.reserved),
    "memory_bytes": ("All its memory.", lambda gpu: gpu.total_memory),
    "memory_used_bytes": ("The memory in use, by anyone.", lambda gpu: gpu.memory),
}


async def read_machines(service: Service) -> list[MachineUsage]:
    """None while the database fails or hangs, when the server's own figures matter most."""
    with suppress(BatchError, TimeoutError):
        async with asyncio.timeout(_SECONDS_FOR_MACHINES):
            return await survey(service, with_tasks=False)
    return []


def scrape(service: Service, machines: Sequence[MachineUsage], replies: Mapping[int, int], accept: str) -> Response:
    registry = CollectorRegistry()
    registry.register(_ServerCollector(service, machines, replies))
    ProcessCollector(registry=registry)
    encode, content_type = choose_encoder(accept)
    return Response(encode(registry), headers={"content-type": content_type})


@dataclass(eq=False)
class _ServerCollector(Collector):
    service: Service
    machines: Sequence[MachineUsage]
    replies: Mapping[int, int]

    def collect(self) -> Iterator[Metric]:
        yield from self._of_server()
        yield from _of_machines(self.machines)
        try:
            with self.service.reader.view() as view:
                gauges = [*_of_jobs(view), *_of_pools(view)]
        except StoreError:
            # The figures above matter most just when the database fails.
            return
        yield from gauges

    def _of_server(self) -> Iterator[Metric]:
        service, stats = self.service, self.service.stats
        yield _gauge("build_info", "The version of the server.", "version", {__version__: 1})
        yield GaugeMetricFamily("batchyard_healthy", "1 while /health answers 200.", not service.problems)
        yield GaugeMetricFamily("batchyard_machines_connected", "Agents in reach.", service.connected_machines)
        yield _counter("task_completions", "Tasks that have completed.", "result", stats.completions)
        replies = {str(status): count for status, count in sorted(self.replies.items())}
        yield _counter("http_requests", "Requests that were answered.", "status", replies)
        yield CounterMetricFamily("batchyard_database_faults", "Times the database failed.", stats.database_faults)
        buckets = list(zip([*map(str, COMMIT_BOUNDS), "+Inf"], accumulate(stats.commits_by_duration), strict=True))
        yield HistogramMetricFamily(
            "batchyard_commit_duration_seconds", "Commits to the database.", buckets, stats.commit_seconds
        )


def _of_machines(machines: Sequence[MachineUsage]) -> Iterator[Metric]:
    """Machines are labelled by host, which people know them by."""
    repeats = Counter(machine.hostname for machine in machines)
    hosts = {each.hostname if repeats[each.hostname] == 1 else each.machine: each for each in machines}
    cpu = CounterMetricFamily("batchyard_machine_cpu_seconds", "The time that its cores were busy.", labels=["host"])
    yield _filled(cpu, {host: machine.cpu_seconds for host, machine in hosts.items()})
    for name, (text, figure) in _MACHINE_GAUGES.items():
        yield _gauge(f"machine_{name}", text, "host", {host: figure(machine) for host, machine in hosts.items()})
    for name, (text, gpu_figure) in _GPU_GAUGES.items():
        family = GaugeMetricFamily(f"batchyard_gpu_{name}", text, labels=["host", "gpu"])
        for host, machine in hosts.items():
            for gpu in machine.gpus:
                if (value := gpu_figure(gpu)) is not None:
                    family.add_metric([host, gpu.id], value)
        yield family


def _of_jobs(view: View) -> Iterator[Metric]:
    jobs = Counter(dict.fromkeys(map(str, JobState), 0))
    tasks = Counter(active=0, running=0, succeeded=0, failed=0, stranded=0)
    for total in totals.of_all_jobs(view):
        counts = total.tasks
        jobs[total.state] += total.jobs
        tasks.update(running=counts.running, succeeded=counts.succeeded, failed=counts.failed)
        # Batch leaves them active when their job ends, but they are no backlog.
        tasks["stranded" if total.has_ended else "active"] += counts.active
    yield _gauge("jobs", "Jobs by state.", "state", jobs)
    yield _gauge("tasks", "The tasks of the jobs that exist, by state.", "state", tasks)


def _of_pools(view: View) -> Iterator[Metric]:
    pools = list(view.all_pools())
    nodes = Counter(dict.fromkeys(map(str, NodeState), 0))
    slots = Counter(used=0, free=0, unavailable=0)
    for pool in pools:
        for node in view.all_nodes(pool):
            nodes[node.state] += 1
            takes_work = node.state in (NodeState.IDLE, NodeState.RUNNING) and node.scheduling_enabled
            slots["used"] += node.used_slots
            vacant = max((node.slots or pool.spec.task_slots_per_node) - node.used_slots, 0)
            slots["free" if takes_work else "unavailable"] += vacant
    yield GaugeMetricFamily("batchyard_pools", "Pools.", len(pools))
    yield _gauge("nodes", "Nodes by state.", "state", nodes)
    yield _gauge("slots", "The slots of all nodes.", "state", slots)


def _gauge(name: str, text: str, label: str, values: Mapping[str, float | None]) -> Metric:
    return _filled(GaugeMetricFamily(f"batchyard_{name}", text, labels=[label]), values)


def _counter(name: str, text: str, label: str, values: Mapping[str, int]) -> Metric:
    return _filled(CounterMetricFamily(f"batchyard_{name}", text, labels=[label]), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[str, float | None]) -> Metric:
    for label, value in values.items():
        if value is not None:
            family.add_metric([label], value)
    return family
