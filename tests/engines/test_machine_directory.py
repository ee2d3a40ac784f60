"""Where an actor keeps its machine on a cluster that `join` did not make. It needs no Ray."""

import asyncio
import os
import tempfile

import pytest

from batchyard.engines.ray.host.ownership import reserve_home, take_ownership

pytestmark = pytest.mark.local_engine


@pytest.fixture(autouse=True)
def _host(tmp_path, monkeypatch):
    monkeypatch.delenv("BATCHYARD_MACHINE_DIR", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))


def name_on(ray_node):
    home, reservation = reserve_home("ours", ray_node)
    with reservation:
        return asyncio.run(take_ownership(home, "ours"))


def test_a_new_ray_node_is_the_same_machine_unless_the_last_one_still_runs():
    first = name_on("a")
    assert name_on("b") == first
    with reserve_home("ours", "b")[1]:
        assert name_on("c") != first


def test_a_given_directory_serves_one_ray_node_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHYARD_MACHINE_DIR", str(tmp_path / "given"))
    with reserve_home("ours", "a")[1], pytest.raises(OSError, match="another Ray node uses"):
        reserve_home("ours", "b")


def test_the_name_and_files_that_the_last_release_kept_in_the_temporary_directory_are_moved_out(tmp_path):
    (node := tmp_path / "tmp" / "batchyard-a" / "nodes" / "n").mkdir(parents=True)
    (node / "result").write_text("kept")
    (tmp_path / "tmp" / "batchyard-a" / "tenant").write_text("ours/machine-7")
    assert name_on("a") == "machine-7"
    assert [path.read_text() for path in (tmp_path / "data").glob("**/nodes/n/result")] == ["kept"]
    assert not node.exists()


def test_a_move_out_of_the_temporary_directory_that_fails_halfway_is_finished_by_the_next_try(tmp_path):
    home, reservation = reserve_home("ours", "a")
    os.close(reservation)
    released = tmp_path / "tmp" / "batchyard-a"
    for path in ("nodes/n/result", "spool/job/log", "tenant"):
        (released / path).parent.mkdir(parents=True, exist_ok=True)
        (released / path).write_text("ours/machine-7")
    os.mkfifo(released / "spool/pipe")
    (home.path / "spool").mkdir(exist_ok=True)
    (obstacle := home.path / "spool/job").touch()
    with pytest.raises(OSError, match="spool/job"):
        name_on("a")
    obstacle.unlink()
    assert name_on("a") == "machine-7"
    assert [(home.path / path).exists() for path in ("nodes/n/result", "spool/job/log", "spool/pipe")] == [True] * 3
    assert not released.exists()
