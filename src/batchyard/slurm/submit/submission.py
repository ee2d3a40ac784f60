"""Makes the one request that turns a script and its options into a job."""

import json
import os
import re
import shlex
from itertools import groupby
from typing import Any

from batchyard.client import environment
from batchyard.client.errors import RefusedError
from batchyard.client.http import OWN_ROUTES, Client
from batchyard.slurm import record as records
from batchyard.slurm.errors import SlurmError, say
from batchyard.slurm.options.layout import Share
from batchyard.slurm.options.parser import BAD_OPTION, Given
from batchyard.slurm.options.table import VARIABLES
from batchyard.slurm.options.values import Dependency
from batchyard.slurm.record import JobRecord
from batchyard.slurm.submit.placement import Placement, place, size_of
from batchyard.slurm.submit.script import Script
from batchyard.slurm.wrapper import TASK_COMMAND
from batchyard.slurm.wrapper.exports import exported, without_values

Json = dict[str, Any]

# Linux starts no program with a longer variable, and the record is one.
LARGEST_RECORD = 100_000
_LARGEST_REQUEST = 1024 * 1024
_FAILED = "Batch job submission failed"


def submit(
    client: Client, given: Given, script: Script, *, attached: bool = False, terminal: Json | None = None
) -> str:
    """Returns the job's id. An attached script has no output files."""
    body = request(client, given, script, attached=attached, terminal=terminal)
    try:
        return str(client.call("POST", f"{OWN_ROUTES}/submissions", body=body)["id"])
    except RefusedError as error:
        cause = "Requested node configuration is not available: " if error.code == "NeverFits" else ""
        raise SlurmError(f"{_FAILED}: {cause}{error}") from None


def request(
    client: Client, given: Given, script: Script, *, attached: bool = False, terminal: Json | None = None
) -> Json:
    here, folder = _folders(given)
    _check_outputs(given, folder)
    secrets = _secrets(client, given, script, "srun" if attached else "sbatch")
    placement = place(client, given, folder)
    record = _record(given, script, placement, here, folder)._replace(is_attached=attached)
    if len(text := record.encode()) > LARGEST_RECORD:
        raise SlurmError(
            f"the job's options take over {LARGEST_RECORD:,} bytes. Shorten the longest, or split the array"
        )
    dependency = given.get("dependency", Dependency())
    run = {
        "cwd": folder,
        "submitter": placement.submitter,
        "umask": _umask(),
        # Slurm confines a job to its cores, and libraries then count only those.
        "limitThreads": True,
        "actsAsOwner": True,
        "after": _awaited(client, dependency),
        "afterNamesakes": dependency.singleton,
        "terminal": terminal,
    }
    nice = given.get("nice", 0)
    job = {
        "displayName": record.name,
        "poolInfo": {"poolId": placement.pool},
        "priority": max(-1000, min(-100 if nice is True else -nice, 1000)),
        "maxParallelTasks": record.throttle or -1,
        "metadata": _pairs({records.METADATA: text}),
        "commonEnvironmentSettings": _pairs({records.VARIABLE: text}),
        "run": run,
        "secrets": secrets,
    }
    body = {
        "job": job,
        "task": _task(script, placement.shares, record.time_limit),
        "taskIds": list(map(str, record.indexes)) or [records.BATCH_TASK],
        "disabled": "hold" in given,
    }
    if (size := len(json.dumps(body, ensure_ascii=False).encode())) > _LARGEST_REQUEST:
        raise SlurmError(
            f"the job takes {size:,} bytes with its compressed script and your environment, and the limit is "
            f"{_LARGEST_REQUEST:,}. Keep data in files, or leave variables out with --export"
        )
    return body


def _folders(given: Given) -> tuple[str, str]:
    try:
        here = os.getcwd()
    except OSError as error:
        raise SlurmError(f"the current directory cannot be used: {error.strerror}") from None
    folder = os.path.realpath(given["chdir"]) if given.get("chdir") else here
    if not os.path.isdir(folder):
        raise SlurmError(f"--chdir names {folder}, which is not a directory")
    return here, folder


def _check_outputs(given: Given, folder: str) -> None:
    for option in ("output", "error"):
        pattern = given.get(option, "")
        if pattern.endswith("/"):
            raise SlurmError(f"--{option} names the folder {pattern}. Name a file, such as {pattern}%j.out")
        # Missing folders are made, and one that is called ~ or $HOME is dangerous to remove.
        unexpanded = re.match(r"(~[^/]*|.*\$[A-Za-z_{(][^/]*)/", pattern)
        if unexpanded and not os.path.isdir(os.path.join(folder, unexpanded[1])):
            raise SlurmError(
                f"--{option} names the folder {unexpanded[1]}, but ~ and variables are not expanded here. "
                "Write the path out, with %u for your user name"
            )


def _umask() -> int:
    os.umask(mask := os.umask(0o077))
    return mask


def _pairs(values: dict[str, str]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in values.items()]


def _secrets(client: Client, given: Given, script: Script, command: str) -> Json:
    spec = given.get("export") or "ALL"
    names = without_values(spec).split(",")
    has_all = "ALL" in map(str.upper, names)
    usual = {}
    if has_all:
        key = client.credentials.key or client.credentials.token
        # Outside a task, a MASTER_PORT is the user's own choice.
        is_outside = "AZ_BATCH_TASK_ID" not in os.environ
        usual = environment.inheritable(os.environ, key, lambda line: say(command, line), with_ranks=is_outside)
        names += VARIABLES["srun"]
    try:
        variables = exported(spec, usual | {name: os.environ[name] for name in names if name in os.environ})
    except ValueError as error:
        raise SlurmError(f"invalid --export: {error}", BAD_OPTION) from None
    for name, value in variables.items():
        if not environment.is_unicode(name + value):
            raise SlurmError(f"invalid --export: the variable {name} is not UTF-8", BAD_OPTION)
    if "distribution" in given:
        # It is the default of the job's steps.
        variables["SLURM_DISTRIBUTION"] = given["distribution"]
    packed = records.pack_script(script.text, map(os.fsencode, script.arguments))
    if has_all:
        return {"inherited": _pairs(variables), "variables": _pairs(packed)}
    # These go on top of the machine's own PATH and home, which stand for a fresh login.
    return {"variables": _pairs(variables | packed)}


def _record(given: Given, script: Script, placement: Placement, here: str, folder: str) -> JobRecord:
    shares = placement.shares
    ranges, throttle = given.get("array", ((), None))
    tasks = sum(share.tasks for share in shares)
    return JobRecord(
        name=given.get("job-name") or _name_of(script),
        user=placement.submitter["user"],
        submit_dir=here,
        submit_host=os.uname().nodename,
        work_dir=folder,
        command=script.path,
        output=given.get("output", ""),
        error=given.get("error", ""),
        input=given.get("input", ""),
        append=given.get("open-mode") == "append",
        tasks_per_node=tuple(share.tasks for share in shares),
        cpus_per_node=tuple(share.cpus for share in shares),
        gpus_per_node=tuple(share.gpus for share in shares),
        memory_per_node=tuple(share.memory for share in shares) if shares[0].memory else (),
        ntasks=tasks if "ntasks" in given else None,
        ntasks_per_node=given.get("ntasks-per-node"),
        cpus_per_task=given.get("cpus-per-task"),
        mem=given.get("mem"),
        mem_per_cpu=given.get("mem-per-cpu"),
        mem_per_gpu=given.get("mem-per-gpu"),
        cpus_per_gpu=given.get("cpus-per-gpu"),
        gpus_per_task=given.get("gpus-per-task"),
        gpus_on_each_node=given.get("gpus-per-node"),
        gpus=given.get("gpus"),
        time_limit=given.get("time"),
        signal=given.get("signal"),
        requeue=given.get("requeue", True),
        array=ranges,
        throttle=throttle,
        dependency=given.get("dependency", Dependency()).text,
        export=re.sub("(?i)^all$", "ALL", without_values(given.get("export") or "ALL")),
        comment=given.get("comment", ""),
        account=given.get("account", ""),
        qos=given.get("qos", ""),
        wckey=given.get("wckey", ""),
    )


def _name_of(script: Script) -> str:
    return script.name.encode(errors="replace").decode()


def _task(script: Script, shares: list[Share], time_limit: int | None) -> Json:
    # The wrapper has no use for the name, which is for those who read `batchyard tasks` or `ps`.
    task: Json = {"commandLine": f"{TASK_COMMAND} {shlex.quote(_name_of(script))}"}
    if time_limit:
        task["constraints"] = {"maxWallClockTime": f"PT{time_limit}S"}
    if len(shares) == 1:
        return task | size_of(shares[0])
    roles = [{"name": records.FIRST_ROLE, "numTasks": 1, **size_of(shares[0])}]
    for number, (share, alike) in enumerate(groupby(shares[1:]), 1):
        name = f"{records.OTHER_ROLE}{number if number > 1 else ''}"
        roles.append({"name": name, "numTasks": len(list(alike)), "background": True, **size_of(share)})
    return task | {"gang": {"roles": roles, "nodes": len(shares), "gracePeriod": "PT30S"}}


def _awaited(client: Client, dependency: Dependency) -> list[Json]:
    if not dependency.jobs:
        return []
    # An array's element has a number of its own, beside the array's and its index.
    targets: dict[tuple[int, int | None], Json] = {}
    ids = ",".join(dict.fromkeys(str(number) for _, number, _ in dependency.jobs))
    for job in client.items(f"{OWN_ROUTES}/queue", {"ids": ids}):
        for task in job["tasks"] if job["number"] else ():
            targets[task["number"], None] = {"jobId": job["id"], "taskId": task["id"]}
            if task["id"].isdigit():
                targets[job["number"], int(task["id"])] = targets[task["number"], None]
        targets[job["number"], None] = {"jobId": job["id"]}
    awaited = []
    for condition, number, index in dict.fromkeys(dependency.jobs):
        if (number, index) not in targets:
            name = number if index is None else f"{number}_{index}"
            raise SlurmError(f"{_FAILED}: Job dependency problem: there is no job {name}")
        awaited.append(targets[number, index] | {"condition": condition})
    return awaited
