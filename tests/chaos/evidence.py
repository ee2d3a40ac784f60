"""All that the judge gets to see.

Tasks, clients and the killer append to one file, so a line's position says what came first, and no clock is needed.
"""

import math
from dataclasses import dataclass, field

from tests.chaos.plans import JobPlan
from tests.chaos.waiting import expect

# A link is down for less than the lease, or for longer; a host loses its power.
SHORT_CUT, CUT, POWER = "short-cut", "cut", "power"


class Records:
    """That file, as the harness writes it."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def add(self, *words):
        with self.path.open("a") as file:
            file.write(" ".join(words) + "\n")

    def expect_work(self, is_ready):
        size = self.path.stat().st_size
        expect("any task to start or end", lambda: is_ready() and self.path.stat().st_size > size)


@dataclass
class Run:
    job: str
    task: str
    # A member's rank, the node of a preparation or release, or "-".
    place: str
    id: int
    # The process id of the agent that started it, or 0 if that was dead by the run's first line.
    agent: int
    host: str
    node: str
    attempt: int
    start: int
    end: int | None = None
    code: int | None = None
    overlapped: bool = False

    @property
    def last_sign(self):
        return self.start if self.end is None else self.end


@dataclass(frozen=True)
class Kill:
    victim: str
    pid: int
    host: str
    position: int


@dataclass(eq=False)
class Outage:
    kind: str
    # The one that was struck, and the machines that could not reach the head for it.
    host: str
    machines: tuple[str, ...]
    position: int
    # When all of them were back.
    end: float = math.inf


@dataclass(frozen=True)
class Result:
    """A task as the API gives it."""

    state: str
    code: int | None = None
    failure: str | None = None
    retries: int = 0
    requeues: int = 0

    @classmethod
    def of(cls, task):
        info = task.get("executionInfo", {})
        failure = info.get("failureInfo", {}).get("code")
        return cls(task["state"], info.get("exitCode"), failure, info.get("retryCount", 0), info.get("requeueCount", 0))


@dataclass(frozen=True)
class Log:
    """One stream of one process in one try, as the server has it at the end."""

    job: str
    task: str
    # None for a preparation or release.
    number: int | None
    stream: str
    text: str


@dataclass
class Evidence:
    # What the server acknowledged or showed along the way. Tasks are keyed by (job, task).
    jobs: dict[str, JobPlan] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    seen: list[tuple[tuple[str, str], Result]] = field(default_factory=list)
    events: list = field(default_factory=list)
    # By job: the lines of standard output that a follower printed meanwhile.
    followed: dict[str, list[str]] = field(default_factory=dict)
    # By job: what a follower said, if it knew of output that it could not print.
    follower_losses: dict[str, list[str]] = field(default_factory=dict)
    # By job: the files that were fetched as soon as it had ended, by their paths.
    fetched: dict[str, dict[str, bytes]] = field(default_factory=dict)
    # The jobs that had ended before any fault that may cost a run.
    sheltered: set[str] = field(default_factory=set)

    # What it shows at the end, unless the run broke off before.
    is_whole: bool = False
    job_states: dict[str, str] = field(default_factory=dict)
    results: dict[tuple[str, str], Result] = field(default_factory=dict)
    stored: dict[str, bytes] = field(default_factory=dict)
    logs: list[Log] = field(default_factory=list)
    tries: dict[tuple[str, str], list[dict]] = field(default_factory=dict)
    outputs: dict[str, dict[str, bytes]] = field(default_factory=dict)
    nodes: set[str] = field(default_factory=set)
    replayed: list = field(default_factory=list)

    # What was seen without asking it.
    runs: list[Run] = field(default_factory=list)
    kills: list[Kill] = field(default_factory=list)
    outages: list[Outage] = field(default_factory=list)
    # By job: the positions before its submission, and after the last client had seen its end.
    begun: dict[str, int] = field(default_factory=dict)
    over: dict[str, int] = field(default_factory=dict)
    background_starts: int = 0
    leaks: list[str] = field(default_factory=list)
    mishaps: list[str] = field(default_factory=list)

    def read_records(self, text):
        latest = {}
        for position, line in enumerate(text.splitlines()):
            match line.split():
                case ["start", job, task, place, run_id, agent, node, attempt]:
                    run = Run(job, task, place, int(run_id), *_process(agent), node, int(attempt), position)
                    latest[job, task, place, run_id] = run
                    self.runs.append(run)
                case ["end", *key, code]:
                    latest[tuple(key)].end, latest[tuple(key)].code = position, int(code)
                case ["overlap", *key]:
                    latest[tuple(key)].overlapped = True
                case ["kill", victim, process, _moment]:
                    self.kills.append(Kill(victim, *_process(process), position))
                case ["out", kind, host, *machines]:
                    self.outages.append(Outage(kind, host, tuple(machines), position))
                case ["back"]:
                    self.outages[-1].end = position
                case ["begin", job]:
                    self.begun[job] = position
                case ["over", job]:
                    self.over[job] = position
                case _:
                    raise ValueError(f"line {position + 1} is no record: {line!r}")


def _process(text):
    pid, _, host = text.partition("@")
    return int(pid), host
