"""`batchyard.member` and the commands built on it, against a hosted service."""

import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from batchyard import member
from batchyard.training.environment import member_environment
from tests.support.coordination import BATCHYARD, XLA, Wire, free_address
from tests.support.machine import coordinator_config, peers


@pytest.fixture
def gang():
    return coordinator_config(peers(["ps"], chief=1, worker=2, ps=1), address=free_address())


def me(gang, rank):
    return member.current(member_environment(gang, rank))


def shell(gang, rank, script):
    # A proxy that is not there, which the commands must not try.
    environment = os.environ | {"http_proxy": f"http://{free_address()}", "no_proxy": ""}
    environment |= member_environment(gang, rank) if gang else {}
    script = f'batchyard() {{ {shlex.join(BATCHYARD)} "$@"; }}; {script}'
    return subprocess.run(["sh", "-ec", script], env=environment, capture_output=True)


def test_a_member_knows_its_place(gang):
    own = me(gang, 2)
    assert (own.role, own.index, own.rank, own.world_size, own.attempt, own.address) == ("worker", 1, 2, 4, 1, "h2:70")
    assert (own.count("worker"), own.count("evaluator"), own.address_of("worker", 0)) == (2, 0, "h1:70")
    for role, index, problem in [
        ("worker", 2, "no task 2"),
        ("worker", -1, "no task -1"),
        ("cook", 0, "no role 'cook'"),
    ]:
        with pytest.raises(LookupError, match=problem):
            own.address_of(role, index)


def test_outside_a_gang(gang):
    with pytest.raises(member.NotInGangError, match="not a member of a gang"):
        member.current({})
    with pytest.raises(member.NotInGangError, match="not as a gang sets them"):
        member.current(member_environment(gang, 0) | {"BATCHYARD_CLUSTER": "[]"})
    with pytest.raises(member.NotInGangError, match="BATCHYARD_COORDINATOR"):
        replace(me(gang, 0), coordinator=None).barrier("b")
    done = shell(None, 0, "batchyard barrier b")
    assert (done.returncode, b"not a member of a gang" in done.stderr) == (2, True)


def test_calls_wait_for_the_service_and_for_each_other(gang, host):
    def count_in_step(own):
        sums = []
        for step in range(10):
            own.set(f"count/{own.rank}", str(step))
            own.barrier("step")
            sums.append(sum(int(own.try_get(f"count/{rank}")) for rank in range(3)))
            own.barrier("step")
        return sums

    with ThreadPoolExecutor() as pool:
        results = pool.map(count_in_step, [me(gang, rank) for rank in range(3)])
        host(gang)
        assert list(results) == [list(range(0, 30, 3))] * 3


def test_errors_say_what_happened(gang, host):
    service, own = host(gang), me(gang, 1)
    assert own.try_get("unset") is None
    with pytest.raises(TimeoutError, match=r"'unset' was not set within 0\.01 s"):
        own.get("unset", timeout=0.01)
    with pytest.raises(member.GangTimeoutError, match=r"Missing: /job:worker/task:1 \(node n2, h2:70, running\)"):
        own.barrier("b", 0.01, roles="worker")
    assert not service.error_report().fatal
    with pytest.raises(member.GangError, match="no role 'cook'"):
        own.barrier("b", roles=["cook"])
    service.status(failure="it raised", culprit=0)
    with pytest.raises(member.GangError, match=r"^Batchyard is stopping this gang: /job:chief/task:0: it raised"):
        own.get("unset", timeout=float("inf"))


def test_a_service_that_never_comes(gang, monkeypatch):
    monkeypatch.setattr(member, "_SERVICE_START", 0.1)
    with pytest.raises(member.GangError, match=f"no answer from the coordination service at {gang.address}"):
        me(gang, 0).try_get("k")


def test_the_frameworks_keys_and_barriers_are_apart(gang, host):
    host(gang)
    with Wire(gang.address, XLA) as wire:
        wire.register(0, 1, 2, 3)
        me(gang, 0).set("k", b"ours")
        me(gang, 0).barrier("b", roles="chief")
        assert wire.call("InsertKeyValue", entry={"key": "k", "value": b"theirs"}).code == "OK"
        assert wire.call("Barrier", task=1, name="b", tasks=[1], timeout_ms=60_000).code == "OK"
    assert me(gang, 1).get("k") == b"ours"


@pytest.mark.slow
def test_the_commands_in_a_loop(gang, host):
    host(gang)
    script = """for round in 1 2; do
        batchyard kv set "$BATCHYARD_ROLE_INDEX/$round" "-$round$(printf '\\377')"
        batchyard barrier round --role worker
        batchyard kv get "$((1 - BATCHYARD_ROLE_INDEX))/$round" --timeout 0
    done"""
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda rank: shell(gang, rank, script), (1, 2)))
    assert [(done.stdout, done.stderr) for done in results] == [(b"-1\xff\n-2\xff\n", b"")] * 2


@pytest.mark.slow
def test_the_commands_fail_clearly(gang, host):
    host(gang)
    for command, exit_code, problem in [
        ("barrier b --timeout 0.01", 1, b"Barrier 'b' timed out"),
        ("kv get k --timeout 0", 1, b"Key 'k' was not set"),
        ("kv get k --timeout -1", 2, b"a timeout is 0 or more seconds"),
        ("kv get $(printf '\\377')", 2, b"is not UTF-8"),
    ]:
        done = shell(gang, 0, f"batchyard {command}")
        assert (done.returncode, problem in done.stderr) == (exit_code, True), done.stderr
