"""Chooses which of the submitter's variables the tasks inherit."""

from collections.abc import Callable, Mapping

from batchyard.intercept.environment import without_interception
from batchyard.model.specs.fields import EnvironmentSetting
from batchyard.model.specs.runs import THREAD_VARIABLES, THREADS_MARK, ParentTask

_CREDENTIALS = ("AZURE_BATCH_*", "RAY_AUTH_*")
# These describe a terminal or a login that the task does not have, and that may be gone by the time it runs.
_SESSION = (
    *("TERM", "TERM_*", "COLORTERM", "COLUMNS", "LINES", "TTY", "GPG_TTY", "VTE_VERSION", "PS1", "PROMPT_COMMAND"),
    *("TMUX", "TMUX_PANE", "STY", "WINDOW", "WINDOWID", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY"),
    *("SSH_TTY", "SSH_CLIENT", "SSH_CONNECTION", "SSH_AUTH_SOCK", "SSH_AGENT_PID"),
    *("XDG_SESSION_*", "XDG_SEAT", "XDG_VTNR", "DBUS_SESSION_BUS_ADDRESS", "PWD", "OLDPWD", "SHLVL", "_"),
)
# With these, a task would take itself for a member of the job in which `run` was typed.
_RANKS = (
    *("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "ROLE_RANK", "ROLE_NAME", "MASTER_ADDR", "MASTER_PORT"),
    *("WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE", "TORCHELASTIC_*", "PET_*", "TF_CONFIG"),
    *("JAX_COORDINATOR_*", "JAX_LOCAL_DEVICE_IDS", "JAX_PROCESS_ID", "JAX_NUM_PROCESSES"),
    *("OMPI_COMM_WORLD_*", "OMPI_MCA_orte_*", "OMPI_MCA_ess*", "PMI_*", "PMIX_*", "CCP_NODES"),
)
_SCHEDULERS = ("AZ_BATCH_*", "SLURM_*", "BATCHYARD_*")
# A `batchyard` command inside a task needs these to behave as it does outside.
_SETTINGS = ("BATCHYARD_DATA", "BATCHYARD_GPUS", "BATCHYARD_NO_CGROUPS")

_EXCLUDED = frozenset((*_CREDENTIALS, *_SESSION, *_RANKS, *_SCHEDULERS))
_EXCLUDED_PREFIXES = tuple(name.removesuffix("*") for name in _EXCLUDED if name.endswith("*"))


def inherited(variables: Mapping[str, str], key: str, say: Callable[[str], None]) -> tuple[EnvironmentSetting, ...]:
    """`key` is the account's, which stays behind under whatever name it is kept."""
    settings = []
    # The proxy of `batchyard intercept` ends with its command. The tasks get their agent's.
    for name, value in without_interception(variables).items():
        if not name or _is_excluded(name) or key in value:
            continue
        # These follow the cores of the task in which `run` was typed.
        if name in THREAD_VARIABLES and value == variables.get(THREADS_MARK):
            continue
        if is_unicode(name + value):
            settings.append(EnvironmentSetting(name=name, value=value))
        else:
            say(f"The variable {name} is not passed on, because it is not UTF-8.")
    return tuple(settings)


def parent_task(variables: Mapping[str, str]) -> ParentTask | None:
    """The task that has these variables, if any."""
    job, task, node = (variables.get(f"AZ_BATCH_{name}_ID") for name in ("JOB", "TASK", "NODE"))
    return ParentTask(job_id=job, task_id=task, node_id=node) if job and task and node else None


def is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def _is_excluded(name: str) -> bool:
    return name not in _SETTINGS and (name in _EXCLUDED or name.startswith(_EXCLUDED_PREFIXES))
