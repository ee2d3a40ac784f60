"""Real resources for generated requests to aim at, and the rule that keeps those requests harmless."""

import io
import zipfile
from itertools import count

from tests.support.waiting import wait_for

OWN = "/batchyard/v1"
# A job whose pool never exists. Only its tasks may hold generated commands, images and URLs.
PARKED = "parked"

_COMMANDS = {"commandLine", "coordinationCommandLine"}
_FETCHING = {"resourceFiles", "commonResourceFiles", "outputFiles", "containerSettings", "containerConfiguration"}
# The server itself would post to it, whether or not the job has a pool.
_POSTED_TO = {"notifyUrl"}
_SIZES = {"targetDedicatedNodes", "targetLowPriorityNodes", "numTasks", "numberOfInstances"}
_ABOUT_RUNS = ("/directories/", "/stored", "/outputs", "/inputs", "/results", "/ui/api/jobs/{job}/tasks/{task}/files")
_GANG = {"roles": [{"name": "worker", "numTasks": 2}]}
_BEFORE = {
    "evaluateautoscale": ("enableautoscale", {"autoScaleFormula": "x = 1"}),
    "enablescheduling": ("disablescheduling", None),
    "start": ("deallocate", None),
}


def harmless(value):
    """What is left can start a few nodes, run `true`, and store a node's logs on this server."""
    if isinstance(value, list):
        return [harmless(item) for item in value]
    if not isinstance(value, dict):
        return value
    tamed = {key: harmless(item) for key, item in value.items() if key not in _FETCHING | _POSTED_TO}
    for key, item in tamed.items():
        if key in _COMMANDS and isinstance(item, str):
            tamed[key] = "true"
        elif key == "command" and isinstance(item, list):
            tamed[key] = ["true"]
        elif key == "containerUrl" and isinstance(item, str):
            tamed[key] = "batchyard://logs"
        elif key in _SIZES and str(item).isascii() and str(item).isdigit() and len(str(item)) <= 5:
            tamed[key] = min(int(item), 2)
    return tamed


def zip_of(files, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return file.getvalue()


class Scene:
    """Each method returns values for the segments of routes."""

    def __init__(self, caller):
        self._caller = caller
        self._numbers = count()

    def standing(self):
        """With work that has run, for the routes that only read."""
        ok, names = self._caller.ok, self._pool() | self._schedule() | self._certificate() | self._stored()
        names |= self._job(names["pool"], jobPreparationTask={"commandLine": "true"})
        ok("POST", f"/jobs/{names['job']}/tasks", {"id": "gang", "commandLine": "true", "gang": _GANG})
        ok("POST", "/jobs", _job(PARKED, "nowhere"))
        wait_for(lambda: ok("GET", f"/jobs/{names['job']}/taskcounts").json["taskCounts"]["completed"] == 3, 60)
        return names | {"extension": "tool", "asset": "style.css", "machine": "local"}

    def _job_of_run(self, pool):
        job = self._job(pool, "touch out", run={"outputs": ["out"]})["job"]
        wait_for(lambda: self._caller.ok("GET", f"/jobs/{job}/tasks/done").json["state"] == "completed", 60)
        (stored,) = self._caller.ok("GET", f"{OWN}/jobs/{job}/tasks/done/stored").json["value"]
        names = {"job": job, "machine": "local", "generation": "0", "rank": "0", "path": "out"}
        return names | {"task_key": stored["task"]}

    def _terminal(self):
        """It has output, so that no read waits."""
        job = self._job(self._pool()["pool"], "sleep 600")["job"]
        opening = {"id": self.new_id(), "command": ["sh", "-c", "echo up; exec cat"]}
        wait_for(lambda: self._caller.send("POST", f"{OWN}/jobs/{job}/tasks/done/terminals", opening).status == 201, 60)
        return {"job": job, "machine": "local", "terminal": opening["id"]}

    def names_for(self, method, route, standing):
        """A route that changes what it names gets something new, in a state that allows the change."""
        if any(part in route for part in _ABOUT_RUNS):
            return standing | self._job_of_run(standing["pool"])
        if route.startswith(f"{OWN}/users/"):
            return standing | self._user()
        if "/terminals" in route or route.endswith("/stacks"):
            return standing | self._terminal()
        if "/files/" in route:
            on_node = f"workitems/{standing['job']}/job-1/done/stderr.txt"
            return standing | {"path": on_node if "{node}" in route else "stdout.txt"}
        if method in ("GET", "HEAD"):
            return standing
        makers = {"{node}": self._pool, "removenodes": self._pool, "{pool}": self._empty_pool}
        makers |= {"{schedule}": self._schedule, "{key}": self._certificate}
        makers |= {"{job}": lambda: self._job(standing["pool"])}
        makers |= {"{container}": self._stored, "{application}": self._stored}
        names = standing | next((make() for segment, make in makers.items() if segment in route), {})
        resource, _, action = route.rpartition("/")
        if action == "{container}":
            self._caller.ok("DELETE", f"{OWN}/storage/{names['container']}/{names['name']}")
        if action in _BEFORE:
            self._caller.ok("POST", f"{resource.format_map(names)}/{_BEFORE[action][0]}", _BEFORE[action][1])
        return names

    def new_id(self):
        return f"n{next(self._numbers)}"

    def _user(self):
        user = self.new_id()
        self._caller.ok("POST", f"{OWN}/users", {"name": user, "trusted": True})
        return {"user": user}

    def _empty_pool(self):
        pool = self.new_id()
        self._caller.ok("POST", "/pools", {"id": pool})
        return {"pool": pool}

    def _pool(self):
        ok, pool = self._caller.ok, self.new_id()
        machine = {"virtualMachineConfiguration": {"extensions": [{"name": "tool"}]}}
        ok("POST", "/pools", {"id": pool, "targetDedicatedNodes": 1, "taskSlotsPerNode": 2, **machine})
        node = wait_for(lambda: ok("GET", f"/pools/{pool}/nodes").json["value"])[0]["id"]
        wait_for(lambda: ok("GET", f"/pools/{pool}/nodes/{node}").json["state"] == "idle", 60)
        ok("POST", f"/pools/{pool}/nodes/{node}/users", {"name": "user"})
        return {"pool": pool, "node": node, "user": "user"}

    def _job(self, pool, command="true", **more):
        ok, job = self._caller.ok, self.new_id()
        ok("POST", "/jobs", _job(job, pool) | more)
        held = {"commandLine": "true", "dependsOn": {"taskIds": ["absent"]}}
        tasks = [{"id": "done", "commandLine": command}, {"id": "waiting", **held}, {"id": "failed", **held}]
        ok("POST", f"/jobs/{job}/addtaskcollection", {"value": tasks})
        ok("POST", f"/jobs/{job}/tasks/failed/terminate")
        return {"job": job}

    def _schedule(self):
        schedule, job = self.new_id(), {"poolInfo": {"poolId": "nowhere"}}
        self._caller.ok("POST", "/jobschedules", {"id": schedule, "schedule": {}, "jobSpecification": job})
        return {"schedule": schedule}

    def _certificate(self):
        thumbprint = self.new_id()
        self._caller.ok("POST", "/certificates", {"thumbprint": thumbprint, "thumbprintAlgorithm": "sha1", "data": "a"})
        return {"key": f"(thumbprintAlgorithm=sha1,thumbprint={thumbprint})"}

    def _stored(self):
        name = self.new_id()
        self._caller.ok("PUT", f"{OWN}/storage/{name}/a/b", b"content")
        digest = self._caller.ok("PUT", f"{OWN}/applications/{name}/versions/1", zip_of({"a": "b"})).json["sha256"]
        return {"container": name, "name": "a/b", "application": name, "version": "1", "digest": digest}


def _job(job, pool):
    options = {"usesTaskDependencies": True, "onTaskFailure": "performExitOptionsJobAction" if job == PARKED else None}
    return {"id": job, "poolInfo": {"poolId": pool}, **options}
