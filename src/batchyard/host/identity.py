"""Tells this host from others."""

import hashlib
import os
import re
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path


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
