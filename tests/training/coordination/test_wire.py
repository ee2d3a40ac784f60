"""Both dialects over real gRPC, against `batchyard coordinator`."""

import signal
import socket
import subprocess

import grpc
import pytest
from google.protobuf import descriptor_pool

from batchyard.training.coordination.dialects.own import OwnDialect
from batchyard.training.coordination.dialects.tf import TfDialect
from batchyard.training.coordination.dialects.xla import XlaDialect
from batchyard.training.protos import DESCRIPTOR_SET, message_class, pool
from tests.support.coordination import BATCHYARD, TF, XLA, Pending, Wire, coordinator, running
from tests.support.machine import stock
from tests.support.protos import compile_protos


def test_the_descriptor_set_is_up_to_date(tmp_path):
    compile_protos(tmp_path / "fresh")
    assert (tmp_path / "fresh").read_bytes() == DESCRIPTOR_SET.read_bytes(), "run: python -m tests.support.protos"


def test_our_messages_stay_out_of_the_default_pool():
    cluster = message_class("tensorflow.ClusterDef")(job=[{"name": "w", "tasks": {1: "h:1"}}])
    assert cluster.SerializeToString() == b"\n\x0c\n\x01w\x12\x07\x08\x01\x12\x03h:1"
    with pytest.raises(KeyError):
        descriptor_pool.Default().FindMessageTypeByName("tensorflow.ClusterDef")


@pytest.mark.parametrize("dialect", [TfDialect, XlaDialect, OwnDialect])
def test_every_rpc_is_served(dialect):
    described = set(pool().FindServiceByName(dialect.service).methods_by_name) - {"ReportErrorToTask"}
    assert set(dialect(stock(1).coordinator).handlers()) == described


@pytest.mark.parametrize(("service", "role"), [(TF, "worker"), (TF, "jax_worker"), (TF, ""), (XLA, None)])
def test_a_run_in_each_spelling(service, role):
    with coordinator("--role", "worker=2", "--heartbeat-timeout", 600) as address, Wire(address, service, role) as wire:
        wire.register(0, 1)
        assert wire.call("Heartbeat", task=1, incarnation=101).body.service_incarnation == wire.service_incarnation

        reading, large = wire.send("GetKeyValue", key="d/large"), b"\xff" * (8 << 20)
        wire.call("InsertKeyValue", entry={"key": "/d//large", "value": large})
        assert reading.reply().body.entry.value == large
        again = wire.call("InsertKeyValue", entry={"key": "d/large"})
        assert (again.code, again.payloads) == ("ALREADY_EXISTS", {})
        assert wire.call("IncrementKeyValue", key="d/n", amount=-3).body.entry.value == b"-3"
        wire.call("DeleteKeyValue", key="d/large")
        assert [entry.key for entry in wire.call("GetKeyValueDir", key="d").body.entries] == ["d/n"]
        assert wire.call("TryGetKeyValue", key="d/large").code == "NOT_FOUND"

        both = [wire.send("Barrier", task=task, name="b", timeout_ms=60_000) for task in (0, 1)]
        assert [pending.reply().code for pending in both] == ["OK", "OK"]
        late = wire.call("Barrier", task=0, name="b", counter=1, timeout_ms=1)
        assert (late.code, "Missing: /job:worker/task:1" in late.body) == ("DEADLINE_EXCEEDED", True)
        assert message_class("tensorflow.BarrierError").FromString(late.payloads["BarrierError"]).counter == 1

        alive = wire.call("GetAliveTasks", task=1, tasks=[1, 5]).body
        assert [task if service == XLA else (task.role, task.index) for task in alive.tasks] == [
            1 if service == XLA else (role, 1)
        ]
        assert alive.incarnations == [101]

        watch = ("WatchTasks", {}) if service == XLA else ("WatchJobState", {"role": role})
        version = wire.call(watch[0], version=-1, **watch[1]).body.version
        watching, poll = wire.send(watch[0], version=version, **watch[1]), wire.send("PollForError", task=0)
        wire.call("ReportErrorToService", task=1, code=15, message="é" * 5000)
        assert [(state.state, state.code) for state in watching.reply().body.states] == [(3, 0), (4, 15)]
        assert poll.reply().code == "DATA_LOSS"
        assert poll.reply().body.startswith("/job:worker/task:1 reported an error: ééé")


def test_a_client_of_another_service_is_turned_away():
    with coordinator("--role", "worker=1") as address, Wire(address, XLA) as wire:
        wire.register(0)
        reply = wire.call("TryGetKeyValue", key="k", between={"service_incarnation": wire.service_incarnation ^ 1})
    mismatch = message_class("xla.coordination.ServiceMismatchError").FromString(reply.payloads["ServiceMismatchError"])
    assert (reply.code, mismatch.service_incarnation) == ("INTERNAL", wire.service_incarnation)


def test_an_unknown_or_unreadable_rpc_gets_advice():
    command = [*BATCHYARD, "coordinator", "--listen", "127.0.0.1:0", "--role", "worker=1"]
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        with grpc.insecure_channel(process.stdout.readline().split()[-1], [("grpc.enable_http_proxy", 0)]) as channel:
            methods = ("Teleport", "Teleport", "Barrier")
            replies = [Pending(channel.unary_unary(f"/{XLA}/{name}").future(b"\xff")).reply() for name in methods]
        process.send_signal(signal.SIGINT)
        log = process.stderr.read()
        assert process.wait() == 0
    assert [reply.code for reply in replies] == ["UNIMPLEMENTED", "UNIMPLEMENTED", "INVALID_ARGUMENT"]
    assert all("`coordination: framework`" in text for text in (log, *(reply.body for reply in replies)))
    assert log.count("Teleport") == 1


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("--listen 7000 --role a=1", "--listen takes HOST:PORT"),
        ("--listen 127.0.0.1:65536 --role a=1", "--listen takes HOST:PORT"),
        ("--listen 127.0.0.1:0 --role a", "--role takes NAME=COUNT"),
        ("--listen 127.0.0.1:0 --role =1", "a role's name is"),
        ("--listen 127.0.0.1:0 --role a=0", "at least 1 task"),
        ("--listen 127.0.0.1:0 --role a=1 --role a=2", "the role a is listed twice"),
        ("--listen 127.0.0.1:0 --role a=1000 --role b=25", "1024 tasks in all"),
        ("--listen 127.0.0.1:0 --role a=1 --heartbeat-timeout nan", "--heartbeat-timeout takes"),
    ],
)
def test_bad_options(arguments, problem):
    done = subprocess.run([*BATCHYARD, "coordinator", *arguments.split()], capture_output=True, text=True)
    assert (done.returncode, problem in done.stderr) == (2, True), done.stderr


def test_a_port_is_never_shared():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = subprocess.run(
            [*BATCHYARD, "coordinator", "--listen", address, "--role", "a=1"], capture_output=True, text=True
        )
    assert (done.returncode, f"batchyard: cannot listen at {address}" in done.stderr) == (1, True)
