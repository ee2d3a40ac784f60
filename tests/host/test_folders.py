"""Telling a shared folder from a copy, as a host with another kernel must."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace

from batchyard.host.folders import checking
from tests.support.mounts import mirrored, needs_mounts
from tests.support.waiting import wait_for

NOBODY = (65534, 65534)
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change users")


@pytest.fixture
def folder():
    # No other user may enter pytest's own directories.
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        (made := Path(name, "project")).mkdir()
        (made / "train.py").write_text("pass")
        yield made


def from_afar(folder, path=None, **facts):
    return replace(checking.describe(folder), kernel="another", path=str(path or folder), **facts)


@contextmanager
def marked(folder, identity=()):
    mark = checking.Mark(str(folder), str(folder.stat().st_ino), identity)
    try:
        yield mark.proof
    finally:
        mark.remove()


def test_one_kernel_knows_a_folder_without_a_mark(folder):
    assert checking.look(checking.describe(folder), "", "").inode == str(folder.stat().st_ino)


def test_equal_numbers_prove_nothing_between_two_kernels(folder):
    reply = checking.look(from_afar(folder), "", "")
    assert (reply.inode, reply.needs_proof) == ("", True)


def test_a_marker_shows_the_folder_and_not_its_copy_and_is_then_gone(folder):
    copy = shutil.copytree(folder, folder.with_name("copy"))
    with marked(folder) as proof:
        assert checking.look(from_afar(folder), proof, "").problem == ""
        assert checking.look(from_afar(folder, copy), proof, "").problem == "another folder has that path"
    assert os.listdir(folder) == ["train.py"]


def test_a_file_that_every_copy_has_is_no_proof(folder):
    assert checking.look(from_afar(folder), "/train.py", "").problem


def test_a_missing_folder_asks_for_no_proof(folder):
    reply = checking.look(from_afar(folder, folder / "missing"), "", "")
    assert (reply.problem, reply.needs_proof) == ("the folder cannot be entered (No such file or directory)", False)


def test_a_host_that_has_passed_knows_the_folder_again_but_marks_no_other(folder):
    inode = folder.stat().st_ino
    assert checking.look(from_afar(folder), "", str(inode)).problem == ""
    assert checking.look(from_afar(folder), "", str(inode + 1)).problem
    mark = checking.Mark(str(folder), str(inode + 1))
    assert (mark.proof, os.listdir(folder)) == ("", ["train.py"])
    mark.remove()


def test_the_marker_goes_when_its_maker_is_killed(folder):
    script = "from batchyard.host.folders.checking import *; mark = Mark(*sys.argv[1:]); print(flush=True); input()"
    command = [sys.executable, "-c", script, folder, str(folder.stat().st_ino)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as maker:
        maker.stdout.readline()
        assert len(os.listdir(folder)) == 2
        os.killpg(maker.pid, signal.SIGKILL)
    wait_for(lambda: os.listdir(folder) == ["train.py"])


@as_root
def test_a_folder_that_cannot_be_written_to_is_shown_by_a_lock(folder):
    copy = shutil.copytree(folder, folder.with_name("copy"))
    with marked(folder, NOBODY) as proof, (copy / "train.py").open() as file:
        fcntl.lockf(file, fcntl.LOCK_SH)
        assert os.listdir(folder) == ["train.py"]
        assert checking.look(from_afar(folder), proof, "").problem == ""
        assert checking.look(from_afar(folder, copy), proof, "").problem
    assert checking.look(from_afar(folder), proof, "").problem


@as_root
def test_a_file_that_is_linked_into_a_copy_is_not_locked(folder):
    shutil.copytree(folder, folder.with_name("copy"), copy_function=os.link)
    with marked(folder, NOBODY) as proof:
        assert proof == ""


@as_root
def test_the_folder_is_checked_as_the_user_of_the_tasks(folder):
    described = checking.describe(folder)
    assert "another user" in checking.look(described, "", "", NOBODY).problem
    assert "read-only" in checking.look(replace(described, is_owned=False), "", "", NOBODY).problem
    folder.chmod(0o700)
    assert "Permission denied" in checking.look(described, "", "", NOBODY).problem


@needs_mounts
def test_a_mount_that_caches_all_that_it_has_seen_still_shows_the_marker(folder):
    with mirrored(folder, folder.with_name("mount")) as mount:
        there = from_afar(folder, mount.path)
        for _ in range(2):
            assert os.listdir(mount.path) == ["train.py"]
            with marked(folder) as proof:
                assert checking.look(there, proof, "").problem == ""


@needs_mounts
def test_a_marker_that_a_hung_mount_makes_too_late_is_removed(folder, monkeypatch):
    monkeypatch.setattr(checking, "ANSWER_SECONDS", 0.3)
    with mirrored(folder, folder.with_name("mount")) as mount:
        inode = str(mount.path.stat().st_ino)
        with mount.hung():
            mark = checking.Mark(str(mount.path), inode)
        mark.remove()
    assert (mark.proof, os.listdir(folder)) == ("", ["train.py"])


@needs_mounts
def test_a_hung_mount_fails_the_check(folder, monkeypatch):
    monkeypatch.setattr(checking, "ANSWER_SECONDS", 0.3)
    with mirrored(folder, folder.with_name("mount")) as mount, mount.hung():
        assert "does not answer" in checking.look(from_afar(folder, mount.path), "/.batchyard-check-0", "").problem
