"""Why a job waits or has failed, in Slurm's words. `batchyard why` tells more."""

from batchyard.client.errors import ignoring
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.slurm.query.jobs import Job

_BY_STATE = {"TIMEOUT": "TimeLimit", "OUT_OF_MEMORY": "OutOfMemory", "NODE_FAIL": "NodeDown"}
_CODES = {
    "Resources": ("WaitingForSlots", "WaitingForMemory", "WaitingForGpus", "Reserving"),
    "Priority": ("BehindOtherJob", "FairShare", "Reserved"),
    "Dependency": ("WaitingForJob", "WaitingForParent", "WaitingForManager"),
    "DependencyNeverSatisfied": ("PredecessorFailed", "PredecessorDeleted", "ParentFailed", "ParentBlocks"),
    "AssocGrpTRES": ("UserCap",),
    "AssocMaxTRESPerJob": ("OverUserCap",),
    "PartitionConfig": ("NeverFits", "PoolEmpty"),
    "PartitionDown": ("PoolMissing", "Paused"),
    "ReqNodeNotAvail": ("WaitingForNodes", "SchedulingDisabled", "Deallocated", "NodeUnusable"),
    "JobArrayTaskLimit": ("MaxParallelTasks",),
    "None": ("Running", "Preparing", "Succeeded", ""),
}
_BY_CODE = {code: reason for reason, codes in _CODES.items() for code in codes}


def restraint(job: Job) -> str:
    """What keeps a waiting job from even asking for room, if anything does."""
    listed = job.listed
    if job.state != "PENDING":
        return ""
    if listed["state"] in ("disabling", "disabled"):
        return "JobHeldUser"
    if job.is_idle:
        return "WaitingForTasks"
    if listed["awaits"]:
        return "DependencyNeverSatisfied" if any(each["isImpossible"] for each in listed["awaits"]) else "Dependency"
    return "JobArrayTaskLimit" if 0 < job.throttle <= listed["taskCounts"]["running"] else ""


class Reasons:
    """Asks the server once for each kind of job that waits for room, so that a long queue costs few requests."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._first: dict[object, tuple[str, str]] = {}

    def of(self, job: Job) -> str:
        listed = job.listed
        if job.state == "FAILED":
            status, signal = job.exit_code
            return f"RaisedSignal:{signal}" if signal and not status else "NonZeroExitCode"
        if job.state != "PENDING":
            return _BY_STATE.get(job.state, "None")
        if reason := restraint(job):
            return reason
        if listed["isRestricted"]:
            return "Private"
        is_plain = job.is_numbered and not job.noted("dependency", "")
        size = (job.cpus, job.memory, job.gpus, job.nodes)
        kind = (job.partition, listed["owner"], listed["cwd"], listed["priority"], size) if is_plain else job.parent
        if kind not in self._first:
            self._first[kind] = job.parent, self._ask(job)
        first, reason = self._first[kind]
        return "Priority" if reason == "Resources" and first != job.parent else reason

    def _ask(self, job: Job) -> str:
        code = ""
        with ignoring("JobNotFound"):
            waiting = self._client.get(OWN_ROUTES + route("jobs", job.parent, "why"))["waiting"]
            code = waiting[0]["code"] if waiting else ""
        return _BY_CODE.get(code, code)
