"""`sacct`: jobs past and present, with what they used."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from batchyard.client.http import Client
from batchyard.client.light import connect
from batchyard.slurm.errors import SlurmError
from batchyard.slurm.query import selection, values
from batchyard.slurm.query.arguments import CLUSTERS, VERBOSE, Arguments, Option, refused
from batchyard.slurm.query.columns import check_count
from batchyard.slurm.query.jobs import Job, bundled, read_states
from batchyard.slurm.query.reasons import restraint
from batchyard.slurm.query.values import duration, instant
from batchyard.slurm.wrapper import CLUSTER

OPTIONS = (
    Option("j", "jobs=IDS", "Only these jobs, of any age."),
    Option("S", "starttime=TIME", "Only jobs that had not ended by then. The default is midnight."),
    Option("E", "endtime=TIME", "Only jobs that had been submitted by then."),
    Option("s", "state=STATES", "Only jobs that are now in these states."),
    Option("u", "user=USERS", "The jobs of these users, instead of your own."),
    Option("", "uid=USERS", "The same as --user."),
    Option("a", "allusers", "The jobs of all users."),
    Option("", "name=NAMES", "Only jobs with these names."),
    Option("r", "partition=POOLS", "Only jobs in these pools."),
    Option("N", "nodelist=HOSTS", "Only jobs on these machines."),
    Option("A", "accounts=NAMES", "Only jobs that named these accounts."),
    Option("q", "qos=NAMES", "Only jobs that named these qualities of service."),
    Option("W", "wckeys=NAMES", "Only jobs that named these keys."),
    Option("o", "format=FIELDS", "The columns, as in JobID,JobName%30.", "SACCT_FORMAT"),
    Option("", "fields=FIELDS", "The same as --format."),
    Option("e", "helpformat", "List the fields."),
    Option("b", "brief", "Show only the id, the state and the exit code."),
    Option("l", "long", "Show more columns."),
    Option("X", "allocations", "Leave out the row of each job's batch step."),
    Option("", "array", "Give each waiting element of an array its own row."),
    Option("n", "noheader", "Leave out the header."),
    Option("p", "parsable", "End each value with |, and pad none."),
    Option("P", "parsable2", "Put | between the values, and pad none."),
    Option("", "delimiter=TEXT", "Use this instead of |."),
    Option("", "units=UNIT", "Show memory in K, M, G, T or P."),
    Option("", "noconvert", "Show requested memory in M, and used memory in bytes."),
    Option("L", "allclusters", "Accepted."),
    Option("", "local", "Accepted."),
    CLUSTERS,
    VERBOSE,
    refused("D", "duplicates", "`batchyard task JOB TASK` lists every try of a requeued job."),
    refused("T", "truncate", "`batchyard usage` adds up what was held in a period."),
    refused("B", "batch-script", "The script is kept only for the job itself."),
    refused("", "json", "Use --parsable2, or `batchyard jobs --json`."),
    refused("", "yaml", "Use --parsable2, or `batchyard jobs --json`."),
)

_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_BRIEF = "JobID,State,ExitCode"
_LONG = "JobID,JobIDRaw,JobName,Partition,MaxRSS,TotalCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,AllocTRES"


class Row(NamedTuple):
    job: Job
    # The batch step stands for all of the job's processes.
    is_step: bool
    # As given by --units, or "bytes".
    unit: str

    def requested(self, count: int) -> str:
        return values.size(count, "M" if self.unit == "bytes" else self.unit)

    def used(self, count: int) -> str:
        return str(count) if self.unit == "bytes" else values.size(count // 1024 * 1024, self.unit or "K")


class Field(NamedTuple):
    name: str
    # A negative one aligns left.
    width: int
    read: Callable[[Row], object]


def _of_job(read: Callable[[Job], object]) -> Callable[[Row], object]:
    return lambda row: "" if row.is_step else read(row.job)


def _recorded_state(job: Job) -> str:
    """Tools take any state that they do not know for a final one."""
    return "RUNNING" if job.state in ("CONFIGURING", "COMPLETING") else job.state


def _state(row: Row) -> str:
    state = _recorded_state(row.job)
    if row.is_step and (state == "TIMEOUT" or (state == "FAILED" and row.job.exit_code[1])):
        return "CANCELLED"
    return state


def _exit_code(row: Row) -> str:
    status, signal = (0, 0) if row.job.state in ("CANCELLED", "TIMEOUT") and not row.is_step else row.job.exit_code
    return f"{status}:{signal}"


def _resources(row: Row) -> str:
    amounts = row.job.resources | ({"mem": row.requested(row.job.memory)} if row.job.memory else {})
    return ",".join(f"{name}={amount}" for name, amount in sorted(amounts.items()))


def _waited(job: Job) -> str:
    return duration(max(0, (job.start or job.end or values.read_instant("now")) - job.submitted))


FIELDS = (
    Field("JobID", -12, lambda row: row.job.id + ".batch" * row.is_step),
    Field("JobIDRaw", -12, lambda row: row.job.raw_id + ".batch" * row.is_step),
    Field("JobName", 10, lambda row: "batch" if row.is_step else row.job.name),
    Field("State", 10, _state),
    Field("ExitCode", 8, _exit_code),
    Field("DerivedExitCode", 15, _of_job(lambda job: "0:0")),
    Field("Reason", 22, _of_job(lambda job: restraint(job) or "None")),
    Field("Partition", 10, _of_job(lambda job: job.partition)),
    Field("Cluster", 10, lambda row: CLUSTER),
    Field("User", 9, _of_job(lambda job: job.user)),
    Field("UID", 6, _of_job(lambda job: "" if job.listed["uid"] is None else job.listed["uid"])),
    Field("Account", 10, lambda row: row.job.noted("account", "")),
    Field("QOS", 10, _of_job(lambda job: job.noted("qos", ""))),
    Field("WCKey", 10, _of_job(lambda job: job.noted("wckey", ""))),
    Field("Comment", 14, _of_job(lambda job: job.noted("comment", ""))),
    Field("WorkDir", 20, _of_job(lambda job: job.work_dir)),
    Field("Priority", 10, _of_job(lambda job: job.listed["priority"])),
    Field("AllocCPUS", 10, lambda row: row.job.cpus),
    Field("NCPUS", 10, lambda row: row.job.cpus),
    Field("ReqCPUS", 8, lambda row: row.job.cpus),
    Field("NNodes", 8, lambda row: row.job.nodes),
    Field("AllocNodes", 10, lambda row: len(row.job.hosts)),
    Field("ReqNodes", 8, lambda row: row.job.nodes),
    Field("NTasks", 8, lambda row: 1 if row.is_step else ""),
    Field("NodeList", 15, lambda row: row.job.node_list or "None assigned"),
    Field("ReqMem", 10, lambda row: "" if row.is_step else row.requested(row.job.memory)),
    Field("ReqTRES", 10, lambda row: "" if row.is_step else _resources(row)),
    Field("AllocTRES", 10, lambda row: _resources(row) if row.job.has_started else ""),
    Field("Submit", 19, lambda row: instant(row.job.start if row.is_step else row.job.submitted, "Unknown")),
    Field("Start", 19, lambda row: instant(row.job.start, "None" if row.job.is_finished else "Unknown")),
    Field("End", 19, lambda row: instant(row.job.end, "Unknown")),
    Field("Elapsed", 10, lambda row: duration(row.job.elapsed)),
    Field("ElapsedRaw", 10, lambda row: row.job.elapsed),
    Field("Reserved", 10, _of_job(_waited)),
    Field("Timelimit", 10, _of_job(lambda job: duration(job.time_limit))),
    Field("TimelimitRaw", 12, _of_job(lambda job: int(-(-job.time_limit // 60)) if job.time_limit else "UNLIMITED")),
    Field("CPUTime", 10, lambda row: duration(row.job.elapsed * row.job.cpus)),
    Field("CPUTimeRAW", 10, lambda row: row.job.elapsed * row.job.cpus),
    Field("TotalCPU", 10, lambda row: values.cpu_time(row.job.cpu_seconds)),
    Field("MaxRSS", 10, lambda row: row.used(row.job.peak_memory) if row.is_step and row.job.is_finished else ""),
    # Not measured, and blank as under a Slurm that gathers no such figures.
    *(Field(name, 10, lambda row: "") for name in ("AveRSS", "MaxVMSize", "AveVMSize", "AveCPU")),
    *(Field(name, 12, lambda row: "") for name in ("MaxDiskRead", "MaxDiskWrite")),
)


def main(arguments: list[str]) -> int:
    given = Arguments("sacct [OPTIONS]", OPTIONS, arguments)
    given.refuse_words()
    if "helpformat" in given:
        print("\n".join(sorted(field.name for field in FIELDS)))
        return 0
    fields = _chosen_fields(given)
    unit = given.value("units").upper()
    if unit not in ("", *values.UNITS):
        raise SlurmError(f"--units takes one of {', '.join(values.UNITS)}")
    ids = selection.read_ids(given.items("jobs"))
    with connect() as client:
        jobs, only_steps = _chosen_jobs(client, given, ids)
    rows = [
        Row(job, is_step, unit or "bytes" * ("noconvert" in given))
        for job in (jobs if "array" in given else bundled(jobs))
        for is_step in (False, True)
        if (job.has_started and job.is_numbered and "allocations" not in given if is_step else job not in only_steps)
    ]
    for line in _lines(given, fields, rows):
        print(line)
    return 0


def _chosen_fields(given: Arguments) -> list[Field]:
    preset = _BRIEF if "brief" in given else _LONG if "long" in given else ""
    names = preset.split(",") if preset else []
    if "format" in given or "fields" in given or not preset:
        names += given.items("fields") if "fields" in given else given.items("format")
    if [name.lower() for name in names] == ["all"]:
        return list(FIELDS)
    words = [word for name in names or _DEFAULT.split(",") for word in name.split()]
    check_count(words)
    return list(map(_field, words))


def _field(text: str) -> Field:
    name, _, width = text.lower().partition("%")
    # A name may be cut short, and a whole one wins.
    matches = [field for field in FIELDS if name and field.name.lower().startswith(name)]
    if not matches or (width and not (width.removeprefix("-").isdecimal() and len(width) < 6)):
        raise SlurmError(f'Invalid field requested: "{text}". `sacct --helpformat` lists the fields')
    field = min(matches, key=lambda field: field.name.lower() != name)
    return field._replace(width=int(width)) if width else field


def _chosen_jobs(client: Client, given: Arguments, ids: list[selection.JobId]) -> tuple[list[Job], set[Job]]:
    """Also those among them of which only the batch step was asked for."""
    filters, only_steps = selection.Filters(given), set()
    states = read_states(given.items("state"))
    since = values.read_instant(given.value("starttime", "today")) if "starttime" in given or not ids else 0
    until = values.read_instant(given.value("endtime")) if "endtime" in given else float("inf")
    if since > until:
        raise SlurmError("the start time is after the end time. Without --starttime, it is midnight")
    if ids:
        # No other step has a row.
        found = selection.named(client, [each for each in ids if each.step in ("", "batch")])
        whole = {job for each, named in found.items() if not each.step for job in named}
        jobs = [job for job in selection.merged(found) if job.has_started or job in whole]
        only_steps = set(jobs) - whole
    else:
        query = filters.query | {"since": f"{max(0, since):.3f}"}
        query |= {"until": f"{max(0, until):.3f}"} if "endtime" in given else {}
        query |= {} if filters.users or "allusers" in given else {"mine": "true"}
        # Tools read every id here as a number.
        jobs = [job for job in selection.listed(client, query) if job.is_numbered]
    jobs = [job for job in jobs if job.submitted <= until and (job.end or since) >= since]
    jobs = [job for job in jobs if not states or states & {job.state, _recorded_state(job)}]
    return filters.apply(client, jobs), only_steps


def _lines(given: Arguments, fields: list[Field], rows: list[Row]) -> Iterator[str]:
    table = [[values.printable(field.read(row)) for field in fields] for row in rows]
    titles = [] if "noheader" in given else [[field.name for field in fields]]
    if "parsable" in given or "parsable2" in given:
        delimiter = given.value("delimiter", "|")
        yield from (delimiter.join(cells) + delimiter * ("parsable2" not in given) for cells in titles + table)
        return
    if titles:
        yield "".join(_fit(field.name[: abs(field.width) or None], field.width) for field in fields)
        yield "".join("-" * abs(field.width) + " " for field in fields)
    for cells in table:
        yield "".join(_fit(cell, field.width) for cell, field in zip(cells, fields, strict=True))


def _fit(text: str, width: int) -> str:
    if 0 < abs(width) < len(text):
        text = text[: abs(width) - 1] + "+"
    return (text.ljust(-width) if width < 0 else text.rjust(width)) + " "
