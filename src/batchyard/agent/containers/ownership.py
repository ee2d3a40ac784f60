"""Gives a task's account the files that its container made as another user, so that they can be stored and copied."""

import os
import re
import stat
from contextlib import suppress

from batchyard.agent.files.directories import Nodes, path_parts
from batchyard.agent.files.users import User
from batchyard.agent.private.workspace import Workspace
from batchyard.host.descriptors import Descriptor, open_entry
from batchyard.model.protocol.messages import Launch


def chooses_user(launch: Launch) -> bool:
    """Such a launch has root's rights anyway, so its account gains nothing from what it may have moved in."""
    assert launch.container is not None
    theirs = launch.container.container_run_options or ""
    return not launch.is_confined and re.search(r"""(^|\s)["']?(--user\b|-[it]*u)""", theirs) is not None


def give_files(nodes: Nodes, workspace: Workspace, launch: Launch, user: User) -> None:
    """Once the container is gone. A folder of the user's own, in which it ran in place, keeps its owners."""
    with suppress(OSError), nodes.open(path_parts(launch.node_id, launch.directory)) as task:
        _give_tree(task, user)
    if launch.private is not None:
        with suppress(OSError), workspace.open(launch.private) as working:
            _give_tree(working, user)


def _give_tree(top: Descriptor, user: User) -> None:
    """It follows no link and enters no mount. What it cannot give fails the upload that needs it."""
    device = os.fstat(top).st_dev
    pending = [(os.listdir(top.path), Descriptor(os.dup(top)))]
    # By inode, how many of a file's names have been met. One that has another elsewhere is not the task's alone.
    met: dict[int, int] = {}
    while pending:
        names, folder = pending[-1]
        if not names:
            os.close(pending.pop()[1])
            continue
        with suppress(OSError), open_entry(folder, names.pop()) as entry:
            status = os.fstat(entry)
            is_folder = stat.S_ISDIR(status.st_mode)
            if status.st_dev != device or not (is_folder or stat.S_ISREG(status.st_mode)):
                continue
            if not is_folder and status.st_nlink > 1:
                met[status.st_ino] = met.get(status.st_ino, 0) + 1
                if met[status.st_ino] < status.st_nlink:
                    continue
            if status.st_uid != user.uid:
                os.chown(entry.path, user.uid, user.gid)
            if is_folder:
                pending.append((os.listdir(entry.path), Descriptor(os.dup(entry))))
