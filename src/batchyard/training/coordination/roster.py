"""Who belongs to the gang, what is known of each, and the rules under which they are served."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from batchyard.model.protocol.coordinator import Peer
from batchyard.model.records import ErrorReport
from batchyard.model.specs.gangs import member_name
from batchyard.training.coordination.calls import CallFailure, Code, refusal
from batchyard.training.coordination.timers import TimerQueue


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Times are in seconds. The defaults are those of the frameworks' own servers."""

    jax_heartbeat_timeout: float = 100
    tensorflow_heartbeat_timeout: float = 10
    register_timeout: float = 300
    shutdown_timeout: float = 300
    # A scheduler sees the members' exit codes and gives the verdict, so the service only reports a member's errors.
    supervised: bool = False
    # How long a task waits for the others at shutdown before it is let go alone.
    release_after: float | None = None


class ConnectionState(IntEnum):
    """Numbered as on the wire."""

    DISCONNECTED = 2
    CONNECTED = 3
    ERROR = 4


@dataclass(eq=False)
class Participant:
    rank: int
    peer: Peer
    state: ConnectionState = ConnectionState.DISCONNECTED
    error: CallFailure | None = None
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


class ErrorPush(NamedTuple):
    """An error to push to a TensorFlow worker, which does not poll for one."""

    address: str
    failure: CallFailure


class PortProbe(NamedTuple):
    """Find out whether a task's port is closed, and tell `Health.judge_silence`."""

    task: Participant


Effect = ErrorReport | ErrorPush | PortProbe


class Roster:
    def __init__(self, peers: Sequence[Peer], policy: Policy, outsiders: Iterable[str] = ()) -> None:
        """`outsiders` are roles that the framework knows nothing of."""
        self.policy = policy
        self.timers = TimerQueue()
        self.effects: list[Effect] = []
        self.members = [Participant(rank, peer) for rank, peer in enumerate(peers)]
        self.tasks = [member for member in self.members if member.peer.role not in outsiders]
        self.roles = list(dict.fromkeys(peer.role for peer in peers))
        self.observers: list[Callable[[Participant], None]] = []
        self._by_name = {(task.peer.role, task.peer.index): task for task in self.tasks}

    def find(self, role: str | None, index: int) -> Participant | None:
        """Look up one of the framework's tasks. JAX has no roles, and counts through all of them."""
        if role is None:
            return self.tasks[index] if 0 <= index < len(self.tasks) else None
        return self._by_name.get((role, index))

    def require(self, role: str | None, index: int) -> Participant:
        if (task := self.find(role, index)) is None:
            raise refusal(Code.INVALID_ARGUMENT, self.describe_unknown(role, index))
        return task

    def describe_unknown(self, role: str | None, index: int) -> str:
        name = f"task {index}" if role is None else member_name(role, index)
        counts = {task.peer.role: task.peer.index + 1 for task in self.tasks}
        return f"There is no {name}. The roles are {', '.join(f'{role}={count}' for role, count in counts.items())}."

    def move(self, member: Participant, state: ConnectionState, error: CallFailure | None = None) -> None:
        member.state, member.error = state, error
        for observe in self.observers:
            observe(member)

    def report_error(self, message: str, *, fatal: bool = False, about: Participant | None = None) -> None:
        self.effects.append(ErrorReport(message=message, fatal=fatal, rank=about.rank if about else None))
