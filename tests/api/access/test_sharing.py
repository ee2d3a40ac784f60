"""What users see of each other, and what their work may refer to."""

import json
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from azure.core.exceptions import HttpResponseError

from batchyard.client.datadir import DataDirectory
from batchyard.model import identity, tokens
from tests.api.access.work import OWN, SAYS_IT, SECRET, add_pool, job_in, refusal, run_task
from tests.api.management.test_pools import ACCOUNT
from tests.fuzz.caller import read_reply
from tests.support.sdk import batch_client
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
FORBIDDEN = (403, "Forbidden")


@pytest.fixture(scope="module")
def lab(team):
    """The administrator's pool, on whose node Ada and Bob have each run a job named after them."""
    node = add_pool(team.admin, "lab")
    for name in ("ada", "bob"):
        user = getattr(team, name)
        user.ok("POST", "/jobs", {"id": name, **job_in("lab", jobPreparationTask=SAYS_IT)})
        run_task(user, name, "t")
    return SimpleNamespace(node=f"/pools/lab/nodes/{node}")


def test_a_person_alone_sees_no_owner(api, job):
    assert not {"owner", "isRestricted"} & set(api.read(job))


def test_everyone_sees_a_jobs_name_owner_state_and_size(team, lab):
    job = team.bob.ok("GET", "/jobs/ada").json
    assert (job["owner"], job["state"], job["poolInfo"], job["isRestricted"]) == (
        "ada",
        "active",
        {"poolId": "lab"},
        True,
    )
    assert team.bob.ok("GET", "/jobs/ada/taskcounts").json["taskCounts"]["succeeded"] == 1
    assert "isRestricted" not in team.ada.ok("GET", "/jobs/ada").json


def test_select_and_expand_bring_out_nothing_hidden(team, lab):
    query = {"$select": "id,owner,metadata,commonEnvironmentSettings,stats", "$filter": "id eq 'ada'"}
    assert team.bob.ok("GET", "/jobs", None, query).json["value"] == [{"id": "ada", "owner": "ada"}]
    assert team.bob.ok("GET", "/lifetimejobstats").json["numSucceededTasks"] == "1"


def test_a_filter_cannot_probe_a_start_task(team, lab):
    query = {"$filter": "startTaskInfo/exitCode eq 0"}
    assert len(team.admin.ok("GET", "/pools/lab/nodes", None, query).json["value"]) == 1
    assert team.bob.send("GET", "/pools/lab/nodes", None, query).status == 400


def test_a_shared_node_shows_each_user_their_own_tasks(team, lab):
    def recent(user):
        return [task["jobId"] for task in user.ok("GET", lab.node).json["recentTasks"]]

    assert (recent(team.bob), recent(team.admin)) == (["bob"], ["ada", "bob"])


def test_a_shared_node_serves_each_user_their_own_files(team, lab):
    own = f"{lab.node}/files/workitems/bob/job-1/jobpreparation/stdout.txt"
    reply = team.bob.ok("GET", own)
    assert (reply.content, reply.headers["ocp-batch-file-url"].endswith(own)) == (f"{SECRET}\n".encode(), True)
    assert refusal(team.ada.send("GET", own)) == FORBIDDEN


@pytest.mark.parametrize(
    "path",
    [
        "startup/stdout.txt",
        "workitems/ada/job-1/t/stdout.txt",
        "workitems/bob/job-1/t/../../../ada/job-1/t/stdout.txt",
        "workitems/bob/job-1/../../ada/job-1/t/stdout.txt",
        "workitems/bob/../ada/job-1/t/stdout.txt",
        "workitems/bob/job-1/linked/wd/theirs/stdout.txt",
    ],
)
def test_no_path_on_a_shared_node_leads_to_anothers_files(team, lab, path):
    if "linked" in path:
        run_task(team.bob, "bob", "linked", commandLine="ln -s ../../../../ada/job-1/t theirs")
    reply = team.bob.send("GET", f"{lab.node}/files/{path}")
    assert reply.status in (400, 403, 404)
    output = team.bob.send("GET", f"/ui/api{lab.node}/output", None, {"directory": path.removesuffix("/stdout.txt")})
    assert "data" not in output.json


def test_the_dashboard_shows_a_jobs_output_only_to_its_owner(team, lab):
    address, query = f"/ui/api{lab.node}/output", {"job": "ada", "task": "t"}
    assert team.ada.ok("GET", address, None, query).json["data"]
    assert refusal(team.bob.send("GET", address, None, query)) == FORBIDDEN


def test_events_are_of_ones_own_work_and_of_shared_pools(team, lab):
    team.ada.ok("POST", "/pools", {"id": "quiet"})
    team.bob.ok("POST", "/jobs", {"id": "last", **job_in("none")})
    with team.bob.connect() as stream:
        stream.sendall(team.bob.head("GET", f"{OWN}/events", query={"after": "0"}))
        events = []
        for line in stream.makefile("rb"):
            if line.startswith(b"data: "):
                events.append(json.loads(line[6:]))
                if events[-1].get("id") == "last":
                    break
    subjects = {event.get("jobId") or event.get("poolId") or event.get("id") for event in events}
    assert {"bob", "lab"} <= subjects
    assert not {"ada", "quiet"} & subjects
    assert not any("user" in event for event in events)


def test_usage_names_the_owner_of_each_running_task(team, lab):
    team.ada.ok("POST", "/jobs", {"id": "busy", **job_in("lab")})
    run_task(team.ada, "busy", "t", "running", commandLine="sleep 600")
    (machine,) = team.bob.ok("GET", f"{OWN}/usage").json["value"]
    assert [task["owner"] for task in machine["tasks"] if task["jobId"] == "busy"] == ["ada"]
    team.admin.ok("DELETE", "/jobs/busy")


def test_a_users_pool_takes_only_that_users_jobs(team):
    team.ada.ok("POST", "/pools", {"id": "hers"})
    team.ada.ok("POST", "/jobs", {"id": "in-hers", **job_in("hers")})
    for other in (team.bob, team.admin):
        assert refusal(other.send("POST", "/jobs", {"id": "guest", **job_in("HERS")})) == FORBIDDEN
    schedule = {"id": "guest", "schedule": {}, "jobSpecification": job_in("hers")}
    assert refusal(team.bob.send("POST", "/jobschedules", schedule)) == FORBIDDEN
    team.bob.ok("POST", "/jobs", {"id": "mover", **job_in("none")})
    team.bob.ok("POST", "/jobs/mover/disable", {"disableTasks": "requeue"})
    assert refusal(team.bob.send("PATCH", "/jobs/mover", {"poolInfo": {"poolId": "hers"}})) == FORBIDDEN


def test_a_pool_made_under_the_id_that_a_job_waits_for_does_not_get_its_tasks(team):
    team.ada.ok("POST", "/jobs", {"id": "early", **job_in("later")})
    run_task(team.ada, "early", "t", "active")
    add_pool(team.bob, "later")
    why = team.ada.ok("GET", f"{OWN}/jobs/early/tasks/t/why").json
    assert (why["code"], why["stuck"]) == ("PoolOfAnotherUser", True)
    team.bob.ok("DELETE", "/pools/later")


def test_why_keeps_a_shared_pools_start_task_private(team):
    add_pool(team.admin, "broken", startTask={"commandLine": f"sh -c 'echo {SECRET} >&2; exit 1'"})
    told = []
    for name in ("admin", "bob"):
        user, job = getattr(team, name), f"stuck-{name}"
        user.ok("POST", "/jobs", {"id": job, **job_in("broken")})
        run_task(user, job, "t", "active")
        told.append(SECRET.encode() in user.ok("GET", f"{OWN}/jobs/{job}/why").content)
    assert told == [True, False]


def test_the_default_pool_is_the_administrators_whoever_first_needs_it(team):
    assert refusal(team.ada.send("POST", "/pools", {"id": "Default"})) == FORBIDDEN
    assert team.ada.send("PUT", f"{ACCOUNT}/pools/default", {"properties": {}}).status == 403
    team.ada.ok("POST", "/jobs", {"id": "first-run", **job_in("default", run={})})
    assert team.ada.ok("GET", "/pools/default").json["owner"] == "admin"


def test_what_a_users_request_makes_in_turn_is_theirs(team):
    auto = {"poolInfo": {"autoPoolSpecification": {"poolLifetimeOption": "job", "pool": {}}}}
    team.ada.ok("POST", "/jobschedules", {"id": "nightly", "schedule": {}, "jobSpecification": auto})
    team.ada.ok("PUT", f"{ACCOUNT}/pools/managed", {"properties": {}})
    (job,) = wait_for(lambda: team.ada.ok("GET", "/jobschedules/nightly/jobs").json["value"])
    pools = [team.ada.ok("GET", f"/pools/{pool}").json for pool in (job["executionInfo"]["poolId"], "managed")]
    assert [made["owner"] for made in (job, *pools)] == ["ada"] * 3


def test_a_job_cannot_wait_for_another_users(team, lab):
    job = {"id": "after", **job_in("none", run={"after": [{"jobId": "ada"}]})}
    assert refusal(team.bob.send("POST", "/jobs", job)) == FORBIDDEN
    team.ada.ok("POST", "/jobs", job)


def test_a_pool_may_name_its_owners_certificates_and_an_administrators(team):
    def name(user, thumbprint):
        references = [{"thumbprint": thumbprint, "thumbprintAlgorithm": "sha1"}]
        return user.send("POST", "/pools", {"id": f"with-{thumbprint}", "certificateReferences": references}).status

    for user, thumbprint in ((team.admin, "a0"), (team.ada, "a1")):
        user.ok("POST", "/certificates", {"thumbprint": thumbprint, "thumbprintAlgorithm": "sha1", "data": "a"})
    assert name(team.bob, "a1") >= 400
    assert (name(team.bob, "a0"), name(team.ada, "a1")) == (201, 201)


def test_a_request_that_waits_for_its_body_cannot_reach_the_ids_next_owner(team):
    team.bob.ok("POST", "/jobs", {"id": "reused", **job_in("none")})
    body = json.dumps({"id": "t", "commandLine": "true"}).encode()
    with team.bob.connect() as slow:
        slow.sendall(team.bob.head("POST", "/jobs/reused/tasks", len(body), headers={"expect": "100-continue"}))
        assert slow.recv(1024).startswith(b"HTTP/1.1 100")
        team.bob.ok("DELETE", "/jobs/reused", None, {"force": "true"})
        team.ada.ok("POST", "/jobs", {"id": "reused", **job_in("none")})
        slow.sendall(body)
        assert refusal(read_reply(slow)) == FORBIDDEN
    assert team.ada.ok("GET", "/jobs/reused/tasks").json["value"] == []


def bearing(user, scope):
    return {"authorization": f"Bearer {tokens.mint(tokens.secret_of(user.server.key), scope)}"}


def test_a_token_has_no_more_than_its_users_rights_whatever_scope_it_claims(team, lab):
    database = DataDirectory(team.admin.server.data).database
    with closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as reading:
        (key,) = reading.execute("SELECT key FROM jobs WHERE name = 'ada'").fetchone()
    grants = (identity.Grant(identity.Audience.BATCH, identity.Holder(job), 2**62) for job in (key, None))
    for scope in (tokens.job_scope(key), *(grant.scope for grant in grants)):
        assert team.ada.send("GET", "/jobs/ada/tasks", headers=bearing(team.ada, scope)).status == 200
        assert refusal(team.bob.send("GET", "/jobs/ada/tasks", headers=bearing(team.bob, scope))) == FORBIDDEN
    stored = team.bob.send("GET", f"{OWN}/jobs/ada/tasks/t/stored", headers=bearing(team.bob, tokens.STORAGE_SCOPE))
    assert stored.status == 403


def test_a_tasks_token_is_its_owners(team, lab):
    settings = {"authenticationTokenSettings": {"access": ["job"]}}
    run_task(team.ada, "ada", "manager", commandLine="printenv AZ_BATCH_AUTHENTICATION_TOKEN", **settings)
    token = team.ada.ok("GET", "/jobs/ada/tasks/manager/files/stdout.txt").content.decode().strip()
    assert tokens.scope_of(tokens.secret_of(team.ada.server.key), token)
    headers = {"authorization": f"Bearer {token}"}
    assert [team.ada.send("GET", f"/jobs/{job}/tasks", headers=headers).status for job in ("ada", "bob")] == [200, 403]


def test_only_an_administrators_token_reads_the_metrics(team):
    replies = (user.send("GET", "/metrics", headers=bearing(user, "metrics")) for user in (team.admin, team.ada))
    assert [reply.status for reply in replies] == [200, 401]


def test_the_sdk_reads_what_is_shown_of_anothers_work(team, lab):
    schedule = {"id": "yearly", "schedule": {"recurrenceInterval": "P365D"}, "jobSpecification": job_in("none")}
    team.ada.ok("POST", "/jobschedules", schedule)
    with batch_client(team.bob.server) as batch:
        job, pool, schedule = batch.get_job("ada"), batch.get_pool("lab"), batch.get_job_schedule("yearly")
        (node,) = batch.list_nodes("lab")
        assert (job.state, job.pool_info.pool_id, job.metadata, job["owner"]) == ("active", "lab", None, "ada")
        assert (pool.current_dedicated_nodes, pool.start_task, node.start_task_info) == (1, None, None)
        assert (schedule.schedule.recurrence_interval.days, schedule.job_specification) == (365, None)
        listed = [*batch.list_jobs(), *batch.list_pools(), *batch.list_job_schedules()]
        assert SECRET not in str([each.as_dict() for each in listed if each["owner"] != "bob"])
        with pytest.raises(HttpResponseError, match="belongs to ada"):
            batch.get_task("ada", "t")


@pytest.mark.slow
def test_the_queue_shows_that_another_user_has_a_job_and_nothing_that_they_wrote(team):
    job = {"poolInfo": {"poolId": "absent"}, "displayName": "hush", "metadata": [{"name": "a", "value": "hush"}]}
    reply = team.ada.send("POST", "/batchyard/v1/submissions", {"job": job, "task": {"commandLine": "hush"}})

    def listed(user, **query):
        return user.send("GET", "/batchyard/v1/queue", None, {"ids": reply.json["id"], **query}).json["value"]

    (seen,) = listed(team.eve)
    assert (seen["owner"], seen["isRestricted"], "hush" in str(seen)) == ("ada", True, False)
    assert listed(team.eve, name="hush") == listed(team.eve, name="hush", owners="ada") == []
    assert listed(team.ada, name="hush")[0]["metadata"] == {"a": "hush"}
