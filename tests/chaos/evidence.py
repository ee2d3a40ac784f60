"""All that the judge gets to see.

Tasks and the killer append to one file, so a line's position says what came first, and no clock is needed.
"""

from dataclasses import dataclass, field

from tests.chaos.plans import JobPlan


@dataclass
class Run:
    job: str
    task: str
    # A member's rank, the node of a preparation or release, or "-".
    place: str
    pid: int
    parent: int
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
    position: int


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
    # The jobs that had ended before any agent was killed.
    sheltered: set[str] = field(default_factory=set)

    # What it shows at the end, unless the run broke off before.
    is_whole: bool = False
    job_states: dict[str, str] = field(default_factory=dict)
    results: dict[tuple[str, str], Result] = field(default_factory=dict)
    stored: dict[str, bytes] = field(default_factory=dict)
    logs: list[Log] = field(default_factory=list)
    tries: dict[tuple[str, str], list[dict]] = field(default_factory=dict)
    # The process ids in the output of each task that keeps a trail in its private directory.
    trails: dict[tuple[str, str], list[int]] = field(default_factory=dict)
    nodes: set[str] = field(default_factory=set)
    replayed: list = field(default_factory=list)

    # What was seen without asking it.
    runs: list[Run] = field(default_factory=list)
    kills: list[Kill] = field(default_factory=list)
    last_agent: int = 0
    background_starts: int = 0
    leaks: list[str] = field(default_factory=list)
    mishaps: list[str] = field(default_factory=list)

    def read_records(self, text):
        latest = {}
        for position, line in enumerate(text.splitlines()):
            match line.split():
                case ["kill", victim, pid, _moment]:
                    self.kills.append(Kill(victim, int(pid), position))
                case ["start", job, task, place, pid, parent, node, attempt]:
                    run = Run(job, task, place, int(pid), int(parent), node, int(attempt), position)
                    latest[job, task, place, pid] = run
                    self.runs.append(run)
                case ["end", *key, code]:
                    latest[tuple(key)].end, latest[tuple(key)].code = position, int(code)
                case ["overlap", *key]:
                    latest[tuple(key)].overlapped = True
                case _:
                    raise ValueError(f"line {position + 1} is no record: {line!r}")
