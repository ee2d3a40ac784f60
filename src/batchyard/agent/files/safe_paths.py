"""Resolves a client's path inside one directory.

The kernel is never left to follow a link or a "..". Each part opens one name below a descriptor already held, so
nothing that a task does in the meantime can lead the walk outside.
"""

import errno
import os
import re
import stat
from collections import deque
from urllib.parse import unquote

from batchyard.agent.files.rights import Rights
from batchyard.host.descriptors import Descriptor, open_entry

_MOST_LINKS = 40
# Bytes that are not UTF-8, as Python decodes them, and the backslash, which in a request is a separator.
_UNSPEAKABLE = re.compile("[\udc80-\udcff\\\\]")


def split_path(path: str) -> list[str]:
    if "\0" in path:
        raise FileNotFoundError(errno.ENOENT, "No file's name holds a NUL")
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]


def public_name(name: str) -> str:
    """A file's name as clients see it: what a request could not carry is percent-encoded."""
    return _UNSPEAKABLE.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", name)


def real_name(directory: int, name: str) -> str:
    """Undo `public_name`, unless a file is really called so."""
    if "%" not in name or os.access(name, os.F_OK, dir_fd=directory, follow_symlinks=False):
        return name
    decoded = re.sub("%(?:5C|[89A-F][0-9A-F])", lambda match: unquote(match[0], errors="surrogateescape"), name)
    return decoded if public_name(decoded) == name else name


def leads_outside() -> PermissionError:
    return PermissionError(errno.EACCES, "The path leads outside its directory")


def resolve(root: int, root_path: str, parts: list[str], rights: Rights) -> tuple[Descriptor, Rights]:
    """Open what the parts name below `root`, following the links that stay inside it. With the rights there."""
    pending = deque(parts)
    trail = [Descriptor(os.dup(root))]
    # The rights with which each of the trail was reached.
    reached = [rights]
    links = 0
    try:
        while pending:
            part = pending.popleft()
            if part == "..":
                if len(trail) == 1:
                    raise leads_outside()
                os.close(trail.pop())
                reached.pop()
                continue
            reached.append(reached[-1].inside(trail[-1]))
            trail.append(open_entry(trail[-1], real_name(trail[-1], part)))
            if not stat.S_ISLNK(os.fstat(trail[-1]).st_mode):
                continue
            links += 1
            if links > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            reached.pop()
            with trail.pop() as link:
                target = os.readlink("", dir_fd=link)
            if target.startswith("/"):
                target = "../" * (len(trail) - 1) + _below(root_path, target)
            pending.extendleft(part for part in reversed(target.split("/")) if part not in ("", "."))
        return trail.pop(), reached[-1]
    finally:
        for descriptor in trail:
            os.close(descriptor)


def _below(root_path: str, target: str) -> str:
    if not f"{target}/".startswith(f"{root_path}/"):
        raise leads_outside()
    return target.removeprefix(root_path)
