"""jobs, tasks, pools and nodes, and the three forms of their output."""

import csv
import io
import json
import re
import sys

import pytest

from batchyard.cli.jobfile import plan
from batchyard.cli.status import lookup
from batchyard.client.http import Client
from batchyard.model.specs import wire
from tests.support.waiting import wait_for

USAGE = ("CPU_SECONDS", "PEAK_MEMORY")


def rows(result):
    assert (result.returncode, result.stderr) == (0, "")
    return [line.split("\t") for line in result.stdout.splitlines()]


def many(count):
    return [{"id": f"fit-{number:04}", "commandLine": "echo " + "x" * 200} for number in range(count)]


def screen(text):
    return [line.split() for line in re.sub(r"\x1b\[[0-9;]*m", "", text).splitlines()]


@pytest.fixture
def swept(yard, tmp_path):
    """Makes a job that waits, with a sweep and then a plain task."""

    def swept(**sweep):
        tasks = [{"id": "fit", "sweep": sweep, "commandLine": "true"}, {"id": "sum", "commandLine": "true"}]
        made = plan.from_content({"tasks": tasks}, tmp_path)
        return yard.job(*map(wire.encode, made.tasks), pool=yard.pool(0), metadata=made.job.metadata)

    return swept


def test_tasks_show_their_sweep_values(quick, on_terminal, swept):
    job = swept(Rate=["0.10", "a b"], seed=["007"])

    assert [row[5:8] for row in rows(quick("tasks", job))] == [
        ["true", "0.10", "007"],
        ["true", "a b", "007"],
        ["true", "-", "-"],
    ]
    assert [line[5:] for line in screen(on_terminal("tasks", job))[:2]] == [
        ["Rate", "seed", "COMMAND"],
        ["0.10", "007", "true"],
    ]
    assert json.loads(quick("tasks", job, "--json").stdout)[0]["sweep"] == {"Rate": "0.10", "seed": "007"}
    assert dict(rows(quick("tasks", job, "fit-2")))["values"] == "Rate='a b' seed=007"


def test_a_terminal_shows_the_values_that_fit_and_says_that_there_are_more(on_terminal, swept):
    heading, first, _, remark = screen(on_terminal("tasks", swept(a=["x" * 99], b=["y" * 99], c=["z"])))
    assert (heading[5:], first[5:]) == (["a", "COMMAND"], ["x" * 23 + "…", "true"])
    assert " ".join(remark) == "There is no room for 2 more columns. --csv writes them all."


def test_csv_keeps_text_and_holds_no_formula(quick, swept):
    kept = ["007", "1,5", "-0.5", "+1e-3", 'a;"b"\nc', ""]
    formulas = ["=1+1", " =A1", "+A1", "-2+3", "@SUM(A1)", "\t1", "--flag"]
    text = quick("tasks", swept(v=kept + formulas, state=["x"]), "--csv").stdout

    titles, *lines = csv.reader(io.StringIO(text))
    assert titles == ["TASK", "STATE", "EXIT", "TIME", "NODE", "COMMAND", "CAUSE", "v", "sweep.state", *USAGE]
    assert text.splitlines()[1] == '"fit-01","waiting","","","","true","","007","x","",""'
    assert [line[7] for line in lines[:-1]] == kept + [f"'{formula}" for formula in formulas]


def test_csv_beyond_ascii_is_marked_as_utf8(quick, swept):
    text = quick("tasks", swept(v=["Zoë"]), "--csv").stdout
    assert text.startswith('\ufeff"TASK"')
    assert '"Zoë"' in text


def test_a_signal_is_named(quick, on_terminal, yard):
    job = yard.job(("killed", "kill -SEGV $$"), ("lookalike", "exit 139"))
    yard.await_counts(job, failed=2)

    assert [line[2:4].count("SIGSEGV") for line in screen(on_terminal("tasks", job))] == [0, 1, 0]
    assert [row[2] for row in rows(quick("tasks", job))] == ["139", "139"]
    assert dict(rows(quick("tasks", job, "killed")))["signal"] == "SIGSEGV"
    table = csv.DictReader(io.StringIO(quick("tasks", job, "--failed", "--csv").stdout))
    assert [row["CAUSE"] for row in table] == ["killed by SIGSEGV", "exit code 139"]


@pytest.mark.slow
def test_each_try_shows_its_peak_memory_and_cpu_time(quick, on_terminal, yard, tmp_path):
    large = f"import time\nheld = b'x' * {96 * 2**20}\nwhile time.process_time() < 0.2: pass"
    script = f'test -e {tmp_path}/tried || {{ touch {tmp_path}/tried; exit 3; }}; {sys.executable} -c "{large}"'
    job = yard.job({"id": "fit", "constraints": {"maxTaskRetryCount": 1}} | yard.shell(script))
    yard.await_counts(job, succeeded=1)

    ((cpu, peak, cause),) = (row[6:9] for row in rows(quick("tasks", job)))
    assert (float(cpu) >= 0.15, 96 * 2**20 < int(peak) < 192 * 2**20, cause) == (True, True, "-")
    shown = dict(rows(quick("tasks", job, "fit")))
    assert (shown["cpu time"], shown["peak memory"]) == (cpu, peak)
    first, second = (dict(pair.split("=") for pair in shown[f"try {number}"].split()) for number in (1, 2))
    assert (first["result"], first["exit"], second["memory"]) == ("failed", "3", peak)
    assert int(first.get("memory", 0)) < 96 * 2**20
    assert [each["number"] for each in json.loads(quick("tasks", job, "fit", "--json").stdout)["tries"]] == [1, 2]
    assert screen(on_terminal("tasks", job))[0][3:7] == ["TIME", "CPU", "MEMORY", "NODE"]
    assert [line[:3] for line in screen(on_terminal("tasks", job, "fit"))[-3:]] == [
        ["TRY", "RESULT", "EXIT"],
        ["1", "failed", "3"],
        ["2", "succeeded", "0"],
    ]


@pytest.mark.slow
def test_a_task_that_timed_out_shows_that_even_if_it_exited_with_0(quick, on_terminal, yard):
    limited = {"id": "slow", "constraints": {"maxWallClockTime": "PT1S"}}
    job = yard.job(limited | yard.shell("trap 'exit 0' TERM; sleep 600 & wait"))
    yard.await_counts(job, failed=1)

    assert screen(on_terminal("tasks", job))[1][:4] == ["slow", "timed", "out", "stopped"]
    (row,) = rows(quick("tasks", job))
    assert (row[1], "time limit" in row[-2], row[-1]) == ("failed", True, "timed-out")


@pytest.mark.slow
def test_a_member_that_was_ended_with_its_gang_is_stopped_and_not_cancelled(on_terminal, yard):
    gang = {"id": "train", "gang": {"roles": [{"name": "w", "numTasks": 2}]}}
    script = 'test "$BATCHYARD_RANK" = 0 && exec sleep 600; exit 3'
    job = yard.job(gang | yard.shell(script), pool=yard.pool(taskSlotsPerNode=2))
    yard.await_counts(job, failed=1)

    members = [line[:2] for line in screen(on_terminal("tasks", job, "train")) if line and line[0] in ("w:0", "w:1")]
    assert members == [["w:0", "stopped"], ["w:1", "failed"]]


def test_a_job_shows_what_it_comes_after_and_its_limit(quick, yard):
    first, second, third = yard.job(), yard.job(), yard.job()
    after = [{"jobId": first}, {"jobId": second, "condition": "end"}, {"jobId": third, "condition": "failure"}]
    shown = dict(rows(quick("jobs", yard.job(run={"after": after}, maxParallelTasks=4))))
    assert (shown["after"], shown["max parallel"]) == (f"{first} succeeds, {second} ends, {third} fails", "4")


def test_tasks_are_listed_filtered_and_shown(quick, yard):
    child = {"id": "child", "commandLine": "true", "dependsOn": {"taskIds": ["bad"]}}
    job = yard.job(("bad", "exit 3"), ("good", "true"), child, ("slow", "sleep 600"))
    yard.await_counts(job, completed=2, running=1)

    assert [row[:3] for row in rows(quick("tasks", job))] == [
        ["bad", "failed", "3"],
        ["child", "waiting", "-"],
        ["good", "succeeded", "0"],
        ["slow", "running", "-"],
    ]
    for flag, expected in {"--failed": "bad", "--state=Waiting": "child", "--state=succeeded": "good"}.items():
        assert [row[0] for row in rows(quick("tasks", job, flag))] == [expected]
    assert [task["id"] for task in json.loads(quick("tasks", job, "--json", "-n2").stdout)] == ["bad", "child"]
    assert json.loads(quick("tasks", job, "--state=preparing", "--json").stdout) == []
    shown = dict(rows(quick("tasks", job, "CHILD")))
    assert shown["depends on"] == "bad"
    assert "which failed" in shown["why"]
    assert dict(rows(quick("jobs", job)))["tasks"] == "1 succeeded, 1 failed, 1 running, 1 waiting"
    yard.end(job)
    assert dict(rows(quick("tasks", job, "child")))["state"] == "not-run"


def test_jobs_are_listed_newest_first_with_their_counts(quick, yard):
    older, newer = yard.job(("a", "false"), id=yard.unique_id("a")), yard.job(id=yard.unique_id("z"))
    yard.await_counts(older, failed=1)
    yard.end(older)

    assert [row[:6] for row in rows(quick("jobs", "--limit", "2"))] == [
        [newer, "active", "0", "0", "0", "0"],
        [older, "completed", "0", "0", "0", "1"],
    ]
    unfinished = [job["id"] for job in json.loads(quick("jobs", "--unfinished", "--json").stdout)]
    assert newer in unfinished
    assert older not in unfinished


def test_a_display_name_stands_beside_its_jobs_id(quick, on_terminal, yard):
    job = yard.job(displayName="fit\x1b[2J.sh")
    titles, row = on_terminal("jobs", "--limit", "1").splitlines()[:2]
    assert re.search("JOB.*NAME.*STATE", titles)
    assert row.split()[:2] == [job, r"fit\x1b[2J.sh"]
    assert rows(quick("jobs", "--limit", "1"))[0][:2] == [job, "active"]
    assert re.match(rf"Job {job} \(fit[^\x1b]*\.sh\) is waiting", quick("why", job).stdout)


def test_each_nodes_preparation_and_release_have_exit_codes_and_logs(quick, yard):
    pool = yard.pool(2)
    wait_for(lambda: [node["state"] for node in yard.nodes(pool)] == ["idle", "idle"])
    first, second = (node["id"] for node in yard.nodes(pool))
    preparation = yard.shell(f'echo "on $AZ_BATCH_NODE_ID"; test "$AZ_BATCH_NODE_ID" = {second} || exit 7')
    job = yard.job(
        ("a", "true"), ("b", "true"), pool=pool, jobPreparationTask=preparation, jobReleaseTask=yard.shell("echo bye")
    )
    yard.await_counts(job, succeeded=2)
    yard.end(job)

    steps = [row[:4] for row in rows(quick("jobs", job, "--nodes"))]
    assert [first, "preparation", "failed", "7"] in steps
    assert [second, "preparation", "succeeded", "0"] in steps
    assert [second, "release", "succeeded", "0"] in steps
    assert quick("logs", job, "--preparation").stdout == f"[{first}] on {first}\n[{second}] on {second}\n"
    assert quick("logs", job, "--release", "--node", second).stdout == "bye\n"


def test_a_failed_start_task_shows_on_its_node_and_in_its_log(quick, yard):
    pool = yard.pool(taskSlotsPerNode=3, startTask=yard.shell("echo no driver >&2; exit 9") | {"waitForSuccess": True})
    (node,) = wait_for(lambda: [node["id"] for node in yard.nodes(pool) if node["state"] == "starttaskfailed"])

    assert rows(quick("nodes", pool)) == [[pool, node, "starttaskfailed", "0", "0", "3", "start task: exit code 9"]]
    assert [pool, "steady", "1", "1", "3"] in [row[:5] for row in rows(quick("pools"))]
    assert json.loads(quick("nodes", pool, node, "--json").stdout)["startTaskInfo"]["exitCode"] == 9
    assert quick("logs", "--start-task", pool, "-f").stderr == f"[{node}] no driver\n"


@pytest.mark.slow
def test_a_large_job_is_not_loaded_whole(quick, cli, on_terminal, yard, monkeypatch):
    job = yard.job(*many(1100), pool=yard.pool(0))

    table = re.sub(r"\x1b\[[0-9;]*m", "", on_terminal("tasks", job)).splitlines()
    assert table[0].split() == ["TASK", "STATE", "EXIT", "TIME", "NODE", "COMMAND"]
    assert {len(line) for line in table[1:41]} == {100}
    assert table[41].startswith("These are the first 40. In all: 1,100 stuck.")
    assert len(rows(quick("tasks", job))) == 1100
    assert "the nearest is fit-1099" in quick("tasks", job, "fit-1099x").stderr

    head = cli.start("tasks", job)
    assert head.stdout.readline().startswith(b"fit-0000\twaiting")
    head.stdout.close()
    assert head.stderr.read() == b""

    fetched, pages = [], Client.pages
    monkeypatch.setattr(Client, "pages", lambda *call: (fetched.extend(page) or page for page in pages(*call)))
    assert len(rows(quick("tasks", job, "--limit", "5"))) == 5
    assert len(fetched) == 6


def test_names_stay_text(quick, on_terminal, yard):
    command = "echo [red]a[/red] :smile: '\x1b]0;title\x07\t\n\x9b'"
    job = yard.job({"id": "odd", "commandLine": command}, pool=yard.pool(0))
    spelled = r"echo [red]a[/red] :smile: '\x1b]0;title\x07\t\n\x9b'"

    assert spelled in on_terminal("tasks", job)
    assert rows(quick("tasks", job))[0][5] == spelled
    as_json = quick("tasks", job, "odd", "--json").stdout
    assert as_json.strip().isprintable()
    assert json.loads(as_json)["commandLine"] == command


def test_a_mistyped_id_gets_the_nearest(quick, yard):
    pool = yard.pool()
    job = yard.job(("train", "true"), pool=pool)
    (node,) = wait_for(lambda: yard.nodes(pool))

    for arguments, nearest in (
        (("cancel", job[1:]), job),
        (("logs", job, "trian"), "train"),
        (("why", job, "trai"), "train"),
        (("resize", pool + "x", "3"), pool),
        (("drain", pool, node["id"].replace("-0", "-")), node["id"]),
    ):
        result = quick(*arguments)
        assert result.returncode == 1
        assert result.stderr.endswith(f"; the nearest is {nearest}\n")
    for nonsense in ("", "..", "a'b", "x/files", "\x1b[2J"):
        assert quick("tasks", job, nonsense).stderr.startswith(f"batchyard: the task does not exist in job {job}: ")


@pytest.mark.parametrize(("typed", "meant"), [("fit-7", "fit-007"), ("sweep", "sweep-20300101-a1b2c3"), ("zzz", None)])
def test_a_shortened_id_is_recognised(typed, meant):
    assert lookup.nearest(typed, ["fit-007", "fit-070", "fit-700", "sweep-20300101-a1b2c3"]) == meant


def test_storage_and_applications_are_listed_as_json(quick, tmp_path, unique_id):
    name = unique_id("box")
    (tmp_path / "a.txt").write_text("abc")
    quick("storage", "put", str(tmp_path / "a.txt"), name)
    quick("app", "add", name, "1", str(tmp_path))

    assert [(file["name"], file["size"]) for file in json.loads(quick("storage", "ls", name, "--json").stdout)] == [
        ("a.txt", 3)
    ]
    assert name in [application["id"] for application in json.loads(quick("app", "ls", "--json").stdout)]
    quick("app", "rm", name)


def test_tasks_are_filtered_by_the_words_of_the_table(quick, yard):
    child = {"id": "child", "commandLine": "true", "dependsOn": {"taskIds": ["bad"]}}
    job = yard.job(("bad", "exit 3"), child, ("slow", "sleep 600"))
    yard.await_counts(job, completed=1, running=1)
    assert rows(quick("tasks", job, "--state=not-run")) == []
    quick("cancel", job)
    yard.await_counts(job, completed=2)
    for word, expected in {"cancelled": ["slow"], "not run": ["child"], "not-run": ["child"], "timed-out": []}.items():
        assert [row[0] for row in rows(quick("tasks", job, "--state", word))] == expected
    assert quick("tasks", job, "--state=cancelled", "-n1").stdout.startswith("slow")
