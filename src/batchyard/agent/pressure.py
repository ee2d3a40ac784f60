"""Tells when a launch must wait for the machine, so that it is not failed for what is no fault of its own."""

import errno
import os
import resource
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from batchyard.model.records import Failure

RETRY_SECONDS = 0.25

_EXHAUSTED = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN})
# No launch may take these. They serve to end tasks, read their files and let a server in.
_RESERVED_DESCRIPTORS = 24
_DESCRIPTORS_WHEN_IDLE = 48
# A port's lease, the shim's socket, and a file, a pipe and a buffer for each stream.
_DESCRIPTORS_PER_MEMBER = 8
# Generous guesses, which spare a machine with room the cost of counting.
_OWN_DESCRIPTORS = 512
_DESCRIPTORS_PER_ORDER = 16


def is_exhaustion(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in _EXHAUSTED


@contextmanager
def suppress_exhaustion() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_exhaustion(error):
            raise


def pressure_behind(error: BaseException | None) -> Failure | None:
    if not isinstance(error, OSError) or not is_exhaustion(error):
        return None
    cause = "its limit on processes is reached" if error.errno == errno.EAGAIN else error.strerror
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    hint = f" (its limit is {limit:,})" if error.errno == errno.EMFILE else ""
    message = f"The agent cannot start another process for now: {cause}{hint}."
    return Failure(code="ResourcesExhausted", message=message, category="servererror")


def most_members() -> int:
    """How many members of gangs the agent has descriptors for. With more, some would wait for ever for the others."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return (limit - _DESCRIPTORS_WHEN_IDLE - _RESERVED_DESCRIPTORS) // _DESCRIPTORS_PER_MEMBER


def descriptor_pressure(orders: int) -> Failure | None:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit > _OWN_DESCRIPTORS + _DESCRIPTORS_PER_ORDER * orders:
        return None
    try:
        with ExitStack() as held:
            for _ in range(_RESERVED_DESCRIPTORS):
                held.callback(os.close, os.open("/", os.O_PATH))
    except OSError as error:
        return pressure_behind(error)
    return None
