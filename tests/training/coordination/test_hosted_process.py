"""The service of one attempt, with its pipes and sockets."""

import asyncio
import queue
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from msgspec.structs import replace

from batchyard.model.specs.gangs import Framework
from batchyard.training.coordination.coordinator import PREEMPTION_KEY, Coordinator
from batchyard.training.coordination.roster import ConnectionState, Policy
from batchyard.training.coordination.server import CoordinationServer
from batchyard.training.protos import message_class
from tests.support.coordination import PATIENCE, TF, XLA, Wire, free_address
from tests.support.machine import coordinator_config, peers


def test_gang_statuses_reach_jax(host):
    address = free_address()
    service = host(coordinator_config(peers(a=1, b=1), address=address))
    with Wire(address, XLA) as wire:
        wire.register(0, 1)
        poll = wire.send("PollForError", task=0)
        service.tell("no gang status")
        service.status(preempted=True)
        assert wire.call("GetKeyValue", key=PREEMPTION_KEY).body.entry.value.endswith(b"+00:00")
        service.status(ended={1: 3}, failure="exited with code 3", culprit=1)
        for reply in (poll.reply(), wire.call("Heartbeat", task=0, incarnation=100)):
            assert (reply.code, "/job:b/task:0: exited with code 3" in reply.body) == ("UNAVAILABLE", True)
            assert (
                message_class("xla.coordination.CoordinationServiceError")
                .FromString(reply.payloads["CoordinationServiceError"])
                .task
                == 1
            )


@pytest.mark.slow
def test_a_caller_with_a_deadline_learns_who_is_missing(host):
    address = free_address()
    service = host(coordinator_config(peers(worker=2), address=address))
    with Wire(address, TF, "jax_worker") as wire:
        wire.call("TryGetKeyValue", key="is it up")
        reply = wire.call("RegisterTask", task=0, deadline=5)
    error_report = service.error_report()
    assert (error_report.fatal, error_report.rank, error_report.message) == (True, None, reply.body)
    assert "Missing: /job:worker/task:1 (node n1, h1:70, never registered)" in reply.body


def test_the_verdict_is_pushed_to_a_tensorflow_worker(host):
    notices = queue.Queue()
    handler = grpc.unary_unary_rpc_method_handler(lambda body, _: notices.put(body) or b"")
    worker = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(TF, {"ReportErrorToTask": handler})]
    )
    addresses = [f"127.0.0.1:{worker.add_insecure_port('127.0.0.1:0')}", free_address()]
    worker.start()
    members = tuple(replace(peer, address=own) for peer, own in zip(peers(worker=2), addresses, strict=True))
    address = free_address()
    service = host(coordinator_config(members, Framework.TENSORFLOW, address))
    try:
        with Wire(address, TF) as wire:
            wire.register(0, 1)
        service.status(ended={1: 1}, failure="it raised", culprit=1)
        notice = message_class("tensorflow.ErrorNotice").FromString(notices.get(timeout=PATIENCE))
    finally:
        worker.stop(None)
    assert (notice.code, notice.origin.task.role, notice.origin.task.index) == (14, "worker", 1)
    assert "it raised" in notice.message


def test_of_two_silent_workers_only_the_one_with_an_open_port_is_blamed():
    async def observe(members):
        coordinator = Coordinator(members, Policy(supervised=True, tensorflow_heartbeat_timeout=0.01), 1)
        error_reports, exited = asyncio.Queue(), asyncio.Event()
        coordinator.roster.observers.append(lambda task: task.state is ConnectionState.DISCONNECTED and exited.set())
        server = CoordinationServer(coordinator, error_reports.put_nowait)
        with Wire(f"127.0.0.1:{await server.start('127.0.0.1:0')}", TF) as wire:
            await asyncio.to_thread(wire.register, 0, 1)
        first, _ = await asyncio.wait_for(asyncio.gather(error_reports.get(), exited.wait()), PATIENCE)
        await server.stop()
        return first.rank, error_reports.qsize()

    with socket.create_server(("127.0.0.1", 0)) as frozen:
        addresses = [free_address(), f"127.0.0.1:{frozen.getsockname()[1]}"]
        members = [replace(peer, address=own) for peer, own in zip(peers(worker=2), addresses, strict=True)]
        assert asyncio.run(observe(members)) == (1, 0)


@pytest.mark.parametrize("stop", [lambda process: process.terminate(), lambda process: process.stdin.close()])
def test_it_exits_when_told_or_when_the_agent_goes(host, stop):
    address = free_address()
    service = host(coordinator_config(peers(worker=1), address=address))
    with Wire(address, XLA) as wire:
        wire.register(0)
        wire.send("PollForError", task=0)
        wire.call("Heartbeat", task=0, incarnation=100)
        stop(service.process)
        assert service.process.wait(PATIENCE) == 0


def test_it_fails_without_its_configuration_or_a_port(host, capfd):
    assert host("nonsense").process.wait(PATIENCE) == 1
    assert "expects its configuration" in capfd.readouterr().err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert host(coordinator_config(peers(worker=1), address=address)).process.wait(PATIENCE) == 1
    assert f"cannot listen at {address}" in capfd.readouterr().err
