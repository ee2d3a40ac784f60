"""`squeue`: the jobs that wait or run."""

import time
from collections.abc import Callable
from functools import cache

from batchyard.client.http import Client
from batchyard.client.light import connect
from batchyard.slurm.errors import SlurmError
from batchyard.slurm.query import columns, selection
from batchyard.slurm.query.arguments import CLUSTERS, VERBOSE, Arguments, Option, refused
from batchyard.slurm.query.columns import Field
from batchyard.slurm.query.jobs import STATES, UNFINISHED, Job, bundled, read_states
from batchyard.slurm.query.reasons import Reasons
from batchyard.slurm.query.values import instant, short_duration
from batchyard.slurm.wrapper import CLUSTER

OPTIONS = (
    Option("j", "jobs=IDS", "Only these jobs."),
    Option("u", "user=USERS", "Only the jobs of these users.", "SQUEUE_USERS"),
    Option("", "me", "Only your own jobs."),
    Option("n", "name=NAMES", "Only jobs with these names.", "SQUEUE_NAMES"),
    Option("p", "partition=POOLS", "Only jobs in these pools.", "SQUEUE_PARTITION"),
    Option("t", "states=STATES", "Only jobs in these states, or `all`.", "SQUEUE_STATES"),
    Option("w", "nodelist=HOSTS", "Only jobs on these machines."),
    Option("A", "account=NAMES", "Only jobs that named these accounts.", "SQUEUE_ACCOUNT"),
    Option("q", "qos=NAMES", "Only jobs that named these qualities of service.", "SQUEUE_QOS"),
    Option("o", "format=FORMAT", "The columns by letter, as in '%i %.8T'.", "SQUEUE_FORMAT"),
    Option("O", "Format=FIELDS", "The columns by name, as in JobID,State:12.", "SQUEUE_FORMAT2"),
    Option("S", "sort=LETTERS", "The order, as in P,-i.", "SQUEUE_SORT"),
    Option("h", "noheader", "Leave out the header."),
    Option("l", "long", "Show states in full, and time limits."),
    Option("r", "array", "Give each waiting element of an array its own row."),
    Option("i", "iterate=SECONDS", "Repeat at this interval."),
    Option("a", "all", "Accepted. No pool is hidden."),
    Option("", "local", "Accepted."),
    CLUSTERS,
    VERBOSE,
    refused("s", "steps", "Steps are not recorded. `batchyard top` shows what each job uses."),
    refused("", "start", "`batchyard why JOB` tells what a job waits for."),
    refused("", "json", "Use --format, or `batchyard jobs --json`."),
    refused("", "yaml", "Use --format, or `batchyard jobs --json`."),
)

_DEFAULT = "%.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_ID_WIDTH = 18
_NO_END = float("inf")


def fields(reason: Callable[[Job], str]) -> tuple[Field, ...]:
    def place(job: Job) -> str:
        return f"({reason(job)})" if job.state in ("PENDING", "FAILED", "TIMEOUT") else job.node_list

    def rank(job: Job) -> int:
        return list(STATES).index(job.state)

    return (
        Field("i", "JobArrayID", "JOBID", lambda job: job.id, lambda job: job.position),
        Field("A", "JobID", "JOBID", lambda job: job.raw_id, lambda job: job.position),
        Field("F", "ArrayJobID", "ARRAY_JOB_ID", lambda job: job.parent, lambda job: job.submitted),
        Field("K", "ArrayTaskID", "ARRAY_TASK_ID", lambda job: job.indexes, lambda job: job.position[1]),
        Field("j", "Name", "NAME", lambda job: job.name),
        Field("u", "UserName", "USER", lambda job: job.user),
        Field("U", "UserID", "UID", lambda job: "N/A" if job.listed["uid"] is None else str(job.listed["uid"])),
        Field("P", "Partition", "PARTITION", lambda job: job.partition),
        Field("t", "StateCompact", "ST", lambda job: STATES[job.state], rank),
        Field("T", "State", "STATE", lambda job: job.state, rank),
        Field("r", "Reason", "REASON", reason),
        Field("R", "ReasonList", "NODELIST(REASON)", place),
        Field("N", "NodeList", "NODELIST", lambda job: job.node_list),
        Field("B", "BatchHost", "EXEC_HOST", lambda job: job.hosts[0] if job.hosts else "n/a"),
        Field("D", "NumNodes", "NODES", lambda job: job.nodes),
        Field("C", "NumCPUs", "CPUS", lambda job: job.cpus),
        Field("c", "MinCpus", "MIN_CPUS", lambda job: job.cpus // job.nodes),
        Field("", "NumTasks", "TASKS", lambda job: job.ntasks),
        Field("m", "MinMemory", "MIN_MEMORY", lambda job: job.min_memory, lambda job: job.memory),
        Field("b", "tres-per-node", "TRES_PER_NODE", _gpus_per_node),
        Field("", "tres-alloc", "TRES_ALLOC", lambda job: ",".join(f"{k}={v}" for k, v in job.resources.items())),
        Field(
            "M", "TimeUsed", "TIME", lambda job: short_duration(job.elapsed), lambda job: job.elapsed, is_duration=True
        ),
        Field(
            "l",
            "TimeLimit",
            "TIME_LIMIT",
            lambda job: short_duration(job.time_limit),
            _by("time_limit"),
            is_duration=True,
        ),
        Field(
            "L", "TimeLeft", "TIME_LEFT", lambda job: short_duration(job.time_left), _by("time_left"), is_duration=True
        ),
        Field("V", "SubmitTime", "SUBMIT_TIME", lambda job: instant(job.submitted, "N/A"), _by("submitted")),
        Field("S", "StartTime", "START_TIME", lambda job: instant(job.start, "N/A"), _by("start")),
        Field("e", "EndTime", "END_TIME", _end_time, _by("expected_end")),
        Field("E", "Dependency", "DEPENDENCY", lambda job: job.dependency or "(null)"),
        Field("Q", "PriorityLong", "PRIORITY", lambda job: job.listed["priority"]),
        Field("p", "Priority", "PRIORITY", lambda job: job.listed["priority"]),
        Field("a", "Account", "ACCOUNT", lambda job: job.noted("account")),
        Field("q", "QOS", "QOS", lambda job: job.noted("qos")),
        Field("w", "WCKey", "WCKEY", lambda job: job.noted("wckey")),
        Field("k", "Comment", "COMMENT", lambda job: job.noted("comment")),
        Field("o", "Command", "COMMAND", lambda job: job.noted("command")),
        Field("Z", "WorkDir", "WORK_DIR", lambda job: job.work_dir),
        Field("f", "Feature", "FEATURES", lambda job: "(null)"),
        Field("v", "Reservation", "RESERVATION", lambda job: "(null)"),
        Field("Y", "SchedNodes", "SCHEDNODES", lambda job: "(null)"),
        Field("", "STDOUT", "STDOUT", lambda job: job.path("output")),
        Field("", "STDERR", "STDERR", lambda job: job.path("error")),
        Field("", "RestartCnt", "RESTART_COUNT", lambda job: job.restarts),
        Field("", "exit_code", "EXIT_CODE", lambda job: job.exit_code[0] << 8 | job.exit_code[1]),
        Field("", "Cluster", "CLUSTER", lambda job: CLUSTER),
    )


def _by(name: str) -> Callable[[Job], float]:
    return lambda job: _NO_END if (value := getattr(job, name)) is None else value


def _gpus_per_node(job: Job) -> str:
    return f"gres:gpu:{job.gpus / job.nodes:g}" if job.gpus else "N/A"


def _end_time(job: Job) -> str:
    return instant(job.expected_end, "NONE" if job.has_started else "N/A")


def main(arguments: list[str]) -> int:
    given = Arguments("squeue [OPTIONS]", OPTIONS, arguments)
    interval = given.value("iterate", "0")
    if not interval.isdecimal() or len(interval) > 9:
        raise SlurmError(f"--iterate takes a number of seconds, and not {interval!r}")
    with connect() as client:
        _show(client, given)
        while int(interval):
            print(flush=True)
            time.sleep(int(interval))
            _show(client, given)
    return 0


def _show(client: Client, given: Arguments) -> None:
    known = fields(cache(Reasons(client).of))
    jobs = _chosen(client, given)
    # The ids of `batchyard run` are longer than Slurm's, and of no use if they are cut.
    width = max([_ID_WIDTH, *(len(job.id) for job in jobs if not job.is_numbered)])
    default = f"%.{width}i {_LONG if 'long' in given else _DEFAULT}"
    layout = columns.chosen_layout(given, known, default, is_preset="long" in given)
    if "array" not in given:
        jobs = bundled(jobs)
    columns.sort(jobs, given.value("sort", "P,t,-p"), known)
    if "noheader" not in given and ("long" in given or "iterate" in given):
        print(time.strftime("%a %b %d %H:%M:%S %Y"))
    layout.show(jobs, with_header="noheader" not in given)


def _chosen(client: Client, given: Arguments) -> list[Job]:
    states = read_states(given.items("states")) or UNFINISHED
    filters = selection.Filters(given)
    if ids := selection.read_ids([*given.items("jobs"), *given.words]):
        jobs = selection.merged(selection.named(client, ids))
        if not jobs and len(ids) == 1:
            raise SlurmError("Invalid job id specified")
    elif states <= UNFINISHED:
        jobs = [job for job in selection.listed(client, filters.query | {"tasks": "unfinished"}) if not job.is_idle]
    else:
        jobs = selection.listed(client, filters.query | {"since": f"{time.time() - selection.RECENT_SECONDS:.3f}"})
    return filters.apply(client, [job for job in jobs if job.state in states])
