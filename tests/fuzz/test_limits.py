"""A real server and the real commands, under a cap on memory, at each limit and far beyond it."""

import os
import struct
import subprocess
import sys
import zipfile
from contextlib import ExitStack, suppress
from itertools import count

import pytest

from batchyard.transfer import archives
from tests.fuzz.caller import Caller, read_reply
from tests.fuzz.scene import OWN, zip_of
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

MIB = 1024**2
# glibc would else reserve 64 MiB of addresses for each thread.
CAPPED = ["env", "MALLOC_ARENA_MAX=1", "prlimit", f"--as={512 * MIB}"]
PACKAGE = f"{OWN}/applications/a/versions/1"
ids = (f"id{number}" for number in count())


class CappedServer(ServerProcess):
    @property
    def command(self):
        return [*CAPPED, *super().command]


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    with CappedServer(tmp_path_factory.mktemp("capped") / "data", "--gpus", "0") as server:
        caller = Caller(server)
        caller.ok("POST", "/pools", {"id": "live", "targetDedicatedNodes": 1})
        caller.ok("POST", "/jobs", {"id": "live", "poolInfo": {"poolId": "live"}})
        caller.ok("POST", "/jobs", {"id": "parked", "poolInfo": {"poolId": "nowhere"}, "usesTaskDependencies": True})
        yield caller
    assert "Traceback" not in server.log.read_text()


def still_runs_a_task(caller):
    path = caller.ok("POST", "/jobs/live/tasks", task()).headers["location"].removeprefix(caller.server.endpoint)
    return wait_for(lambda: caller.ok("GET", path).json["executionInfo"].get("result"), 90) == "success"


def task(**more):
    return {"id": next(ids), "commandLine": "true", **more}


def add(**more):
    return "POST", "/jobs/parked/tasks", task(**more)


def pool(**more):
    return "POST", "/pools", {"id": next(ids), **more}


def job(**more):
    return "POST", "/jobs", {"id": next(ids), "poolInfo": {"poolId": "nowhere"}, **more}


def stored(headers):
    return "PUT", f"{OWN}/storage/box/a", b"", None, headers


def formula(text):
    return pool(enableAutoScale=True, autoScaleFormula=text)


def gang(members, roles=1):
    return {"roles": [{"name": f"r{role}", "numTasks": members} for role in range(roles)]}


def nested(depth):
    return 1 if depth == 0 else {"a": nested(depth - 1)}


def padded_body(size):
    return "POST", "/jobs/parked/tasks", f'{{"id": "{next(ids)}", "commandLine": "true"}}'.ljust(size).encode()


def padded_address(size):
    return "GET", "/pools", None, "api-version=1&pad=".ljust(size - len("/pools?"), "x")


def filtered(text):
    return "GET", "/pools", None, {"$filter": text}


# A request of a given size; the limit, which the refusal must name; and a size far beyond it.
LIMITS = {
    "body": (padded_body, MIB, 64 * MIB),
    "address": (padded_address, 65_535, 16 * MIB),
    "bulk add": (
        lambda n: ("POST", "/jobs/parked/addtaskcollection", {"value": [task() for _ in range(n)]}),
        100,
        9999,
    ),
    "nesting": (lambda n: pool(resourceTags=nested(n)), 32, 500),
    "filter": (lambda n: filtered("id eq 'a'".ljust(n)), 8192, 60_000),
    "filter nesting": (lambda n: filtered("(id eq 'a' or " * n + "id eq 'b'" + ")" * n), 16, 500),
    "formula": (lambda n: formula("a = 1".ljust(n)), 8192, 1_000_000),
    "statements": (lambda n: formula("a=1;" * n), 100, 2000),
    "formula nesting": (lambda n: formula("-" * (n - 1) + "1"), 100, 8000),
    "command line": (lambda n: add(commandLine="true".ljust(n)), 131_072, 1_000_000),
    "parents": (lambda n: add(dependsOn={"taskIds": ["x" * 64] * (n // 64) + ["y"] * (n % 64)}), 64_000, 900_000),
    "gang": (lambda n: add(gang=gang(n)), 1024, 2**31 - 1),
    "roles": (lambda n: add(gang=gang(1, n)), 32, 20_000),
    "newest": (lambda n: ("GET", "/jobs", None, {"newest": n}), 1000, 10**30),
    "awaited jobs": (lambda n: job(run={"after": [{"jobId": "parked"}] * n}), 1000, 40_000),
    "metadata": (lambda n: stored({"x-ms-meta-a": "x" * (n - 1)}), 8192, 1_000_000),
    "property": (lambda n: stored({"x-ms-blob-content-type": "x" * n}), 4096, 1_000_000),
    "slots": (lambda n: pool(taskSlotsPerNode=n), 256, 2**31 - 1),
}


@pytest.mark.parametrize(("make", "limit", "beyond"), LIMITS.values(), ids=LIMITS)
def test_a_request_is_taken_at_its_limit_and_refused_beyond(caller, make, limit, beyond):
    caller.ok(*make(limit))
    for size in (limit + 1, beyond):
        assert_refused(caller.send(*make(size)), limit)
    assert still_runs_a_task(caller)


def assert_refused(reply, limit):
    words = reply.json["message"]["value"].partition("\nRequestId")[0] if reply.content[:1] == b"{" else reply.content
    assert 400 <= reply.status < 500
    assert str(limit) in str(words).replace(",", "")


def test_headers_end_at_their_limit(caller):
    room = MIB - len(caller.head("GET", "/pools", headers={"pad": ""}))
    caller.ok("GET", "/pools", headers={"pad": "x" * room})
    for headers in ({"pad": "x" * (room + 1)}, {"pad": "x" * 64 * MIB}, {f"h{n}": "" for n in range(200_000)}):
        assert_refused(caller.send("GET", "/pools", headers=headers), MIB)
    assert still_runs_a_task(caller)


@pytest.mark.parametrize("opening", [b"40000000\r\n", b"0\r\ntrailer: "], ids=["chunk", "trailer"])
def test_a_body_of_unstated_length_ends_too(caller, opening):
    with caller.connect() as connection:
        framing = {"content-length": None, "transfer-encoding": "chunked"}
        with suppress(ConnectionError):
            connection.sendall(caller.head("POST", "/jobs", headers=framing) + opening + b"x" * 16 * MIB)
        assert_refused(read_reply(connection), MIB)


def test_a_list_of_outputs_is_refused_by_its_stated_length(caller):
    with caller.connect() as connection:
        route = "/batchyard/v1/jobs/job/tasks/task/stored"
        connection.sendall(caller.head("PUT", route, headers={"content-length": str(256 * MIB + 1)}))
        assert_refused(read_reply(connection), 256 * MIB)


def test_json_nested_without_end_is_refused(caller):
    reply = caller.send("POST", "/jobs", b"[" * MIB)
    assert (reply.status, "nested too deeply" in reply.json["message"]["value"]) == (400, True)


def test_small_requests_that_stand_for_much(caller):
    gangs = caller.ok("POST", "/jobs/parked/addtaskcollection", {"value": [task(gang=gang(1024)) for _ in range(100)]})
    assert {result["status"] for result in gangs.json["value"]} == {"success"}
    for prefix in (None, "a-"):
        caller.ok(*add(dependsOn={"taskIdRanges": [{"start": -(2**31), "end": 2**31 - 1, "prefix": prefix}] * 9999}))
    caller.ok("GET", f"{OWN}/jobs/parked/why")
    doubling = formula("v = lg(2, 3);" + "v = lg(v, v) * 0 + 2;" * 90)
    caller.ok(*doubling)
    assert "250000 vector elements" in caller.ok("GET", f"/pools/{doubling[2]['id']}").content.decode()
    with ExitStack() as streams:
        for _ in range(200):
            stream = streams.enter_context(caller.connect())
            stream.sendall(caller.head("GET", f"{OWN}/events"))
            assert read_reply(stream).status == 200
        assert still_runs_a_task(caller)


def test_nodes_that_repeat_a_large_setting_come_in_short_pages(caller):
    request = pool(targetDedicatedNodes=20, virtualMachineConfiguration={"imageReference": {"sku": "x" * 1_000_000}})
    caller.ok(*request)
    path = f"/pools/{request[2]['id']}"
    wait_for(lambda: caller.ok("GET", path).json["currentDedicatedNodes"] == 20)
    page = caller.ok("GET", f"{path}/nodes")
    assert len(page.content) < 6 * MIB
    assert "odata.nextLink" in page.json


@pytest.mark.slow
def test_a_task_has_so_many_terminals_and_no_more(caller):
    running = task(commandLine="sleep 600")
    path = f"/jobs/live/tasks/{running['id']}"
    caller.ok("POST", "/jobs/live/tasks", running)

    def opening(name, *command):
        return caller.send("POST", f"{OWN}{path}/terminals", {"id": name, "command": command or ["true"]})

    wait_for(lambda: opening("0").status == 201)
    assert 400 <= opening("long", "true", "x" * 500_000).status < 500
    assert {opening(str(number)).status for number in range(100)} == {201}
    assert_refused(opening("more"), 100)
    wait_for(lambda: caller.send("DELETE", f"{OWN}/machines/local/terminals/0").status == 404)
    assert opening("more").status == 201
    caller.ok("DELETE", path)


class ServerThatJudgesThreeJobs(ServerProcess):
    """To submit as many as the real limit would take minutes."""

    @property
    def command(self):
        python, _, _, *arguments = super().command
        program = "from batchyard.web.views import job_list; job_list.MOST_JUDGED = 3; import runpy; "
        return [python, "-c", program + "runpy.run_module('batchyard', run_name='__main__')", *arguments]


@pytest.mark.slow
def test_a_search_by_state_covers_the_newest_jobs_that_pass_its_other_filters_and_says_so(tmp_path):
    with ServerThatJudgesThreeJobs(tmp_path / "data") as server:
        caller = Caller(server)
        caller.log_in()
        for name in ("fit1", "fit2", "fit3", "other"):
            caller.ok(*job(id=name))
            caller.ok("POST", f"/jobs/{name}/disable", {"disableTasks": "wait"})

        def found(**query):
            body = caller.ok("GET", "/ui/api/jobs", query=query).json
            return [each["id"] for each in body["value"]], body.get("judged")

        assert found(state="disabled") == found(text="disabled") == (["other", "fit3", "fit2"], 3)
        assert found(state="disabled", text="fit") == (["fit3", "fit2", "fit1"], None)
        assert found() == (["other", "fit3", "fit2", "fit1"], None)


def claiming(size):
    """A zip file whose directory says that its one entry unpacks to so much."""
    content = bytearray(zip_of({"a": ""}))
    struct.pack_into("<L", content, content.index(b"PK\x01\x02") + 24, size)
    return bytes(content)


def listing(entries):
    """A zip file that lists one entry many times, and owns up to one."""
    content = zip_of({"a": ""})
    start, end = content.index(b"PK\x01\x02"), content.index(b"PK\x05\x06")
    last = bytearray(content[end:])
    struct.pack_into("<L", last, 12, (end - start) * entries)
    return content[:start] + content[start:end] * entries + last


def test_a_package_beyond_its_limits_is_refused_unopened(caller):
    assert_refused(caller.send("PUT", PACKAGE, claiming(archives.ANY_RATIO_BYTES + 1)), archives.ANY_RATIO_BYTES)
    assert_refused(caller.send("PUT", PACKAGE, listing(1_500_000)), archives.MOST_ENTRIES)
    assert still_runs_a_task(caller)


@pytest.mark.slow
def test_a_package_is_taken_at_its_limits(caller, tmp_path):
    caller.ok("PUT", PACKAGE, zip_of(dict.fromkeys(map(str, range(archives.MOST_ENTRIES)), b""), zipfile.ZIP_STORED))
    assert_refused(caller.send("PUT", PACKAGE, listing(archives.MOST_ENTRIES + 1)), archives.MOST_ENTRIES)
    archive = zipfile.ZipFile(tmp_path / "zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("zeros", "w") as entry:
        for _ in range(archives.ANY_RATIO_BYTES // MIB):
            entry.write(bytes(MIB))
    caller.ok("PUT", PACKAGE + "0", (tmp_path / "zip").read_bytes())


def test_a_pool_beyond_its_limit_is_refused(caller):
    for size in (10_001, 2**31 - 1):
        assert_refused(caller.send(*pool(targetDedicatedNodes=size)), 10_000)
        assert_refused(caller.send("POST", "/pools/live/resize", {"targetLowPriorityNodes": size}), 10_000)


@pytest.mark.slow
def test_a_pool_grows_to_its_limit(caller):
    caller.ok("POST", "/pools", {"id": "largest"})
    caller.ok("POST", "/pools/largest/resize", {"targetDedicatedNodes": 10_000})
    assert still_runs_a_task(caller)
    wait_for(lambda: caller.ok("GET", "/pools/largest").json["allocationState"] == "steady", 100)
    assert caller.ok("GET", "/pools/largest").json["currentDedicatedNodes"] == 10_000


@pytest.fixture
def rehearse(tmp_path):
    def run(*arguments):
        command = [*CAPPED, sys.executable, "-m", "batchyard", "run", "--dry-run", "--data", tmp_path / "data"]
        done = subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False)
        assert "Traceback" not in done.stderr
        return done.returncode == 0, done.stdout + done.stderr

    return run


@pytest.mark.slow
def test_a_sweep_of_a_million_is_taken_and_a_larger_one_refused(rehearse):
    assert rehearse("--no-files", "--array", "1-1000000", "--", "true")[0]
    is_taken, words = rehearse("--no-files", "--array", f"1-{10**17}", "--", "true")
    assert (is_taken, "may have 1,000,000 tasks" in words) == (False, True)


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(("text", "limit"), [("- " * 100_000, "64"), (ALIASES, "2,000,000")], ids=["deep", "aliases"])
def test_a_job_file_that_stands_for_too_much_is_refused(rehearse, tmp_path, text, limit):
    (tmp_path / "job.yaml").write_text(text)
    is_taken, words = rehearse("job.yaml")
    assert (is_taken, limit in words) == (False, True), words


@pytest.mark.parametrize(("size", "fits"), [(1024**4, False), pytest.param(1024**3, True, marks=pytest.mark.slow)])
def test_a_shipped_folder_has_a_largest_size(rehearse, tmp_path, size, fits):
    (tmp_path / "code").mkdir()
    with (tmp_path / "code/large").open("wb") as file:
        file.truncate(size)
    is_taken, words = rehearse("--files", "code", "--", "true")
    assert (is_taken, "50,000 files" in words or fits) == (fits, True), words


@pytest.mark.slow
def test_a_shipped_folder_has_a_largest_number_of_files(rehearse, tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "0").touch()
    for number in range(1, 50_000):
        os.link(f"{code}/0", f"{code}/{number}")
    assert rehearse("--files", "code", "--", "true")[0]
    (code / "more").touch()
    is_taken, words = rehearse("--files", "code", "--", "true")
    assert (is_taken, "50,000 files" in words) == (False, True), words


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        (["/dev/zero"], "128 MiB"),
        (["--each", "/dev/zero", "--", "true"], "256 MiB"),
        (["--each", "rows.csv", "--", "true"], "rows.csv:1000002: a sweep may have 1,000,000 tasks"),
        (["--no-files", *(f"--output={n}" for n in range(101)), "--", "true"], "outputs: must not exceed 100"),
    ],
    ids=["job file", "file of rows", "rows", "outputs"],
)
def test_what_would_not_fit_in_memory_or_in_a_job_is_refused(rehearse, tmp_path, arguments, limit):
    (tmp_path / "rows.csv").write_text("a,b\n" + "xx,yy\n" * 5_000_000 * ("rows.csv" in arguments))
    is_taken, words = rehearse(*arguments)
    assert (is_taken, limit in words) == (False, True), words
