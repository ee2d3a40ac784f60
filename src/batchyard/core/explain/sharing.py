"""Says when other users, or its owner's caps, are why a task waits."""

from batchyard.core.explain import remedies
from batchyard.core.explain.reasons import Reason
from batchyard.core.placement import caps
from batchyard.core.state import State, fair_share
from batchyard.core.state.compute import Pool
from batchyard.core.state.work import Job
from batchyard.core.tasks import capacity
from batchyard.model.records import TaskRecord
from batchyard.model.resources import WHOLE_GPU
from batchyard.model.sizes import format_bytes

# In the order of `Amounts`.
_NAMES = ("cores", "memory", "GPUs")


def shut_out(state: State, job: Job) -> Reason:
    owner = state.users[state.pools[job.pool_name].record.owner]
    message = f"Pool {job.record.pool_id} belongs to {owner.name}, and takes nobody else's jobs."
    return Reason("PoolOfAnotherUser", message, stuck=True, remedy="Submit the job to a pool with another id.")


def why_capped(state: State, pool: Pool, job: Job, task: TaskRecord) -> Reason | None:
    if (excess := caps.check(state, pool, job, task)) is None:
        return None
    name, resource = state.users[job.owner].name, excess.resource
    asked, cap = _in_words(resource, excess.asked), _in_words(resource, excess.cap)
    raise_it = "An administrator can raise the cap."
    if excess.asked > excess.cap:
        message = f"It needs {asked}, but user {name} is capped at {cap}."
        return Reason("OverUserCap", message, stuck=True, remedy=f"Submit it again, asking for less. {raise_it}")
    who = "It" if excess.task is task else f"Task {excess.task.id} of job {excess.job.spec.id} goes first, and"
    held = _in_words(resource, state.meters.of(job.owner).held[resource])
    message = f"{who} needs {asked}, but user {name} holds {held} and is capped at {cap}."
    return Reason("UserCap", message, remedy=f"It starts when enough of {name}'s tasks have ended. {raise_it}")


def behind(state: State, job: Job, rival: int, lack: Reason) -> Reason:
    message = f"{comparison(state, job.owner, rival)} {lack.message}"
    return Reason("FairShare", message, remedy=remedies.WAIT_FOR_SHARE)


def comparison(state: State, owner: int, rival: int) -> str:
    first = state.users[rival].name
    return f"By fair share, user {first} goes first: {_load(state, rival)}; {_load(state, owner)}."


def _load(state: State, owner: int) -> str:
    load, user = fair_share.load_of(state, owner), state.users[owner]
    resource = max(range(len(_NAMES)), key=lambda each: max(load.held[each], load.recent[each]))
    weight = "" if user.weight == 1 else f", with weight {user.weight:g},"
    held, recent = load.held[resource], load.recent[resource]
    return f"{user.name}{weight} holds {held:.0%} of the {_NAMES[resource]} and has lately used {recent:.0%}"


def _in_words(resource: int, amount: float) -> str:
    if _NAMES[resource] == "cores":
        return capacity.cores_in_words(amount / 1000)
    if _NAMES[resource] == "memory":
        return f"{format_bytes(int(amount))} of memory"
    return "1 GPU" if amount == WHOLE_GPU else f"{amount / WHOLE_GPU:g} GPUs"
