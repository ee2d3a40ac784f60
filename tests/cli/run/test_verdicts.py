"""Three members wait at a barrier, and the fourth never comes."""

import json
import re
import shlex
import sys

import pytest

from batchyard.client.errors import RefusedError
from tests.cli.run.test_gangs import gang
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

RECORD = "3 of 4 arrived. Missing: /job:worker/task:3."


def text(result):
    return result.stdout.decode() + result.stderr


def test_the_absent_member_is_blamed_and_every_attempt_outlives_a_retry_and_its_pool(cli, yard, api):
    imports = "import sys, time; from batchyard import member; sys.tracebacklimit = 0"
    # Those who wait have met before, so that a slow start makes none of them late.
    meet = "m = member.current(); m.barrier('up'); m.rank == 3 and time.sleep(600)"
    wait = "m.barrier('ready', 2 if m.attempt == 1 else None)"
    line = f'exec {shlex.quote(sys.executable)} -c "{imports}; {meet}; {wait}"'
    pool = yard.pool(taskSlotsPerNode=4)
    job = yard.job(gang(line, 4), pool=pool)
    yard.await_counts(job, failed=1)

    assert cli("retry", job).returncode == 0
    why = f"/batchyard/v1/jobs/{job}/tasks/train/why"
    wait_for(lambda: "has not arrived at barrier 'ready', where 3 of 4 members wait" in api.get(why)["message"])
    assert cli("cancel", job, "train").returncode == 0
    yard.await_counts(job, failed=1)
    api.request("DELETE", f"/pools/{pool}")
    wait_for(lambda: pool not in [each["id"] for each in api.items("/pools")])

    for report in (text(cli("why", job, "--try", "1")), text(cli("logs", job, "train", "--try", "1"))):
        assert re.search(r"task:3 \(rank 3, on \S+\) did not arrive at barrier 'ready'.*\[GangMemberAbsent]", report)
        assert f"Barrier 'ready': failed, {RECORD}" in report
    cancelled = json.loads(cli("why", job, "train", "--try", "2", "--json").stdout)
    assert (cancelled["result"], {"name": "Rank", "value": "3"} in cancelled["failureInfo"]["details"]) == (
        "cancelled",
        True,
    )
    last = cancelled["barriers"][-1]
    assert (last["state"], last["arrived"], last["missing"]) == ("abandoned", [0, 1, 2], [3])
    assert json.loads(cli("tasks", job, "train", "--json").stdout)["barriers"] == cancelled["barriers"]

    refused = cli("why", job, "train", "--try", "3")
    assert (refused.returncode, "has no try 3: tries 1 to 2 are on record" in refused.stderr) == (1, True)
    for number in ("3", "0", "x"):
        with pytest.raises(RefusedError, match="try"):
            api.get(f"/batchyard/v1/jobs/{job}/tasks/train/barriers", {"try": number})
