"""The figures that Prometheus scrapes. They are worked out only then, from jobs' counts and never from tasks."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from starlette.responses import Response

from batchyard import __version__
from batchyard.model.records import JobState, NodeState
from batchyard.service.health import COMMIT_BOUNDS
from batchyard.service.loop import Service
from batchyard.store.errors import StoreError
from batchyard.store.queries.view import View


def scrape(service: Service, replies: Mapping[int, int], accept: str) -> Response:
    registry = CollectorRegistry()
    registry.register(_ServerCollector(service, replies))
    ProcessCollector(registry=registry)
    encode, content_type = choose_encoder(accept)
    return Response(encode(registry), headers={"content-type": content_type})


@dataclass(eq=False)
class _ServerCollector(Collector):
    service: Service
    replies: Mapping[int, int]

    def collect(self) -> Iterator[Metric]:
        yield from self._of_server()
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


def _of_jobs(view: View) -> Iterator[Metric]:
    jobs = Counter(dict.fromkeys(map(str, JobState), 0))
    tasks = Counter(active=0, running=0, succeeded=0, failed=0, stranded=0)
    for job in view.all_jobs():
        counts = job.task_counts
        jobs[job.state] += 1
        tasks.update(running=counts.running, succeeded=counts.succeeded, failed=counts.failed)
        # Batch leaves them active when their job ends, but they are no backlog.
        tasks["active" if job.end_time is None else "stranded"] += counts.active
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
            slots["free" if takes_work else "unavailable"] += pool.spec.task_slots_per_node - node.used_slots
    yield GaugeMetricFamily("batchyard_pools", "Pools.", len(pools))
    yield _gauge("nodes", "Nodes by state.", "state", nodes)
    yield _gauge("slots", "The slots of all nodes.", "state", slots)


def _gauge(name: str, text: str, label: str, values: Mapping[str, int]) -> Metric:
    return _filled(GaugeMetricFamily(f"batchyard_{name}", text, labels=[label]), values)


def _counter(name: str, text: str, label: str, values: Mapping[str, int]) -> Metric:
    return _filled(CounterMetricFamily(f"batchyard_{name}", text, labels=[label]), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[str, int]) -> Metric:
    for label, value in values.items():
        family.add_metric([label], value)
    return family
