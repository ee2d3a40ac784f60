"""Copies the tasks' standard output and error to ours."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from batchyard.cli import executions, queries
from batchyard.cli.explanations import quote_culprit, with_code
from batchyard.cli.streams import FILES, OUT_OF_REACH, SECONDS_TO_WAIT_FOR_A_NODE, Outlet, Stream, node_folder
from batchyard.cli.terminal import Terminal
from batchyard.client.errors import RefusedError
from batchyard.client.http import Client, route

_PAUSE = 0.1


class _Writer(NamedTuple):
    """A task, or one member of a gang."""

    # Such as worker:0. It is empty for a task.
    member: str
    # The route of its directory, and of its node if it has one.
    folder: str
    node: str
    has_exited: bool


class _Sighting(NamedTuple):
    try_number: int
    writers: list[_Writer]
    # The failureInfo of the try before, which only a gang keeps.
    previous_failure: dict[str, Any] | None = None


@dataclass
class _Try:
    number: int = 1
    # By member.
    streams: dict[str, list[Stream]] = field(default_factory=dict)

    def end_lines(self) -> None:
        for streams in self.streams.values():
            for stream in streams:
                stream.end_line()


class Output:
    def __init__(self, client: Client, job_id: str, terminal: Terminal, *, prefixed: bool) -> None:
        self._client = client
        self._job_id = job_id
        self._terminal = terminal
        self._prefixed = prefixed
        # The running tasks that have been looked at.
        self._following: dict[str, _Try] = {}
        self._lost_nodes: set[str] = set()

    def is_following(self, task_id: str) -> bool:
        return task_id in self._following

    def copy_running(self, task: dict[str, Any]) -> Iterator[None]:
        """Like `finish`, it yields after each step, so that the caller can attend to other things."""
        current, writers = self._look_at(task)
        self._following[task["id"]] = current
        for writer in writers:
            # Files are first read at the second look. A short task is then read only once, and a new try has had
            # time to replace the files of the last.
            if writer.member not in current.streams:
                current.streams[writer.member] = self._open(task["id"], writer)
                continue
            # The files may not be there yet, or the task may be moving. It is read again when it completes.
            with suppress(RefusedError):
                for stream in current.streams[writer.member]:
                    stream.copy_some()
            yield

    def finish(self, task: dict[str, Any]) -> Iterator[None]:
        current, writers = self._look_at(task)
        for writer in writers:
            streams = current.streams.get(writer.member) or self._open(task["id"], writer)
            current.streams[writer.member] = streams
            try:
                for stream in streams:
                    yield from self._drain(stream, writer.node)
            except RefusedError as error:
                # Without an exit code there was no process, and so no output.
                if writer.has_exited:
                    subject = f"{task['id']} {writer.member}".rstrip()
                    self._terminal.say(f"The output of task {subject} cannot be read: {error}", "yellow")
            yield
        current.end_lines()

    def _look_at(self, task: dict[str, Any]) -> tuple[_Try, list[_Writer]]:
        """Take the task's present try out of those that are followed, and find who writes in it."""
        name = task["id"]
        current = self._following.pop(name, None) or _Try()
        number, writers, failure = self._members(name) if executions.has_members(task) else self._lone_writer(task)
        if number > current.number:
            current.end_lines()
            if failure is not None:
                verdict = f"Try {number - 1} of task {name} failed: {with_code(failure['message'], failure['code'])}"
                self._terminal.say("\n".join([verdict, *quote_culprit(failure)]), "yellow")
            self._terminal.say(f"Task {name} started again (try {number}).", "yellow")
            current = _Try(number)
        return current, writers

    def _lone_writer(self, task: dict[str, Any]) -> _Sighting:
        info, place = task["executionInfo"], task.get("nodeInfo")
        node = route("pools", place["poolId"], "nodes", place["nodeId"]) if place else ""
        writer = _Writer("", route("jobs", self._job_id, "tasks", task["id"], "files"), node, "exitCode" in info)
        return _Sighting(executions.try_number(info), [writer])

    def _members(self, task_id: str) -> _Sighting:
        try:
            gang = queries.gang(self._client, self._job_id, task_id)
        except RefusedError:
            return _Sighting(0, [])  # Another client has just deleted it.
        writers = []
        for member in gang["members"]:
            if "startTime" in member:
                node = route("pools", gang["poolId"], "nodes", member["nodeId"])
                folder = node_folder(gang["poolId"], member["nodeId"], member["directory"])
                writers.append(_Writer(executions.member_label(member), folder, node, "exitCode" in member))
        return _Sighting(gang["attempt"], writers, gang.get("previousFailureInfo"))

    def _open(self, task_id: str, writer: _Writer) -> list[Stream]:
        label = f"{task_id} {writer.member}".rstrip() if self._prefixed else writer.member
        prefix = f"[{label}] " if label else ""
        return [
            Stream(self._client, writer.folder + route(file), Outlet(self._terminal, prefix), target)
            for target, file in FILES.items()
        ]

    def _drain(self, stream: Stream, node: str) -> Iterator[None]:
        """Copy a file to its end."""
        deadline = time.monotonic() + SECONDS_TO_WAIT_FOR_A_NODE
        while True:
            try:
                has_more = stream.copy_some()
                self._lost_nodes.discard(node)
                if not has_more:
                    return
            except RefusedError as error:
                if error.code not in OUT_OF_REACH or node in self._lost_nodes:
                    raise
                if time.monotonic() > deadline:
                    self._lost_nodes.add(node)
                # This is refused in its turn if the node has been removed.
                self._client.get(node, {"$select": "id"})
                time.sleep(_PAUSE)
            yield
