"""Who belongs to the gang, what is known of each, and the rules under which they are served."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from batchyard.model.protocol.coordinator import Peer
from batchyard.model.records import ErrorReport
from batchyard.model.specs.gangs import member_name
from batchyard.training.coordination.calls import Code, Failure, refusal
from batchyard.training.coordination.timers import Timers


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Times are in seconds. The defaults are those of the frameworks' own servers."""

    jax_heartbeat_timeout: float = 100
    tensorflow_heartbeat_timeout: float = 10
    register_timeout: float = 300
    shutdown_timeout: float = 300
    # A scheduler sees the members' exit codes and gives the verdict, so the service only complains of a member.
    supervised: bool = False
    # How long a task waits for the others at shutdown before it is let go alone.
    release_after: float | None = None


class State(IntEnum):
    """Numbered as on the wire."""

    DISCONNECTED = 2
    CONNECTED = 3
    ERROR = 4


@dataclass(eq=False)
class Member:
    rank: int
    peer: Peer
    state: State = State.DISCONNECTED
    error: Failure | None = None
    # None until it first registers.
    incarnation: int | None = None
    is_jax: bool = False
    # Its failure is its own affair, and it may come back.
    recoverable: bool = False
    left_at: float | None = None
    has_ended: bool = False
    # None for one that was lost.
    exit_code: int | None = None

    @property
    def name(self) -> str:
        return member_name(self.peer.role, self.peer.index)


class Alarm(NamedTuple):
    """An error to push to a TensorFlow worker, which does not poll for one."""

    address: str
    failure: Failure


class Knock(NamedTuple):
    """Find out whether a task's port is closed, and tell `Health.judge_silence`."""

    task: Member


Effect = ErrorReport | Alarm | Knock


class Roster:
    def __init__(self, peers: Sequence[Peer], policy: Policy, outsiders: Iterable[str] = ()) -> None:
        """`outsiders` are roles that the framework knows nothing of."""
        self.policy = policy
        self.timers = Timers()
        self.effects: list[Effect] = []
        self.members = [Member(rank, peer) for rank, peer in enumerate(peers)]
        self.tasks = [member for member in self.members if member.peer.role not in outsiders]
        self.roles = list(dict.fromkeys(peer.role for peer in peers))
        self.observers: list[Callable[[Member], None]] = []
        self._by_name = {(task.peer.role, task.peer.index): task for task in self.tasks}

    def find(self, role: str | None, index: int) -> Member | None:
        """Look up one of the framework's tasks. JAX has no roles, and counts through all of them."""
        if role is None:
            return self.tasks[index] if 0 <= index < len(self.tasks) else None
        return self._by_name.get((role, index))

    def require(self, role: str | None, index: int) -> Member:
        if (task := self.find(role, index)) is None:
            raise refusal(Code.INVALID_ARGUMENT, self.describe_stranger(role, index))
        return task

    def describe_stranger(self, role: str | None, index: int) -> str:
        name = f"task {index}" if role is None else member_name(role, index)
        counts = {task.peer.role: task.peer.index + 1 for task in self.tasks}
        return f"There is no {name}. The roles are {', '.join(f'{role}={count}' for role, count in counts.items())}."

    def move(self, member: Member, state: State, error: Failure | None = None) -> None:
        member.state, member.error = state, error
        for observe in self.observers:
            observe(member)

    def complain(self, message: str, *, fatal: bool = False, about: Member | None = None) -> None:
        self.effects.append(ErrorReport(message=message, fatal=fatal, rank=about.rank if about else None))
