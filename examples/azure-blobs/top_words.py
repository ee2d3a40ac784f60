"""Finds the commonest word of each text file on Azure Batch: `python top_words.py a.txt b.txt`.

Like Azure's quickstart it uploads the files, hands each to a task by a SAS URL, and waits for a pool to run them.
It needs `pip install azure-batch azure-storage-blob`, and accounts in AZURE_BATCH_ENDPOINT, AZURE_BATCH_ACCOUNT,
AZURE_BATCH_ACCESS_KEY and AZURE_STORAGE_CONNECTION_STRING.
"""

import os
import sys
import time
import uuid
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

from azure.batch import BatchClient, models
from azure.core.credentials import AzureNamedKeyCredential
from azure.storage.blob import BlobServiceClient, generate_blob_sas, generate_container_sas

TIME_LIMIT = timedelta(minutes=30)
UBUNTU = models.VirtualMachineConfiguration(
    image_reference=models.BatchVmImageReference(publisher="canonical", offer="ubuntu-24_04-lts", sku="server"),
    node_agent_sku_id="batch.node.ubuntu 24.04",
)
COUNT = "grep -oE '[[:alpha:]]+' text | tr A-Z a-z | sort | uniq -c | sort -k1,1nr -k2 | head -1 > top"


def signed_url(container, permission, blob=None):
    """A URL that lets its holder do this much, to one blob or else the whole container."""
    names = container.account_name, container.container_name
    terms = {"account_key": container.credential.account_key, "expiry": datetime.now(UTC) + 2 * TIME_LIMIT}
    if blob is None:
        return f"{container.url}?{generate_container_sas(*names, permission=permission, **terms)}"
    return f"{container.url}/{blob}?{generate_blob_sas(*names, blob, permission=permission, **terms)}"


def upload_as_task(container, task_id, path):
    with path.open("rb") as file:
        container.upload_blob(f"in/{task_id}", file)
    target = models.OutputFileBlobContainerDestination(container_url=signed_url(container, "w"), path=f"out/{task_id}")
    result = models.OutputFile(
        file_pattern="top",
        destination=models.OutputFileDestination(container=target),
        upload_options=models.OutputFileUploadConfiguration(upload_condition="tasksuccess"),
    )
    return models.BatchTaskCreateOptions(
        id=task_id,
        command_line=f'/bin/sh -c "{COUNT}"',
        resource_files=[models.ResourceFile(http_url=signed_url(container, "r", f"in/{task_id}"), file_path="text")],
        output_files=[result],
    )


def wait_for_tasks(batch, job_id):
    deadline = datetime.now(UTC) + TIME_LIMIT
    while any(task.state != "completed" for task in batch.list_tasks(job_id)):
        if datetime.now(UTC) > deadline:
            raise TimeoutError(f"{job_id} did not finish within {TIME_LIMIT}")
        time.sleep(0.2)
    for task in batch.list_tasks(job_id):
        if failure := task.execution_info.failure_info:
            raise RuntimeError(f"{task.id} failed: {failure.message}")


def top_words(batch, storage, paths):
    """Return a line such as `3 the` for each path. The container, pool and job are deleted whatever happens."""
    name = f"words-{uuid.uuid4().hex[:8]}"
    with ExitStack() as cleanup:
        container = storage.create_container(name)
        cleanup.callback(container.delete_container)
        tasks = [upload_as_task(container, f"text-{number}", path) for number, path in enumerate(paths)]

        batch.create_pool(
            models.BatchPoolCreateOptions(
                id=name, vm_size="standard_d2s_v3", virtual_machine_configuration=UBUNTU, target_dedicated_nodes=2
            )
        )
        cleanup.callback(lambda: batch.begin_delete_pool(name, polling_interval=0.2).result())
        batch.create_job(models.BatchJobCreateOptions(id=name, pool_info=models.BatchPoolInfo(pool_id=name)))
        cleanup.callback(lambda: batch.begin_delete_job(name, polling_interval=0.2).result())
        batch.create_tasks(name, tasks)

        wait_for_tasks(batch, name)
        return [container.download_blob(f"out/{task.id}", encoding="utf-8").readall().strip() for task in tasks]


def connect():
    credential = AzureNamedKeyCredential(os.environ["AZURE_BATCH_ACCOUNT"], os.environ["AZURE_BATCH_ACCESS_KEY"])
    storage = BlobServiceClient.from_connection_string(os.environ["AZURE_STORAGE_CONNECTION_STRING"])
    return BatchClient(os.environ["AZURE_BATCH_ENDPOINT"], credential), storage


if __name__ == "__main__":
    paths = [Path(name) for name in sys.argv[1:]]
    for path, line in zip(paths, top_words(*connect(), paths), strict=True):
        print(f"{path.name}: {line}")
