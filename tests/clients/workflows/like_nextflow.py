"""Sends requests of the kinds that nf-azure 1.23 sends, in its order, and prints how the task ended.

It is not Nextflow. The arguments are the image, and an azcopy for the start task to fetch.
"""

import json
import os
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from azure.batch import BatchClient
from azure.core.credentials import AzureNamedKeyCredential
from azure.core.exceptions import HttpResponseError
from azure.core.rest import HttpRequest
from azure.storage.blob import BlobServiceClient, generate_container_sas

IMAGE, AZCOPY = sys.argv[1:]
ACCOUNT, STORAGE_KEY = os.environ["AZURE_BATCH_ACCOUNT"], os.environ["AZURE_STORAGE_KEY"]
BLOBS, WORK = f"https://{ACCOUNT}.blob.core.windows.net", "work/ab/cdef"
OUTPUTS = [".exitcode", *(f".command.{end}" for end in ("log", "out", "err", "sh", "run", "stage", "trace", "env"))]
VOLUMES = "-v /etc/ssl/certs:/etc/ssl/certs:ro -v /etc/pki:/etc/pki:ro"
FORMULA = """
// A new pool gets one node, and an older one follows its queue.
age = time() - time("{now}");
$share = $PendingTasks.GetSamplePercent(TimeInterval_Minute * 5);
$tasks = $share < 70 ? max(0, $PendingTasks.GetSample(1)) : avg($PendingTasks.GetSample(TimeInterval_Minute * 5));
wanted = $tasks > 0 ? $tasks : max(0, $TargetDedicatedNodes / 2);
$TargetDedicatedNodes = age < TimeInterval_Minute * 5 ? 1 : min(wanted, 1);
$NodeDeallocationOption = taskcompletion;
"""
WRAPPER = f"""
set -e
azcopy=$AZ_BATCH_NODE_SHARED_DIR/bin/azcopy
$azcopy cp --skip-version-check "{BLOBS}/nextflow/words.txt?$AZ_SAS" words.txt
bash .command.sh > .command.out 2> .command.err
$azcopy cp --skip-version-check loud.txt "{BLOBS}/nextflow/{WORK}/loud.txt?$AZ_SAS"
printf 0 > .exitcode
"""

key = AzureNamedKeyCredential(ACCOUNT, os.environ["AZURE_BATCH_ACCESS_KEY"])
batch = BatchClient(f"https://{ACCOUNT}.westeurope.batch.azure.com", key)


def send(method, path, status, body=None):
    headers = {"Content-Type": "application/json; odata=minimalmetadata"} if body else {}
    content = body and json.dumps(body)
    request = HttpRequest(method, path, params={"api-version": "2025-06-01"}, headers=headers, content=content)
    try:
        reply = batch.send_request(request)
    except HttpResponseError as error:
        reply = error.response
    assert reply.status_code == status, reply.text()
    return reply.json() if reply.content else None


def resource(name, path):
    return {"httpUrl": f"{BLOBS}/nextflow/{name}?{sas}", "filePath": path}


def output(name):
    destination = {"container": {"containerUrl": f"{BLOBS}/nextflow?{sas}", "path": f"{WORK}/{name}"}}
    return {"filePattern": name, "destination": destination, "uploadOptions": {"uploadCondition": "taskcompletion"}}


storage = BlobServiceClient(BLOBS, {"account_name": ACCOUNT, "account_key": STORAGE_KEY})
files = storage.create_container("nextflow")
assert "nextflow" in [each.name for each in storage.list_containers()]
now = datetime.now(UTC)
sas = generate_container_sas(ACCOUNT, "nextflow", STORAGE_KEY, permission="racwdl", expiry=now + timedelta(days=2))
files.upload_blob("azcopy", Path(AZCOPY).read_bytes())
files.upload_blob("words.txt", b"one two\n")
files.upload_blob("work", b"", metadata={"hdi_isfolder": "true"})
files.upload_blob(f"{WORK}/.azure_blob_dir", b"")
files.upload_blob(f"{WORK}/.command.sh", b"tr a-z A-Z < words.txt | tee loud.txt\n")
files.upload_blob(f"{WORK}/.command.run", WRAPPER.encode())
assert files.get_blob_client("work").get_blob_properties().metadata == {"hdi_isfolder": "true"}

send("GET", "/pools/nf-pool", 404)
(image, *_) = (
    each
    for each in send("GET", "/supportedimages", 200)["value"]
    if (each["imageReference"]["publisher"], each["imageReference"]["offer"]) == ("microsoft-dsvm", "ubuntu-hpc")
    and (each["nodeAgentSKUId"], each["osType"]) == ("batch.node.ubuntu 24.04", "linux")
    and each["verificationType"] == "verified"
)
install = "chmod +x azcopy && mkdir $AZ_BATCH_NODE_SHARED_DIR/bin/ && cp azcopy $AZ_BATCH_NODE_SHARED_DIR/bin/"
pool = {
    "id": "nf-pool",
    "vmSize": "Standard_D4a_v4",
    "taskSlotsPerNode": 4,
    "virtualMachineConfiguration": {
        "imageReference": image["imageReference"],
        "nodeAgentSKUId": image["nodeAgentSKUId"],
        "containerConfiguration": {"type": "dockerCompatible"},
    },
    "startTask": {"commandLine": f'bash -c "{install}"', "resourceFiles": [resource("azcopy", "azcopy")]},
    "enableAutoScale": True,
    "autoScaleEvaluationInterval": "PT5M",
    "autoScaleFormula": FORMULA.format(now=f"{now:%Y-%m-%dT%H:%M:%SZ}"),
}
send("POST", "/pools", 201, pool)
assert send("POST", "/pools", 409, pool)["code"] == "PoolExists"

place = {"poolInfo": {"poolId": "nf-pool"}}
send("POST", "/jobs", 201, {"id": "nf-job", "constraints": {"maxWallClockTime": "P30D"}, **place})
task = {
    "id": "nf-task",
    "commandLine": "bash -o pipefail -c 'bash .command.run 2>&1 | tee .command.log'",
    "userIdentity": {"autoUser": {"scope": "task", "elevationLevel": "admin"}},
    "requiredSlots": 2,
    "containerSettings": {
        "imageName": IMAGE,
        "containerRunOptions": f"--cpu-shares 2048 --memory 1024m {VOLUMES}",
    },
    "environmentSettings": [{"name": "AZ_SAS", "value": sas}],
    "resourceFiles": [resource(f"{WORK}/{name}", name) for name in (".command.run", ".command.sh")],
    "outputFiles": [output(name) for name in OUTPUTS],
}
send("POST", "/jobs/nf-job/tasks", 201, task)
while (task := send("GET", "/jobs/nf-job/tasks/nf-task", 200))["state"] != "completed":
    nodes = send("GET", "/pools/nf-pool/nodes", 200)["value"]
    assert not [node for node in nodes if node["state"] in ("starttaskfailed", "unusable")], nodes
    time.sleep(0.2)

send("PATCH", "/jobs/nf-job", 200, {"onAllTasksComplete": "terminatejob", **place})
send("GET", "/jobs/nf-job", 200)
stored = {blob.name: files.download_blob(blob.name).readall().decode() for blob in files.list_blobs(f"{WORK}/")}
send("DELETE", "/jobs/nf-job", 202)
send("DELETE", "/pools/nf-pool", 202)
print(json.dumps([task["executionInfo"], {name.rpartition("/")[2]: text for name, text in stored.items()}]))
