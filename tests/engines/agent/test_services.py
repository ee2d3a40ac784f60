"""A gang's coordination service: its pipes, and its place in a shutdown."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import msgspec
import psutil
import pytest

from batchyard.model.protocol.coordinator import CoordinatorConfig, GangStatus, Peer
from batchyard.model.protocol.messages import ErrorReported, FindPorts, Finished, Resync, SendGangStatus, Stop
from batchyard.model.records import ErrorReport
from batchyard.model.specs.gangs import Framework
from batchyard.model.times import HOUR
from tests.engines.harness import NODE, TASK
from tests.support.processes import is_alive
from tests.support.waiting import until_exists, wait_for

SERVICE = f"{TASK}/coordinator"
PEER = "127.0.0.1:2"
GATE = until_exists("go")
RECORDER = "echo $$ >pids; exec cat >heard"


def coordinator_config(members=1, address="127.0.0.1:1"):
    peers = tuple(Peer(role="worker", index=index, node_id=NODE, address=PEER) for index in range(members))
    return CoordinatorConfig(
        address=address, attempt=1, framework=Framework.JAX, hosted=True, startup_timeout=HOUR, peers=peers
    )


@pytest.fixture
def scripted(unstarted, tmp_path, monkeypatch):
    """A machine on which a launch's own script stands in for the service, so that it can misbehave."""
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "if sys.orig_argv[-1] == 'batchyard.training.hosted':\n"
        "    os.execvp('sh', ['sh', '-c', os.environ['SCRIPT']])\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    unstarted.start()
    return unstarted


def serve(machine, script, members=1):
    return machine.launch(
        [], directory=SERVICE, coordinator_config=coordinator_config(members), environment={"SCRIPT": script}
    )


def heard(machine):
    path = machine.root / SERVICE / "wd" / "heard"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def say(**error_report):
    return f"echo '{json.dumps(error_report)}'"


@pytest.mark.slow
def test_the_real_service_hears_members_and_gang_statuses_and_reports_errors(machine):
    (port,) = machine.carry_out(FindPorts(order=machine.next_order(), node_id=NODE, directory=TASK, count=1)).ports
    address = f"127.0.0.1:{port}"
    machine.run("echo 'raise SystemExit(9)' >msgspec.py", directory=SERVICE)
    shadowed = {"directory": SERVICE, "retry": True, "environment": {"PYTHONPATH": "."}}
    order = machine.launch([], coordinator_config=coordinator_config(2, address), **shadowed)
    place = {"ROLE": "worker", "ROLE_INDEX": 0, "RANK": 0, "WORLD_SIZE": 2, "ATTEMPT": 1, "ADDRESS": PEER}
    place |= {"CLUSTER": json.dumps({"worker": [PEER, PEER]}), "COORDINATOR": address}
    environment = {f"BATCHYARD_{name}": str(value) for name, value in place.items()}
    member = {"directory": f"{TASK}/0", "needs_tools": True, "environment": environment}

    assert machine.run("batchyard kv set up yes && batchyard barrier alone --timeout 0.5", **member).exit_code == 1
    (report,) = wait_for(lambda: machine.error_reports)
    assert report.order == order
    assert "/job:worker/task:1" in report.error_report.message
    machine.send(SendGangStatus(order=order, gang_status=GangStatus(failure="It is all over.")))
    assert "It is all over." in machine.run("batchyard kv get never", **member).stderr_tail
    machine.send(Stop(order=order))
    assert machine.result(order).stopped


def test_a_service_that_does_not_read_holds_up_nothing(scripted):
    order = serve(scripted, f"{GATE}; {RECORDER}", members=5000)
    scripted.send(*(SendGangStatus(order=order, gang_status=GangStatus(ended={0: code})) for code in (1, 2)))
    scripted.boot()
    (scripted.root / SERVICE / "wd" / "go").touch()
    wait_for(lambda: heard(scripted)[1:])
    scripted.send(SendGangStatus(order=order, gang_status=GangStatus(failure="é\n")))
    wait_for(lambda: heard(scripted)[2:])
    assert msgspec.convert(heard(scripted)[0], CoordinatorConfig, strict=False) == coordinator_config(5000)
    assert heard(scripted)[1:] == [{"ended": {"0": 2}}, {"failure": "é\n"}]


def test_last_words_come_before_the_end_and_no_descriptor_is_left(scripted):
    scripted.run(["true"])
    agent = psutil.Process(scripted.agent_pid())
    descriptors = agent.num_fds()
    script = f"echo noise; {say(message='one')}; printf %s $({say(message='two')} | tr -d ' '); echo why >&2; exit 3"
    order = serve(scripted, script, members=5000)
    assert (scripted.result(order).exit_code, scripted.result(order).stderr_tail) == (3, "why\n")
    *said, end = [each for batch in scripted.batches for each in batch if getattr(each, "order", None) == order]
    assert [report.error_report.message for report in said] == ["one", "two"]
    assert isinstance(end, Finished)
    scripted.send(SendGangStatus(order=order, gang_status=GangStatus()))
    scripted.boot()
    assert agent.num_fds() == descriptors


def test_hello_repeats_the_last_fatal_error_report(scripted):
    order = serve(scripted, f"{say(message='a')}; {say(message='b', fatal=True)}; {say(message='c')}; {RECORDER}")
    wait_for(lambda: len(scripted.error_reports) == 3)
    scripted.send(Resync())
    (hello,) = wait_for(lambda: scripted.hellos[1:])
    assert hello.error_reports == (ErrorReported(order=order, error_report=ErrorReport(message="b", fatal=True)),)


def test_hello_repeats_the_last_record_of_barriers(scripted):
    records = [{"number": n, "title": "b", "state": "waiting", "arrived": [0], "missing": [1]} for n in (1, 2)]
    order = serve(scripted, "; ".join([*(f"echo '{json.dumps([each])}'" for each in records), RECORDER]))
    wait_for(lambda: len(scripted.barrier_reports) == 2)
    scripted.send(Resync())
    (hello,) = wait_for(lambda: scripted.hellos[1:])
    assert [(each.order, each.barriers[0].number) for each in hello.barrier_reports] == [(order, 2)]


def test_a_service_that_waits_for_its_directory_misses_no_gang_status(scripted):
    serve(scripted, RECORDER)
    scripted.pids(1, SERVICE)
    clear = scripted.clear_order(TASK, remove=False)
    launch = scripted.launch_order(
        [], directory=SERVICE, coordinator_config=coordinator_config(), environment={"SCRIPT": RECORDER}
    )
    scripted.send(clear, launch, SendGangStatus(order=launch.order, gang_status=GangStatus(culprit=0)))
    scripted.result(clear.order)
    scripted.boot()
    assert wait_for(lambda: heard(scripted)[1:]) == [{"culprit": 0}]


@pytest.mark.slow
def test_in_a_shutdown_a_service_is_warned_and_outlasts_its_own_members(scripted):
    order = serve(scripted, RECORDER)
    scripted.send(SendGangStatus(order=order, gang_status=GangStatus(ended={0: 0})))
    saver = f"trap '{GATE}; exit 0' TERM; echo $$ >pids; while :; do sleep 0.02; done"
    scripted.launch(saver, node_id="node-2", directory=f"{TASK}/1", grace=HOUR)
    scripted.launch(saver, directory=f"{TASK}-2/0", grace=HOUR)
    scripted.launch("trap '' TERM; echo $$ >pids; sleep 600", directory="plain")
    member, stranger = f"../node-2/{TASK}/1", f"{TASK}-2/0"
    service, plain, *_ = [scripted.pids(1, directory)[0] for directory in (SERVICE, "plain", member, stranger)]
    with ThreadPoolExecutor() as threads:
        stopping = threads.submit(scripted.stop, keep_tasks=False)
        try:
            # The usual grace has passed when this one dies.
            wait_for(lambda: not is_alive(plain))
            assert heard(scripted)[-1] == {"ended": {"0": 0}, "preempted": True}
            assert is_alive(service)
            (scripted.root / member / "wd" / "go").touch()
            wait_for(lambda: not is_alive(service))
            assert not stopping.done()
        finally:
            scripted.loop.call_soon_threadsafe(scripted.engine.force_stop)
        stopping.result()
    results = scripted.start().finished
    assert sorted(result.exit_code for result in results) == [0, 137, 137, 143]
    assert all(result.stopped for result in results)


def test_a_second_signal_to_the_agent_cuts_the_grace_short(machine):
    order = machine.launch("trap 'touch warned' TERM; echo $$ >pids; while :; do sleep 0.02; done", grace=HOUR)
    machine.pids(1)
    os.kill(machine.agent_pid(), signal.SIGTERM)
    wait_for((machine.wd / "warned").exists)
    machine.signal_agent(signal.SIGTERM)
    (result,) = wait_for(lambda: machine.hellos[1:])[0].finished
    assert (result.order, result.exit_code) == (order, 137)
