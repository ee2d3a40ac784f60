"""One verdict when a gang fails, and what a restart or an early end does to its members."""

import shlex
import sys

import pytest
from azure.batch import models

from tests.sdk15.builders import details, gang, retries, role
from tests.support.processes import is_alive
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

# Rank 2 drops its connections and is the last to exit, as an interpreter that is slow to shut down would be.
LOSE_A_PEER = """
import json, os, socket, struct, subprocess, sys, time

host, port = json.loads(os.environ["BATCHYARD_CLUSTER"])["worker"][2].rsplit(":", 1)
if os.environ["BATCHYARD_RANK"] == "2":
    with socket.create_server((host, int(port))) as listener:
        for peer, _ in [listener.accept(), listener.accept()]:
            peer.recv(1)
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            peer.close()
    subprocess.run(sys.argv[1], shell=True)
    raise ValueError("the loss is NaN")
while (link := socket.socket()).connect_ex((host, int(port))):
    link.close()
    time.sleep(0.02)
link.send(b"x")
link.recv(1)
"""


def test_the_verdict_names_the_member_that_raised_and_not_the_peers_that_lost_it(scene, gate):
    job = scene.job(scene.pool(nodes=3))
    job.add(gang("train", shlex.join([sys.executable, "-c", LOSE_A_PEER, gate.hold]), 3))
    job.wait_members("train", ["completed", "completed", "running"])
    gate.open()
    failure = job.finished("train").failure_info
    verdict = details(failure)
    assert failure.code == "GangMemberFailed"
    assert (verdict["Member"], verdict["Rank"], verdict["ExitCode"]) == ("/job:worker/task:2", "2", "1")
    assert verdict["NodeId"] == job.members("train", "nodeId")[2]
    assert "ValueError: the loss is NaN" in verdict["StderrTail"]
    assert all("ConnectionResetError" in tail for tail in job.members("train", "stderrTail")[:2])
    assert "the loss is NaN" in job.why("train")["stderrTail"]


def test_a_failure_stops_the_other_members_and_shows_in_the_subtasks(scene, gate, second_gate):
    job = scene.job(scene.pool(slots=3))
    job.add(gang("train", roles=[role("worker", 2, gate.hold), role("doomed", 1, f"{second_gate.hold}; exit 7")]))
    workers = gate.reached(2)
    second_gate.open()
    assert details(job.finished("train").failure_info)["ExitCode"] == "7"
    assert not any(map(is_alive, workers))
    ends = [(each.result, each.failure_info.code, each.exit_code) for each in job.subtasks("train")]
    assert ends == [("failure", "TaskEnded", 143), ("failure", "FailureExitCode", 7)]


def test_a_member_whose_program_is_missing_is_named(scene, gate):
    job = scene.job(scene.pool(slots=2))
    roles = [role("worker"), role("typo", commandLine="no-such-program")]
    failure = job.run(gang("train", gate.hold, roles)).failure_info
    assert (failure.code, details(failure)["Member"]) == ("GangMemberFailed", "/job:typo/task:0")
    assert "ExitCode" not in details(failure)
    assert "no-such-program" in failure.message


def test_a_death_fails_a_pending_barrier_long_before_its_timeout(scene):
    job = scene.job(scene.pool(slots=2))
    # It ignores the signal that stops the gang, to leave as much time as can be for hearing of the failure.
    wait = "import batchyard.member as member, signal; signal.signal(15, signal.SIG_IGN); me = member.current(); "
    wait += "me.set('waiting', 'yes'); me.barrier('epoch', timeout=3600)"
    roles = [
        role("waiter", commandLine=shlex.join([sys.executable, "-c", wait])),
        role("doomed", 1, "batchyard kv get waiting; exit 3"),
    ]
    assert details(job.run(gang("train", roles=roles)).failure_info)["Member"] == "/job:doomed/task:0"
    assert job.members("train", "exitCode") == [1, 3]
    assert "/job:doomed/task:0" in job.outputs("train", "stderr.txt")[0]


def test_a_barrier_timeout_lists_who_arrived_and_where_each_absentee_is(scene, gate):
    job = scene.job(scene.pool(nodes=2))
    roles = [role("punctual", 1, "batchyard barrier epoch --timeout 0.2"), role("slow", 1, gate.hold)]
    failure = job.run(gang("train", roles=roles)).failure_info
    assert (failure.code, details(failure)["Member"]) == ("GangMemberAbsent", "/job:slow/task:0")
    tail = failure.message.splitlines()[-1]
    assert tail.index("/job:punctual/task:0") < tail.index("/job:slow/task:0")
    assert job.members("train", "nodeId")[1] in tail
    assert "running" in tail


def test_a_silent_gang_is_failed_with_the_last_line_of_each_member(scene, gate):
    job = scene.job(scene.pool(slots=2))
    # The first member to write opens the way for the second, which is therefore the later one.
    behind = role("behind", 1, f"echo step 3; touch $AZ_BATCH_TASK_SHARED_DIR/go; {gate.hold}")
    ahead = "until [ -e $AZ_BATCH_TASK_SHARED_DIR/go ]; do sleep .02; done; sleep .05; echo step 4 >&2"
    roles = [role("ahead", 1, f"{ahead}; {gate.hold}"), behind]
    failure = job.run(gang("train", roles=roles, options={"stallTimeout": "PT2S"})).failure_info
    verdict = details(failure)
    assert (failure.code, verdict["Member"]) == ("GangStalled", "/job:behind/task:0")
    assert verdict["/job:behind/task:0"].endswith("Z step 3")
    assert verdict["/job:ahead/task:0"].endswith("Z step 4")


def test_all_members_share_one_attempt_number_and_a_limit_of_2_allows_3_attempts(scene, journal):
    job = scene.job(scene.pool(nodes=3))
    # Another rank fails in each attempt, once all three have made their note.
    everyone = f"until [ $({journal.count}) = $((3 * BATCHYARD_ATTEMPT)) ]; do sleep .02; done"
    script = f"{journal.note('$BATCHYARD_ATTEMPT')}; {everyone}; test $BATCHYARD_ATTEMPT != $((BATCHYARD_RANK + 1))"
    info = job.run(gang("train", script, 3, constraints=retries(2)))
    assert journal.lines == ["1"] * 3 + ["2"] * 3 + ["3"] * 3
    assert (info.retry_count, job.gang("train")["attempt"], details(info.failure_info)["Rank"]) == (2, 3, "2")
    assert {"name": "Rank", "value": "1"} in job.gang("train")["previousFailureInfo"]["details"]


def test_a_second_attempt_sees_none_of_the_keys_of_the_first(scene, journal):
    job = scene.job()
    write = "[ $BATCHYARD_ATTEMPT = 2 ] || batchyard kv set session old"
    read = journal.note("$BATCHYARD_ATTEMPT $(batchyard kv get session --timeout 0.5 || echo nothing)")
    info = job.run(gang("train", f"{write}; {read}; test $BATCHYARD_ATTEMPT = 2", 1, constraints=retries(1)))
    assert (info.result, journal.lines) == ("success", ["1 old", "2 nothing"])


def test_a_survivor_of_one_attempt_does_not_know_the_service_of_the_next(scene, journal):
    scene.job().run(gang("train", f"{journal.note('$BATCHYARD_COORDINATOR')}; false", 1, constraints=retries(2)))
    assert len(set(journal.lines)) == 3


# The first attempt leaves its variables behind and fails. The second tries them, as a survivor would.
AS_A_SURVIVOR = """
import json, os, pathlib, sys
import batchyard.member as member
me, saved = member.current(), pathlib.Path(sys.argv[1])
if me.attempt == 1:
    saved.write_text(json.dumps(dict(os.environ)))
    sys.exit(1)
me.set("own", "new")
survivor, member._SERVICE_START = member.current(json.loads(saved.read_text())), 0.2
for call in (lambda: survivor.set("session", "old"), lambda: survivor.barrier("epoch")):
    try:
        call()
    except member.GangError:
        print("refused")
member._SERVICE_START = 60
print(me.try_get("session"))
"""


def test_a_survivor_of_one_attempt_can_neither_write_nor_join_a_barrier_in_the_next(scene, tmp_path):
    job, command = scene.job(), shlex.join([sys.executable, "-c", AS_A_SURVIVOR, str(tmp_path / "variables")])
    assert job.run(gang("train", command, 1, constraints=retries(1))).result == "success"
    assert job.outputs("train") == ["refused\nrefused\nNone\n"]


def test_a_requeue_leaves_time_for_a_checkpoint_and_uses_no_retry(scene, gate, tmp_path):
    job = scene.job(scene.pool(nodes=2))
    checkpoint = shlex.quote(str(tmp_path)) + "/checkpoint-$BATCHYARD_RANK"
    # Saving takes longer than the 2 s that an ordinary task has between SIGTERM and SIGKILL.
    save = f"sleep 2.5; echo saved in $BATCHYARD_ATTEMPT > {checkpoint}; exit 1"
    script = f"cat {checkpoint} && exit; {gate.hold_until_terminated(save)}"
    job.add(gang("train", script, options={"gracePeriod": "PT1M"}))
    gate.reached(2)
    job.disable("requeue").result()
    assert (job.task("train").state, job.subtasks("train")) == ("active", [])
    job.enable()
    info = job.finished("train")
    assert (info.result, info.retry_count, info.requeue_count, job.gang("train")["attempt"]) == ("success", 0, 1, 2)
    assert job.outputs("train") == ["saved in 1\n"] * 2


@pytest.mark.parametrize("ending", ["terminate", "delete"])
def test_ending_the_task_ends_every_member_and_frees_the_slots(scene, batch, gate, ending):
    pool = scene.pool(nodes=2)
    job = scene.job(pool)
    job.add(gang("train", gate.hold, constraints=retries(3)))
    members = gate.reached(2)
    if ending == "terminate":
        batch.terminate_task(job.id, "train")
        assert (job.finished("train").failure_info.code, job.gang("train")["attempt"]) == ("TaskEnded", 1)
    else:
        batch.delete_task(job.id, "train")
        for node in pool.node_ids():
            wait_for(lambda node=node: job.directory("train") not in pool.paths(node))
    pool.wait_nodes("idle")
    assert not any(map(is_alive, members))


def test_the_time_limit_ends_the_whole_gang(scene, gate):
    job = scene.job(scene.pool(nodes=2))
    limit = models.BatchTaskConstraints({"maxWallClockTime": "PT1S"})
    assert job.run(gang("train", gate.hold, constraints=limit)).failure_info.code == "TaskEnded"
    assert job.members("train", "exitCode") == [143, 143]


def test_a_failed_gang_can_be_reactivated(scene, batch):
    job = scene.job(scene.pool(nodes=2))
    assert job.run(gang("train", "test $BATCHYARD_ATTEMPT = 2")).result == "failure"
    batch.reactivate_task(job.id, "train")
    assert job.finished("train").result == "success"
