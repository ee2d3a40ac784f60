"""A shim: runs the launches that the agent sends, one at a time, and leaves nothing of each behind."""

import math
import os
import select
import signal
import socket
import struct
import time
from contextlib import suppress

from batchyard.agent.shim import cgroups, stash
from batchyard.agent.shim.metering import Meter
from batchyard.agent.shim.protocol import (
    MAIN,
    Buffers,
    End,
    Ended,
    Exited,
    Kill,
    Message,
    Refused,
    Start,
    Started,
    encode,
    take_messages,
)
from batchyard.agent.shim.reaping import Descendants, become_subreaper
from batchyard.agent.shim.relaying import Relay
from batchyard.agent.shim.spawning import Spawner
from batchyard.host import linux

_ANNOUNCE_SECONDS = 0.05
_KILL_AGAIN_SECONDS = 0.1
# A command may itself have filled the disk, so it cannot wait for room for ever.
_LONGEST_STALL_SECONDS = 10
# After less output than this, more may gather for a moment. Else every line would wake the shim.
_TRICKLE_BYTES = 4096
_GATHER_MILLISECONDS = 1
# Output also waits so long after a start, so that a short task wakes the shim only with its exit.
_FIRST_GATHER_MILLISECONDS = 3
_READ_BYTES = 4096
_ANCILLARY_BYTES = socket.CMSG_SPACE(struct.calcsize("7i"))
_RECEIVE_FLAGS = int(socket.MSG_CMSG_CLOEXEC)


class _Launch:
    def __init__(self, pid: int, meter: Meter, *, may_linger: bool) -> None:
        self.pid = pid
        self.meter = meter
        self.may_linger = may_linger
        # The numbers of the further commands that run, by pid.
        self.added: dict[int, int] = {}
        self.code: int | None = None
        self.stopped = False
        self.is_reported = False
        self.is_ending = False
        self.announce_at = meter.began + _ANNOUNCE_SECONDS
        self.kill_at = math.inf
        # Set if it is killed for output that cannot be written.
        self.write_errno = 0


class Shim:
    """`grace` is for what a command leaves behind, and for a launch whose agent has died."""

    def __init__(self, agent: socket.socket, tree: str, grace: float) -> None:
        self._agent = agent
        self._grace = grace
        self._exits = become_subreaper(b"batchyard-shim")
        self._spawner = Spawner()
        self._cgroups: cgroups.ShimCgroups | None = None
        if tree:
            with suppress(OSError):
                self._cgroups = cgroups.ShimCgroups(tree)
        # The second is deaf to output.
        self._poll, self._pause = select.poll(), select.poll()
        for poll in (self._poll, self._pause):
            poll.register(agent, select.POLLIN)
            poll.register(self._exits, select.POLLIN)
        # The present launch's: by their outlets, and the descriptors that came with it.
        self._relays: dict[int, Relay] = {}
        self._files: tuple[int, ...] = ()
        self._stash = ""
        self._buffers: tuple[int, ...] = ()
        self._received = bytearray()
        self._streams: list[tuple[int, ...]] = []
        self._is_connected = True
        self._launch: _Launch | None = None
        self._earlier_cpu = 0.0

    def serve(self) -> None:
        """Returns when the agent has hung up and no process is left."""
        poll, timeout = self._plan_wait(0, is_new=False)
        while self._is_connected or self._launch is not None:
            copied, before = 0, self._launch
            for descriptor, events in poll.poll(timeout):
                if descriptor == self._exits:
                    os.read(descriptor, _READ_BYTES)
                    self._settle()
                elif descriptor in self._relays:
                    copied += self._relays[descriptor].copy()
                elif descriptor != self._agent.fileno():
                    continue  # A pipe of the launch that has just ended.
                elif events & (select.POLLHUP | select.POLLERR):
                    self._lose_agent()
                else:
                    self._receive()
            poll, timeout = self._plan_wait(copied, is_new=self._launch is not before)

    def _plan_wait(self, copied: int, *, is_new: bool) -> tuple[select.poll, float | None]:
        """Do what is due. Returns what to wait for next, and for how many milliseconds."""
        if self._launch is None:
            return self._poll, None
        if is_new:
            return self._pause, _FIRST_GATHER_MILLISECONDS
        timeout = self._keep_time(self._launch)
        return (self._pause, _GATHER_MILLISECONDS) if 0 < copied < _TRICKLE_BYTES else (self._poll, timeout)

    def _receive(self) -> None:
        try:
            data, ancillary, _, _ = self._agent.recvmsg(_READ_BYTES, _ANCILLARY_BYTES, _RECEIVE_FLAGS)
        except ConnectionError:
            return
        self._received += data
        for _, _, descriptors in ancillary:
            self._streams.append(tuple(memoryview(descriptors).cast("i")))
        for message in take_messages(self._received):
            match message:
                case Start():
                    self._start(message, self._streams.pop(0))
                case End():
                    self._stop(message.seconds)
                case Kill():
                    self._stop(None)
                case Buffers():
                    self._buffers = self._streams.pop(0)

    def _send(self, message: Message) -> None:
        with suppress(ConnectionError):
            self._agent.sendall(encode(message))

    def _lose_agent(self) -> None:
        """The next agent runs the launch again, and meanwhile nobody would enforce its limits or the lease."""
        self._is_connected = False
        self._poll.unregister(self._agent)
        self._pause.unregister(self._agent)
        self._stop(self._grace)

    def _start(self, start: Start, streams: tuple[int, ...]) -> None:
        try:
            if start.number == MAIN:
                self._start_main(start, streams)
                if start.is_relayed:
                    self._files, streams = streams, ()
            elif self._launch is not None:
                self._add(self._launch, start, streams)
        except OSError as error:
            self._send(Refused(start.number, error.errno, error.strerror or "", error.filename))
        except ValueError as error:
            self._send(Refused(start.number, None, str(error)))
        finally:
            for descriptor in streams:
                os.close(descriptor)
            if self._launch is None:
                self._close_output()
                if self._cgroups is not None:
                    self._cgroups.release()

    def _start_main(self, start: Start, streams: tuple[int, ...]) -> None:
        if start.memory_limit and self._cgroups is not None:
            self._cgroups.limit(start.memory_limit)
        meter = Meter()
        if start.is_relayed:
            self._stash = start.stash
            for index, buffer in enumerate(self._buffers):
                inlet, outlet, file = streams[1 + index :: 2]
                self._relays[outlet] = Relay(file, outlet, buffer, self._poll, meter)
                if start.identity is not None:
                    # Only its owner may open it as /dev/stdout.
                    os.fchown(inlet, start.identity[0], -1)
        pid = self._spawner.spawn(start, streams[:3], self._limited())
        self._launch = _Launch(pid, meter, may_linger=start.may_linger)

    def _drain(self) -> None:
        """One look spares a short task the reads of two empty pipes."""
        readable = dict(self._poll.poll(0))
        for outlet, relay in self._relays.items():
            if relay.held or outlet in readable:
                relay.drain()

    def _close_output(self) -> None:
        while self._relays:
            self._relays.popitem()[1].close()
        for descriptor in self._files:
            os.close(descriptor)
        self._files = ()

    def _add(self, launch: _Launch, start: Start, streams: tuple[int, ...]) -> None:
        if launch.is_ending:
            raise ValueError("the task is ending")
        pid = self._spawner.spawn(start, streams, self._limited())
        launch.added[pid] = start.number
        self._announce(start.number, pid)

    def _limited(self) -> str | None:
        return self._cgroups.current if self._cgroups is not None and self._cgroups.is_limited else None

    def _announce(self, number: int, pid: int) -> None:
        self._send(Started(number, pid, os.getpid(), self._earlier_cpu, self._limited() is not None))

    def _keep_time(self, launch: _Launch) -> float | None:
        """Do what is due. Returns the milliseconds until more is."""
        now, due = time.monotonic(), math.inf
        for relay in self._relays.values():
            if relay.held:
                if relay.retry_at <= now:
                    relay.write()
                if relay.stalled_at + _LONGEST_STALL_SECONDS <= now and launch.code is None:
                    launch.may_linger, launch.is_ending, launch.kill_at = False, True, 0
                    launch.write_errno = relay.errno
                due = min(due, relay.retry_at)
        if launch.announce_at <= now:
            launch.announce_at = math.inf
            self._announce(MAIN, launch.pid)
        if launch.kill_at <= now:
            launch.kill_at = now + _KILL_AGAIN_SECONDS
            if self._cgroups is not None:
                self._cgroups.kill()
            Descendants().kill()
            self._settle()
        due = min(due, launch.announce_at, launch.kill_at)
        return None if due == math.inf else min(max(due - now, 0), 3600) * 1000

    def _stop(self, seconds: float | None) -> None:
        # A command that has exited by itself was not stopped.
        self._settle()
        if (launch := self._launch) is None:
            return
        launch.may_linger = False
        launch.stopped |= launch.code is None
        if seconds is None:
            launch.is_ending, launch.kill_at = True, 0
        else:
            self._end(launch, seconds)

    def _end(self, launch: _Launch, seconds: float) -> None:
        launch.kill_at = min(launch.kill_at, time.monotonic() + seconds)
        if launch.is_ending:
            return
        launch.is_ending = True
        # An interactive shell ignores SIGTERM.
        linux.signal_all([-pid for pid in launch.added], signal.SIGHUP)
        members = self._members() or Descendants().pids
        linux.signal_all(members, signal.SIGTERM)
        # A suspended process acts on SIGTERM only when it runs again.
        linux.signal_all(members, signal.SIGCONT)

    def _members(self) -> list[int]:
        return [] if self._cgroups is None else cgroups.members(self._cgroups.current)

    def _settle(self) -> None:
        """Reap, and take the next step if the command has exited."""
        if (launch := self._launch) is None:
            return
        has_children = self._reap(launch)
        if launch.code is None:
            return
        if not has_children:
            self._finish(launch, retires=False)
        elif launch.may_linger:
            if not launch.is_reported:
                launch.is_reported = True
                self._drain()
                self._send(Ended(launch.code, launch.stopped, launch.meter.usage(), is_gone=False))
        elif not self._members() and (left := Descendants()).has_server and not left.pids:
            self._finish(launch, retires=True)
        elif not launch.is_ending:
            self._end(launch, self._grace)

    def _reap(self, launch: _Launch) -> bool:
        """Returns whether any child is left."""
        try:
            while reaped := launch.meter.reap():
                pid, code = reaped
                if pid == launch.pid and launch.code is None:
                    launch.code = code
                    launch.meter.stop_clock()
                elif pid in launch.added:
                    self._send(Exited(launch.added.pop(pid), code, launch.is_ending))
        except ChildProcessError:
            return False
        return True

    def _finish(self, launch: _Launch, *, retires: bool) -> None:
        assert launch.code is not None
        self._launch = None
        self._earlier_cpu += launch.meter.cpu_seconds
        peak = 0
        if self._cgroups is not None:
            peak = self._cgroups.release()
            retires |= self._cgroups.has_left
        self._drain()
        ended = Ended(launch.code, launch.stopped, launch.meter.usage(), True, peak, retires)
        for relay in self._relays.values():
            if relay.held:
                launch.write_errno = relay.errno
                if self._stash:
                    stash.put(self._stash, relay.file, relay.held)
        if launch.write_errno:
            unwritten = tuple(relay.held for relay in self._relays.values())
            ended = ended._replace(unwritten=unwritten, write_errno=launch.write_errno)
        self._send(ended)
        self._close_output()
