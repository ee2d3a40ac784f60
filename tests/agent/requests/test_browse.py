import os
import resource
import stat
import threading

import pytest

from batchyard.agent.files.directories import Nodes
from batchyard.agent.files.trash import Trash
from batchyard.agent.private.workspace import Workspace
from batchyard.agent.requests.browse import FileBrowser
from batchyard.model.protocol.file_requests import DeleteFile, ListFiles, Place, ReadFile, StatFile

PLACE = Place(node_id="node", directory="task")
TREE = ["a", "a/b", "a/b/deep", "a/z", "a-1", "a.txt", "empty", "stdout.txt"]


@pytest.fixture
def task(tmp_path):
    task = tmp_path / "nodes/node/task"
    for name in TREE:
        if name in ("a", "a/b", "empty"):
            (task / name).mkdir(parents=True)
        else:
            (task / name).write_text(f"in {name}")
    (task.parent / "task2").mkdir()
    (task.parent / "task2/secret").write_text("secret")
    return task


@pytest.fixture
def ask(task, tmp_path):
    trash = Trash(tmp_path / "trash")
    return FileBrowser(Nodes(tmp_path / "nodes", trash), Workspace(tmp_path / "work", trash), trash).answer


def read(path, offset=0, length=100, place=PLACE):
    return ReadFile(place=place, path=path, offset=offset, length=length)


def names(ask, *, recursive=True, limit=100, **fields):
    reply = ask(ListFiles(place=PLACE, recursive=recursive, limit=limit, **fields))
    assert reply.error is None
    return [entry.name for entry in reply.entries]


@pytest.mark.parametrize("path", ["a/b/deep", "/a/b/deep", "a\\b\\deep", "a//./b/../b/deep"])
def test_paths_may_be_spelled_loosely(ask, path):
    assert ask(read(path)).data == b"in a/b/deep"


@pytest.mark.parametrize(("offset", "length", "data"), [(3, 1, b"a"), (3, 99, b"a.txt"), (2**63, 5, b"")])
def test_a_read_takes_a_range(ask, offset, length, data):
    reply = ask(read("a.txt", offset, length))
    assert (reply.error, reply.data) == (None, data)


def test_stat_describes_a_file(ask, task):
    os.utime(task / "a/z", ns=(0, 1_234_567_800))
    (task / "a/z").chmod(0o640)
    (entry,) = ask(StatFile(place=PLACE, path="/a\\z")).entries
    assert (entry.name, entry.is_directory, entry.size) == ("a/z", False, 6)
    assert (entry.modified, entry.mode) == (12_345_678, 0o100640)


def test_a_time_that_no_reply_can_carry_is_clamped(ask, task):
    os.utime(task / "a.txt", (0, -1000))
    assert ask(StatFile(place=PLACE, path="a.txt")).entries[0].modified == 0


@pytest.mark.parametrize("path", ["missing", "a.txt/below", "x" * 300, "a\0b", "%2E%2E/task2/secret"])
def test_what_does_not_exist_is_not_found(ask, path):
    assert ask(read(path)).error == "FileNotFound"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, TREE),
        ({"recursive": False}, ["a", "a-1", "a.txt", "empty", "stdout.txt"]),
        ({"prefix": "a/"}, ["a/b", "a/b/deep", "a/z"]),
        ({"prefix": "a/", "recursive": False}, ["a/b", "a/z"]),
        ({"prefix": "\\a\\b"}, ["a/b", "a/b/deep"]),
        ({"prefix": "a."}, ["a.txt"]),
        ({"prefix": "missing/"}, []),
        ({"after": "a/c/gone"}, TREE[3:]),
    ],
)
def test_listings(ask, options, expected):
    assert names(ask, **options) == expected


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_pages_add_up_to_the_whole_listing(ask, limit):
    seen = []
    while page := names(ask, limit=limit, after=seen[-1] if seen else ""):
        assert len(page) <= limit
        seen += page
    assert seen == TREE


def test_links_that_stay_inside_are_followed_except_by_listings(ask, task):
    (task / "a/b/relative").symlink_to("../z")
    (task / "a/b/absolute").symlink_to(task / "a/z")
    (task / "to-a").symlink_to("a")
    for path in ("a/b/relative", "a/b/absolute", "to-a/z"):
        assert ask(read(path)).data == b"in a/z"
    assert names(ask, prefix="to-a") == ["to-a"]
    assert ask(ListFiles(place=PLACE, recursive=True, limit=1, prefix="a/b/rel")).entries[0].size == 6


@pytest.mark.parametrize("path", ["../task2/secret", "a\\..\\..\\task2\\secret", "up/secret", "absolute/secret"])
def test_no_request_leaves_its_place(ask, task, path):
    (task / "up").symlink_to("../task2")
    (task / "absolute").symlink_to(task.parent / "task2")
    for request in (read(path), StatFile(place=PLACE, path=path), DeleteFile(place=PLACE, path=path, recursive=True)):
        assert ask(request).error == "FileAccessDenied"
    assert ask(ListFiles(place=PLACE, recursive=True, limit=9, prefix=path)).entries == ()
    assert (task.parent / "task2/secret").exists()


def test_a_place_that_became_a_link_is_denied(ask, task):
    (task.parent / "swapped").symlink_to("task2")
    assert ask(read("secret", place=Place(node_id="node", directory="swapped"))).error == "FileAccessDenied"


def test_swapping_a_directory_for_a_link_never_leaks(ask, task):
    (task / "a/secret").write_text("harmless")
    (task / "link").symlink_to("../task2")
    done = threading.Event()

    def swap():
        while not done.is_set():
            for name in ("a", "link"):
                (task / name).rename(task / "either")
                (task / "either").rename(task / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        replies = [ask(read("either/secret")) for _ in range(3000)]
    finally:
        done.set()
        swapper.join()
    assert {reply.data for reply in replies} <= {b"", b"harmless"}


def test_fifos_directories_and_link_loops_are_refused_without_waiting(ask, task):
    os.mkfifo(task / "fifo")
    (task / "loop").symlink_to("loop")
    assert [ask(read(path)).error for path in ("fifo", "a", "loop")] == ["FileAccessDenied"] * 3
    assert stat.S_ISFIFO(ask(StatFile(place=PLACE, path="fifo")).entries[0].mode)


@pytest.mark.parametrize(
    ("name", "shown"), [(b"bad\xff", "bad%FF"), (b"back\\slash", "back%5Cslash"), (b"b%FF", "b%FF")]
)
def test_every_listed_name_can_be_read_and_deleted(ask, task, name, shown):
    (task / os.fsdecode(name)).write_text("odd")
    assert names(ask, prefix="b") == [shown]
    assert ask(read(shown)).data == b"odd"
    assert ask(DeleteFile(place=PLACE, path=shown, recursive=False)).error is None
    assert names(ask) == TREE


def test_deleting(ask, task):
    def delete(path, recursive=False):
        return ask(DeleteFile(place=PLACE, path=path, recursive=recursive)).error

    (task / "link").symlink_to("../task2")
    assert [delete("a"), delete("missing"), delete("/", True)] == [
        "DirectoryNotEmpty",
        "FileNotFound",
        "FileAccessDenied",
    ]
    assert [delete("a", True), delete("empty"), delete("a.txt"), delete("link", True)] == [None] * 4
    assert names(ask) == ["a-1", "stdout.txt"]
    assert (task.parent / "task2/secret").exists()


def test_a_tree_deeper_than_the_interpreters_stack_is_listed(ask, task):
    # Each level takes a descriptor. The agent raises its limit as it starts, and a login's is often 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    paths = [f"{task}/empty{'/d' * depth}" for depth in range(1, 1101)]
    for path in paths:
        os.mkdir(path)
    try:
        assert names(ask, prefix="empty/", after="empty" + "/d" * 1099) == ["empty" + "/d" * 1100]
    finally:
        for path in reversed(paths):
            os.rmdir(path)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
