"""What `srun` and a node's supervisor say to each other. When `srun`'s end closes, the tasks are killed."""

import os
import select
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

_HEADER = struct.Struct("!BII")


class Kind(IntEnum):
    # To a supervisor. The first frame is a Launch, as JSON.
    LAUNCH = 0
    # Empty at the end of the input. The next is sent only after TAKEN, so a signal never queues behind input.
    INPUT = 1
    SIGNAL = 2
    # A SIGTERM that `srun` got, and that the tasks may have got too.
    SHARED_SIGNAL = 3
    # From a supervisor.
    TAKEN = 4
    STDOUT = 5
    STDERR = 6
    # An Exit, as JSON.
    EXIT = 7


class Frame(NamedTuple):
    kind: Kind
    # A task's rank, or a signal's number.
    number: int = 0
    data: bytes = b""

    def send(self, descriptor: int) -> None:
        write_all(descriptor, _HEADER.pack(self.kind, self.number, len(self.data)) + self.data)


class Task(NamedTuple):
    rank: int
    variables: dict[str, str]
    # Positions among the job's GPUs on its node. None for all of them.
    gpus: list[int] | None
    label: str
    # Files that the node opens. Where one is empty, the stream goes through `srun`.
    stdin: str
    stdout: str
    stderr: str


class Launch(NamedTuple):
    command: list[str]
    environment: dict[str, str]
    folder: str
    umask: int
    append: bool
    whole_lines: bool
    tasks: list[Task]


class Exit(NamedTuple):
    # Minus the signal's number if it was killed.
    code: int
    last_words: str = ""

    @property
    def status(self) -> int:
        return self.code if self.code >= 0 else 128 - self.code


def read_frames(descriptor: int) -> Iterator[Frame]:
    with open(descriptor, "rb", closefd=False) as stream:
        while len(header := stream.read(_HEADER.size)) == _HEADER.size:
            kind, number, length = _HEADER.unpack(header)
            if len(data := stream.read(length)) < length:
                return
            yield Frame(Kind(kind), number, data)


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
