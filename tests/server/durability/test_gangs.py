"""A running gang, when the server or the agent dies or stops."""

import os
import shlex
import signal

import pytest
from azure.batch import models

from tests.support.processes import is_alive
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

RANKS = (0, 1)
# Only the first attempt stays.
STAY = "[ $BATCHYARD_ATTEMPT = 1 ] || exit 0; touch ready-$BATCHYARD_RANK; while :; do sleep 0.02; done"


def start_gang(workload, script, roles=None):
    """Each member's run is recorded as RANK/ATTEMPT. Returns when the script has touched ready-RANK in each."""
    script = f"cd {shlex.quote(str(workload.directory))}; echo $BATCHYARD_RANK/$BATCHYARD_ATTEMPT $$ >>starts; {script}"
    gang = {"gracePeriod": "PT1H", "roles": roles or [{"name": "worker", "numTasks": len(RANKS)}]}
    task = {"id": "gang", "commandLine": shlex.join(["/bin/sh", "-c", script]), "gang": gang}
    workload.batch.create_task("job", models.BatchTaskCreateOptions(task))
    wait_for(lambda: all_touched(workload, "ready"))
    return [workload.process_ids(f"{rank}/1")[0] for rank in RANKS]


def all_touched(workload, name):
    return all((workload.directory / f"{name}-{rank}").exists() for rank in RANKS)


def outcome(workload):
    info = workload.finish()["gang"]
    return info.result, info.retry_count, info.requeue_count


def assert_ran_again_whole(workload):
    assert outcome(workload) == ("success", 0, 1)
    assert workload.runs() == {"0/1": 1, "1/1": 1, "0/2": 1, "1/2": 1}


def test_members_pass_a_barrier_while_the_server_is_dead(own_server, workload):
    meet = "batchyard barrier outage && touch passed-$BATCHYARD_RANK || exit 1"
    start_gang(
        workload,
        f"touch ready-$BATCHYARD_RANK; {workload.gate('down')}; {meet}; {workload.gate('up')}; batchyard barrier after",
    )
    own_server.kill()
    workload.open_gate("down")
    wait_for(lambda: all_touched(workload, "passed"))
    own_server.start()
    workload.open_gate("up")
    assert outcome(workload) == ("success", 0, 0)
    assert workload.runs() == {"0/1": 1, "1/1": 1}


def test_the_agents_death_restarts_the_gang_whole_without_using_a_retry(own_server, workload):
    members = start_gang(workload, f"batchyard barrier start || exit 1; {STAY}")
    before = own_server.processes()
    os.kill(int((own_server.data / "machine" / "agent.pid").read_text()), signal.SIGKILL)
    assert_ran_again_whole(workload)
    assert not any(map(is_alive, [*members, *before]))


def test_a_clean_stop_gives_the_grace_and_leaves_no_process(own_server, workload):
    # The pause outlasts the 2 s that an ordinary task gets, and the barrier needs the service to be there still.
    save = "sleep 2.5; batchyard barrier save && touch saved-$BATCHYARD_RANK; exit 0"
    start_gang(workload, f"trap '{save}' TERM; {STAY}")
    assert own_server.stop() == 0
    assert all_touched(workload, "saved")
    assert own_server.processes() == []
    assert "Traceback" not in own_server.log.read_text()
    own_server.start()
    assert_ran_again_whole(workload)


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_the_server_says_what_it_waits_for_and_a_second_signal_ends_the_wait(own_server, workload, stop_signal):
    members = start_gang(workload, f"trap '' TERM; {STAY}")
    os.kill(own_server.pid, stop_signal)
    wait_for(lambda: "Waiting up to 3600 s" in own_server.log.read_text())
    assert "job/job-1/gang/1" in own_server.log.read_text()
    assert all(map(is_alive, members))
    assert own_server.stop(stop_signal) == 0
    assert own_server.processes() == []


def test_in_a_clean_stop_a_background_member_outlasts_the_others_save(own_server, workload):
    roles = [{"name": "chief", "numTasks": 1}, {"name": "server", "numTasks": 1, "background": True}]
    save = "[ $BATCHYARD_RANK = 1 ] || sleep 0.5; echo $BATCHYARD_ROLE >>saved; exit 0"
    start_gang(workload, f"trap '{save}' TERM; {STAY}", roles)
    assert own_server.stop() == 0
    assert (workload.directory / "saved").read_text().split() == ["chief", "server"]
    assert own_server.processes() == []
    own_server.start()
    assert outcome(workload) == ("success", 0, 1)
