"""Every try's output is kept on the server, for as long as its job."""

import json
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from batchyard.client import logs
from batchyard.client.datadir import DataDirectory
from batchyard.client.errors import RefusedError
from batchyard.model.protocol.log_shipping import CAP
from batchyard.model.replies.logs import LARGEST_EXCERPT, Obstacle
from batchyard.server import backup
from batchyard.store.logs import copy_logs
from tests.formats.released import unpack
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

# Lines of eight bytes, which come to more than the server keeps.
FIRST, LAST = 1_000_000, 5_500_000
FLOOD = f"seq {FIRST} {LAST}"


def flood():
    return b"".join(b"%d\n" % number for number in range(FIRST, LAST + 1))


def stored_bytes(server):
    with closing(sqlite3.connect(server.data / "logs.db")) as database:
        return database.execute("SELECT total(length(data)) FROM entries").fetchone()[0]


@pytest.mark.slow
def test_run_shows_every_try_and_logs_reads_an_earlier_one(cli, unique_id):
    job = unique_id("job")
    script = "test -e tried && exec echo mended; touch tried; echo out; echo the cause >&2; exit 3"
    result = cli("run", "--name", job, "--retries", "1", "--", "sh", "-c", script)
    assert (result.returncode, result.stdout) == (0, b"out\nmended\n")
    assert "the cause\nTry 1 of the task failed: exit code 3\nThe task started again (try 2).\n" in result.stderr

    assert cli("logs", job).stdout == b"mended\n"
    first = cli("logs", job, "--try", "1")
    assert (first.returncode, first.stdout, first.stderr) == (0, b"out\n", "the cause\n")
    beyond = cli("logs", job, "task", "--try", "3")
    assert (beyond.returncode, "has no try 3: the latest is try 2" in beyond.stderr) == (1, True)


@pytest.mark.slow
def test_each_member_keeps_each_try(quick, yard):
    script = "echo try $BATCHYARD_ATTEMPT; batchyard barrier all; test $BATCHYARD_ATTEMPT = 2"
    settings = {"gang": {"roles": [{"name": "worker", "numTasks": 2}]}, "constraints": {"maxTaskRetryCount": 1}}
    job = yard.job({"id": "train"} | settings | yard.shell(script), pool=yard.pool(2))
    yard.await_counts(job, succeeded=1)

    for number in (1, 2):
        lines = map(json.loads, quick("logs", job, "train", f"--try={number}", "--json").stdout.splitlines())
        assert [(line["member"], line["try"], line["line"]) for line in lines if line["stream"] == "stdout"] == [
            (f"worker:{rank}", number, f"try {number}") for rank in (0, 1)
        ]


@pytest.mark.slow
def test_an_excerpt_is_plain_bytes_and_one_request_brings_many_reads(api, yard):
    job = yard.job(("a", f"head -c {LARGEST_EXCERPT + 10} /dev/zero"))
    yard.await_counts(job, succeeded=1)
    log = next(logs.read(api, job, {"tail": "0"})).source.log

    assert b"".join(part.data for part in logs.excerpt(api, job, log, "stdout", 3, 10**9)) == bytes(LARGEST_EXCERPT)
    (last,) = logs.excerpt(api, job, log, "stdout", LARGEST_EXCERPT, 100)
    assert (last.offset, last.data, last.obstacle) == (LARGEST_EXCERPT, bytes(10), None)
    assert [part.obstacle for part in logs.excerpt(api, job, log + 10**6, "stdout", 0, 100)] == [Obstacle.GONE]


def test_the_file_routes_serve_the_latest_try(api, quick, yard, tmp_path):
    script = f"test -e {tmp_path}/tried && exec echo second; touch {tmp_path}/tried; echo first; false"
    job = yard.job({"id": "a", "constraints": {"maxTaskRetryCount": 1}} | yard.shell(script))
    yard.await_counts(job, succeeded=1)

    assert api.request("GET", f"/jobs/{job}/tasks/a/files/stdout.txt").content == b"second\n"
    assert quick("logs", job, "--try=1").stdout == "first\n"


@pytest.mark.slow
def test_a_follower_gets_every_byte_beyond_the_cap_and_a_gap_is_named_once_the_machine_s_copy_is_gone(
    alone, own_server
):
    alone.environment |= own_server.environment
    whole = flood()
    result = alone("run", "--name", "loud", "--", *FLOOD.split())
    assert (result.returncode, result.stdout == whole) == (0, True)
    assert sum(CAP) <= stored_bytes(own_server) < sum(CAP) + 2**20
    assert alone("logs", "loud").stdout == whole

    own_server.stop()
    shutil.rmtree(own_server.data / "machine" / "spool")
    own_server.start()
    for command in ("logs", "attach"):
        result = alone(command, "loud")
        assert result.returncode == 1
        assert result.stdout.startswith(whole[: CAP.head])
        assert result.stdout.endswith(whole[-CAP.tail :])
        assert f"{len(whole) - len(result.stdout):,} bytes of the stdout of task 1 are left out" in result.stderr
    assert alone("logs", "loud", "--tail=1").stdout == b"%d\n" % LAST


@pytest.mark.slow
def test_a_follower_goes_on_where_an_excerpt_broke_off(alone, own_server, own_yard):
    alone.environment |= own_server.environment
    job = own_yard.job(("a", f"head -c {CAP.head} /dev/zero; seq {FIRST} 2000000; head -c {CAP.tail} /dev/zero"))
    own_yard.await_counts(job, succeeded=1)
    follower = alone.start("logs", "-f", job, "a")
    # It waits on the full pipe in the middle of the excerpt, which is more than the sockets hold.
    before = follower.stdout.read(CAP.head + 2**19)
    own_server.kill()
    own_server.start()

    middle = b"".join(b"%d\n" % number for number in range(FIRST, 2_000_001))
    is_whole = before + follower.stdout.read() == bytes(CAP.head) + middle + bytes(CAP.tail)
    assert (is_whole, follower.wait()) == (True, 0)


@pytest.mark.slow
def test_a_follower_misses_and_repeats_nothing_when_the_server_is_killed(alone, own_server, own_yard, latch, tmp_path):
    alone.environment |= own_server.environment
    job = own_yard.job(("a", f"echo before; {latch.script}; seq 5000; touch {tmp_path}/done"))
    follower = alone.start("logs", "-f", job, "a")
    assert follower.stdout.readline() == b"before\n"
    own_server.kill()
    latch.open()
    wait_for((tmp_path / "done").exists)
    own_server.start()

    result = alone.finish(follower)
    assert (result.returncode, result.stdout.split()) == (0, [b"%d" % number for number in range(1, 5001)])


@pytest.mark.slow
def test_what_a_task_prints_while_the_server_stops_is_kept(alone, own_server, own_yard):
    alone.environment |= own_server.environment
    script = "trap 'echo saved; exit 1' TERM; echo ready; while :; do sleep 0.05; done"
    job = own_yard.job(("a", script), run={})
    wait_for(lambda: alone("logs", job).stdout == b"ready\n")
    own_server.stop(signal.SIGTERM)
    own_server.start()

    assert alone("logs", job, "--try=1").stdout == b"ready\nsaved\n"


@pytest.mark.slow
def test_deleting_a_job_frees_its_logs_on_the_server_and_on_the_machine(own_server, own_yard):
    job = own_yard.job(("loud", FLOOD), ("quiet", "echo little"))
    own_yard.await_counts(job, succeeded=2)
    wait_for(lambda: stored_bytes(own_server) > sum(CAP))
    own_yard.client.request("DELETE", f"/jobs/{job}")

    wait_for(lambda: not stored_bytes(own_server) and not any((own_server.data / "machine" / "spool").iterdir()))
    wait_for(lambda: sum(path.stat().st_size for path in own_server.data.glob("logs.db*")) < 2**20)


def test_the_logs_of_a_batch_job_end_with_its_retention_time(quick, yard):
    job = yard.job({"id": "a", "constraints": {"retentionTime": "PT1S"}} | yard.shell("echo brief"), ("b", "echo kept"))
    yard.await_counts(job, succeeded=2)

    wait_for(lambda: "The output of a was removed when its retentionTime ran out." in quick("logs", job).stderr)
    result = quick("logs", job)
    assert (result.returncode, result.stdout) == (1, "[b] kept\n")


@pytest.mark.slow
def test_a_backup_holds_the_logs(alone, own_server, own_yard, tmp_path):
    job = own_yard.job(("a", "echo kept"))
    own_yard.await_counts(job, succeeded=1)
    wait_for(lambda: stored_bytes(own_server))
    assert alone("backup", "--data", str(own_server.data), str(tmp_path / "copy")).returncode == 0

    with ServerProcess(tmp_path / "copy") as restored:
        alone.environment |= restored.environment
        assert alone("logs", job).stdout == b"kept\n"


@pytest.mark.slow
def test_a_backup_holds_no_log_that_is_newer_than_its_database(alone, latch, tmp_path, monkeypatch):
    def work_and_copy_logs(*paths):
        latch.open()
        assert alone("wait", "queued").returncode == 0
        assert alone("logs", "queued").stdout == b"original\n"
        assert alone("run", "--name", "later", "--", "echo", "of another job").returncode == 0
        copy_logs(*paths)

    word = tmp_path / "word"
    word.write_text("original\n")
    alone("run", "--name", "done", "--", "echo", "kept")
    alone("run", "-d", "--name", "gate", "--", "sh", "-c", latch.script)
    alone("run", "-d", "--name", "queued", "--after", "gate", "--", "cat", "word")
    monkeypatch.setattr(backup, "copy_logs", work_and_copy_logs)
    backup.back_up(DataDirectory(alone.data), tmp_path / "copy")

    word.write_text("restored\n")
    with ServerProcess(tmp_path / "copy") as restored:
        alone.environment |= restored.environment
        assert alone("wait", "queued").returncode == 0
        assert [alone("logs", job).stdout for job in ("done", "queued")] == [b"kept\n", b"restored\n"]
        assert stored_bytes(restored) == len("kept\nrestored\n")


@pytest.mark.slow
def test_output_from_before_logs_were_kept_is_read_from_its_node_for_as_long_as_that_lasts(alone, tmp_path):
    with ServerProcess(unpack("version-1", tmp_path)) as server:
        alone.environment |= server.environment
        for flags in ((), ("--follow",), ("--tail=1",)):
            result = alone("logs", "work", "1", *flags)
            assert (result.returncode, result.stdout) == (0, b"kept\n")
        result = alone("logs", "work")
        assert (result.returncode, result.stdout, result.stderr) == (0, b"[1] kept\n", "[Bad] oops\n")

        alone("resize", "pool", "0")
        wait_for(lambda: "The output is gone" in alone("logs", "work", "1").stderr)
        result = alone("logs", "work", "Bad")
        assert result.returncode == 1
        assert result.stderr.endswith("The server kept the end of the standard error of Bad:\noops\n")


@pytest.mark.slow
def test_a_damaged_database_of_logs_is_named_and_left_alone(own_server):
    own_server.stop()
    (own_server.data / "logs.db").write_bytes(b"x" * 5000)

    with pytest.raises(RuntimeError, match=r"logs\.db is damaged.*move it"):
        own_server.start()
    assert (own_server.data / "logs.db").read_bytes() == b"x" * 5000


@pytest.mark.parametrize(
    ("path", "option", "value"),
    [("", "try", "0"), ("", "of", "pools"), ("", "tail", "-1"), ("/stream", "after", "x"), ("/excerpt", "stream", "x")],
)
def test_a_bad_option_is_named(api, yard, path, option, value):
    with pytest.raises(RefusedError, match=f"{option}: expected"):
        api.get(f"/batchyard/v1/jobs/{yard.job()}/logs{path}", {"log": "1", option: value})


@pytest.mark.slow
def test_tasks_that_start_from_prefetch_keep_their_logs(quick, yard):
    job = yard.job(*({"id": f"t{number}", "commandLine": f"echo {number}"} for number in range(600)))
    yard.await_counts(job, succeeded=600)

    result = quick("logs", job, "--try=1")
    assert sorted(result.stdout.splitlines()) == sorted(f"[t{number}] {number}" for number in range(600))
