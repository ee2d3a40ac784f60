"""Finds out whether this machine can run tasks as a Unix account, and keep them from everyone else's."""

import asyncio
import errno
import grp
import os
import pwd
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from batchyard.agent.errors import RefusalError
from batchyard.agent.files.separation import admit
from batchyard.agent.files.users import User, closed_directory, find_user, own_name
from batchyard.agent.launch.launcher import Launcher
from batchyard.host import linux
from batchyard.host.descriptors import Descriptor
from batchyard.model.protocol.file_requests import FileReply
from batchyard.model.protocol.folders import CheckAccount
from batchyard.model.records import AccountCheck

# Their members can read any file, with no password.
_POWERFUL_GROUPS = ("root", "disk", "docker", "lxd", "incus-admin", "libvirt")


async def check_account(request: CheckAccount, launcher: Launcher, home: Path) -> FileReply:
    ours = {home, Path(launcher.data_directory or home)}
    try:
        # A look-up may go over the network.
        check = await asyncio.to_thread(_check, request, home, ours)
        if not check.unusable:
            launcher.begin_separation()
    except RefusalError as refusal:
        check = AccountCheck(unusable=str(refusal).rstrip("."))
    except OSError as error:
        return FileReply(error="ServerBusy", reason=f"The account cannot be checked now: {error.strerror}.")
    return FileReply(account=check)


def _check(request: CheckAccount, home: Path, ours: set[Path]) -> AccountCheck:
    if os.geteuid() != 0:
        return AccountCheck(unusable=f"the agent runs as {own_name()}, and only root can change users")
    try:
        user = find_user(request.name)
    except RefusalError:
        return AccountCheck(unusable=f"there is no Unix account {request.name}")
    if user is None:
        return AccountCheck(unsafe=f"{request.name} has the id 0")
    if closed := closed_directory((each for each in home.parents if each not in ours), user):
        return AccountCheck(unusable=f"{user.name} may not enter {closed}, which holds the data directory")
    if not _has_access_lists(home, user):
        return AccountCheck(unusable=f"the file system of {home} has no POSIX access lists")
    return AccountCheck(unsafe=_danger(user, request))


def _has_access_lists(home: Path, user: User) -> bool:
    with TemporaryDirectory(dir=home) as path, Descriptor(os.open(path, os.O_PATH)) as directory:
        try:
            admit(directory, user)
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:
                raise
            return False
    return True


def _danger(user: User, request: CheckAccount) -> str:
    if user.uid == request.server_uid:
        return f"{user.name} has the id that the server runs under"
    for other in request.others:
        with suppress(KeyError):
            if pwd.getpwnam(other).pw_uid == user.uid:
                return f"the tasks of others run as {other} too"
    for group in _POWERFUL_GROUPS:
        with suppress(KeyError):
            if grp.getgrnam(group).gr_gid in user.groups:
                return f"{user.name} is in the group {group}, which is as good as being root"
    with suppress(FileNotFoundError):
        # The agent reads the files in a task's directory for its owner.
        if not int(linux.read("/proc/sys/fs/protected_hardlinks")):
            return "fs.protected_hardlinks is 0, so a task could link to any file"
    return ""
