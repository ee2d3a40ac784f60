"""Starts a job's script and stays with it to its end."""

import math
import os
import signal
import time
from contextlib import suppress
from typing import NoReturn

from batchyard.slurm.record import JobRecord
from batchyard.slurm.wrapper import signals
from batchyard.slurm.wrapper.streams import Streams

_COPY_SECONDS = 0.1
# The time limit began before this process did, by at most about so many seconds.
_HEAD_START = 3
# A warning that is due from the start waits so long, for the script to set its handler.
_SETTLING_SECONDS = 30
_AWAITED = {signal.SIGCHLD, signal.SIGTERM}
# Python ignores these, and a child would inherit that.
_IGNORED = (signal.SIGPIPE, signal.SIGXFSZ)


def run(record: JobRecord, command: list[bytes], variables: dict[str, str], streams: Streams) -> int:
    """Returns the exit code, or minus the signal that killed it."""
    began = time.monotonic()
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    if not (pid := os.fork()):
        os.setpgid(0, 0)
        for target, source in enumerate((streams.stdin, streams.stdout, streams.stderr)):
            os.dup2(source, target)
        _become(command, variables)
    # A stop that began before the fork has missed the script.
    if signal.SIGTERM in signal.sigpending():
        os.kill(pid, signal.SIGTERM)
    warn_at, is_stopping = began + warning_delay(record), False
    while not (ended := os.waitpid(pid, os.WNOHANG))[0] or signal.SIGTERM in signal.sigpending():
        streams.copy_to_log()
        if record.signal and time.monotonic() >= warn_at:
            warn_at = math.inf
            _warn(record.signal)
        received = signal.sigtimedwait(_AWAITED, _COPY_SECONDS)
        # Batchyard sends it to every process of the task, so it is not passed on.
        if received and received.si_signo == signal.SIGTERM and not is_stopping:
            is_stopping = True
            _note_stop(record, variables, streams, time.monotonic() - began)
        if ended[0]:
            break
    # A shell dies of SIGTERM at once, while its commands use the grace period to save.
    while is_stopping and _has_members(pid):
        streams.copy_to_log()
        time.sleep(_COPY_SECONDS)
    streams.copy_to_log()
    return os.waitstatus_to_exitcode(ended[1])


def run_attached(record: JobRecord, command: list[bytes], variables: dict[str, str]) -> NoReturn:
    """The script takes this process's place, and with it the task's streams and terminal."""
    if record.signal and record.time_limit and not os.fork():
        os.setsid()
        time.sleep(warning_delay(record))
        _warn(record.signal)
        os._exit(0)
    _become(command, variables)


def warning_delay(record: JobRecord) -> float:
    """The seconds from the start to the signal of --signal."""
    if record.signal is None or record.time_limit is None:
        return math.inf
    delay = record.time_limit - record.signal[1]
    return delay if delay > 0 else min(_SETTLING_SECONDS, record.time_limit / 2)


def _warn(warning: tuple[int, int, bool]) -> None:
    number, _, is_for_script = warning
    signals.deliver(number, signals.BATCH if is_for_script else signals.STEPS)


def _become(command: list[bytes], variables: dict[str, str]) -> NoReturn:
    try:
        signals.note_script(os.getpid())
        for number in _IGNORED:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.execve(command[0], command, variables | {"SLURM_TASK_PID": str(os.getpid())})
    except OSError as error:
        cause = f"cannot start {os.fsdecode(command[0])!r}, which the script's first line names: {error.strerror}"
        os.write(2, f"batchyard: error: {cause}\n".encode())
        os._exit(error.errno or 1)
    finally:
        os._exit(1)


def _note_stop(record: JobRecord, variables: dict[str, str], streams: Streams, elapsed: float) -> None:
    """People and tools search their output files for this line."""
    is_late = record.time_limit is not None and elapsed >= record.time_limit - _HEAD_START
    job = f"JOB {variables['SLURM_JOB_ID']} ON {variables['SLURMD_NODENAME']}"
    line = f"*** {job} CANCELLED AT {time.strftime('%Y-%m-%dT%H:%M:%S')}{' DUE TO TIME LIMIT' * is_late} ***"
    with suppress(OSError):
        os.write(streams.stderr, f"slurmstepd: error: {line}\n".encode())


def _has_members(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True
