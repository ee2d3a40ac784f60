import resource
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from tests.server.faults.yard import STORAGE, TASKS, Yard
from tests.support.processes import is_alive
from tests.support.waiting import wait_for


@contextmanager
def limited(process, most):
    usual = resource.prlimit(process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (most, usual[1]))
    try:
        yield
    finally:
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, usual)


def status_of_health(yard):
    with suppress(ConnectionError):
        return yard.health().status


@pytest.mark.slow
def test_a_crowd_of_connections_is_turned_away_and_work_goes_on(yard):
    yard.add_held("held")
    server = psutil.Process(yard.server.pid)
    with limited(server, 80), ExitStack() as crowd:
        early = crowd.enter_context(yard.connection())
        for _ in range(70):
            crowd.enter_context(yard.connection())
        wait_for(lambda: status_of_health(yard) == 503)
        # Those that are turned away and stay silent are cut off, which frees the reserve.
        wait_for(lambda: server.num_fds() <= 64)
        refused = yard.get(TASKS)
        assert refused.refusal == (503, "ServerBusy")
        assert b"open files" in refused.content
        yard.release()
        early.sendall(yard.head("PUT", f"{STORAGE}/box/file", content_length=2) + b"ok")
        assert early.recv(1000).startswith(b"HTTP/1.1 201")

        crowd.close()
        wait_for(lambda: status_of_health(yard) == 200)
        yard.assert_ran_once("held")
    assert yard.log().count("limit of 80 open files") == 1


def test_a_server_with_no_descriptor_left_answers_503_and_recovers(own_server):
    yard = Yard(own_server)
    with yard.connection(yard.head("HEAD", "/health")) as early, ExitStack() as stack:
        assert early.recv(1000).startswith(b"HTTP/1.1 200")
        with limited(psutil.Process(own_server.pid), 3):
            stack.enter_context(yard.connection())
            # The first needs a connection to the database, as nothing has been read yet.
            for path in ("/pools/pool", f"{STORAGE}/box/file"):
                early.sendall(yard.head("HEAD", path))
                assert early.recv(1000).startswith(b"HTTP/1.1 503")
    yard.with_job().add("later")
    yard.assert_ran_once("later")
    assert "Traceback" not in yard.log()


@pytest.mark.slow
def test_tasks_beyond_the_agents_descriptors_wait_and_none_fails(own_server):
    yard = Yard(own_server).with_job(slots=12)
    agent, names = yard.agent(), [f"task-{number}" for number in range(12)]
    with limited(agent, agent.num_fds() + 32):
        for name in names:
            yard.add(name, yard.hold)
        (error,) = wait_for(lambda: yard.node().get("errors"))
        assert error["code"] == "ResourcesExhausted"
        assert "Too many open files" in error["message"]
        assert yard.get(f"{TASKS}/task-0/files/stdout.txt").status == 200
        yard.release()
        for name in names:
            yard.assert_ran_once(name)
        wait_for(lambda: yard.node()["state"] == "idle")
    assert yard.agent() == agent


@pytest.mark.slow
def test_an_agent_with_no_descriptor_left_keeps_its_tasks(own_server):
    yard = Yard(own_server).with_job(slots=3)
    agent, held = yard.agent(), yard.add_held("held", then="sleep 100 & exit 3")
    with limited(agent, 3):
        yard.add("waiting")
        wait_for(lambda: yard.node()["state"] == "unusable")
        yard.add("queued")
        assert b"Too many open files" in yard.get(f"/batchyard/v1{TASKS}/queued/why").content
        yard.release()
        wait_for(lambda: not is_alive(held))
        assert yard.get(f"{TASKS}/held/files/stdout.txt").refusal == (503, "ServerBusy")
    yard.assert_ran_once("held", exit_code=3)
    yard.assert_ran_once("waiting")
    assert yard.agent() == agent
