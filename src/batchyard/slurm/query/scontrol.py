"""`scontrol`: shows one thing in full, and requeues, holds and releases jobs."""

import os
import signal
import time
from collections.abc import Callable, Iterable

from batchyard.client.errors import RefusedError
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.client.light import connect
from batchyard.slurm.errors import SlurmError, say
from batchyard.slurm.query import details, selection
from batchyard.slurm.query.arguments import CLUSTERS, VERBOSE, Arguments, Option, refused
from batchyard.slurm.query.jobs import Job, bundled
from batchyard.slurm.query.nodes import partitions
from batchyard.slurm.query.reasons import Reasons
from batchyard.slurm.query.values import instant, printable
from batchyard.slurm.wrapper import hostlist

LARGEST_HOST_FILE = 4_000_000
OPTIONS = (
    Option("o", "oneliner", "Put each record on one line."),
    Option("d", "details", "Accepted."),
    Option("a", "all", "Accepted. No pool is hidden."),
    Option("Q", "quiet", "Accepted."),
    CLUSTERS,
    VERBOSE,
    refused("", "json", "Use --oneliner, or `batchyard jobs --json`."),
)

_SYNOPSIS = """scontrol [OPTIONS] COMMAND

  show job [IDS] | partition [POOL] | node [HOSTS] | config
  show hostnames [HOSTLIST] | hostlist HOSTS | hostlistsorted HOSTS
  requeue IDS | hold IDS | release IDS | ping"""
_INSTEAD = {
    "update": "Cancel the job and submit it again. For machines, use `batchyard drain`.",
    "requeuehold": "Use `scontrol hold`, and then `scontrol requeue`.",
    "suspend": "Use `scancel --full --signal=STOP`.",
    "resume": "Use `scancel --full --signal=CONT`.",
}


def main(arguments: list[str]) -> int:
    given = Arguments(_SYNOPSIS, OPTIONS, arguments)
    if not given.words:
        raise SlurmError("give a command, such as `scontrol show job`. See `scontrol --help`")
    command, words = given.words[0].lower(), given.words[1:]
    if command == "show":
        _show(words, " " if "oneliner" in given else "\n   ")
    elif command == "ping":
        with connect() as client:
            client.get(f"{OWN_ROUTES}/account")
            print(f"Slurmctld(primary) at {client.credentials.endpoint} is UP")
    elif command in _CHANGES:
        return _change(_CHANGES[command], words)
    else:
        raise SlurmError(f"`{command}` is not served by Batchyard. {_INSTEAD.get(command, 'See `scontrol --help`.')}")
    return 0


def _show(words: list[str], joint: str) -> None:
    entity, _, first = (words[0] if words else "").partition("=")
    entity, names = entity.lower(), [first] * bool(first) + words[1:]
    if entity in ("hostname", "hostnames"):
        if not (lists := names or os.environ.get("SLURM_JOB_NODELIST", "").split()):
            raise SlurmError("host list is empty")
        print(*selection.read_hosts(lists), sep="\n")
    elif entity in ("hostlist", "hostlistsorted"):
        hosts = selection.read_hosts(_listed_hosts(names))
        if entity == "hostlistsorted":
            hosts.sort(key=lambda host: (host.rstrip("0123456789"), len(host), host))
        print(hostlist.compress(hosts))
    elif entity in ("config", "conf", "configuration"):
        print(f"Configuration data as of {instant(time.time(), '')}")
        print(*(f"{name:23} = {value}" for name, value in details.CONFIGURATION.items()), sep="\n")
    elif entity.removesuffix("s") in _RECORDS:
        with connect() as client:
            for lines in _RECORDS[entity.removesuffix("s")](client, names):
                text = joint.join(
                    " ".join(f"{key}={printable(value)}" for key, value in line.items()) for line in lines
                )
                print(text, end="\n\n" if "\n" in joint else "\n")
    else:
        raise SlurmError(f"cannot show {entity!r}, but only job, partition, node, config, hostnames and hostlist")


def _listed_hosts(names: list[str]) -> list[str]:
    if not names:
        raise SlurmError("host list is empty")
    if not names[0].startswith("/"):
        return names
    try:
        with open(names[0], encoding="utf-8-sig") as file:
            text = file.read(LARGEST_HOST_FILE + 1)
    except (OSError, UnicodeError) as error:
        raise SlurmError(f"cannot read {names[0]}: {error}") from None
    if len(text) > LARGEST_HOST_FILE:
        raise SlurmError(f"a file of hosts may have {LARGEST_HOST_FILE:,} characters")
    return text.split()


def _jobs(client: Client, names: list[str]) -> Iterable[details.Lines]:
    if names:
        found = selection.named(client, selection.read_ids(names))
        if not all(found.values()):
            raise SlurmError("Invalid job id specified")
        jobs = selection.merged(found)
    elif not (jobs := selection.listed(client, {"since": f"{time.time() - selection.RECENT_SECONDS:.3f}"})):
        print("No jobs in the system")
    reasons = Reasons(client)
    return [details.of_job(job, reasons.of(job)) for job in bundled(jobs)]


def _partitions(client: Client, names: list[str]) -> Iterable[details.Lines]:
    known = {each.name.lower(): each for each in partitions(client)}
    if missing := [name for name in names if name.lower() not in known]:
        raise SlurmError(f"Partition {missing[0]} not found")
    return [details.of_partition(known[name.lower()]) for name in names or known]


def _nodes(client: Client, names: list[str]) -> Iterable[details.Lines]:
    found, hosts = partitions(client), selection.read_hosts(names)
    known = {node.name: node for each in reversed(found) for node in each.nodes}
    if missing := [host for host in hosts if host not in known]:
        raise SlurmError(f"Node {missing[0]} not found")
    return [
        details.of_node(known[host], [each.name for each in found if any(node.name == host for node in each.nodes)])
        for host in hosts or sorted(known)
    ]


def _change(change: Callable[[Client, list[Job]], None], words: list[str]) -> int:
    if not (ids := selection.read_ids(word[6:] if word.lower().startswith("jobid=") else word for word in words)):
        raise SlurmError("give the id of a job")
    if "AZ_BATCH_JOB_ID" in os.environ:
        # A job that requeues itself sends this to its own `scontrol`, whose caller would take that for a failure.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    status = 0
    with connect() as client:
        for each, jobs in selection.named(client, ids).items():
            try:
                if not jobs:
                    raise SlurmError("Invalid job id specified")
                change(client, jobs)
            except (SlurmError, RefusedError) as error:
                say("scontrol", f"error: {error} for job {each.text}")
                status = 1
    return status


def _requeue(client: Client, jobs: list[Job]) -> None:
    if not jobs[0].is_numbered:
        raise SlurmError("Only jobs of `sbatch` are requeued. Use `batchyard retry`")
    if jobs[0].record and not jobs[0].record.requeue:
        raise SlurmError("Requested operation is presently disabled (--no-requeue)")
    if all(job.state == "PENDING" for job in jobs):
        raise SlurmError("Job is pending execution")
    for job in jobs:
        if job.state != "PENDING":
            client.call("POST", OWN_ROUTES + route("jobs", job.parent, "tasks", job.tasks[0]["id"], "requeue"))


def _whole_job(jobs: list[Job]) -> str:
    if all(job.is_finished for job in jobs):
        raise SlurmError("Job has already finished")
    if jobs[0].is_array and len(jobs) < jobs[0].listed["numbers"]:
        raise SlurmError(f"An array is held and released as a whole. Give its id, {jobs[0].parent},")
    return route("jobs", jobs[0].parent)


def _hold(client: Client, jobs: list[Job]) -> None:
    path = _whole_job(jobs)
    if jobs[0].listed["state"] not in ("disabling", "disabled"):
        client.call("POST", f"{path}/disable", body={"disableTasks": "wait"})


def _release(client: Client, jobs: list[Job]) -> None:
    path = _whole_job(jobs)
    if jobs[0].listed["state"] != "active":
        client.call("POST", f"{path}/enable")


_RECORDS = {"job": _jobs, "jobid": _jobs, "partition": _partitions, "part": _partitions, "node": _nodes}
_CHANGES = {"requeue": _requeue, "hold": _hold, "uhold": _hold, "release": _release}
