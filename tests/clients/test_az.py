import json
import shlex
from datetime import datetime

import pytest

from tests.support.waiting import wait_for

QUIET = {
    "AZURE_CORE_COLLECT_TELEMETRY": "no",
    "AZURE_CORE_SURVEY_MESSAGE": "no",
    "AZURE_CORE_ERROR_RECOMMENDATION": "off",
    "AZURE_AUTO-UPGRADE_ENABLE": "no",
    "AZURE_EXTENSION_USE_DYNAMIC_INSTALL": "no",
}


@pytest.fixture
def az(run_client, pytestconfig, tmp_path):
    program, settings = pytestconfig.rootpath / ".venv-az/bin/az", tmp_path / "azure"
    settings.mkdir()
    # No setting stops az from looking for a newer version of itself, but a record of a recent look does.
    pins = dict(line.split("==") for line in (pytestconfig.rootpath / "constraints/az.txt").open() if "==" in line)
    version = {"local": pins["azure-cli"].strip()}
    looked = {"versions": {"azure-cli": version, "core": version}, "update_time": f"{datetime.now():%F %T.%f}"}
    (settings / "versionCheck.json").write_text(json.dumps(looked))

    def run(line, expect=0):
        result = run_client(program, "batch", *shlex.split(line), expect=expect, AZURE_CONFIG_DIR=settings, **QUIET)
        return result.stderr if expect else json.loads(result.stdout or "null")

    return run


def test_az_batch_runs_a_job(az, batch, tmp_path, is_gone):
    image = "--image canonical:ubuntu-24_04-lts:server --node-agent-sku-id 'batch.node.ubuntu 24.04'"
    az(f"pool create --id az --vm-size Standard_D2s_v3 --target-dedicated-nodes 1 --task-slots-per-node 2 {image}")
    az("job create --id az --pool-id az --priority 5")
    assert az("task create --job-id az --task-id greet --command-line 'echo grüß dich'")["id"] == "greet"

    gang = {"id": "gang", "commandLine": "true", "gang": {"roles": [{"name": "worker", "numTasks": 2}]}}
    (tmp_path / "tasks.json").write_text(json.dumps([gang, {"id": "fail", "commandLine": "sh -c 'exit 3'"}]))
    assert [result["status"].lower() for result in az("task create --job-id az --json-file tasks.json")] == [
        "success"
    ] * 2
    az("job set --job-id az --on-all-tasks-complete terminatejob")
    wait_for(lambda: batch.get_job("az").state == "completed")

    codes = {task["id"]: task["executionInfo"]["exitCode"] for task in az("task list --job-id az")}
    assert codes == {"greet": 0, "gang": 0, "fail": 3}
    assert len(list(batch.list_subtasks("az", "gang"))) == 1
    az("task file download --job-id az --task-id greet --file-path stdout.txt --destination ./greeting.txt")
    assert (tmp_path / "greeting.txt").read_text() == "grüß dich\n"
    assert "TaskNotFound" in az("task show --job-id az --task-id absent", expect=3)

    az("job delete --job-id az --yes")
    az("pool delete --pool-id az --yes")
    wait_for(lambda: is_gone("az"))
