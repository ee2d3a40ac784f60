"""Whom a launch runs as, and what that user must be given."""

import os
import pwd
import stat
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from batchyard.agent.errors import RefusalError
from batchyard.agent.files.directories import Nodes
from batchyard.agent.files.rights import ACCESS_LIST
from batchyard.host.descriptors import Descriptor, open_directory, open_entry
from batchyard.host.folders.describing import user_name
from batchyard.model import layout

_TASK_ENTRIES = (layout.WORKING, layout.CERTIFICATES, layout.STDOUT, layout.STDERR)


class User(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: list[int]


def own_name() -> str:
    return user_name(os.geteuid())


def home_of(user: User | None) -> str:
    return os.path.expanduser("~" if user is None else f"~{user.name}")


def find_user(name: str) -> User | None:
    """None stands for the agent's own user."""
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise user_refusal(name, "this machine has no such user") from None
    if entry.pw_uid == os.geteuid():
        return None
    return User(name, entry.pw_uid, entry.pw_gid, os.getgrouplist(name, entry.pw_gid))


def user_refusal(name: str, cause: str) -> RefusalError:
    return RefusalError("TaskUserUnavailable", f"Tasks cannot run as {name!r}: {cause}.", category="servererror")


def hand_over(
    nodes: Nodes, parts: Sequence[str], user: User, *, with_parent: bool, with_shared: bool, closed: Container[int]
) -> None:
    """Give the user a task's directory and, unless they are a guest, the node's shared one, and a way to both.

    `closed` has the depths of the directories whose access lists give that way.
    """
    try:
        # All else in the agent's directory is private by its own mode.
        for directory in (nodes.path.parent, nodes.path):
            let_pass(str(directory))
        _give_directories(nodes, parts, user, with_parent=with_parent, with_shared=with_shared, closed=closed)
    except PermissionError:
        raise user_refusal(user.name, f"the server runs as {own_name()!r} without the right to change users") from None
    if barrier := closed_directory(nodes.path.parents, user):
        cause = f"that user may not enter {barrier}. Allow that, or keep the data directory elsewhere"
        raise user_refusal(user.name, cause)


def closed_directory(parents: Iterable[Path], user: User) -> Path | None:
    """The outermost that the user may not pass through."""
    return next((each for each in reversed(list(parents)) if not _may_pass(each, user)), None)


def _give_directories(
    nodes: Nodes, parts: Sequence[str], user: User, *, with_parent: bool, with_shared: bool, closed: Container[int]
) -> None:
    directory, former = nodes.open(()), None
    for depth, part in enumerate(parts, 1):
        with directory as parent:
            if depth - 1 not in closed:
                let_pass(parent.path)
            if depth == 2 and with_shared:
                _give(parent, layout.SHARED, user, None)
            if depth == len(parts) or (with_parent and depth == len(parts) - 1):
                former = _give(parent, part, user, former)
            directory = open_directory(parent, part)
    with directory as task:
        for name in _TASK_ENTRIES:
            _give(task, name, user, former)


def _give(parent: Descriptor, name: str, user: User, former: int | None) -> int | None:
    """`former` is the account that had a directory above, and may have moved anything there. Returns the next."""
    with suppress(FileNotFoundError), open_entry(parent, name) as entry:
        status = os.fstat(entry)
        # A link of either kind may lead to something that is not the task's.
        is_plain = stat.S_ISDIR(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_nlink == 1)
        if is_plain and (former is None or status.st_uid == former or _is_new(entry, status)):
            os.chown(entry.path, user.uid, user.gid)
        if former is None and status.st_uid != os.geteuid():
            return status.st_uid
    return former


def _is_new(entry: Descriptor, status: os.stat_result) -> bool:
    """Whether it is as the agent makes it, and so holds nothing that is anyone else's."""
    if status.st_uid != os.geteuid():
        return False
    return set(os.listdir(entry.path)) <= set(_TASK_ENTRIES) if stat.S_ISDIR(status.st_mode) else not status.st_size


def let_pass(path: str) -> None:
    mode = stat.S_IMODE(os.stat(path).st_mode)
    if not mode & stat.S_IXOTH:
        os.chmod(path, mode | stat.S_IXGRP | stat.S_IXOTH)


def _may_pass(directory: Path, user: User) -> bool:
    status = directory.stat()
    if status.st_uid == user.uid:
        needed = stat.S_IXUSR
    else:
        needed = stat.S_IXGRP if status.st_gid in user.groups else stat.S_IXOTH
    return bool(status.st_mode & needed) or _has_access_list(directory)


def _has_access_list(directory: Path) -> bool:
    """If so, the mode does not tell who may enter, and the task will have to find out."""
    try:
        return ACCESS_LIST in os.listxattr(directory)
    except OSError:
        return False
