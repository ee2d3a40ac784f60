"""The settings that make a job one of `batchyard run`, rather than one with Azure's behaviour."""

from enum import StrEnum
from typing import Annotated
from urllib.parse import urlsplit

from batchyard.model.errors import PropertyError
from batchyard.model.specs.fields import EnvironmentSetting, Id, Name, at_most, between, duration
from batchyard.model.specs.terminals import TerminalSettings
from batchyard.model.specs.wire import Check, Spec
from batchyard.model.times import DAY

DEFAULT_POOL = "default"
# The container that holds the outputs of all jobs, each under a folder of its own.
OUTPUTS_CONTAINER = "batchyard-outputs"
# Below a dependent task's working directory.
INPUTS = "inputs"
# What `limitThreads` sets. The other libraries fall back on the first.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")
# Set beside them, so that a `run` inside the task can tell them from the user's own.
THREADS_MARK = "BATCHYARD_THREADS"

_LONGEST_PATH = 4096
_MOST_PATTERNS = 100
_MOST_DEPENDENCIES = 100


def _check_folder(text: str) -> str:
    if not text.startswith("/"):
        raise ValueError("must be an absolute path")
    return text


def check_output_pattern(text: str) -> str:
    if not text or text.startswith("/") or not text.isprintable():
        raise ValueError("must be a pattern in the working directory, such as '*.csv'")
    return text


class Submitter(Spec, frozen=True, kw_only=True):
    """Where and as whom a job was submitted, as the server gave it after checking the submitter's folder."""

    host_id: Name
    # A user id may need all 32 bits, so it is text.
    uid: Name


class After(StrEnum):
    SUCCESS = "success"
    END = "end"


class JobDependency(Spec, frozen=True, kw_only=True):
    job_id: Id
    condition: After = After.SUCCESS


class RunSettings(Spec, frozen=True, kw_only=True):
    """With these, a job's logs last as long as the job, and a time limit counts as a failure that may be retried.

    Its tasks run in `cwd`, or else each in a private directory that lasts across its tries.
    """

    cwd: Annotated[str, at_most(_LONGEST_PATH), Check(_check_folder)] | None = None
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
    # Each task runs once, on a terminal, and fails if no client attends to that.
    terminal: TerminalSettings | None = None

    @property
    def has_outputs_elsewhere(self) -> bool:
        """Whether a pattern, such as ../stdout.txt, may match although the working directory is empty."""
        return any(".." in pattern or "$" in pattern for pattern in self.outputs)

    def check(self) -> None:
        if self.cwd is not None and self.outputs:
            raise PropertyError("outputs", "cannot be combined with cwd, where files stay as they are written")
        if self.cwd is not None and self.submitter is None:
            raise PropertyError("submitter", "a job with a cwd needs one", code="MissingRequiredProperty")


class JobSecrets(Spec, frozen=True, kw_only=True):
    """Stored apart from the job, never read back, and removed with it."""

    # In place of the fresh environment, on the submitter's machine and outside containers.
    inherited: tuple[EnvironmentSetting, ...] = ()
    # As commonEnvironmentSettings, over which they win.
    variables: tuple[EnvironmentSetting, ...] = ()
    notify_url: Annotated[str, at_most(8192)] | None = None

    def check(self) -> None:
        if self.notify_url is not None and not _is_web_address(self.notify_url):
            raise PropertyError("notifyUrl", "expected a URL that starts with http:// or https://")


def _is_web_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and text.isprintable()
    except ValueError:
        return False
