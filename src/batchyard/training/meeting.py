"""Where a framework's processes first meet, and what to say if they never did."""

import re

from batchyard.model.specs.gangs import Framework, GangSpec

# In place of a rank.
SERVICE = -1

_ADVICE = {
    Framework.PYTORCH: (
        "The script must call init_process_group, Lightning needs `devices` and `num_nodes` to match the gang, "
        "and torchrun must not be given --standalone."
    ),
    Framework.JAX: "The script must call jax.distributed.initialize().",
    Framework.TENSORFLOW: "The script must use a strategy that reads TF_CONFIG.",
}
# How a script dies that lacks its framework's variables.
_NOT_SET_UP = {
    Framework.PYTORCH: re.compile(
        r"env:// rendezvous: environment variable \w+ expected"
        r"|KeyError: '((LOCAL_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT))'"
    ),
    Framework.JAX: re.compile(r"ValueError: coordinator_address should be defined"),
    Framework.TENSORFLOW: re.compile(r"KeyError: 'TF_CONFIG'"),
}


def meeting_rank(gang: GangSpec) -> int | None:
    """The rank to whose port the others connect, or SERVICE. None if no two members need meet."""
    roles = [role.name for role in gang.roles for _ in range(role.num_tasks)]
    is_tensorflow = gang.framework is Framework.TENSORFLOW
    if gang.framework is Framework.NONE or len(roles) - (is_tensorflow and "evaluator" in roles) < 2:
        return None
    if gang.is_hosted and gang.framework is not Framework.PYTORCH:
        return SERVICE
    return next(roles.index(role) for role in ("ps", "chief", "worker") if role in roles) if is_tensorflow else 0


def never_met(task_id: str, framework: Framework) -> str:
    # `run` gives a lone command the id "task".
    task = "the task" if task_id == "task" else f"task {task_id}"
    return (
        f"The members of {task} never met at the address that they were given. "
        f"Unless they have one of their own, each worked alone. {_ADVICE[framework]}"
    )


def forgotten_framework(gang: GangSpec | None, stderr_tail: str) -> str:
    """Advice for a member that died for lack of the variables that `framework` would have set, or else nothing."""
    if gang is None or gang.framework is not Framework.NONE:
        return ""
    for framework, error in _NOT_SET_UP.items():
        if error.search(stderr_tail):
            return (
                "The gang names no framework, so the variables that the script reads are not set. "
                f"Run it with `--framework {framework.value}`, or set `gang.framework` in the job file."
            )
    return ""
