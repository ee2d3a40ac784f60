"""Where a framework's processes first meet, and what to say if they never did."""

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
    return (
        f"The members of task {task_id} never met at the address that they were given. "
        f"Unless they have one of their own, each worked alone. {_ADVICE[framework]}"
    )
