"""Pools and jobs in which all that is private holds one word, which no other user's reply may."""

from tests.support.waiting import wait_for

OWN = "/batchyard/v1"
SECRET = "hushhush"
SAYS_IT = {"commandLine": f"echo {SECRET}", "environmentSettings": [{"name": "A", "value": SECRET}]}
LABELS = {"displayName": SECRET, "metadata": [{"name": "a", "value": SECRET}]}


def add_pool(caller, pool, **more):
    """Returns its node."""
    machine = {"virtualMachineConfiguration": {"extensions": [{"name": "tool", "type": SECRET}]}}
    size = {"targetDedicatedNodes": 1, "taskSlotsPerNode": 4}
    caller.ok("POST", "/pools", {"id": pool, "startTask": SAYS_IT, **size, **machine, **LABELS, **more})
    nodes = f"/pools/{pool}/nodes"
    query = {"$filter": "state eq 'idle' or state eq 'starttaskfailed'"}
    return wait_for(lambda: caller.ok("GET", nodes, None, query).json["value"], 60)[0]["id"]


def job_in(pool, **more):
    return {"poolInfo": {"poolId": pool}, "commonEnvironmentSettings": SAYS_IT["environmentSettings"], **LABELS, **more}


def run_task(caller, job, task, until="completed", **more):
    caller.ok("POST", f"/jobs/{job}/tasks", {"id": task, **SAYS_IT, **more})
    wait_for(lambda: caller.ok("GET", f"/jobs/{job}/tasks/{task}").json["state"] == until, 60)


def refusal(reply):
    return reply.status, reply.json["code"]
