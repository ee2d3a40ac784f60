"""Runs a step's tasks on one node, and passes on their input, output, signals and exits."""

import errno
import json
import os
import queue
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NoReturn

from batchyard.slurm.srun.frames import Exit, Frame, Kind, Launch, Task, read_frames, write_all
from batchyard.slurm.wrapper.commands import with_commands
from batchyard.slurm.wrapper.patterns import open_output

GPUS = "CUDA_VISIBLE_DEVICES"

# As much as a pipe can hold, so that one read empties it.
_MOST_BYTES = 1024 * 1024
_LONGEST_LINE = 64 * 1024
_LAST_WORDS_BYTES = 8 * 1024
# For what a task left behind, such as `tee`, to finish writing.
_SECONDS_TO_LINGER = 0.5
# A planned stop signals each process of the job in turn, and takes far less than this.
_SECONDS_FOR_A_PLANNED_STOP = 0.1


def serve(source: int, sink: int, job_gpus: str, adapt: Callable[[dict[str, str]], dict[str, str]] = dict) -> None:
    frames = read_frames(source)
    if (first := next(frames, None)) is None:
        return
    launch = Launch(*json.loads(first.data))
    launch = launch._replace(environment=adapt(launch.environment), tasks=[Task(*task) for task in launch.tasks])
    _Supervisor(launch, sink, job_gpus).run(frames)


def become(task: Task, launch: Launch, job_gpus: str) -> NoReturn:
    """Replace this process by the task. If that fails, the exit code is the error's number, as under Slurm."""
    code, subject = 1, launch.folder
    try:
        environment = {**launch.environment, **task.variables, "SLURM_TASK_PID": str(os.getpid())}
        devices = job_gpus.split(",") if job_gpus else []
        if devices:
            own = devices if task.gpus is None else [devices[position] for position in task.gpus]
            environment[GPUS] = environment["SLURM_STEP_GPUS"] = ",".join(own)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.umask(launch.umask)
        os.chdir(launch.folder)
        subject = launch.command[0]
        with suppress(FileNotFoundError):
            os.execvpe(subject, launch.command, environment)
        # Unlike a shell, srun also looks in the working directory.
        os.execve(subject, launch.command, environment)
    except (OSError, ValueError) as error:
        code = getattr(error, "errno", None) or errno.EINVAL
        os.write(2, os.fsencode(f"srun: error: {subject}: {os.strerror(code)}\n"))
    finally:
        os._exit(code)


class _Stream:
    """One output of a task. Lines are passed on whole, so that those of different tasks do not mix."""

    def __init__(self, write: Callable[[bytes], None], label: str, *, whole_lines: bool) -> None:
        self.tail = b""
        self.fault: OSError | None = None
        self._write = write
        self._label = label.encode()
        self._whole_lines = whole_lines
        self._held = b""
        self._is_mid_line = False

    def add(self, data: bytes) -> None:
        self.tail = (self.tail + data)[-_LAST_WORDS_BYTES:]
        self._held += data
        end = self._held.rfind(b"\n") + 1
        is_due = not self._whole_lines or len(self._held) - end > _LONGEST_LINE
        self._pass_on(len(self._held) if is_due else end)

    def flush(self) -> None:
        if self._label and (self._held or self._is_mid_line):
            self._held += b"\n"
        self._pass_on(len(self._held))

    def _pass_on(self, length: int) -> None:
        data, self._held = self._held[:length], self._held[length:]
        if not data:
            return
        if self._label:
            start = b"" if self._is_mid_line else self._label
            self._is_mid_line = not data.endswith(b"\n")
            data = start + data[:-1].replace(b"\n", b"\n" + self._label) + data[-1:]
        try:
            self._write(data)
        except OSError as error:
            self.fault = error


class _Supervisor:
    def __init__(self, launch: Launch, sink: int, job_gpus: str) -> None:
        self._launch = launch
        self._sink = sink
        self._job_gpus = job_gpus
        self._sending = threading.Lock()
        self._files: dict[str, int] = {}
        # No task is reaped, so each of these names its process group for as long as this process lives.
        self._pids: list[int] = []
        self._inputs: list[int] = []
        self._chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._reported = threading.Semaphore(0)
        self._is_job_stopping = False

    def run(self, frames: Iterator[Frame]) -> None:
        self._handle_signals()
        try:
            os.umask(self._launch.umask)
            for path in {path for task in self._launch.tasks for path in (task.stdout, task.stderr) if path}:
                self._files[path] = open_output(path, append=self._launch.append)
            # No thread may exist until the last fork.
            copiers = [self._start(task) for task in self._launch.tasks]
        except OSError as error:
            self._signal(signal.SIGKILL)
            for task in self._launch.tasks:
                self._fail(task, f"cannot start task {task.rank}: {error}")
            return
        threads = [_thread(copier) for copier in copiers]
        _thread(self._obey, frames)
        _thread(self._feed)
        for _ in threads:
            self._reported.acquire()
        _join(threads, _SECONDS_TO_LINGER)
        self._signal(signal.SIGKILL)
        _join(threads, _SECONDS_TO_LINGER)
        # Never released, so that no frame is cut short by the exit.
        self._sending.acquire()

    def _handle_signals(self) -> None:
        """None is set to be ignored, as the tasks would inherit that."""
        for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_is_job_stopping", True))
        signal.signal(signal.SIGHUP, lambda *_: self._signal(signal.SIGKILL))

    def _start(self, task: Task) -> Callable[[], None]:
        if task.stdin:
            stdin = os.open(task.stdin, os.O_RDONLY)
        else:
            stdin, feed = os.pipe()
            self._inputs.append(feed)
        (out, stdout), (err, stderr) = os.pipe(), os.pipe()
        # With one pipe for both, their order is kept.
        is_joined = bool(task.stdout) and task.stdout == task.stderr
        # A signal that came before the exec would be lost in one of our handlers.
        started, starting = os.pipe()
        if not (pid := os.fork()):
            os.setpgid(0, 0)
            for target, descriptor in enumerate((stdin, stdout, stdout if is_joined else stderr)):
                os.dup2(descriptor, target)
            become(task, self._launch, self._job_gpus)
        self._pids.append(pid)
        for descriptor in (stdin, stdout, stderr, starting):
            os.close(descriptor)
        os.read(started, 1)
        os.close(started)
        streams = {out: self._stream(task, Kind.STDOUT, task.stdout), err: self._stream(task, Kind.STDERR, task.stderr)}
        return partial(self._copy, task, pid, streams)

    def _stream(self, task: Task, kind: Kind, path: str) -> _Stream:
        def write(data: bytes) -> None:
            if path:
                write_all(self._files[path], data)
            else:
                self._send(Frame(kind, task.rank, data))

        return _Stream(write, task.label, whole_lines=self._launch.whole_lines)

    def _copy(self, task: Task, pid: int, streams: Mapping[int, _Stream]) -> None:
        """Reports the exit after all that the task wrote, and goes on for the processes that it left."""
        exited, exiting = socket.socketpair()
        _thread(_await_exit, pid, exiting)
        poll, pending = select.poll(), {*streams, exited.fileno()}
        for descriptor in pending:
            poll.register(descriptor, select.POLLIN)
        while pending:
            ready = dict(poll.poll())
            if has_exited := exited.fileno() in ready:
                ready = dict(poll.poll(0))
            for descriptor in ready:
                if descriptor in streams and (data := os.read(descriptor, _MOST_BYTES)):
                    streams[descriptor].add(data)
                else:
                    poll.unregister(descriptor)
                    pending.remove(descriptor)
            if has_exited or not pending:
                for stream in streams.values():
                    stream.flush()
            if has_exited:
                self._report(task, _exit_code(pid), *streams.values())

    def _report(self, task: Task, code: int, stdout: _Stream, stderr: _Stream) -> None:
        if fault := stdout.fault or stderr.fault:
            self._fail(task, f"the output of task {task.rank} could not be written: {fault.strerror}", code or 1)
        else:
            last_words = (stderr.tail or stdout.tail).decode(errors="replace") if code else ""
            self._send(Frame(Kind.EXIT, task.rank, json.dumps(Exit(code, last_words)).encode()))
        self._reported.release()

    def _fail(self, task: Task, cause: str, code: int = 1) -> None:
        self._send(Frame(Kind.STDERR, task.rank, os.fsencode(f"srun: error: {cause}\n")))
        self._send(Frame(Kind.EXIT, task.rank, json.dumps(Exit(code, cause)).encode()))

    def _obey(self, frames: Iterator[Frame]) -> None:
        for frame in frames:
            if frame.kind is Kind.INPUT:
                self._chunks.put(frame.data)
            elif frame.kind is Kind.SIGNAL or not self._has_had_sigterm():
                self._signal(frame.number)
        self._signal(signal.SIGKILL)

    def _has_had_sigterm(self) -> bool:
        """If the job is being stopped on this node, the tasks have their SIGTERM and should not get `srun`'s too."""
        time.sleep(_SECONDS_FOR_A_PLANNED_STOP)
        return self._is_job_stopping

    def _feed(self) -> None:
        while chunk := self._chunks.get():
            for descriptor in self._inputs:
                with suppress(BrokenPipeError):
                    write_all(descriptor, chunk)
            self._send(Frame(Kind.TAKEN))
        for descriptor in self._inputs:
            os.close(descriptor)

    def _signal(self, number: int) -> None:
        for pid in self._pids:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, number)

    def _send(self, frame: Frame) -> None:
        with self._sending, suppress(BrokenPipeError):
            frame.send(self._sink)


def _thread(target: Callable[..., object], *arguments: object) -> threading.Thread:
    (thread := threading.Thread(target=target, args=arguments, daemon=True)).start()
    return thread


def _join(threads: list[threading.Thread], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.join(deadline - time.monotonic())


def _await_exit(pid: int, exiting: socket.socket) -> None:
    with exiting:
        _exit_code(pid)


def _exit_code(pid: int) -> int:
    result = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert result is not None
    return result.si_status if result.si_code == os.CLD_EXITED else -result.si_status


def _on_this_node(carried: dict[str, str]) -> dict[str, str]:
    """What describes the machine or the gang's member is taken from our own variables."""
    ours = ("AZ_BATCH_", "BATCHYARD_")
    own = {name: value for name, value in os.environ.items() if name in carried and name.startswith(ours)}
    interfaces, gloo = {name for _, name in socket.if_nameindex()}, "GLOO_SOCKET_IFNAME"
    if gloo in os.environ and not interfaces.issuperset(carried.get(gloo, "").split(",")):
        own[gloo] = os.environ[gloo]
    return with_commands(carried | own)


if __name__ == "__main__":
    serve(sys.stdin.fileno(), sys.stdout.fileno(), os.environ.get(GPUS, ""), _on_this_node)
    os._exit(0)
