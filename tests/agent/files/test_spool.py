"""What becomes of output for which the disk had no room."""

from types import SimpleNamespace

import pytest

from batchyard.agent.files.directories import Nodes
from batchyard.agent.files.spool import Spool
from batchyard.agent.files.trash import Trash
from batchyard.agent.journal import Journal
from batchyard.agent.shim import stash
from batchyard.model.protocol.log_shipping import Chunk, Receipt
from batchyard.model.protocol.messages import LogName


@pytest.fixture
def spool(tmp_path):
    trash = Trash(tmp_path / "trash")
    spool = Spool(tmp_path / "spool", trash, Nodes(tmp_path / "nodes", trash), Journal(tmp_path / "journal"))
    spool.stash = str(tmp_path / "stash")
    return spool


@pytest.fixture
def files(spool, tmp_path):
    """Those of the running launch 1."""
    launch = SimpleNamespace(order=1, log=LogName(1, 2, 1, ""), node_id="n", resumes=False, may_linger=False)
    with (tmp_path / "out").open("a+b") as stdout, (tmp_path / "err").open("a+b") as stderr:
        spool.open(launch, stdout.fileno(), stderr.fileno())
        yield stdout.fileno(), stderr.fileno()


def end_on_a_full_disk(spool, files):
    stash.put(spool.stash, files[0], b"rest")
    spool.hold(1, files, (b"rest", b""))
    spool.finish(1)


def test_it_stays_stashed_until_its_file_has_it(spool, files, tmp_path):
    end_on_a_full_disk(spool, files)
    assert stash.inodes(spool.stash) == {(tmp_path / "out").stat().st_ino}
    assert spool.take(lambda _: False).updates[0].chunks == (Chunk(1, 0, b"rest"),)
    assert ((tmp_path / "out").read_bytes(), (tmp_path / "stash").exists()) == (b"rest", False)


def test_that_of_a_deleted_task_is_not_left_for_the_next_file_with_its_inode(spool, files, tmp_path):
    spool.acknowledge([Receipt(1, None, ended=False)])
    end_on_a_full_disk(spool, files)
    assert not (tmp_path / "stash").exists()


def test_it_reaches_the_server_on_a_machine_with_no_place_for_a_stash(spool, files, tmp_path):
    spool.stash = str(tmp_path / "missing/stash")
    end_on_a_full_disk(spool, files)
    assert spool.take(lambda _: False).updates[0].chunks == (Chunk(1, 0, b"rest"),)
