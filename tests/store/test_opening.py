import sqlite3
import stat
from contextlib import closing

import pytest

from batchyard.model.records import Counters
from batchyard.model.store import Changes
from batchyard.store import inspection, opening
from batchyard.store.database import Database, StoreError
from batchyard.store.schema import APPLICATION_ID, MIGRATIONS


@pytest.fixture
def path(tmp_path):
    """A database that holds one committed change, under a name that a URI would misread."""
    path = tmp_path / "a?b#c%41.db"
    with closing(Database(path)) as database:
        database.write(Changes(counters=Counters(last_key=7)))
        database.commit()
    return path


def run_sql(path, sql):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(sql).fetchall()


def assert_refused_untouched(path, message):
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message):
        Database(path)
    assert path.read_bytes() == before


def test_a_new_file_is_stamped_private_and_fully_synced(path):
    assert run_sql(path, "PRAGMA application_id") == [(APPLICATION_ID,)]
    assert run_sql(path, "PRAGMA user_version") == [(len(MIGRATIONS),)]
    assert run_sql(path, "PRAGMA journal_mode") == [("wal",)]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with closing(opening.open_for_writing(path)) as connection:
        assert connection.execute("PRAGMA synchronous").fetchone() == (2,)


def test_a_newer_file_is_refused(path):
    run_sql(path, f"PRAGMA user_version = {len(MIGRATIONS) + 1}")
    assert_refused_untouched(path, "newer Batchyard")


@pytest.mark.parametrize("sql", ["CREATE TABLE recipes (name)", "PRAGMA application_id = 5"])
def test_another_programs_database_is_refused(tmp_path, sql):
    run_sql(tmp_path / "other.db", sql)
    assert_refused_untouched(tmp_path / "other.db", "not a Batchyard database")


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"some notes\n" * 100,
        lambda content: content[: len(content) // 2],
        lambda content: content[:-4096] + b"\xff" * 4096,
        lambda content: content[:-100],
        lambda content: content[:1],
        lambda content: content[:60] + bytes(4) + content[64:],
    ],
    ids=["overwritten", "truncated", "one bad page", "part of a page", "one byte", "no version"],
)
def test_a_damaged_file_is_refused(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    assert_refused_untouched(path, "is damaged")


def test_a_damaged_record_is_named(path):
    run_sql(path, "UPDATE counters SET record = '{'")
    with closing(Database(path)) as database, pytest.raises(StoreError, match="Counters is damaged"):
        database.snapshot()


def test_a_missing_directory_is_reported(tmp_path):
    with pytest.raises(StoreError, match="cannot be opened"):
        Database(tmp_path / "missing" / "batchyard.db")


def test_an_older_file_is_migrated_and_keeps_its_records(path, monkeypatch):
    monkeypatch.setattr(opening, "MIGRATIONS", (*MIGRATIONS, "CREATE TABLE added (value)"))
    with closing(Database(path)) as database:
        assert database.counters().last_key == 7
    assert run_sql(path, "SELECT * FROM added") == []
    assert run_sql(path, "PRAGMA user_version") == [(len(MIGRATIONS) + 1,)]


def test_a_migration_that_fails_leaves_nothing_of_itself(path, monkeypatch):
    monkeypatch.setattr(opening, "MIGRATIONS", (*MIGRATIONS, "DELETE FROM counters; DROP TABLE absent"))
    with pytest.raises(StoreError, match="absent"):
        Database(path)
    assert run_sql(path, "SELECT count(*) FROM counters") == [(1,)]
    assert run_sql(path, "PRAGMA user_version") == [(len(MIGRATIONS),)]


def spoil_root_of(path, table):
    ((page,),) = run_sql(path, f"SELECT rootpage FROM sqlite_master WHERE name = '{table}'")
    ((size,),) = run_sql(path, "PRAGMA page_size")
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)


@pytest.fixture
def large(path, monkeypatch):
    monkeypatch.setattr(inspection, "CHECKED_IN_FULL_BYTES", 0)
    return path


@pytest.mark.parametrize("table", ["counters", "jobs", "nodes_by_pool", "orders", "tasks", "task_specs", "events"])
def test_a_large_file_is_refused_if_what_a_start_needs_is_damaged(large, table):
    spoil_root_of(large, table)
    assert_refused_untouched(large, "is damaged")


def test_a_large_file_is_refused_if_it_was_cut_short(large):
    large.write_bytes(large.read_bytes()[:-1024])
    assert_refused_untouched(large, "is damaged")


def test_an_sqlite_that_cannot_check_one_table_checks_a_large_file_once(large, monkeypatch):
    checks = []
    monkeypatch.setattr(inspection, "CAN_CHECK_ONE_TABLE", False)
    monkeypatch.setattr(inspection, "check", lambda _connection, _path, pragma: checks.append(pragma))
    Database(large).close()
    assert checks == ["quick_check(1)"]


@pytest.mark.skipif(not inspection.CAN_CHECK_ONE_TABLE, reason="this SQLite can only check the whole file")
@pytest.mark.parametrize("index", ["failed_tasks", "jobs_by_end"])
def test_a_large_file_is_read_in_full_only_before_a_migration(large, monkeypatch, index):
    spoil_root_of(large, index)
    Database(large).close()
    monkeypatch.setattr(inspection, "MIGRATIONS", (*MIGRATIONS, "CREATE TABLE added (value)"))
    assert_refused_untouched(large, "is damaged")
