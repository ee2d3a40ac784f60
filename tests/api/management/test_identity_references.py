import pytest

IDENTITY = {"identityReference": {"resourceId": "/subscriptions/s/userAssignedIdentities/mine"}}
OWN = "https://batchyard.blob.core.windows.net"


def test_an_identity_fetches_from_and_uploads_to_the_accounts_own_storage(api, unique_id):
    container = unique_id("files").lower()
    api.request("PUT", f"/batchyard/v1/storage/{container}/in/a%20b", b"text\n")
    name = unique_id()
    pool = api.create("/pools", id=name, targetDedicatedNodes=1)
    job = api.create("/jobs", id=name, poolInfo={"poolId": name})
    inputs = [
        {"httpUrl": f"{OWN}/{container}/in/a%20b", "filePath": "named"},
        {"httpUrl": f"{api.server.endpoint}/batchyard/{container}/in/a%20b", "filePath": "addressed"},
        {"storageContainerUrl": f"{OWN}/{container}", "blobPrefix": "in/"},
    ]
    output = {
        "filePattern": "all",
        "destination": {"container": {"containerUrl": f"{OWN}/{container}", "path": "out"} | IDENTITY},
        "uploadOptions": {"uploadCondition": "taskSuccess"},
    }
    inputs, command = [file | IDENTITY for file in inputs], "sh -c 'cat named addressed in/* > all'"
    task = api.create(f"{job}/tasks", id="t", commandLine=command, resourceFiles=inputs, outputFiles=[output])
    done = api.wait_until(task, "completed")

    assert (done["executionInfo"]["result"], done["resourceFiles"]) == ("success", inputs)
    assert api.get(f"/batchyard/v1/storage/{container}/out").content == b"text\n" * 3
    api.request("DELETE", job)
    api.request("DELETE", pool)


@pytest.mark.parametrize(
    ("url", "code", "path"),
    [
        ("https://other.blob.core.windows.net/c/a", "UnsupportedProperty", "identityReference"),
        ("https://example.test/batchyard/c/a", "UnsupportedProperty", "identityReference"),
        (f"{OWN}/c/a?sig=hush", "InvalidPropertyValue", "httpUrl"),
        (f"{OWN}/../a", "InvalidPropertyValue", "httpUrl"),
    ],
)
def test_an_identity_is_refused_for_any_other_address(api, job, url, code, path):
    task = {"id": "t", "commandLine": "true", "resourceFiles": [{"httpUrl": url, "filePath": "a"} | IDENTITY]}
    reply = api.request("POST", f"{job}/tasks", task)

    assert (reply.refusal, reply.values["PropertyPath"]) == ((400, code), f"resourceFiles[0].{path}")
    assert b"hush" not in reply.content
