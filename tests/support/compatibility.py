"""Holds an SDK's operations and request fields against a real server and against docs/reference/compatibility.md.

It needs only the standard library, as each SDK has an environment of its own.
"""

import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).parents[2] / "docs/reference/compatibility.md"
WORKS, RECORDED, REFUSED = MARKS = ("works", "recorded only", "refused")

# The page's section for a request body, by a part of its route. The first that fits counts.
_SECTION_OF_ROUTE = {
    "/nodes": "Node",
    "task": "Task",
    "/jobschedules": "Job schedule",
    "/jobs": "Job",
    "/pools": "Pool",
    "/certificates": "Certificate",
}
_SECTION_OF_FIELD = {"pool": "Pool", "jobSpecification": "Job", "value": "Task"}
_COMMANDS = {"Task", "startTask", "jobManagerTask", "jobPreparationTask", "jobReleaseTask"}
_UNKNOWN_ROUTE = ("InvalidUri", "UnsupportedHttpVerb")


class Operation(NamedTuple):
    method: str
    route: str
    # The SDK's class for the request's body.
    body: type | None


class Field(NamedTuple):
    name: str
    # The SDK's class for its value or its items, if they are objects.
    model: type | None
    is_list: bool


@dataclass
class Survey:
    """`send(method, path, body)` returns the reply's status and JSON."""

    fields_of: Callable[[type], list[Field]]
    send: Callable

    def __post_init__(self):
        self.marks = _read_marks(PAGE.read_text())
        self.surveyed = set()
        # An update looks for its resource before it reads its body.
        self._ids = {name: uuid.uuid4().hex for name in ("poolId", "jobId", "jobScheduleId")}
        job = {"poolInfo": {"poolId": self._ids["poolId"]}}
        later = {"doNotRunUntil": "2999-01-01T00:00:00Z"}
        for route, body in (
            ("/pools", {"id": self._ids["poolId"]}),
            ("/jobs", {"id": self._ids["jobId"], **job}),
            ("/jobschedules", {"id": self._ids["jobScheduleId"], "schedule": later, "jobSpecification": job}),
        ):
            assert self.send("POST", route, body)[0] == 201

    def route_faults(self, operation):
        mark = self.marks.get((operation.method, _without_names(operation.route)))
        if mark is None:
            yield f"{operation.method} {operation.route} has no mark"
        status, reply = self.send(operation.method, _filled(operation.route, {}), {} if operation.body else None)
        # A reply to HEAD has no body to tell a missing route by, so its status must do.
        is_unknown = reply.get("code") in _UNKNOWN_ROUTE or status >= 500 or (not reply and status in (400, 405))
        if is_unknown:
            yield f"{operation.method} {operation.route} is unknown to the server"
        elif mark == REFUSED:
            yield f"{operation.method} {operation.route} is marked {mark}, but got {status} {reply.get('code')}"

    def field_faults(self, operation):
        # A server that never read this body would find no fault with any field.
        if self._ask(operation, {"madeUp": "?"})[1].get("code") != "UnsupportedProperty":
            yield f"{operation.method} {operation.route} takes a made-up field"
        section = next(name for part, name in _SECTION_OF_ROUTE.items() if part in operation.route)
        yield from self._walk(operation, operation.body, section, lambda body: body, None)

    def _walk(self, operation, model, owner, enclose, inherited):
        for field in self.fields_of(model):
            if (owner, model, field.name) in self.surveyed:
                continue
            self.surveyed.add((owner, model, field.name))
            subject = f"{owner}: {field.name} (in {operation.method} {operation.route})"
            mark = self._mark(owner, field.name) or inherited
            if mark is None:
                yield f"{subject} has no mark"

            def enclose_value(value, field=field):
                return enclose({field.name: [value] if field.is_list else value})

            _, reply = self._ask(operation, enclose_value("?"))
            is_refused = reply.get("code") == "UnsupportedProperty"
            if is_refused and "no such property" in str(reply):
                yield f"{subject} is unknown to the server"
            elif is_refused != (mark == REFUSED):
                yield f"{subject} is marked {mark}, but got {reply.get('code')}"
            elif field.model and not is_refused:
                name = _SECTION_OF_FIELD.get(field.name, field.name)
                yield from self._walk(operation, field.model, name, enclose_value, mark if mark == RECORDED else None)

    def _mark(self, owner, name):
        return self.marks.get((owner, name)) or (self.marks.get(("Any command", name)) if owner in _COMMANDS else None)

    def _ask(self, operation, body):
        return self.send(operation.method, _filled(operation.route, self._ids), body)


def _filled(route, ids):
    return re.sub(r"\{(\w+)\}", lambda name: ids.get(name[1], "absent"), route)


def _read_marks(page):
    """The mark of each (method, route), each (section, field) and each (enclosing field, field)."""
    marks, section = {}, None
    for line in page.splitlines():
        if line.startswith("#"):
            section = line.strip("# ")
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if line.startswith("|") and cells[1] in MARKS:
            owners, _, names = cells[0].rpartition(": ")
            pairs = product(_quoted(owners) or [section], map(_without_names, _quoted(names)))
            marks |= dict.fromkeys(pairs, cells[1])
    return marks


def _quoted(text):
    return re.findall(r"`([^`]+)`", text)


def _without_names(route):
    return re.sub(r"\{\w+\}", "{}", route)
