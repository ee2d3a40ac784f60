"""Tells a secondary failure, of a member that died of losing a peer, from a failure of the member's own.

Only the end of the output counts: the exception that ended the member, or else the last line that says anything.
Frameworks warn of lost connections that they go on to mend, and such a warning must not excuse a later failure.
"""

import re
from enum import IntEnum
from itertools import takewhile


def _any_of(*patterns: str, flags: int = 0) -> re.Pattern[str]:
    return re.compile("|".join(patterns), flags)


class PeerLoss(IntEnum):
    NONE = 0
    # A lost connection, which may as well have led to a database or a data set.
    POSSIBLE = 1
    SURE = 2


_KILLED = 128 + 9
_LOST_CONNECTION = _any_of(
    r"connection (reset|refused|aborted|closed by)|broken pipe|socket (unexpectedly )?closed",
    r"RemoteDisconnected|IncompleteRead|^EOFError$",
    flags=re.IGNORECASE | re.MULTILINE,
)
_LOST_PEER = _any_of(
    # Gloo, NCCL and PyTorch's store.
    r"gloo/transport/.*(timed out|read error|connect)|Gloo connectFullMesh failed",
    r"ncclRemoteError|remote process exited|NCCL communicator was aborted|collective operation timeout",
    r"DistNetworkError|connection was likely closed",
    # TensorFlow and JAX.
    r"Collective ops is aborted by|Error reported from /job:|failed to connect to all addresses",
    r"JAX distributed service detected fatal errors|stopped sending heartbeats|Shutdown barrier has failed",
    # MPI.
    r"MPI_ERR_PROC_(FAILED|ABORTED)|peer process has unexpectedly disconnected|ORTE has lost communication",
    # Our coordination service.
    r"Batchyard is stopping this gang|needs a member that has ended",
    # How it lists those that a barrier waited for. A long list may have lost its start.
    r"\(node [^()]*, (running|never registered|shut down|in error|lost|exited with code \d+)\)",
    flags=re.IGNORECASE | re.MULTILINE,
)

# PyTorch and mpirun put these before each line.
_RANK_PREFIX = re.compile(r"^(\[rank\d+\]: ?|\[\d+,\d+\]<stderr>:)", re.MULTILINE)
_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n", re.MULTILINE)
_FRAME = re.compile(r'^ +File ".*", line \d+', re.MULTILINE)
# What stands before a traceback that is not the cause of the exit: it is of clean-up, of a thread, or in a chain.
_SECONDARY = _any_of(r"Exception (ignored|in thread)", r"During handling of the above", r"The above exception was")
# The start of an entry in a C++ or Python log.
_LOG_ENTRY = re.compile(r"\[?[IWEF]\d{4} |\d{4}-\d\d-\d\d[ T]\d\d:|(DEBUG|INFO|WARNING|ERROR|CRITICAL)\b")
_HARMLESS = _any_of(r"^\[?[IW]\d{4} |^\S+ \S+: [IW] |\bINFO\b", r"(?i:\bwarn|\bretrying|\bwill retry)|\wWarning: ")
# What follows a fatal message and adds nothing to it: stack frames, and the remarks of gRPC, TensorFlow and shells.
_TRAILER = _any_of(
    r"\s*$|\s+(?!what\(\))\S|frame #\d|Exception raised from |\*\*\* |PC: @",
    r"Additional GRPC error|:UNKNOWN:|:\{|The error could be from|Last error:|Aborted\b",
)
# Open MPI draws this above and below a message of several lines.
_RULE = "-" * 74


def peer_loss_in(stderr_tail: str, exit_code: int | None = None) -> PeerLoss:
    # No process answers a lost peer with SIGKILL, so whatever it last wrote is beside the point.
    if exit_code == _KILLED:
        return PeerLoss.NONE
    text = _RANK_PREFIX.sub("", stderr_tail)
    last_message = _fatal_exception(text) or _last_remark(text)
    if _LOST_PEER.search(last_message):
        return PeerLoss.SURE
    return PeerLoss.POSSIBLE if _LOST_CONNECTION.search(last_message) else PeerLoss.NONE


def _fatal_exception(text: str) -> str:
    # The first piece may be a traceback that has lost its head, as the tail starts anywhere.
    pieces = _TRACEBACK.split(text)
    for before, piece in reversed(list(zip(["", *pieces], pieces, strict=False))):
        frame = _FRAME.search(piece)
        if frame and not _SECONDARY.match(before.rstrip().rpartition("\n")[2]):
            return _message(piece[frame.start() :].splitlines())
    return ""


def _message(traceback: list[str]) -> str:
    start = next((number for number, line in enumerate(traceback) if not line.startswith(" ")), len(traceback))
    lines = takewhile(lambda line: not (_LOG_ENTRY.match(line) or _SECONDARY.match(line)), traceback[start:])
    return "\n".join(lines)


def _last_remark(text: str) -> str:
    if text.rstrip().endswith(_RULE):
        return text.rstrip().rstrip("-").rpartition(_RULE)[2]
    remarks = (line for line in reversed(text.splitlines()) if not (_TRAILER.match(line) or _HARMLESS.search(line)))
    return next(remarks, "")
