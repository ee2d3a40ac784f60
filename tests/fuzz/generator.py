"""Makes requests for any route of the server's tables, from its pattern and its handler."""

import inspect
import re
from base64 import urlsafe_b64encode
from functools import cache
from urllib.parse import quote

from batchyard.api import routes
from batchyard.api.batch import tasks
from batchyard.api.native import results
from batchyard.client.http import API_VERSION
from batchyard.model import tokens
from batchyard.model.specs.tasks import TaskSpec
from batchyard.odata import properties
from batchyard.web import app as dashboard
from batchyard.web import routes as dashboard_routes
from tests.fuzz.scene import PARKED, harmless, zip_of
from tests.fuzz.values import DURATIONS, INTEGERS, TEXTS, TIMES, WORDS, Documents, as_json

_UNLISTED = {
    **dict.fromkeys(("/", "/health", "/metrics", "/ui", "/ui/", "/ui/login", "/ui/{asset}"), ("GET",)),
    dashboard._SESSION: ("POST", "DELETE"),
    dashboard._TICKETS: ("POST",),
}
OPERATIONS = [
    (method, route, handler)
    for table in (routes.BATCH, routes.OWN, dashboard_routes.ROUTES)
    for route, endpoints in table.items()
    for method, (_, handler) in endpoints.items()
] + [(method, route, None) for route, methods in _UNLISTED.items() for method in methods]
SEGMENT = re.compile(r"\{(\w+)(?::path)?\}")

_NUMBERS = [*map(str, INTEGERS), "9" * 14, "9" * 15, "9" * 18, "0" * 5000 + "1"]
_FLAGS = ["true", "false"]
_PROPERTIES = sorted({*properties.TASKS, *properties.JOBS, *properties.POOLS, *properties.NODES, *properties.FILES})
_LITERALS = [*_NUMBERS, "'active'", "''", "'\0'", "'é'", "true", *(f"datetime'{time}'" for time in TIMES)]
_OPTIONS = {
    **dict.fromkeys(("maxresults", "timeout", "after", "from", "to", "skip"), _NUMBERS),
    **dict.fromkeys(("log", "offset", "length", "tail", "try", "before", "number"), _NUMBERS),
    **dict.fromkeys(("force", "recursive", "default", "all"), _FLAGS),
    **dict.fromkeys(("starttime", "endtime"), TIMES),
    **dict.fromkeys(("prefix", "text", "job", "node", "directory", "state", "api-version", "$top"), WORDS),
    "$select": ["id", "stats", "*", "id,,state"],
    "bounds": [f"{time},2030-01-01T00:00:00Z" for time in TIMES] + [f"0001-01-01,{time}" for time in TIMES],
    "$expand": ["stats"],
    "$skiptoken": [urlsafe_b64encode(text.encode(errors="surrogatepass")).decode() for text in TEXTS + _NUMBERS],
    "kinds": ["task,job"],
    "format": ["json", "binary"],
    "stream": ["stderr"],
}
_RANGES = [f"bytes={first}-{last}" for first in ("", 0, 3, "9" * 19) for last in ("", 0, "9" * 19)]
_HEADERS = {
    **dict.fromkeys(("if-modified-since", "if-unmodified-since", "ocp-date", "date"), TIMES),
    **dict.fromkeys(("if-match", "if-none-match", "if-range"), ("*", "0x1", 'W/"0x"')),
    **dict.fromkeys(("range", "ocp-range"), _RANGES),
    **dict.fromkeys(("host", "origin", "cookie", "batchyard-proof", "batchyard-ticket", "client-request-id"), WORDS),
    **dict.fromkeys(("content-type", "content-encoding", "sec-fetch-site", "expect"), WORDS),
    "accept": ["text/html", "application/x-protobuf", "application/openmetrics-text; version=²", "a;version=1.x"],
    "authorization": ["Bearer é", "Bearer .", "SharedKey batchyard:=", "SharedKey é:AA==", "SharedKey"],
    "last-event-id": _NUMBERS,
    "return-client-request-id": _FLAGS,
}
# None of them asks for more than two nodes.
_FORMULAS = [
    f"x = {expression}; $TargetDedicatedNodes = 1"
    for expression in (
        *("1", "1/0", "1e999", "ln(0)", "9" * 400, "-" * 3000 + "1", "(" * 3000, "percentile(lg(2,3), 1e308)"),
        *(f'time("{time}") + TimeInterval_Year' for time in TIMES),
        *("TimeInterval_Year * 1e300", "$CPUPercent.GetSample(1e300)", "val(lg(2,3), -1e300)", "time().weekday"),
    )
]


@cache
def body_kind(handler):
    """The spec that a handler reads, if any."""
    found = handler and re.search(r"request\.(?:body|update)\((\w+)", inspect.getsource(handler))
    return handler.__globals__[found[1]] if found else None


class Generator:
    def __init__(self, random, scene, key):
        self._random = random
        self._choose = random.choice
        self._scene = scene
        self._secret = tokens.secret_of(key)

    def request(self, method, route, handler, names, *, plain=False):
        """The arguments of Caller.send. A plain one is odd only in its body."""
        names = names | {"task": self._choose(["done", "waiting", "failed", "gang"][: 3 + (method == "GET")])}
        if is_parked := handler in (tasks.add_task, tasks.add_tasks) and self._chance(0.8):
            names["job"] = PARKED
        if handler is results.commit_stored and self._chance(0.8):
            # The body names this one's key.
            names["task"] = "done"
        body = self._body(method, handler, names, is_parked)
        odd = 0 if plain else 0.15 if body_kind(handler) else 0.6
        path = SEGMENT.sub(lambda match: self._segment(match[1], names[match[1]], odd / 3), route)
        return method, path, body, self._query(route, names, odd), self._headers(route, odd / 2)

    def _chance(self, share):
        return self._random.random() < share

    def _segment(self, name, usual, odd):
        if not self._chance(odd):
            return usual
        text = self._choose([_escaped(self._choose(WORDS)), "%", "%zz", "%c0%80", usual.upper(), usual + "%00"])
        return f"wd/{text}" if name in ("path", "name") and self._chance(0.5) else text

    def _query(self, route, names, odd):
        options = {"api-version": self._choose([API_VERSION, "2019-08-01.10.0"])}
        if route.endswith("/excerpt"):
            options |= {"log": "1", "stream": "stdout"}
        if route == "/ui/api/download":
            options["address"] = self._choose(TEXTS) if self._chance(odd) else "/ui/api/jobs"
        if "/output/" in route:
            options |= {"job": names["job"], "task": "done", "text": "a"}
        if route.endswith("/identity/token"):
            options["resource"] = self._choose(WORDS) if self._chance(odd) else "https://storage.azure.com"
        if self._chance(odd):
            for name in self._random.sample(list(_OPTIONS), 5):
                if name != "$top" or self._chance(0.1):
                    options[name] = self._choose(_OPTIONS[name] if self._chance(0.85) else TEXTS)
        if self._chance(odd / 3):
            name, literal = self._choose(_PROPERTIES), self._choose(_LITERALS)
            term = self._choose([f"{name} eq {literal}", f"{name} ge {literal}", f"startswith({name},{literal})"])
            options["$filter"] = " or ".join([term] * self._choose([1, 1, 2, 8192 // (len(term) + 4)]))
        return "&".join(f"{name}={_escaped(value)}" for name, value in options.items())

    def _headers(self, route, odd):
        scopes = [tokens.METRICS_SCOPE, tokens.STORAGE_SCOPE, tokens.job_scope(1)]
        headers = {}
        if route == "/":
            headers = {"accept": "text/html", "authorization": None}
        if route == "/metrics" or self._chance(odd / 8):
            scope = tokens.METRICS_SCOPE if route == "/metrics" else self._choose(scopes)
            headers["authorization"] = f"Bearer {tokens.mint(self._secret, scope)}"
        if self._chance(odd):
            for name in self._random.sample(list(_HEADERS), 3):
                text = self._choose(_HEADERS[name] if self._chance(0.8) else WORDS + DURATIONS)
                encoded = text.encode("latin-1" if text == "²" else "utf-8", "surrogatepass").decode("latin-1")
                headers[name] = encoded if self._chance(0.95) else None
        return headers

    def _body(self, method, handler, names, is_parked):
        if handler is results.commit_stored:
            return self._damaged(as_json(self._directory(names["task_key"])))
        if (kind := body_kind(handler)) is None:
            return self._damaged(zip_of({"a/b": "c" * 99, "é": ""})) if method == "PUT" else b""
        documents = Documents(self._random, self._hints(names))
        document = documents.of(kind)
        if handler is tasks.add_tasks and self._chance(0.9):
            document = {"value": [documents.of(TaskSpec) for _ in range(3)]}
        content = as_json(document if is_parked else harmless(document))
        if self._chance(0.05):
            return self._choose(
                [content[:-1], content + b"\xff", b"\xef\xbb\xbf" + content, b'{"\xed\xa0\x80":1}', b""]
            )
        return content

    def _directory(self, task_key):
        kind = self._choose(["file", "folder", "link"])
        entry = {"path": self._choose(WORDS), "kind": kind, "isOutput": True, "version": "ab"}
        place = {"task": task_key, "generation": self._choose([0, 1]), "rank": 0, "number": self._choose([0, 1, 2])}
        return place | {"isSaved": self._chance(0.5), "isWhole": self._chance(0.5), "entries": [entry]}

    def _damaged(self, content):
        changed = bytearray(content)
        for _ in range(self._choose([0, 1, 1, 3])):
            place = self._random.randrange(len(changed))
            changed[place : place + 2] = self._choose([b"\0\0", b"\xff\xff", b"\xff\x7f", b"\x01\x08", b""])
        return bytes(changed)

    def _hints(self, names):
        return {
            "id": [self._scene.new_id() for _ in range(4)],
            "trusted": [True],
            "poolId": [names["pool"], "nowhere"],
            "nodeList[]": [names["node"]],
            "taskIds[]": ["failed", "done"],
            "applicationId": [names["application"]],
            "autoScaleFormula": _FORMULAS,
        }


def _escaped(text):
    return quote(text, safe="", errors="surrogatepass")
