"""Tells this host from others, and whether a submitter's folder is on it."""

import hashlib
import os
import re
import socket
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path

from batchyard.host import linux
from batchyard.model.protocol.file_requests import CheckFolder, FileReply


@cache
def host_id() -> str:
    """Hosts made from one image may share a machine id, and those of different networks a name. So both count."""
    machine = b""
    with suppress(OSError):
        machine = Path("/etc/machine-id").read_bytes().strip()
    # The machine id is confidential, so only a hash of it leaves the host.
    return hashlib.sha256(b"batchyard host\0%b\0%b" % (machine, os.fsencode(socket.gethostname()))).hexdigest()[:32]


def host_folder_name() -> str:
    """For what a host keeps in a directory that others may share, such as a home on NFS."""
    readable = re.sub(r"[^A-Za-z0-9.-]", "_", socket.gethostname())
    return f"{readable}-{host_id()[:8]}"


def check_folder(request: CheckFolder) -> FileReply:
    """Under one running kernel, a device and an inode name one folder, whatever the mounts on either side."""
    if request.boot != linux.kernel_boot():
        return FileReply(reason="the server's tasks run on another machine")
    try:
        status = os.stat(request.path)
    except OSError as error:
        return FileReply(reason=f"the server's tasks cannot reach {request.path} ({error.strerror})")
    if not stat.S_ISDIR(status.st_mode) or request.identity != f"{status.st_dev}:{status.st_ino}":
        return FileReply(reason=f"the server's tasks see another folder at {request.path}")
    return FileReply(data=host_id().encode())
