"""The SLURM_* variables of a job's script."""

import json
import os
from collections.abc import Mapping

from batchyard.slurm.record import JobRecord
from batchyard.slurm.wrapper import ALLOCATION, CLUSTER, hostlist


def job_variables(record: JobRecord, task: Mapping[str, str]) -> dict[str, str]:
    """`task` is the environment that Batchyard gave the task, which says where it runs and what it holds."""
    hosts = task["BATCHYARD_HOSTS"].split(",")
    job_id = int(task["AZ_BATCH_JOB_ID"])
    index = int(task["AZ_BATCH_TASK_ID"]) if record.array else None
    raw_id = job_id if index is None else record.raw_id(job_id, index)
    nodes = hostlist.compress(hosts)
    values: dict[str, object] = {
        "JOB_ID": raw_id,
        "JOBID": raw_id,
        "JOB_NAME": record.name,
        "JOB_USER": record.user,
        "JOB_UID": os.getuid(),
        "JOB_GID": os.getgid(),
        "JOB_PARTITION": task["AZ_BATCH_POOL_ID"],
        "JOB_ACCOUNT": record.account or None,
        "JOB_QOS": record.qos or None,
        "JOB_DEPENDENCY": record.dependency or None,
        "CLUSTER_NAME": CLUSTER,
        "SUBMIT_DIR": record.submit_dir,
        "SUBMIT_HOST": record.submit_host,
        "RESTART_COUNT": int(task["BATCHYARD_REQUEUES"]) or None,
        "EXPORT_ENV": None if record.export == "ALL" else record.export,
        "OPEN_MODE": "a" if record.append else None,
        "JOB_NODELIST": nodes,
        "NODELIST": nodes,
        "JOB_NUM_NODES": len(hosts),
        "NNODES": len(hosts),
        "TASKS_PER_NODE": hostlist.counts(record.tasks_per_node),
        "JOB_CPUS_PER_NODE": hostlist.counts(record.cpus_per_node),
        "CPUS_ON_NODE": record.cpus_per_node[0],
        **dict.fromkeys(("NODEID", "PROCID", "LOCALID", "GTIDS"), 0),
        **_as_requested(record),
    }
    if record.gpus_per_node[0]:
        values |= {"JOB_GPUS": task.get("CUDA_VISIBLE_DEVICES"), "GPUS_ON_NODE": record.gpus_per_node[0]}
    if index is not None:
        values |= {"ARRAY_JOB_ID": job_id, "ARRAY_TASK_ID": index, **_array(record)}
    variables = {f"SLURM_{name}": str(value) for name, value in values.items() if value is not None}
    variables["SLURMD_NODENAME"] = hosts[0]
    # Scripts count on these in paths, such as "$TMPDIR/$USER", even under --export=NONE.
    usual = {"TMPDIR": "/tmp", "USER": record.user, "LOGNAME": record.user}
    others = {name: task.get(name) or value for name, value in usual.items()}
    others |= {"HOSTNAME": hosts[0], "ENVIRONMENT": "BATCH"}
    return variables | others | {ALLOCATION: json.dumps(variables)}


def _as_requested(record: JobRecord) -> dict[str, int | None]:
    """Programs take the presence of these to mean that the option was given."""
    has_count = record.ntasks is not None or record.ntasks_per_node is not None
    tasks = sum(record.tasks_per_node) if has_count else None
    return {
        "NTASKS": tasks,
        "NPROCS": tasks,
        "NTASKS_PER_NODE": record.ntasks_per_node,
        "CPUS_PER_TASK": record.cpus_per_task,
        "CPUS_PER_GPU": record.cpus_per_gpu,
        "MEM_PER_NODE": record.mem or None,
        "MEM_PER_CPU": record.mem_per_cpu or None,
        "MEM_PER_GPU": record.mem_per_gpu or None,
        "GPUS": record.gpus,
        "GPUS_PER_NODE": record.gpus_on_each_node,
        "GPUS_PER_TASK": record.gpus_per_task,
    }


def _array(record: JobRecord) -> dict[str, int]:
    ranges = [range(first, last + 1, step) for first, last, step in record.array]
    return {
        "ARRAY_TASK_COUNT": sum(map(len, ranges)),
        "ARRAY_TASK_MIN": ranges[0][0],
        "ARRAY_TASK_MAX": ranges[-1][-1],
        "ARRAY_TASK_STEP": ranges[0].step if len(ranges) == 1 else 1,
    }
