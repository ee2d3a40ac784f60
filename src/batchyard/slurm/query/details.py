"""What `scontrol show` says of a job, a partition, a node and the configuration, as lines of names and values."""

from batchyard.slurm.main import VERSION
from batchyard.slurm.options.values import MOST_ELEMENTS
from batchyard.slurm.query.jobs import Job
from batchyard.slurm.query.nodes import Node, Partition
from batchyard.slurm.query.selection import RECENT_SECONDS
from batchyard.slurm.query.values import duration, instant
from batchyard.slurm.wrapper import CLUSTER, hostlist

Lines = list[dict[str, object]]

CONFIGURATION = {
    "AccountingStorageEnforce": "none",
    "ClusterName": CLUSTER,
    "JobRequeue": "1",
    "KillWait": "30 sec",
    "MaxArraySize": MOST_ELEMENTS,
    "MinJobAge": f"{RECENT_SECONDS} sec",
    "SchedulerType": "sched/backfill",
    "SelectType": "select/cons_tres",
    "SLURM_VERSION": VERSION,
}

_NODE_STATES = {"down": "DOWN+NOT_RESPONDING", "draining": "MIXED+DRAIN", "drained": "IDLE+DRAIN"}


def of_job(job: Job, reason: str) -> Lines:
    record, throttle = job.record, job.throttle
    array: dict[str, object] = {"ArrayJobId": job.parent, "ArrayTaskId": job.indexes} if job.is_array else {}
    if array and throttle:
        array["ArrayTaskThrottle"] = throttle
    uid = job.listed["uid"]
    lines: Lines = [
        {"JobId": job.raw_id, **array, "JobName": job.name},
        {"UserId": job.user if uid is None else f"{job.user}({uid})"},
        {"Priority": job.listed["priority"], "Account": job.noted("account"), "QOS": job.noted("qos")},
        {"JobState": job.state, "Reason": reason, "Dependency": job.dependency or "(null)"},
        {
            "Requeue": int(not record or record.requeue),
            "Restarts": job.restarts,
            "BatchFlag": int(record is not None),
            "ExitCode": "{}:{}".format(*job.exit_code),
        },
        {"RunTime": duration(job.elapsed), "TimeLimit": duration(job.time_limit)},
        {"SubmitTime": instant(job.submitted, "Unknown")},
        {"StartTime": instant(job.start, "Unknown"), "EndTime": instant(job.expected_end, "Unknown")},
        {"Partition": job.partition},
        {"NodeList": job.node_list},
        {"BatchHost": job.hosts[0]} if job.hosts else {},
        {
            "NumNodes": job.nodes,
            "NumCPUs": job.cpus,
            "NumTasks": job.ntasks,
            "CPUs/Task": (record and record.cpus_per_task) or 1,
        },
        {"TRES": ",".join(f"{name}={amount}" for name, amount in job.resources.items())},
        {"MinMemoryCPU" if record and record.mem_per_cpu else "MinMemoryNode": job.min_memory},
        {"Command": job.noted("command")},
        {"WorkDir": job.work_dir},
        {"Comment": record.comment} if record and record.comment else {},
    ]
    if record:
        lines += [{"StdErr": job.path("error")}, {"StdIn": job.path("input")}, {"StdOut": job.path("output")}]
    return [line for line in lines if line]


def of_partition(partition: Partition) -> Lines:
    nodes = partition.nodes
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    resources = f"cpu={cpus},mem={sum(node.memory for node in nodes)}M,node={len(nodes)}"
    return [
        {"PartitionName": partition.name},
        {"AllowGroups": "ALL", "AllowAccounts": "ALL", "AllowQos": "ALL"},
        {"Default": "YES" if partition.is_default else "NO"},
        {"DefaultTime": "NONE", "Hidden": "NO"},
        {"MaxNodes": "UNLIMITED", "MaxTime": "UNLIMITED", "MinNodes": 0, "MaxCPUsPerNode": "UNLIMITED"},
        {"Nodes": hostlist.compress([node.name for node in nodes]) or "(null)"},
        {"State": "UP" if partition.is_up else "DOWN", "TotalCPUs": cpus, "TotalNodes": len(nodes)},
        {"DefMemPerNode": "UNLIMITED", "MaxMemPerNode": "UNLIMITED"},
        {"TRES": resources + f",gres/gpu={gpus}" * bool(gpus)},
    ]


def of_node(node: Node, partitions: list[str]) -> Lines:
    return [
        {"NodeName": node.name},
        {"CPUAlloc": node.used_cpus, "CPUEfctv": node.cpus, "CPUTot": node.cpus},
        {"Gres": node.gres},
        {"NodeAddr": node.address, "NodeHostName": node.name},
        {"RealMemory": node.memory, "AllocMem": node.used_memory},
        {"State": _NODE_STATES.get(node.state, node.state.upper())},
        {"Partitions": ",".join(partitions)},
        {"CfgTRES": f"cpu={node.cpus},mem={node.memory}M" + f",gres/gpu={node.gpus}" * bool(node.gpus)},
    ]
