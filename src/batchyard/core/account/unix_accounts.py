"""Which Unix account a user's work runs as, and which machines can run it so."""

from batchyard.core.state import State
from batchyard.core.state.compute import Machine

UNCHECKED = "the owner's Unix account has yet to be checked"


def tie(state: State, owner: int, machine: Machine) -> str | None:
    """Only root can change users, so elsewhere a trusted user's work runs as anybody else's."""
    user = state.users[owner]
    return user.unix_user if user.is_confined or machine.record.uid == 0 else None


def task_user(state: State, owner: int, machine: Machine) -> str | None:
    """None stands for the agent's own."""
    return tie(state, owner, machine) or state.settings.agents.task_user


def problem(state: State, owner: int, machine: Machine) -> str:
    """Why the machine may not run this user's work, as a clause, or nothing if it may."""
    user = state.users[owner]
    if not user.is_confined and tie(state, owner, machine) is None:
        return ""
    if user.unix_user is None:
        return f"{user.name} is neither trusted nor tied to a Unix account"
    if machine.record.uid != 0:
        return "the agent is not root, and so cannot run tasks as the owner's Unix account"
    check = machine.record.accounts.get(user.unix_user)
    if check is None:
        return UNCHECKED
    if user.is_confined and state.settings.has_open_ray:
        return "its Ray has no token, so any task could run code as Ray's user"
    return check.unusable or (check.unsafe if user.is_confined else "")


def other_accounts(state: State, name: str) -> tuple[str, ...]:
    """Those that the work of everyone but this user runs as."""
    others = (user.unix_user for user in state.users.values() if user.name != name and not user.is_removed)
    return tuple(filter(None, (state.settings.agents.task_user, *others)))
