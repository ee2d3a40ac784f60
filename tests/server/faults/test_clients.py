"""Clients that are slow, stall or vanish."""

import socket
import sqlite3
import struct
import time
from contextlib import ExitStack, closing, suppress

import psutil
import pytest

from tests.server.faults.yard import MEGABYTE, STORAGE, TASKS, PreparedServer, Yard, peak_memory
from tests.support.waiting import wait_for

SHORT_TIMEOUTS = (
    "from batchyard.server.http import connections as c; c.READ_TIMEOUT_SECONDS = 1; c.WRITE_TIMEOUT_SECONDS = 2"
)
LARGE = 64 * MEGABYTE


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    with PreparedServer(tmp_path_factory.mktemp("clients") / "data", SHORT_TIMEOUTS) as server:
        yard = Yard(server).with_job()
        yard.add("large", f"truncate -s {LARGE} large")
        yard.ended("large")
        assert yard.request("PUT", f"{STORAGE}/box/large", b"x").status == 201
        with (server.data / "storage/containers/box/large").open("r+b") as file:
            file.truncate(LARGE)
        yield yard
        assert "Traceback" not in yard.log()


def held_for_clients(yard):
    server = psutil.Process(yard.server.pid)
    connections = [each for each in server.net_connections("tcp") if each.status != psutil.CONN_LISTEN]
    files = [each for each in server.open_files() if "/storage/" in each.path]
    return [*connections, *files, *yard.server.data.glob("storage/incoming/*")]


def half_sent(yard):
    return [
        b"",
        b"GET /jobs HTTP/1.1\r\nhost: loc",
        yard.head("POST", TASKS, content_length=100) + b'{"id": "half"',
        yard.head("PUT", f"{STORAGE}/box/half", content_length=LARGE) + b"x" * 1000,
        yard.head("GET", "/pools") + b"GET /jo",
    ]


def start_downloads(yard, stack):
    paths = (f"{STORAGE}/box/large", f"{TASKS}/large/files/wd/large", "/batchyard/v1/events")
    downloads = [stack.enter_context(yard.connection(yard.head("GET", path))) for path in paths]
    assert [download.recv(12) for download in downloads] == [b"HTTP/1.1 200"] * len(paths)
    return downloads


def assert_nothing_came_of_it(yard):
    wait_for(lambda: not held_for_clients(yard))
    assert yard.get(f"{TASKS}/half").status == yard.get(f"{STORAGE}/box/half").status == 404


@pytest.mark.slow
def test_half_sent_requests_are_cut_off_while_others_are_served(yard):
    with ExitStack() as stack:
        stalled = [stack.enter_context(yard.connection(beginning)) for beginning in half_sent(yard)]
        yard.add("meanwhile")
        yard.assert_ran_once("meanwhile")
        for connection in stalled:
            with suppress(ConnectionResetError):
                while connection.recv(MEGABYTE):
                    pass
        assert_nothing_came_of_it(yard)


@pytest.mark.slow
def test_a_slow_body_and_a_quiet_stream_outlast_the_time_limit(yard):
    with (
        yard.connection(yard.head("GET", "/batchyard/v1/events")) as stream,
        yard.connection(yard.head("PUT", f"{STORAGE}/box/slow", content_length=15)) as slow,
    ):
        for _ in range(15):
            time.sleep(0.1)
            slow.sendall(b"x")
        assert slow.recv(12) == b"HTTP/1.1 201"
        yard.add("news")
        with stream.makefile("rb") as lines:
            assert any(b'"news"' in line for line in lines)


@pytest.mark.slow
@pytest.mark.parametrize("reset", [False, True], ids=["closed", "reset"])
def test_clients_that_vanish_leave_nothing_open(yard, reset):
    with ExitStack() as stack:
        senders = [stack.enter_context(yard.connection(beginning)) for beginning in half_sent(yard)]
        for connection in (*senders, *start_downloads(yard, stack)):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
    assert_nothing_came_of_it(yard)


@pytest.mark.slow
def test_clients_that_stop_reading_hold_neither_memory_nor_the_log_and_are_cut_off(yard):
    before = peak_memory(yard.server.pid)
    with ExitStack() as stack, closing(sqlite3.connect(yard.server.data / "batchyard.db")) as database:
        *_, stream = start_downloads(yard, stack)
        yard.add("written")
        yard.ended("written")
        # It finishes only if no reader holds an older view.
        assert database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0)
        stream.close()
        wait_for(lambda: not held_for_clients(yard))
    assert peak_memory(yard.server.pid) - before < LARGE / 2
