"""Agents fetch and upload with a token for all of the storage, so a job's token must not direct them at will."""

import json

import pytest

from tests.api.raw import VERSION, Api
from tests.support.waiting import wait_for

OWN = "batchyard-outputs"
IDENTITY = {"identityReference": {"resourceId": "mine"}}


def upload_to(url):
    destination = {"container": {"containerUrl": url}}
    return {"filePattern": "*", "destination": destination, "uploadOptions": {"uploadCondition": "taskcompletion"}}


@pytest.fixture
def holder(server, unique_id, tmp_path):
    """Sends to its job, or below it, with the token of a task of that job."""
    api, job, note = Api(server), unique_id(), tmp_path / "token"
    pool = {"poolLifetimeOption": "job", "pool": {"targetDedicatedNodes": 1}}
    line = f"sh -c 'echo $AZ_BATCH_AUTHENTICATION_TOKEN > {note}'"
    manager = {"id": "manager", "commandLine": line, "killJobOnCompletion": False}
    api.create("/jobs", id=job, poolInfo={"autoPoolSpecification": pool}, jobManagerTask=manager)
    token = wait_for(lambda: note.exists() and note.read_text().strip())

    def send(method, path, body):
        content = json.dumps(body).encode()
        headers = {"authorization": f"Bearer {token}", "content-length": str(len(content))}
        return api.send(method, f"/jobs/{job}{path}?api-version={VERSION}", headers, content)

    yield send, job
    api.request("DELETE", f"/jobs/{job}")


@pytest.mark.slow
def test_a_jobs_token_reaches_neither_outputs_nor_shipped_code_through_tasks_or_pools(server, holder, account, box):
    (send, job), api, host = holder, Api(server), f"https://{server.account}.blob.core.windows.net"
    account.put(OWN, {f"{box}/secret": b"1"})
    account.put(box, {"input": b"1"})
    reading = [
        {"autoStorageContainerName": OWN.upper(), "blobPrefix": box},
        {"storageContainerUrl": f"BATCHYARD://{OWN}/{box}"},
        {"httpUrl": f"batchyard://{OWN}/{box}/secret", "filePath": "a"},
        {"storageContainerUrl": f"{host}/{OWN}", **IDENTITY},
    ]
    for more in (
        *({"resourceFiles": [file]} for file in reading),
        {"multiInstanceSettings": {"coordinationCommandLine": "true", "commonResourceFiles": reading[:1]}},
        {"outputFiles": [upload_to(f"batchyard://{OWN}/{box}")]},
        {"applicationPackageReferences": [{"applicationId": "Batchyard-Files"}]},
    ):
        task = {"id": "a", "commandLine": "true", **more}
        assert send("POST", "/tasks", task).json["code"] == "Forbidden"
        assert send("POST", "/addtaskcollection", {"value": [task]}).json["value"][0]["error"]["code"] == "Forbidden"
    pool = {"poolLifetimeOption": "job", "pool": {"startTask": {"commandLine": "true", "resourceFiles": reading[:1]}}}
    for method in ("PATCH", "PUT"):
        assert send(method, "", {"poolInfo": {"autoPoolSpecification": pool}}).json["code"] == "Forbidden"

    usual = {"id": "a", "commandLine": "cat input", "resourceFiles": [{"autoStorageContainerName": box}]}
    assert send("POST", "/tasks", usual).status == 201
    api.create(f"/jobs/{job}/tasks", id="by-key", commandLine=f"cat {box}/secret", resourceFiles=reading[:1])
    for name in ("a", "by-key"):
        assert api.wait_until(f"/jobs/{job}/tasks/{name}", "completed")["executionInfo"]["exitCode"] == 0
