"""Chooses which of the submitter's variables the tasks inherit.

Commands that are run very often use this, so what only rare cases need is imported late.
"""

from collections.abc import Callable, Mapping

from batchyard.intercept.names import MARK
from batchyard.model.threads import THREAD_VARIABLES, THREADS_MARK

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


def inheritable(
    variables: Mapping[str, str], key: str, say: Callable[[str], None], *, with_ranks: bool = False
) -> dict[str, str]:
    """`key` is the caller's credential, which stays behind under whatever name it is kept."""
    if MARK in variables:
        from batchyard.intercept.environment import without_interception

        # The proxy of `batchyard intercept` ends with its command. The tasks get their agent's.
        variables = without_interception(variables)
    excluded = frozenset((*_CREDENTIALS, *_SESSION, *_SCHEDULERS, *(() if with_ranks else _RANKS)))
    prefixes = tuple(name.removesuffix("*") for name in excluded if name.endswith("*"))
    kept = {}
    for name, value in variables.items():
        is_excluded = name not in _SETTINGS and (name in excluded or name.startswith(prefixes))
        if not name or is_excluded or key in value or _follows_cores(name, variables):
            continue
        if is_unicode(name + value):
            kept[name] = value
        else:
            say(f"The variable {name} is not passed on, because it is not UTF-8.")
    return kept


def is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def _follows_cores(name: str, variables: Mapping[str, str]) -> bool:
    """Whether it is a thread count that was set for the task in which the job is submitted."""
    if not name.endswith("_NUM_THREADS"):
        return False
    return name in THREAD_VARIABLES and variables[name] == variables.get(THREADS_MARK)
