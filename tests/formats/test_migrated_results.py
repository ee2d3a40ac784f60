import json
import sqlite3
from contextlib import closing

from batchyard.model import status
from batchyard.model.records import Failure
from batchyard.store.schema import MIGRATIONS

# As the release wrote them.
CANCELLED = {"code": "TaskEnded", "message": "The task was terminated."}
TIMED_OUT = {"code": "TaskEnded", "message": "The task was ended because it ran longer than its maxWallClockTime."}
FAILED = {"code": "FailureExitCode", "message": "The task exited with code 1."}


def test_a_released_job_learns_how_many_tasks_were_stopped_and_how_many_releases_failed():
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(MIGRATIONS[0] + MIGRATIONS[1])
        database.executemany("INSERT INTO jobs VALUES (?, ?, '{}')", [(1, "mixed"), (2, "clean")])
        for key, failure in enumerate([CANCELLED, CANCELLED, TIMED_OUT, FAILED]):
            row = key, str(key), json.dumps({"failure": failure})
            database.execute("INSERT INTO tasks VALUES (?, 1, ?, 'completed', 'failure', NULL, ?)", row)
        for job, node, release in [(1, "a", {"failure": FAILED}), (1, "b", {}), (2, "a", {})]:
            database.execute("INSERT INTO visits VALUES (?, ?, ?)", (job, node, json.dumps({"release": release})))

        database.executescript(MIGRATIONS[2])

        assert [json.loads(record) for (record,) in database.execute("SELECT record FROM jobs ORDER BY key")] == [
            {"cancelled_tasks": 2, "timed_out_tasks": 1, "failed_releases": 1},
            {"cancelled_tasks": 0, "timed_out_tasks": 0, "failed_releases": 0},
        ]


def test_the_completed_jobs_of_a_release_are_in_the_totals():
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(MIGRATIONS[0] + MIGRATIONS[1])
        for key, state in enumerate(["completed", "active", "completed"]):
            record = {"state": state, "pool_id": "Pool", "task_counts": {"succeeded": 2 + key}}
            database.execute("INSERT INTO jobs VALUES (?, ?, ?)", (key, str(key), json.dumps(record)))

        database.executescript(MIGRATIONS[2])

        found = database.execute("SELECT pool, owner, jobs, succeeded, failed FROM totals").fetchall()
        assert found == [("*", 0, 2, 6, 0), ("pool", 0, 2, 6, 0)]


def test_a_released_task_has_the_result_that_its_job_counts():
    words = [status.of_failure(Failure(**failure)).words for failure in (CANCELLED, TIMED_OUT, FAILED)]
    assert words == ["cancelled", "timed out", "failed"]
