import pytest

from tests.faults.yard import TASKS, PreparedServer, Yard, complaint
from tests.support.processes import is_alive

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
    said = complaint("serve", "--port", 0, data=own_server.data)
    assert "JobRecord is damaged" in said
    assert "left untouched: restore a backup" in said
    assert stored(own_server) == before
