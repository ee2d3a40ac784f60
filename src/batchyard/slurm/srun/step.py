"""Sees a step through: starts a process for each node, and passes on input, output and signals until all have ended."""

import json
import os
import queue
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn

from batchyard.client.errors import ClientError
from batchyard.slurm.errors import say
from batchyard.slurm.srun.frames import Exit, Frame, Kind, Launch, read_frames, write_all
from batchyard.slurm.srun.verdict import Verdict

_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2)
# Half of what a pipe holds, so that sending never waits.
_INPUT_BYTES = 32 * 1024
_STDIN, _STDERR = 0, 2


class Part(NamedTuple):
    """What a step does on one node."""

    host: str
    launch: Launch
    # Takes the descriptors from which frames come, and to which they go.
    serve: Callable[[int, int], None]


class Streams(NamedTuple):
    """By rank, for the output that no node writes itself."""

    stdout: Mapping[int, int]
    stderr: Mapping[int, int]


class Step:
    """Threads wait for the pipes and queue what is to be done, so a slow reader of the output delays no signal."""

    def __init__(self, parts: Sequence[Part], streams: Streams, *, stops_on_failure: bool) -> None:
        self._parts = parts
        self._streams = streams
        hosts = {task.rank: part.host for part in parts for task in part.launch.tasks}
        self._verdict = Verdict(hosts, stops_on_failure=stops_on_failure)
        self._work: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        # The pipes to the nodes that have not ended, by their place in `parts`.
        self._pipes: dict[int, int] = {}
        self._readers = {place for place, part in enumerate(parts) if not all(task.stdin for task in part.launch.tasks)}
        self._taking: set[int] = set()
        self._input_taken = threading.Event()
        self._writing = threading.Lock()
        self._broken: dict[int, OSError] = {}
        self._is_interrupted = False

    def run(self, signals: int, time_limit: float | None = None) -> int:
        """Each byte of `signals` is one for the tasks. Returns the exit status."""
        for number in (*_ENDING, *_PASSED_ON):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda number, _: self._work.put(partial(self._on_signal, number)))
        children = [self._fork(place) for place in range(len(self._parts))]
        # In the background of a terminal, the input then ends instead of stopping the step.
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)
        for place, (pid, pipe) in enumerate(children):
            _thread(partial(self._listen, place, pid, pipe))
            self._send(place, Frame(Kind.LAUNCH, data=json.dumps(self._parts[place].launch).encode()))
        _thread(partial(self._read_signals, signals))
        if self._readers:
            _thread(self._read_input)
        if time_limit:
            _thread(partial(self._keep_time, time_limit))
        self._work_until_ended()
        return self._conclude()

    def _work_until_ended(self) -> None:
        while self._pipes:
            moment = min(self._verdict.due.values(), default=None)
            with suppress(queue.Empty):
                self._work.get(timeout=None if moment is None else max(0, moment - time.monotonic()))()
            for number in self._verdict.take_due(time.monotonic()):
                self._signal(number)

    def _conclude(self) -> int:
        faults = [error for error in self._broken.values() if not isinstance(error, BrokenPipeError)]
        if self._broken and not faults:
            return 128 + signal.SIGPIPE
        for line in [f"the output could not be written: {error.strerror}" for error in faults] or self._verdict.lines():
            say("srun", f"error: {line}")
        return 1 if faults else self._verdict.status

    def _fork(self, place: int) -> tuple[int, int]:
        (source, to_child), (from_child, sink) = os.pipe(), os.pipe()
        self._pipes[place] = to_child
        if not (pid := os.fork()):
            # Only srun may hold these open, as their end is how a node learns of srun's.
            for descriptor in (from_child, *self._pipes.values()):
                os.close(descriptor)
            _serve(self._parts[place], source, sink)
        os.close(source)
        os.close(sink)
        return pid, from_child

    def _listen(self, place: int, pid: int, pipe: int) -> None:
        try:
            for frame in read_frames(pipe):
                if frame.kind is Kind.TAKEN:
                    self._work.put(partial(self._on_taken, place))
                elif frame.kind is Kind.EXIT:
                    self._work.put(partial(self._on_exit, frame.number, Exit(*json.loads(frame.data))))
                else:
                    outputs = self._streams.stdout if frame.kind is Kind.STDOUT else self._streams.stderr
                    self._write(outputs.get(frame.number, _STDERR), frame.data)
            os.waitpid(pid, 0)
        finally:
            self._work.put(partial(self._on_end, place))

    def _write(self, descriptor: int, data: bytes) -> None:
        with self._writing:
            try:
                if descriptor not in self._broken:
                    write_all(descriptor, data)
            except OSError as error:
                self._broken[descriptor] = error
                self._work.put(partial(self._end, signal.SIGTERM))

    def _read_input(self) -> None:
        while True:
            try:
                select.select([_STDIN], [], [])
                data = os.read(_STDIN, _INPUT_BYTES)
            except OSError:
                data = b""
            self._input_taken.clear()
            self._work.put(partial(self._on_input, data))
            if not data:
                return
            self._input_taken.wait()

    def _read_signals(self, descriptor: int) -> None:
        while select.select([descriptor], [], []) and (numbers := os.read(descriptor, 64)):
            for number in numbers:
                self._work.put(partial(self._signal, number))

    def _keep_time(self, seconds: float) -> None:
        time.sleep(seconds)
        self._work.put(self._on_time_limit)

    def _on_time_limit(self) -> None:
        say("srun", "error: the step has reached its time limit")
        self._verdict.is_late = True
        self._end(signal.SIGTERM)

    def _on_input(self, data: bytes) -> None:
        self._taking = self._readers & self._pipes.keys()
        for place in self._taking:
            self._send(place, Frame(Kind.INPUT, data=data))

    def _on_taken(self, place: int) -> None:
        if place in self._taking:
            self._taking.remove(place)
            if not self._taking:
                self._input_taken.set()

    def _on_exit(self, rank: int, result: Exit) -> None:
        self._verdict.note_exit(rank, result, time.monotonic())

    def _on_end(self, place: int) -> None:
        os.close(self._pipes.pop(place))
        self._on_taken(place)
        part = self._parts[place]
        if lost := [task.rank for task in part.launch.tasks if task.rank not in self._verdict.exits]:
            say("srun", f"error: {part.host}: its tasks were lost, so they count as failed")
        for rank in lost:
            self._on_exit(rank, Exit(1))

    def _on_signal(self, number: int) -> None:
        if number in _PASSED_ON:
            self._signal(number)
        elif number == signal.SIGINT and self._is_interrupted:
            self._end(signal.SIGKILL)
        else:
            self._is_interrupted |= number == signal.SIGINT
            self._end(number, may_be_shared=number == signal.SIGTERM)

    def _end(self, number: int, *, may_be_shared: bool = False) -> None:
        self._verdict.note_end(time.monotonic())
        self._signal(number, Kind.SHARED_SIGNAL if may_be_shared else Kind.SIGNAL)

    def _signal(self, number: int, kind: Kind = Kind.SIGNAL) -> None:
        self._verdict.note_signal(number)
        for place in self._pipes:
            self._send(place, Frame(kind, number))

    def _send(self, place: int, frame: Frame) -> None:
        # Its listener reports a node that has ended.
        with suppress(BrokenPipeError):
            frame.send(self._pipes[place])


def _serve(part: Part, source: int, sink: int) -> NoReturn:
    """In a session of its own, it gets no signal that is meant for the script's process group."""
    try:
        os.setsid()
        part.serve(source, sink)
    except BrokenPipeError:
        pass
    except ClientError as error:
        say("srun", f"error: {part.host}: {error}")
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _thread(target: Callable[[], None]) -> None:
    threading.Thread(target=target, daemon=True).start()
