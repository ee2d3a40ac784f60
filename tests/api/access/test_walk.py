"""Every route, as a stranger, as another user and as the owner. tests/api/blob walks those of the storage."""

import re
from types import SimpleNamespace

import pytest

from batchyard.api import routes
from batchyard.api.http.rules import Rule
from batchyard.api.management import app as management
from batchyard.api.native import storage
from batchyard.web import routes as dashboard
from tests.api.access.work import LABELS, OWN, SAYS_IT, SECRET, add_pool, job_in, run_task
from tests.api.management.test_pools import ACCOUNT
from tests.fuzz.caller import Caller
from tests.support.waiting import wait_for

JOB, POOL, SCHEDULE, CERTIFICATE = "/jobs/{job}", "/pools/{pool}", "/jobschedules/{schedule}", "/certificates{key}"
TASK, NODE, UI = JOB + "/tasks/{task}", POOL + "/nodes/{node}", "/ui/api"
TERMINAL = OWN + "/machines/{machine}/terminals/{terminal}"


def each(methods, base, *ends):
    return {(method, base + end) for method in methods.split() for end in ends or ("",)}


# These are written out, and not read from the tables, so that a wrong rule there fails here.
ANYONE = each("GET", "/health") | each("GET", "/ui/login")
ANY_USER = set().union(
    each("GET POST", "", "/jobs", "/pools", "/jobschedules", "/certificates"),
    each("GET", "", JOB, JOB + "/taskcounts", POOL + "/nodes", NODE, SCHEDULE + "/jobs", CERTIFICATE),
    each("GET HEAD", "", POOL, SCHEDULE),
    each("GET", "", "/nodecounts", "/supportedimages", "/poolusagemetrics", "/lifetimejobstats", "/lifetimepoolstats"),
    each("GET", "", "/applications", "/applications/{application}"),
    each("GET", OWN, "/account", "/identity/token", "/machines", "/usage", "/default-pool", "/events", "/queue"),
    each("GET", OWN, POOL + "/reservation", "/caller", "/usage/history", "/address", "/users", "/users/{user}"),
    each("POST", OWN, "/submitter", "/submissions", "/resume", "/dashboard/tickets"),
    each("GET", UI, "/events", "/machines", "/jobs", "/pools", POOL, NODE, JOB, JOB + "/taskcounts"),
    each("GET", UI, "/usage", "/queue"),
    each("GET", UI, "/session", "/download"),
    each("GET", ACCOUNT, "", "/pools", POOL, "/pooloperationresults/{pool}"),
)
OWNER = set().union(
    each("PATCH PUT DELETE", "", JOB, SCHEDULE),
    each("POST", JOB, "/disable", "/enable", "/terminate", "/tasks", "/addtaskcollection"),
    each("GET", JOB, "/tasks", "/jobpreparationandreleasetaskstatus"),
    each("GET PUT DELETE", TASK),
    each("POST", TASK, "/terminate", "/reactivate"),
    each("GET", TASK, "/files", "/subtasksinfo"),
    each("GET HEAD DELETE", "", TASK + "/files/{path:path}", NODE + "/files/{path:path}"),
    each("POST", SCHEDULE, "/disable", "/enable", "/terminate"),
    each("PATCH DELETE", POOL),
    each("POST", POOL, "/updateproperties", "/resize", "/stopresize", "/removenodes"),
    each("POST", POOL, "/enableautoscale", "/disableautoscale", "/evaluateautoscale"),
    each("POST", NODE, "/reboot", "/reimage", "/deallocate", "/start", "/disablescheduling", "/enablescheduling"),
    each("GET", NODE, "/files", "/extensions", "/extensions/{extension}", "/remoteloginsettings", "/rdp"),
    each("POST", NODE + "/users") | each("PUT DELETE", NODE + "/users/{user}") | each("POST", OWN + NODE + "/drain"),
    each("DELETE", CERTIFICATE) | each("POST", CERTIFICATE + "/canceldelete"),
    each("GET", OWN + JOB, "/progress", "/logs", "/logs/stream", "/logs/excerpt", "/usage", "/results", "/outputs"),
    each("GET", OWN + JOB, "/why", "/silent-gangs"),
    each("POST", OWN + JOB, "/retry", "/kill", "/outputs/fetched", "/tasks/{task}/requeue", "/tasks/{task}/kill"),
    each("GET", OWN + TASK, "/inputs", "/stored", "/tries", "/why", "/members", "/stacks", "/barriers", "/cluster"),
    each("GET", OWN + TASK + "/directories/{machine}/{generation}/{rank}/files/{path:path}"),
    each("PUT", OWN + TASK + "/stored") | each("POST", OWN + TASK + "/terminals") | each("GET POST DELETE", TERMINAL),
    each("GET", UI + JOB, "/why", "/task-table", "/jobpreparationandreleasetaskstatus", "/timeline"),
    each("GET", UI + TASK, "", "/why", "/members", "/barriers"),
    each("GET", UI + NODE + "/output", "", "/matches", "/download"),
    each("GET", UI, JOB + "/silent-gangs", TASK + "/stacks"),
    each("GET", UI, JOB + "/actions", TASK + "/actions"),
    each("POST", UI, JOB + "/terminate", JOB + "/retry", TASK + "/terminate"),
    each("GET", UI + TASK, "/tries", "/history", "/files", "/files/{path:path}", "/outputs", "/outputs/{path:path}"),
    each("PUT DELETE", ACCOUNT + POOL),
    each("POST", OWN + "/users/{user}/rotate"),
)
ADMINISTRATOR = set().union(
    each("POST", NODE + "/uploadbatchservicelogs"),
    each("DELETE", OWN + "/machines/{machine}") | each("PUT DELETE", OWN + "/machines/{machine}/drain"),
    each("POST", OWN + "/users") | each("PATCH DELETE", OWN + "/users/{user}"),
)
WALKED = sorted(ANY_USER | OWNER | ADMINISTRATOR)
_QUERY = {"resource": "https://storage.azure.com", "log": "1", "stream": "stdout", "$expand": "stats"}


def declared():
    tables = routes.BATCH | routes.OWN | dashboard.ROUTES
    for (kind, is_item), endpoints in management.ROUTES.items():
        tables[ACCOUNT + f"/{kind}" * bool(kind) + "/{pool}" * is_item] = endpoints
    return {(method, route): rule for route, endpoints in tables.items() for method, (rule, _) in endpoints.items()}


def test_every_route_has_a_rule_and_a_place_in_the_walk():
    rules = declared()
    assert [route for route, rule in rules.items() if not isinstance(rule, Rule)] == []
    to_walk = {(method, route) for method, route in rules if route not in storage.ROUTES}
    assert to_walk | each("POST", OWN + "/dashboard/tickets") == set(WALKED)
    assert len(WALKED) == len(set(WALKED)) == len(ANY_USER) + len(OWNER) + len(ADMINISTRATOR)


class Walk:
    """Ada has one of everything, and Eve has nothing."""

    def __init__(self, team):
        ada = team.ada
        node = add_pool(ada, "walk")
        ada.ok("POST", f"/pools/walk/nodes/{node}/users", {"name": "guest"})
        ada.ok("POST", "/jobs", {"id": "walk", **job_in("walk", jobPreparationTask=SAYS_IT, run={"outputs": ["*"]})})
        command = f"sh -c 'echo {SECRET} | tee stdout.txt; exec sleep 600'"
        run_task(ada, "walk", "t", "running", commandLine=command, gang={"roles": [{"name": "w", "numTasks": 1}]})
        opening = {
            "id": "shell",
            "command": ["sh", "-c", f"echo {SECRET}; exec cat"],
            "settings": {"leaseSeconds": 600},
        }
        wait_for(lambda: ada.send("POST", f"{OWN}/jobs/walk/tasks/t/terminals", opening).status == 201, 60)
        ada.ok("POST", "/jobschedules", {"id": "daily", "schedule": {}, "jobSpecification": job_in("walk"), **LABELS})
        certificate = {"thumbprint": "ab", "thumbprintAlgorithm": "sha1", "certificateFormat": "cer", "data": SECRET}
        ada.ok("POST", "/certificates", certificate)
        self.names = {"job": "walk", "pool": "walk", "node": node, "task": "t", "schedule": "daily", "user": "guest"}
        self.names |= {"key": "(thumbprintAlgorithm=sha1,thumbprint=ab)", "extension": "tool", "application": "none"}
        self.names |= {"machine": "local", "terminal": "shell", "generation": "0", "rank": "0", "path": "stdout.txt"}
        self._ada = ada

    def send(self, caller, method, route, **names):
        names = self.names | names
        query = {name: value for name, value in _QUERY.items() if not (name[0] == "$" and route.startswith(ACCOUNT))}
        if route.startswith(NODE):
            names["path"] = "startup/stdout.txt"
        if route.startswith(UI + NODE + "/output"):
            query |= {"directory": "startup", "text": "a"}
        if route == UI + "/download":
            query["address"] = UI + "/jobs"
        if route.endswith("/events"):
            query["after"] = "0"
        return caller.send(method, re.sub(r"\{(\w+)(:path)?\}", lambda match: names[match[1]], route), None, query)

    def snapshot(self):
        seen = [self.send(self._ada, "GET", route).json for route in (JOB, TASK, POOL, NODE, SCHEDULE, CERTIFICATE)]
        return [(item["state"], item.get("eTag"), item.get("schedulingState")) for item in seen]


def is_refused(reply):
    return reply.status in (401, 403)


def _least_harmful_first(operation):
    method, route = operation
    return method == "DELETE", method not in ("GET", "HEAD"), -len(route.removeprefix(ACCOUNT)), route


@pytest.mark.slow
def test_each_route_lets_in_whom_it_should_and_no_one_else(team):
    walk, wrong = Walk(team), []
    before = walk.snapshot()
    server = team.admin.server
    stranger = Caller(SimpleNamespace(endpoint=server.endpoint, account=server.account, key="c3RyYW5nZXI="))

    def expect(who, operation, reply, is_right):
        if not is_right or reply.status >= 500:
            wrong.append(f"{who}: {' '.join(operation)}: {reply.status} {reply.content[-300:]}")

    for operation in sorted(ANYONE):
        expect("stranger", operation, reply := walk.send(stranger, *operation), reply.status == 200)
    for route, status in (("/metrics", 401), ("/ui/", 303), ("/ui/main.js", 303)):
        expect("stranger", ("GET", route), reply := stranger.send("GET", route), reply.status == status)
    for operation in WALKED:
        expect("stranger", operation, reply := walk.send(stranger, *operation), is_refused(reply))
        reply = walk.send(team.eve, *operation, **({"user": "ada"} if "/v1/users/" in operation[1] else {}))
        if operation[1] == TERMINAL:
            expect("eve", operation, reply, b"TerminalNotFound" in reply.content)
        else:
            expect("eve", operation, reply, is_refused(reply) != (operation in ANY_USER))
        expect("eve, who saw the secret", operation, reply, SECRET.encode() not in reply.content)
    assert not wrong, "\n".join(wrong)
    assert walk.snapshot() == before

    for operation in sorted(ADMINISTRATOR):
        expect("ada", operation, reply := walk.send(team.ada, *operation), is_refused(reply))
        reply = walk.send(team.admin, *operation, machine="absent", user="absent")
        expect("admin", operation, reply, not is_refused(reply))
    told = set()
    # Her rotation would end the walk. tests/api/users has it.
    for operation in sorted(ANY_USER | OWNER - each("POST", OWN + "/users/{user}/rotate"), key=_least_harmful_first):
        if operation[0] == "GET" and operation[1] != TERMINAL:
            expect("admin", operation, reply := walk.send(team.admin, *operation), not is_refused(reply))
        reply = walk.send(team.ada, *operation)
        expect("ada", operation, reply, not is_refused(reply) and b"TerminalNotFound" not in reply.content)
        if SECRET.encode() in reply.content:
            told.add(operation[1])
    assert not wrong, "\n".join(wrong)
    # Had these been shown whole to Eve, the walk would have noticed.
    assert told >= {JOB, POOL, NODE, SCHEDULE, CERTIFICATE, "/jobs", "/pools", UI + "/jobs", UI + POOL, ACCOUNT + POOL}
