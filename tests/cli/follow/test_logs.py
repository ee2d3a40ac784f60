"""logs."""

import json

import pytest

from tests.support.waiting import wait_for


@pytest.mark.slow
def test_a_pipe_gets_the_exact_bytes_and_a_terminal_only_text(cli, on_terminal, yard):
    job = yard.job(("a", r"printf '\033[31mred\033[0m [b]\033]0;x\007\377\302\233'; printf oops >&2"))
    yard.await_counts(job, succeeded=1)

    result = cli("logs", job, "a")
    assert (result.stdout, result.stderr) == (b"\x1b[31mred\x1b[0m [b]\x1b]0;x\x07\xff\xc2\x9b", "oops")
    assert on_terminal("logs", job) == r"red [b]\x1b]0;x\x07\xff\x9boops"


def test_tail_and_json(quick, yard):
    job = yard.job(("long", "seq 200000"), ("open", "printf 'a\\nb'; echo c >&2"))
    yard.await_counts(job, succeeded=2)

    assert quick("logs", job, "-n1").stdout == "[long] 200000\n[open] b\n"
    assert quick("logs", job, "long", "--tail=100000").stdout.split() == list(map(str, range(100001, 200001)))
    assert quick("logs", job, "open", "--tail=9").stdout == "a\nb"
    assert quick("logs", job, "--tail=0").stdout == ""
    lines = map(json.loads, quick("logs", job, "open", "--json").stdout.splitlines())
    assert [(line["taskId"], line["stream"], line["line"]) for line in lines] == [
        ("open", "stdout", "a"),
        ("open", "stdout", "b"),
        ("open", "stderr", "c"),
    ]


@pytest.mark.slow
def test_a_gang_is_followed_with_each_line_under_its_member(cli, quick, yard, latch):
    roles = [{"name": "worker", "numTasks": 2}]
    gang = {"id": "train", "gang": {"roles": roles}} | yard.shell(f"echo one; {latch.script}; printf two")
    job = yard.job(gang, pool=yard.pool(2))
    follower = cli.start("logs", job, "train", "-f")

    assert {follower.stdout.readline(), follower.stdout.readline()} == {b"[worker:0] one\n", b"[worker:1] one\n"}
    latch.open()
    result = cli.finish(follower)
    assert (result.returncode, sorted(result.stdout.splitlines())) == (0, [b"[worker:0] two", b"[worker:1] two"])
    members = json.loads(quick("tasks", job, "train", "--json").stdout)["members"]
    assert [member["exitCode"] for member in members] == [0, 0]


@pytest.mark.slow
def test_a_job_is_followed_with_each_line_once_until_it_is_stuck(cli, yard, latch):
    quick_ones = [(f"t{number}", f"echo {number}") for number in range(30)]
    child = {"id": "child", "commandLine": "true", "dependsOn": {"taskIds": ["held"]}}
    job = yard.job(("early", "echo first"), ("held", f"echo held; {latch.script}; false"), child, *quick_ones)
    follower = cli.start("logs", "-f", job)
    assert [follower.stdout.readline(), follower.stdout.readline()] == [b"[early] first\n", b"[held] held\n"]
    latch.open()

    result = cli.finish(follower)
    assert sorted(result.stdout.decode().splitlines()) == sorted(f"[t{number}] {number}" for number in range(30))
    assert result.returncode == 1
    assert "[ParentFailed]" in result.stderr


def test_a_new_try_is_followed_from_its_start(cli, yard, latch, tmp_path):
    script = f"test -e {tmp_path}/tried && exec echo second; touch {tmp_path}/tried; echo first; {latch.script}; false"
    job = yard.job({"id": "a", "constraints": {"maxTaskRetryCount": 1}} | yard.shell(script))
    follower = cli.start("logs", "-f", job, "a")
    assert follower.stdout.readline() == b"first\n"
    latch.open()

    result = cli.finish(follower)
    assert result.stdout == b"second\n"
    assert result.stderr == "Try 1 of task a failed: exit code 1\nTask a started again (try 2).\n"


def test_following_ends_quietly_with_its_reader(cli, yard):
    follower = cli.start("logs", "-f", yard.job(("a", "while :; do echo more; sleep 0.02; done")), "a")
    assert follower.stdout.readline() == b"more\n"
    follower.stdout.close()

    assert follower.stderr.read() == b""


def test_logs_outlive_their_node(quick, yard):
    pool = yard.pool()
    steps = {"jobPreparationTask": yard.shell("echo prepared"), "jobReleaseTask": yard.shell("echo released")}
    job = yard.job(("a", "echo kept"), ("b", "echo too; echo last words >&2; false"), pool=pool, **steps)
    yard.await_counts(job, completed=2)
    yard.end(job)
    node = yard.nodes(pool)[0]["id"]
    quick("resize", pool, "0")
    wait_for(lambda: not yard.nodes(pool))

    for flags in ((), ("--tail", "5"), ("--node", node)):
        result = quick("logs", job, *flags)
        assert (result.returncode, result.stdout, result.stderr) == (0, "[a] kept\n[b] too\n", "[b] last words\n")
    assert quick("logs", job, "--preparation").stdout == f"[{node}] prepared\n"
    assert quick("logs", job, "--release", "--node", node).stdout == "released\n"


def test_a_task_without_a_process_says_why_it_has_no_output(quick, yard):
    job = yard.job({"id": "typo", "commandLine": "pyhton x"}, {"id": "huge", "commandLine": "true", "requiredSlots": 2})
    yard.await_counts(job, failed=1)

    assert "[CommandProgramNotFound]" in quick("logs", job, "typo").stderr
    assert "[NeverFits]" in quick("logs", job, "huge").stderr


def test_a_file_that_is_written_afresh_does_not_continue_the_last_line(cli, yard, latch):
    script = f"printf 'whole\\nhalf'; {latch.script}; echo new >\"$AZ_BATCH_TASK_DIR/stdout.txt\""
    follower = cli.start("logs", "-f", yard.job(("a", script)))
    assert follower.stdout.readline() == b"[a] whole\n"
    latch.open()

    assert cli.finish(follower).stdout == b"[a] half\n[a] new\n"
