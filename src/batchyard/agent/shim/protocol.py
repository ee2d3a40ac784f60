"""What the agent and a shim say to each other, over a Unix stream socket.

The agent sends Start, and the shim answers with Refused, or in the end with an Ended whose `is_gone` is true. Then
the shim is free for the next Start, and ignores whatever else still arrives for the last one.
"""

import marshal
import struct
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

# The number of a launch's own command. Others are added to a running launch.
MAIN = 0

_LENGTH = struct.Struct("I")


class Buffers(NamedTuple):
    """The first message. It comes with the two buffers through which the shim relays output."""


class Start(NamedTuple):
    """It comes with three descriptors: stdin, stdout and stderr. A terminal as stdin becomes the controlling one."""

    arguments: list[str]
    environment: dict[str, str]
    working: str
    # The user, group and further groups. None for the agent's own.
    identity: tuple[int, int, list[int]] | None = None
    umask: int | None = None
    may_linger: bool = False
    # In bytes. It is enforced here only if a cgroup can do that.
    memory_limit: int = 0
    # Whether stdout and stderr are pipes to relay. Their two outlets and their two files then follow.
    is_relayed: bool = False
    # Where to put output for which there is no room in the end.
    stash: str = ""
    number: int = MAIN
    # Folders that it must not change, and those that it may even if they lie inside.
    read_only: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()


class End(NamedTuple):
    """SIGTERM now, and SIGKILL after so many seconds. A further End can only bring SIGKILL forward."""

    seconds: float


class Kill(NamedTuple):
    """SIGKILL with no SIGTERM before it."""


class Refused(NamedTuple):
    number: int
    # None for a ValueError.
    errno: int | None
    text: str
    filename: str | None = None
    # The shim is not to be used again.
    retires: bool = False

    def error(self) -> OSError | ValueError:
        return ValueError(self.text) if self.errno is None else OSError(self.errno, self.text, self.filename)


class Started(NamedTuple):
    """For the main command this is held back a moment, so that a short task wakes the agent only once."""

    number: int
    pid: int
    shim: int
    # The seconds of CPU time that the shim's earlier launches took.
    earlier_cpu: float
    # Whether a cgroup enforces the memory limit.
    is_limited: bool


class Exited(NamedTuple):
    """Of a command other than the main one."""

    number: int
    # Negative for a signal.
    code: int
    # Whether the launch had begun to end, which ends this command too.
    is_ending: bool


class Ended(NamedTuple):
    """The main command has exited. If processes linger, a second Ended follows when they are gone."""

    code: int
    # Whether the command still ran when it was told to end.
    stopped: bool
    # The fields of model.usage.Usage.
    usage: tuple[int, ...]
    is_gone: bool
    # The peak of a cgroup whose limit had it killed.
    out_of_memory_at: int = 0
    retires: bool = False
    # The ends of stdout and stderr, if their files have not taken all, and the errno of that.
    unwritten: tuple[bytes, ...] = ()
    write_errno: int = 0


Message: TypeAlias = Buffers | Start | End | Kill | Refused | Started | Exited | Ended
_KINDS = (Start, End, Kill, Refused, Started, Exited, Ended, Buffers)


def encode(message: Message) -> bytes:
    """Both ends run the same interpreter, and marshal costs no import."""
    body = marshal.dumps((_KINDS.index(type(message)), tuple(message)))
    return _LENGTH.pack(len(body)) + body


def take_messages(received: bytearray) -> Iterator[Message]:
    """Removes each whole message from the buffer."""
    while len(received) >= _LENGTH.size and len(received) >= (end := _LENGTH.size + _LENGTH.unpack_from(received)[0]):
        kind, fields = marshal.loads(received[_LENGTH.size : end])
        del received[:end]
        yield _KINDS[kind]._make(fields)
