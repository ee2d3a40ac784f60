"""Adding users and changing them. Keys come from the caller, as the core has no randomness."""

from typing import Any

from msgspec.structs import replace

from batchyard.core.state import State
from batchyard.model.errors import BatchError, PropertyError, shorten
from batchyard.model.records import ADMIN, UserRecord
from batchyard.model.sizes import read_size
from batchyard.model.specs.users import MOST_USERS, UserPatch, UserSettings, UserSpec
from batchyard.model.times import Instant


def add(state: State, spec: UserSpec, key: str = "") -> UserRecord:
    return put(state, as_added(state, spec, key))


def as_added(state: State, spec: UserSpec, key: str = "") -> UserRecord:
    """Changes nothing."""
    names = [user.name for user in state.users.values() if not user.is_removed]
    if spec.name in names:
        raise BatchError("UserExists")
    if len(names) >= MOST_USERS:
        raise BatchError("TooManyUsers", f"The limit is {MOST_USERS}.")
    user = _with(UserRecord(id=max(state.users) + 1, name=spec.name, key=key, created=state.now), spec)
    _check_separation(state, user)
    return user


def as_updated(state: State, name: str, patch: UserPatch) -> UserRecord:
    """Changes nothing."""
    before = find(state, name)
    cleared: dict[str, Any] = dict.fromkeys(setting.name.lower() for setting in patch.clear)
    user = _with(replace(before, **cleared), patch)
    if user.id == ADMIN and not (user.is_admin and user.unix_user is None):
        raise BatchError("OperationInvalidForCurrentState", f"Of {user.name}, only the weight and caps can change.")
    if (user.unix_user, user.is_trusted) != (before.unix_user, before.is_trusted):
        _check_separation(state, user)
    return user


def update(state: State, name: str, patch: UserPatch) -> UserRecord:
    before, user = find(state, name), as_updated(state, name, patch)
    if (user.is_admin, user.unix_user, user.is_trusted) != (before.is_admin, before.unix_user, before.is_trusted):
        # Whose jobs their pools take has changed, or which machines take their own.
        for pool in state.pools.values():
            state.mark_dirty(pool)
        for job in state.jobs.values():
            state.mark_dirty(job)
    state.mark_all_to_fill()
    return put(state, user)


def rotate(state: State, name: str, key: str) -> UserRecord:
    """The first key is not stored here, so the caller must have kept a new one."""
    return put(state, replace(find(state, name), key=key, logouts=()))


def log_out(state: State, user_id: int, expiry: Instant) -> None:
    """End the session of the dashboard that would have lasted until `expiry`."""
    put(state, state.users[user_id].after_logout(expiry))


def find(state: State, name: str) -> UserRecord:
    for user in state.users.values():
        if user.name == name.lower() and not user.is_removed:
            return user
    raise BatchError("UserNotFound", f"Nobody is named {shorten(name)!r}.")


def put(state: State, user: UserRecord) -> UserRecord:
    state.users = {**state.users, user.id: user}
    state.unit_of_work.save(replace(user, key="") if user.id == ADMIN else user)
    return user


def _with(user: UserRecord, given: UserSettings) -> UserRecord:
    is_admin = user.is_admin if given.admin is None else given.admin
    if is_admin and given.trusted is False:
        raise PropertyError("trusted", "an administrator is always trusted")
    values: dict[str, Any] = {
        "is_admin": is_admin,
        "is_trusted": is_admin or given.trusted,
        "unix_user": given.unix_user,
        "weight": given.weight,
        "max_cores": given.max_cores,
        "max_memory": given.max_memory and read_size(given.max_memory),
        "max_gpus": given.max_gpus,
    }
    # The trust that came with the role goes with it, unless it is asked for.
    if user.is_admin and not is_admin:
        values["is_trusted"] = bool(given.trusted)
    return replace(user, **{field: value for field, value in values.items() if value is not None})


def _check_separation(state: State, user: UserRecord) -> None:
    for other in state.users.values() if user.unix_user else ():
        shares = other.unix_user == user.unix_user and other.id != user.id and not other.is_removed
        if shares and (other.is_confined or user.is_confined):
            reason = f"The user {other.name} has the Unix account {user.unix_user}. Only trusted users can share one."
            raise BatchError("UserNotSeparated", reason)
    if user.is_trusted:
        return
    if state.settings.has_open_ray:
        reason = "This Ray has no token, so any task could run code as Ray's user. Give it one, or pass --trusted."
        raise BatchError("UserNotSeparated", reason)
    if user.unix_user is None:
        reason = (
            f"With no Unix account of their own, the tasks of {user.name} could read the keys and others' tasks. "
            "Name one with --unix-user, or pass --trusted to accept that."
        )
        raise BatchError("UserNotSeparated", reason)
