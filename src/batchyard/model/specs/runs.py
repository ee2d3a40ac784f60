"""The settings that make a job one of `batchyard run`, rather than one with Azure's behaviour."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from enum import StrEnum
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import Annotated, Self
from urllib.parse import urlsplit

from msgspec.structs import replace

from batchyard.model.addresses import canonical_host
from batchyard.model.errors import PropertyError
from batchyard.model.specs.amounts import Gpus, Memory
from batchyard.model.specs.fields import EnvironmentSetting, Id, Name, at_most, between, duration
from batchyard.model.specs.terminals import TerminalSettings
from batchyard.model.specs.wire import Check, Spec
from batchyard.model.times import DAY

DEFAULT_POOL = "default"
# The container that holds the outputs of all jobs, each under a folder of its own.
OUTPUTS_CONTAINER = "batchyard-outputs"
# Below a dependent task's working directory.
INPUTS = "inputs"
MOST_SIZES = 100
# The problems of a host that finds some folder at the path, but not the job's.
OTHER_FOLDER = "another folder has that path"
UNPROVEN_FOLDER = "the folder at that path cannot be shown to be the same"

_LONGEST_PATH = 4096
_MOST_PATTERNS = 100
_MOST_DEPENDENCIES = 1000


def _check_folder(text: str) -> str:
    if not text.startswith("/") or "\0" in text:
        raise ValueError("must be an absolute path")
    return text


def check_output_pattern(text: str) -> str:
    if not text or text.startswith("/") or not text.isprintable():
        raise ValueError("must be a pattern in the working directory, such as '*.csv'")
    return text


def _check_digits(text: str) -> str:
    if not re.fullmatch("[0-9]{1,20}", text):
        raise ValueError("must be a whole number, as text")
    return text


def _check_proof(text: str) -> str:
    match = re.fullmatch(r"([0-9]{0,19})/[^/\0]{1,255}", text)
    if text and (match is None or int(match[1] or 0) >= 2**62):
        raise ValueError("must be /NAME for a marker, or OFFSET/NAME for a lock")
    return text


_Folder = Annotated[str, at_most(_LONGEST_PATH), Check(_check_folder)]
# These may need all of 32 or 64 bits, so they are text.
_Number = Annotated[str, Check(_check_digits)]


class SubmittedFolder(Spec, frozen=True, kw_only=True):
    """As its submitter saw it. The device and the inode mean something only under that boot of that kernel."""

    path: _Folder
    kernel: Name
    device: _Number
    inode: _Number
    is_owned: bool = False
    is_writable: bool = False


class HostCheck(Spec, frozen=True, kw_only=True):
    host_id: Name
    # The folder's there, if the host has ever passed.
    inode: _Number | None = None
    # Why it fails, as a clause in lower case.
    problem: str = ""

    def check(self) -> None:
        if self.inode is None and not self.problem:
            raise PropertyError("inode", "a host without a problem needs one", code="MissingRequiredProperty")


class Submitter(Spec, frozen=True, kw_only=True):
    """Where and as whom a job was submitted, and which hosts have been found to share both."""

    uid: _Number
    user: Name
    folder: SubmittedFolder
    # Sorted by id.
    hosts: tuple[HostCheck, ...] = ()
    # The host of a cluster's server, if that sees the folder. It runs no task, but helps to check later machines.
    server: HostCheck | None = None

    def check(self) -> None:
        if any(first.host_id >= second.host_id for first, second in pairwise(self.hosts)):
            raise PropertyError("hosts", "must be sorted by hostId, with each host once")

    def check_of(self, host_id: str) -> HostCheck | None:
        position = bisect_left(self.hosts, host_id, key=attrgetter("host_id"))
        return next((each for each in self.hosts[position : position + 1] if each.host_id == host_id), None)

    def with_checks(self, checks: Iterable[HostCheck]) -> Self:
        by_id = {each.host_id: each for each in (*self.hosts, *checks)}
        return replace(self, hosts=tuple(by_id[host_id] for host_id in sorted(by_id)))

    def other_user(self, task_user: str | None, agent_uid: int | None) -> str:
        """Says so if tasks run as somebody else, which may have changed since their host was checked."""
        if task_user is not None:
            return "" if task_user == self.user else f"tasks run as {task_user}, and the submitter is {self.user}"
        if str(agent_uid) == self.uid:
            return ""
        return f"tasks run as the user with id {agent_uid}, and the submitter has the id {self.uid}"


class TaskSize(Spec, frozen=True, kw_only=True):
    """What a task or a gang's member needs of a machine."""

    required_slots: Annotated[int, between(0, 2**31 - 1)] = 1
    memory: Memory | None = None
    gpus: Gpus = 0


class SubmitterClaim(Spec, frozen=True, kw_only=True):
    """A request to check a submitter, for work of these sizes in that pool."""

    submitter: Submitter
    pool_id: Id | None = None
    sizes: Annotated[tuple[TaskSize, ...], at_most(MOST_SIZES)] = ()
    # What the client has just put into the folder, for hosts that cannot tell otherwise.
    proof: Annotated[str, Check(_check_proof)] = ""


class After(StrEnum):
    SUCCESS = "success"
    END = "end"
    FAILURE = "failure"
    # For a job: none of its tasks waits any more. An end counts too.
    START = "start"


class JobDependency(Spec, frozen=True, kw_only=True):
    job_id: Id
    task_id: Id | None = None
    condition: After = After.SUCCESS


class ParentTask(Spec, frozen=True, kw_only=True):
    job_id: Name
    task_id: Name
    node_id: Name
    # Whether it goes on only when the job has ended, and so never frees what it holds for that.
    waits: bool = False


class RunSettings(Spec, frozen=True, kw_only=True):
    """With these, a job's logs last as long as the job, and a time limit counts as a failure that may be retried.

    Its tasks run in `cwd`, or else each in a private directory that lasts across its tries.
    """

    cwd: _Folder | None = None
    outputs: Annotated[
        tuple[Annotated[str, at_most(_LONGEST_PATH), Check(check_output_pattern)], ...], at_most(_MOST_PATTERNS)
    ] = ()
    submitter: Submitter | None = None
    # Otherwise the modes of the files that tasks make would depend on which command started the server.
    umask: Annotated[int, between(0, 0o777)] | None = None
    # Azure's fresh environment, in which HOME is the working directory.
    clean_env: bool = False
    # Whether the thread counts of OpenMP and the BLAS libraries follow each task's cores.
    limit_threads: bool = False
    grace_period: Annotated[str, duration(longest=DAY)] = "PT30S"
    after: Annotated[tuple[JobDependency, ...], at_most(_MOST_DEPENDENCIES)] = ()
    # Whether it waits for the end of its owner's older jobs that have the same displayName.
    after_namesakes: bool = False
    # Whether its tasks get a token with which they manage jobs as its owner does, until it completes.
    acts_as_owner: bool = False
    # Each task runs once, on a terminal, and fails if no client attends to that.
    terminal: TerminalSettings | None = None
    # The task that submitted the job, and may be waiting for it.
    parent: ParentTask | None = None

    @property
    def has_outputs_elsewhere(self) -> bool:
        """Whether a pattern, such as ../stdout.txt, may match although the working directory is empty."""
        return any(".." in pattern or "$" in pattern for pattern in self.outputs)

    def check(self) -> None:
        if self.cwd is not None and self.outputs:
            raise PropertyError("outputs", "cannot be combined with cwd, where files stay as they are written")
        if self.cwd is not None and self.submitter is None:
            raise PropertyError("submitter", "a job with a cwd needs one", code="MissingRequiredProperty")
        if self.submitter is not None and self.cwd not in (None, self.submitter.folder.path):
            raise PropertyError("cwd", "must be the folder for which the submitter was checked", self.cwd)


class JobSecrets(Spec, frozen=True, kw_only=True, dict=True, gc=True):
    """Stored apart from the job, never read back, and removed with it."""

    # In place of the fresh environment, on the hosts that pass the submitter's check and outside containers.
    inherited: tuple[EnvironmentSetting, ...] = ()
    # As commonEnvironmentSettings, over which they win.
    variables: tuple[EnvironmentSetting, ...] = ()
    notify_url: Annotated[str, at_most(8192)] | None = None

    @cached_property
    def inherited_by_name(self) -> dict[str, str]:
        """Every launch of the job shares this, so it must not be changed."""
        return {setting.name: setting.value or "" for setting in self.inherited}

    def check(self) -> None:
        if self.notify_url is not None and not _is_web_address(self.notify_url):
            raise PropertyError("notifyUrl", "expected a URL that starts with http:// or https://, and a host in ASCII")


def _is_web_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        # Libraries disagree on the names beyond ASCII, so those are written in their xn-- form.
        canonical_host((url.hostname or "").encode("ascii").decode())
        # The standard library passes over what stands beside an address in brackets.
        is_whole = re.fullmatch(r"(\[[^][]*\]|[^][]*)(:[0-9]*)?", url.netloc.rpartition("@")[2]) is not None
        return url.scheme in ("http", "https") and is_whole and url.port != 0 and text.isprintable() and text[0] != " "
    except ValueError:
        return False
