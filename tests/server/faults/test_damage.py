from pathlib import Path

import pytest

from batchyard.store.commit_count import commits_made
from tests.server.faults.yard import TASKS, PreparedServer, Yard, error_from
from tests.support.processes import is_alive
from tests.support.waiting import wait_for

AS_IF_LARGE = "from batchyard.store import inspection; inspection.CHECKED_IN_FULL_BYTES = 0"
MARK = b"needle"


def spoil(database, whole_page):
    content = bytearray(database.read_bytes())
    # Free pages may hold stale copies.
    while (place := content.find(MARK)) >= 0:
        start, length = (place - place % 1024, 1024) if whole_page else (place, len(MARK))
        content[start : start + length] = b'"' * length
    database.write_bytes(content)


def stored(server):
    return [(server.data / name).read_bytes() for name in ("batchyard.db", "batchyard.db-wal")]


@pytest.mark.slow
@pytest.mark.parametrize("whole_page", [True, False], ids=["a page", "a record"])
def test_damage_that_is_met_while_serving_ends_all_writing(tmp_path, whole_page):
    with PreparedServer(tmp_path / "data", AS_IF_LARGE) as server:
        yard = Yard(server).with_job()
        yard.add("old", displayName=MARK.decode())
        yard.ended("old")
        for number in range(8):
            yard.add(f"newer-{number}", displayName="x" * 400)
        yard.ended("newer-7")
        server.stop()
        spoil(server.data / "batchyard.db", whole_page)
        server.start()
        held = yard.add_held("held")

        read = yard.get(f"{TASKS}/old")
        before = stored(server)
        write = yard.request("POST", TASKS, {"id": "late", "commandLine": "true"})
        for reply in (read, write, yard.health()):
            assert reply.status == 503
            assert b"database is damaged" in reply.content
            assert b"restore a backup" in reply.content
        assert yard.read(f"{TASKS}/held")["state"] == "running"
        assert is_alive(held)
        assert server.stop() == 0
        assert stored(server) == before
        assert yard.log().count("The database is damaged") == 1
        assert "Traceback" not in yard.log()


def test_a_start_that_meets_a_damaged_record_leaves_the_file_and_its_log_alone(own_server):
    yard = Yard(own_server)
    yard.create("/jobs", id="job", displayName=MARK.decode(), poolInfo={"poolId": "absent"})
    own_server.stop()
    own_server.start()
    own_server.kill()
    spoil(own_server.data / "batchyard.db", whole_page=False)
    before = stored(own_server)
    said = error_from("serve", "--port", 0, data=own_server.data)
    assert "JobRecord is damaged" in said
    assert "left untouched: restore a backup" in said
    assert stored(own_server) == before


def zero_header(path):
    path.write_bytes(bytes(32) + path.read_bytes()[32:])


def empty(path):
    path.write_bytes(b"")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "damage"), [("batchyard.db", empty), ("batchyard.db", Path.unlink), ("batchyard.db-wal", zero_header)]
)
def test_damage_that_looks_like_a_fresh_start_is_refused_and_costs_no_task(own_server, tmp_path, name, damage):
    yard = Yard(own_server).with_job()
    held = yard.add_held("held")
    own_server.kill()
    path = own_server.data / name
    sound = path.read_bytes()
    damage(path)
    before = {file: file.read_bytes() for file in own_server.data.glob("batchyard.db*")}
    assert "left untouched: restore a backup" in error_from("serve", "--port", 0, data=own_server.data)
    assert "no backup was made" in error_from("backup", tmp_path / "copy", data=own_server.data)
    assert {file: file.read_bytes() for file in own_server.data.glob("batchyard.db*")} == before

    path.write_bytes(sound)
    own_server.start()
    assert is_alive(held)
    yard.release()
    yard.assert_ran_once("held")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        ("batchyard.db", empty, "is missing or empty"),
        ("batchyard.db", Path.unlink, "is missing or empty"),
        ("engine", empty, "engine is damaged"),
    ],
)
def test_a_file_that_was_lost_after_a_clean_stop_is_named(own_server, name, damage, words):
    Yard(own_server).with_job()
    own_server.stop()
    damage(own_server.data / name)
    assert words in error_from("serve", "--port", 0, data=own_server.data)
    assert any((own_server.data / "machine/nodes").iterdir())


@pytest.mark.slow
def test_a_log_that_was_lost_after_a_crash_is_refused_and_costs_no_task(own_server, tmp_path):
    yard = Yard(own_server).with_job()
    yard.add("said", "echo said")
    yard.ended("said")
    held = yard.add_held("held")
    # A server's first commit goes straight on into the database's own file.
    wait_for(lambda: commits_made(own_server.data / "logs.db").number)
    yard.add("again", "echo again")
    yard.ended("again")
    wait_for(lambda: commits_made(own_server.data / "logs.db").number > 1)
    own_server.kill()
    for name in ("batchyard.db", "logs.db"):
        log = own_server.data / f"{name}-wal"
        log.rename(tmp_path / "aside")
        said = error_from("serve", "--port", 0, data=own_server.data)
        assert f"{name}-wal was removed" in said
        assert f"delete {own_server.data / name}-commits" in said
        (tmp_path / "aside").rename(log)

    own_server.start()
    assert is_alive(held)
    yard.release()
    yard.assert_ran_once("held")
