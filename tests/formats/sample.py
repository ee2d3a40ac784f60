"""Makes a sample of today's data directory, for later releases to open: python -m tests.formats.sample FILE.tar.gz"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.api.raw import Api
from tests.support.server import ServerProcess

TASKS = "/jobs/work/tasks"
READ = (
    *("/jobs", "/jobschedules", TASKS, "/jobs/work/taskcounts", "/jobs/ended/tasks"),
    *("/jobs/ended/jobpreparationandreleasetaskstatus", "/batchyard/v1/jobs/run/tasks/count/tries"),
)
STORED = "/batchyard/v1/storage/results/a.txt"
# The rest of the machine's directory is about processes, and holds paths of the machine that made it.
_KEPT = ("batchyard.db", "logs.db", "storage", "machine/nodes", "machine/work")


def replies(api, paths):
    return {path: json.loads(api.get(path).content.decode().replace(api.server.endpoint, "")) for path in paths}


def fill(api):
    """`waiting` runs once the task `later` has been added and has succeeded."""
    true, forever = {"commandLine": "true"}, {"retentionTime": "P36500D"}
    on_pool = {"poolInfo": {"poolId": "pool"}}
    api.create("/pools", id="pool", targetDedicatedNodes=2, taskSlotsPerNode=2)
    api.create("/jobs", id="ended", jobPreparationTask=true, jobReleaseTask=true, **on_pool)
    api.wait_until(api.create("/jobs/ended/tasks", id="only", **true), "completed")
    api.create("/jobs/ended/tasks", id="too-big", requiredSlots=3, **true)
    api.request("POST", "/jobs/ended/terminate")
    api.wait_until("/jobs/ended", "completed")
    api.create("/jobs", id="work", usesTaskDependencies=True, **on_pool)
    for task in (
        {"id": "1", "commandLine": "echo kept"},
        {"id": "Bad", "commandLine": "sh -c 'echo oops >&2; exit 3'"},
        {"id": "gang", "gang": {"roles": [{"name": "worker", "numTasks": 2}]}, **true},
    ):
        api.wait_until(api.create(TASKS, constraints=forever, **task), "completed")
    parents = {"taskIds": ["later"], "taskIdRanges": [{"start": 1, "end": 1}]}
    api.create(TASKS, id="waiting", dependsOn=parents, **true)
    api.create("/jobschedules", id="far", schedule={"doNotRunUntil": "2200-01-01"}, jobSpecification=on_pool)
    assert api.request("PUT", STORED, b"stored").status < 300

    secrets = {"variables": [{"name": "WORD", "value": "tried"}]}
    api.create("/jobs", id="run", run={"outputs": ["tries"]}, secrets=secrets, **on_pool)
    counting = "sh -c 'echo $WORD >> tries; wc -l < tries; test $(wc -l < tries) = 3'"
    twice = forever | {"maxTaskRetryCount": 1}
    api.wait_until(api.create("/jobs/run/tasks", id="count", commandLine=counting, constraints=twice), "completed")


def _anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(target):
    with tempfile.TemporaryDirectory() as directory:
        data = Path(directory, "data")
        with ServerProcess(data) as server:
            fill(Api(server))
            Path(directory, "replies.json").write_text(json.dumps(replies(Api(server), READ)))
        with tarfile.open(target, "w:gz") as archive:
            for name in ("replies.json", *(f"data/{kept}" for kept in _KEPT)):
                archive.add(Path(directory, name), name, filter=_anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
