"""Squares numbers on low-priority nodes of Azure Batch: `python squares.py 2 3 4`.

It needs `pip install azure-batch`, and an account in AZURE_BATCH_ENDPOINT, AZURE_BATCH_ACCOUNT and
AZURE_BATCH_ACCESS_KEY.
"""

import os
import sys
import time
import uuid
from datetime import timedelta

from azure.batch import BatchClient, models
from azure.core.credentials import AzureNamedKeyCredential

TIME_LIMIT = timedelta(hours=1)
UBUNTU = models.VirtualMachineConfiguration(
    image_reference=models.BatchVmImageReference(publisher="canonical", offer="ubuntu-24_04-lts", sku="server"),
    node_agent_sku_id="batch.node.ubuntu 24.04",
)


def connect():
    credential = AzureNamedKeyCredential(os.environ["AZURE_BATCH_ACCOUNT"], os.environ["AZURE_BATCH_ACCESS_KEY"])
    return BatchClient(os.environ["AZURE_BATCH_ENDPOINT"], credential)


def submit(client, numbers, nodes=2):
    """Return the id of a job with a pool of its own, which goes when the job ends."""
    job_id = f"squares-{uuid.uuid4().hex[:8]}"
    pool = models.BatchPoolSpecification(
        vm_size="standard_d2s_v3", virtual_machine_configuration=UBUNTU, target_low_priority_nodes=nodes
    )
    auto_pool = models.BatchAutoPoolSpecification(pool_lifetime_option="job", pool=pool)
    client.create_job(
        models.BatchJobCreateOptions(
            id=job_id,
            pool_info=models.BatchPoolInfo(auto_pool_specification=auto_pool),
            constraints=models.BatchJobConstraints(max_wall_clock_time=TIME_LIMIT),
        )
    )
    tasks = [
        models.BatchTaskCreateOptions(id=f"square-{index:06}", command_line=f"/bin/sh -c 'echo $(({n} * {n}))'")
        for index, n in enumerate(numbers)
    ]
    client.create_tasks(job_id, tasks)
    return job_id


def collect(client, job_id):
    """Wait for the job's tasks, return their results in order, and delete the job."""
    try:
        while any(task.state != "completed" for task in client.list_tasks(job_id)):
            if client.get_job(job_id).state == "completed":
                raise TimeoutError(f"{job_id} did not finish within {TIME_LIMIT}")
            time.sleep(0.2)
        return [result(client, job_id, task) for task in sorted(client.list_tasks(job_id), key=lambda task: task.id)]
    finally:
        client.begin_delete_job(job_id, polling_interval=0.2).result()


def result(client, job_id, task):
    if failure := task.execution_info.failure_info:
        raise RuntimeError(f"{task.id} failed: {failure.message}")
    return int(b"".join(client.download_task_file(job_id, task.id, "stdout.txt")))


if __name__ == "__main__":
    with connect() as client:
        print(*collect(client, submit(client, map(int, sys.argv[1:]))))
