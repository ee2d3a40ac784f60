import contextlib
import errno
import resource
import struct
import zlib

import msgspec
import pytest

from batchyard.agent.errors import directory_failure
from batchyard.agent.journal import Journal
from batchyard.model.protocol.messages import Booted, Cleared, Confirm, Finished, PortsFound, Probed, Uploaded
from batchyard.model.records import Failure, FileTally, LastOutput


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal"


def write(journal, *entries):
    for entry in entries:
        journal.record(entry)
        journal.flush()


def result(order):
    return Finished(order=order, start_time=1, end_time=2, exit_code=1, stderr_tail="x" * 50)


@contextlib.contextmanager
def file_size_limit(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_only_unconfirmed_results_survive(path):
    write(Journal(path), result(1), result(2), Confirm(orders=[1, 7]))
    assert Journal(path).results == {2: result(2)}


def test_each_kind_of_result_comes_back_as_it_was(path):
    kinds = (Booted, Cleared, Finished, Uploaded, PortsFound, Probed)
    results = [kind(order=order, start_time=1, end_time=2) for order, kind in enumerate(kinds)]
    write(Journal(path), *results)
    assert list(Journal(path).results.values()) == results


def test_a_journal_of_protocol_2_keeps_every_result(path):
    """It had one tag for the results of all orders."""
    failure = {"code": "DiskFull", "message": "No room."}
    stored = [
        (Finished, {"exit_code": 3, "stderr_tail": "oh", "successor": 9}, {}),
        (Finished, {"failure": failure}, {"failure": Failure(**failure)}),
        (PortsFound, {"ports": [80]}, {"ports": (80,)}),
        (Probed, {"outputs": [{"time": 5, "line": "x"}]}, {"outputs": (LastOutput(time=5, line="x"),)}),
        (Uploaded, {"files": {}}, {"files": FileTally()}),
        (
            Uploaded,
            {"files": {"left": 2}, "failure": failure},
            {"files": FileTally(left=2), "failure": Failure(**failure)},
        ),
    ]
    data, expected = b"", {}
    for order, (kind, fields, typed) in enumerate(stored):
        times = {"order": order, "start_time": 1, "end_time": 2}
        body = msgspec.msgpack.encode({"type": "Finished", **times, **fields})
        data += struct.pack("<II", len(body), zlib.crc32(body)) + body
        expected[order] = kind(**times, **fields | typed)
    path.write_bytes(data)
    journal = Journal(path)
    assert journal.results == expected
    journal.compact()
    assert Journal(path).results == expected


def test_a_tail_torn_anywhere_loses_only_its_own_record(path):
    journal = Journal(path)
    write(journal, result(1))
    whole = path.stat().st_size
    write(journal, result(2))
    data = path.read_bytes()
    for cut in range(whole, len(data)):
        for filler in (b"", b"\0" * 200):
            path.write_bytes(data[:cut] + filler)
            assert list(Journal(path).results) == [1]
    write(Journal(path), result(3))
    assert list(Journal(path).results) == [1, 3]


def test_the_file_is_compacted(path):
    journal = Journal(path)
    write(journal, result(0))
    for order in range(1, 20_000):
        write(journal, result(order), Confirm(orders=[order]))
    assert path.stat().st_size < 1_100_000
    assert list(Journal(path).results) == [0]


def test_results_that_found_no_room_are_written_when_there_is_some(path, caplog):
    journal = Journal(path)
    write(journal, result(1))
    # The limit holds for every file of this process, the captured log included.
    with caplog.at_level("CRITICAL"), file_size_limit(path.stat().st_size + 20):
        write(journal, result(2), result(3))
    assert (list(journal.results), list(Journal(path).results)) == ([1, 2, 3], [1])
    write(journal, result(4))
    assert list(Journal(path).results) == [1, 2, 3, 4]


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
def test_lack_of_space_for_a_directory_is_reported_as_a_full_disk(number):
    failure = directory_failure(OSError(number, "No room"), "create", ("node", "task"))
    assert (failure.code, failure.category) == ("DiskFull", "servererror")
    assert "'node/task': No room" in failure.message
