"""The server's jobs and tasks, seen as Slurm's jobs."""

import os
import signal
import time
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from batchyard.slurm.errors import SlurmError
from batchyard.slurm.query import values
from batchyard.slurm.record import METADATA, JobRecord, record_in
from batchyard.slurm.wrapper import hostlist, patterns

Json = dict[str, Any]

# In the order in which `squeue` sorts them. No job here is ever in those from SUSPENDED on, but scripts ask for them.
STATES = {
    "COMPLETING": "CG",
    "CONFIGURING": "CF",
    "PENDING": "PD",
    "RUNNING": "R",
    "CANCELLED": "CA",
    "COMPLETED": "CD",
    "FAILED": "F",
    "NODE_FAIL": "NF",
    "OUT_OF_MEMORY": "OOM",
    "TIMEOUT": "TO",
    "SUSPENDED": "S",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "PREEMPTED": "PR",
    "REQUEUED": "RQ",
    "REQUEUE_FED": "RF",
    "REQUEUE_HOLD": "RH",
    "RESIZING": "RS",
    "RESV_DEL_HOLD": "RD",
    "REVOKED": "RV",
    "SIGNALING": "SI",
    "SPECIAL_EXIT": "SE",
    "STAGE_OUT": "SO",
    "STOPPED": "ST",
}
UNFINISHED = frozenset({"PENDING", "CONFIGURING", "RUNNING", "COMPLETING"})

_ENDED = ("terminating", "completed", "deleting")
_BY_RESULT = {"succeeded": "COMPLETED", "timedOut": "TIMEOUT", "cancelled": "CANCELLED", "interrupted": "NODE_FAIL"}
_DEPENDENCY_TYPES = {"success": "afterok", "end": "afterany", "failure": "afternotok", "start": "after"}


def read_states(words: Iterable[str]) -> set[str]:
    known = {code: {name} for name, code in STATES.items()} | {name: {name} for name in STATES} | {"ALL": set(STATES)}
    try:
        return {state for word in words for state in known[word.upper()]}
    except KeyError as error:
        raise SlurmError(f"Invalid job state specified: {error.args[0]}. The states are {', '.join(STATES)}") from None


class Job:
    """One row: a job of `sbatch`, an array's element, the elements that have yet to start, or any other whole job."""

    def __init__(self, job: Json, record: JobRecord | None, tasks: list[Json], *, is_bundle: bool = False) -> None:
        self.listed = job
        self.record = record
        self.tasks = tasks
        # Whether it stands for elements that have yet to start, even if only one is left.
        self.is_bundle = is_bundle
        self.parent: str = job["id"]
        self.is_numbered = job["number"] is not None
        self._task = tasks[0] if self.is_numbered else {}
        # Told by its id, as another user's job shows no record.
        self.is_array = self.is_numbered and self._task["id"].isdecimal()
        self.partition: str = job["poolId"] or ""
        self.user: str = job["user"] or job["owner"] or ""
        self.name: str = job["displayName"] or ("(private)" if job["isRestricted"] else job["id"])
        self.submitted: float = job["creationTime"]
        self.time_limit: float | None = tasks[0]["timeLimit"] if tasks else None
        self.throttle: int = max(0, job["maxParallelTasks"] or 0)
        self.restarts: int = self._task.get("requeueCount", 0)
        self.state = self._state() if self.is_numbered else self._overall_state()

    def _state(self) -> str:
        task = self._task
        if task["state"] == "active":
            return "CANCELLED" if self.listed["state"] in _ENDED or task["result"] else "PENDING"
        if task["state"] != "completed":
            return "COMPLETING" if task["isStopping"] else "RUNNING" if task["state"] == "running" else "CONFIGURING"
        if task["failure"] and task["failure"]["code"] == "OutOfMemory":
            return "OUT_OF_MEMORY"
        return _BY_RESULT.get(task["result"], "FAILED")

    def _overall_state(self) -> str:
        counts, has_ended = self.listed["taskCounts"], self.listed["state"] in _ENDED
        if counts["running"]:
            return "COMPLETING" if has_ended else "RUNNING"
        if not has_ended:
            return "PENDING"
        if counts["active"] or self.listed["terminateReason"] == "Cancelled":
            return "CANCELLED"
        return "FAILED" if counts["failed"] else "COMPLETED"

    @property
    def id(self) -> str:
        if not self.is_array:
            return self.parent
        return f"{self.parent}_[{self.indexes}]" if self.is_bundle else f"{self.parent}_{self.indexes}"

    @property
    def raw_id(self) -> str:
        return str(self._task["number"]) if self.is_numbered else self.parent

    @property
    def indexes(self) -> str:
        if not self.is_array:
            return "N/A"
        throttle = self.is_bundle and self.throttle
        return values.ranges(int(task["id"]) for task in self.tasks) + (f"%{throttle}" if throttle else "")

    @property
    def position(self) -> tuple[float, int]:
        """Sorts as the ids do, and puts jobs without a number among them by age."""
        return self.submitted, self._task.get("number", 0)

    @property
    def is_finished(self) -> bool:
        return self.state not in UNFINISHED

    @property
    def is_idle(self) -> bool:
        """An open job of a Batch client, which needs nothing until more tasks are added."""
        return self.state == "PENDING" and not self.is_numbered and not self.listed["taskCounts"]["active"]

    @property
    def has_started(self) -> bool:
        if not self.is_numbered:
            return bool(self.tasks)
        return self._task["state"] != "active" and bool(self._task["tries"] or self._task["state"] != "completed")

    @property
    def start(self) -> float | None:
        starts = [task["startTime"] for task in self.tasks if task["startTime"]]
        return min(starts, default=None) if self.has_started else None

    @property
    def end(self) -> float | None:
        if not self.is_finished:
            return None
        end: float | None = self._task.get("endTime") or self.listed["endTime"]
        return end

    @property
    def expected_end(self) -> float | None:
        return self.end or (self.start + self.time_limit if self.start and self.time_limit else None)

    @property
    def elapsed(self) -> int:
        return max(0, int(self.end or time.time()) - int(self.start)) if self.start else 0

    @property
    def time_left(self) -> float | None:
        return None if self.time_limit is None else max(0, self.time_limit - self.elapsed)

    @cached_property
    def hosts(self) -> list[str]:
        if not self.has_started:
            return []
        hosts = [host for task in self.tasks for host in task["hosts"]]
        return hosts if self.is_numbered else sorted(set(hosts))

    @property
    def node_list(self) -> str:
        return hostlist.compress(self.hosts) if self.hosts else ""

    @property
    def nodes(self) -> int:
        return self._task.get("nodes") or len(self.hosts) or 1

    @property
    def ntasks(self) -> int:
        return sum(self.record.tasks_per_node) if self.record else self.nodes

    @property
    def cpus(self) -> int:
        return sum(self.record.cpus_per_node) if self.record else int(self._total("slots"))

    @property
    def memory(self) -> int:
        return int(self._total("memory"))

    @property
    def gpus(self) -> float:
        return self._total("gpus")

    @property
    def cpu_seconds(self) -> float:
        return self._total("cpuSeconds")

    @property
    def peak_memory(self) -> int:
        return int(self._total("peakMemory"))

    def _total(self, name: str) -> float:
        """The elements of a bundle are all alike, and it shows what one of them needs."""
        return float(sum(task[name] or 0 for task in (self.tasks[:1] if self.is_numbered else self.tasks)))

    @property
    def min_memory(self) -> str:
        per_cpu = self.record and self.record.mem_per_cpu
        return values.size(per_cpu * values.MIB if per_cpu else self.memory // self.nodes)

    @property
    def resources(self) -> dict[str, object]:
        amounts = {"cpu": self.cpus, "mem": self.memory and values.size(self.memory), "node": self.nodes}
        return {name: amount for name, amount in amounts.items() if amount} | (
            {"gres/gpu": f"{self.gpus:g}"} if self.gpus else {}
        )

    @property
    def exit_code(self) -> tuple[int, int]:
        """The status, and the number of the signal that ended it."""
        if self.state == "OUT_OF_MEMORY":
            return 0, 125
        if not self.is_finished or not self.has_started:
            return 0, 0
        if name := (self._task.get("failure") or {}).get("signal"):
            return 0, getattr(signal, name, 0)
        code = self._task.get("exitCode")
        if self.state in ("CANCELLED", "TIMEOUT") and code in (128 + signal.SIGTERM, 128 + signal.SIGKILL):
            return 0, code - 128
        return int(self.state == "FAILED") if code is None else code, 0

    @property
    def dependency(self) -> str:
        """What it still waits for."""
        return ",".join(
            f"{_DEPENDENCY_TYPES[each['condition']]}:{'_'.join(filter(None, (each['jobId'], each['taskId'])))}"
            f"({'failed' if each['isImpossible'] else 'unfulfilled'})"
            for each in self.listed["awaits"]
            if self.state == "PENDING"
        )

    def noted(self, name: str, absent: str = "(null)") -> str:
        """A text from the record, such as the comment."""
        return getattr(self.record, name, "") or absent

    @property
    def work_dir(self) -> str:
        return self.noted("work_dir", self.listed["cwd"] or "(null)")

    def path(self, stream: str) -> str:
        """Of its `input`, `output` or `error`."""
        if self.record is None:
            return "(null)"
        output = self.record.output or patterns.default_output(is_array=self.is_array)
        pattern = getattr(self.record, stream) or (os.devnull if stream == "input" else output)
        name = patterns.fill(
            patterns.of_script(pattern),
            job_id=int(self.raw_id),
            name=self.name,
            user=self.user,
            node=self.hosts[0] if self.hosts else "%N",
            array_job_id=int(self.parent) if self.is_array else None,
            array_index=int(self._task["id"]) if self.is_array else None,
        )
        return os.path.join(self.record.work_dir, name)


def elements(listed: Json) -> Iterator[Job]:
    """One for each task of a numbered job, and one for the whole of any other."""
    if listed["number"] is None:
        yield Job(listed, None, listed["tasks"])
        return
    record = record_in([{"name": METADATA, "value": listed["metadata"].get(METADATA, "")}])
    for task in listed["tasks"]:
        yield Job(listed, record, [task])


def bundled(jobs: Iterable[Job]) -> list[Job]:
    """With one row, after the others, for the elements of each array that have never started."""
    rows: list[Job] = []
    waiting: dict[tuple[str, str], list[Job]] = {}
    for job in jobs:
        if job.is_array and job.tasks[0]["state"] == "active" and not job.tasks[0]["tries"]:
            waiting.setdefault((job.parent, job.state), []).append(job)
        else:
            rows.append(job)
    for same in waiting.values():
        rows.append(Job(same[0].listed, same[0].record, [job.tasks[0] for job in same], is_bundle=True))
    return sorted(rows, key=lambda job: (job.submitted, job.parent, job.is_bundle))
