"""Lets py-spy read a task where Yama allows that only to the task's ancestors, as on Ubuntu.

The agent is an ancestor of all that a task starts, and py-spy is not. So py-spy runs under a seccomp filter that hands
each of its process_vm_readv calls to the agent, which does the reading. Tasks are not changed and grant nothing: the
kernel checks the agent's own right, and py-spy gets the memory of the one process that it was started for.
"""

import ctypes
import errno
import fcntl
import os
import platform
import select
import struct
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from subprocess import Popen
from typing import NamedTuple

from batchyard.host import linux


class _Abi(NamedTuple):
    audit_arch: int
    seccomp: int
    process_vm_readv: int


_ABIS = {"x86_64": _Abi(0xC000003E, 317, 310), "aarch64": _Abi(0xC00000B7, 277, 270)}
_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER, _NEW_LISTENER = 1, 8
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
# The last has its first number, which every kernel takes.
_RECEIVE, _SEND, _IS_PENDING = 0xC0502100, 0xC0182101, 0x80082102
# seccomp_notif, of which the id, the caller and the call's arguments matter; seccomp_notif_resp; iovec.
_CALL, _ANSWER, _VECTOR = struct.Struct("QI20x6Q"), struct.Struct("QqiI"), struct.Struct("QQ")
_PIECE_BYTES = 1024 * 1024

_libc = ctypes.CDLL(None, use_errno=True)


def is_needed() -> bool:
    with suppress(OSError):
        return int(linux.read("/proc/sys/kernel/yama/ptrace_scope")) == 1 and platform.machine() in _ABIS
    return False


def run(spawn: Callable[[], Popen[bytes]], pid: int, deadline: float) -> Popen[bytes]:
    """Start a reader of `pid`, and serve it until it exits or the deadline passes. Raises OSError."""
    with ExitStack() as files:

        def closing(descriptor: int) -> int:
            files.callback(os.close, descriptor)
            return descriptor

        # Unlike a pid, this cannot come to mean another process.
        source = closing(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
        # A filter cannot be taken off, but it binds only the thread that sets it and that thread's children.
        with ThreadPoolExecutor(1, "filtered") as thread:
            listener = closing(thread.submit(_listen).result())
            reader = thread.submit(spawn).result()
        try:
            exited = closing(os.pidfd_open(reader.pid))
        except ProcessLookupError:
            return reader
        except OSError:
            reader.kill()
            reader.wait()
            raise
        poll = select.poll()
        for descriptor in (listener, exited):
            poll.register(descriptor, select.POLLIN)
        while (left := deadline - time.monotonic()) > 0 and poll.poll(left * 1000) == [(listener, select.POLLIN)]:
            # A call is withdrawn if a signal interrupts it.
            with suppress(FileNotFoundError):
                _answer(listener, pid, source)
        return reader


def _listen() -> int:
    abi = _ABIS[platform.machine()]
    steps = [
        (_LOAD, 0, 0, 4),
        (_JUMP_IF_EQUAL, 0, 3, abi.audit_arch),
        (_LOAD, 0, 0, 0),
        (_JUMP_IF_EQUAL, 0, 1, abi.process_vm_readv),
        (_RETURN, 0, 0, _NOTIFY),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    _libc.prctl(*map(ctypes.c_ulong, (_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
    listener: int = _libc.syscall(*map(ctypes.c_long, (abi.seccomp, _SET_MODE_FILTER, _NEW_LISTENER)), program)
    if listener < 0:
        raise OSError(f"Yama restricts ptrace, and seccomp refuses a listener ({os.strerror(ctypes.get_errno())})")
    return listener


def _answer(listener: int, pid: int, source: int) -> None:
    fcntl.ioctl(listener, _RECEIVE, call := bytearray(_CALL.size))
    key, caller, asked, local, local_count, remote, remote_count, _ = _CALL.unpack(call)
    size, error = 0, errno.EPERM
    if (asked, local_count, remote_count) == (pid, 1, 1):
        try:
            # The file stays with the memory that a process had when it was opened. Just after Popen has returned, that
            # can still be the agent's own, which vfork lends to the child. So it is opened while the caller waits.
            with open(f"/proc/{caller}/mem", "r+b", buffering=0) as target:
                # If the caller still waits, its pid has not gone to another process.
                fcntl.ioctl(listener, _IS_PENDING, struct.pack("Q", key))
                size, error = _copy(source, target.fileno(), local, remote), 0
        except PermissionError:
            error = errno.EPERM
        except (OSError, OverflowError, struct.error):
            error = errno.EFAULT
    fcntl.ioctl(listener, _SEND, _ANSWER.pack(key, size, -error, 0))


def _copy(source: int, target: int, local: int, remote: int) -> int:
    (to, room), (start, wanted) = (_VECTOR.unpack(os.pread(target, _VECTOR.size, each)) for each in (local, remote))
    size, done = min(room, wanted), 0
    # Like the real call, it is cut short where the memory ends, and fails only if there is none at all.
    with suppress(OSError):
        while done < size and (piece := os.pread(source, min(size - done, _PIECE_BYTES), start + done)):
            if not (written := os.pwrite(target, piece, to + done)):
                break
            done += written
    if size and not done:
        raise OSError(errno.EFAULT, os.strerror(errno.EFAULT))
    return done
