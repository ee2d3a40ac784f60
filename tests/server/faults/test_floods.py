import base64

import pytest

from tests.server.faults.yard import MEGABYTE, TASKS, Yard, command, peak_memory
from tests.support.server import ServerProcess

FLOOD = 128 * MEGABYTE
# One endless line is the worst for whoever splits lines. The file is sparse, to spare the disk.
FLOODING = f'truncate -s {FLOOD} "$AZ_BATCH_TASK_DIR/stdout.txt"'


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("floods") / "data") as server:
        yard = Yard(server).with_job()
        processes = (server.pid, yard.agent().pid)
        before = sum(map(peak_memory, processes))
        yard.add("flood", FLOODING)
        yard.ended("flood")
        yield yard
        assert sum(map(peak_memory, processes)) - before < FLOOD / 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ("logs", "job", "flood"),
        ("run", "--pool", "pool", "--", "sh", "-c", FLOODING),
    ],
    ids=["logs", "run"],
)
def test_a_command_passes_a_flood_on_without_holding_it(yard, arguments):
    with command(*arguments, data=yard.server.data) as process:
        seen = 0
        while seen < FLOOD - 4 * MEGABYTE:
            piece = process.stdout.read(MEGABYTE)
            assert piece, process.stderr.read()
            seen += len(piece)
        assert peak_memory(process.pid) < 96 * MEGABYTE
        seen += len(process.stdout.read())
        process.stderr.read()
    assert (process.returncode, seen) == (0, FLOOD)


def test_the_record_and_the_dashboard_hold_only_the_end(yard):
    yard.add("noisy", f"truncate -s {FLOOD} ../stderr.txt; exit 1")
    yard.ended("noisy")
    assert len(yard.get(f"{TASKS}/noisy").content) < 64 * 1024
    ticket = yard.request("POST", "/batchyard/v1/dashboard/tickets").json["path"].partition("=")[2]
    login = yard.send("POST", "/ui/session", {"batchyard-ticket": ticket, "origin": yard.server.endpoint})
    session = {"cookie": login.headers["set-cookie"].partition(";")[0], "batchyard-proof": login.json["proof"]}
    place = yard.read(f"{TASKS}/flood")["nodeInfo"]
    target = f"/ui/api/pools/pool/nodes/{place['nodeId']}/output?directory={place['taskRootDirectory']}"
    output = yard.send("GET", target, session).json
    assert len(base64.b64decode(output["data"])) == FLOOD - output["start"] == 256 * 1024
