"""A stand-in for NFS: bindfs shows a folder on another device, caches what it has seen, and can be made to hang."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from tests.support.waiting import wait_for

needs_mounts = pytest.mark.skipif(
    not (os.geteuid() == 0 and shutil.which("bindfs") and os.access("/dev/fuse", os.W_OK)),
    reason="it needs root, bindfs and /dev/fuse",
)
_CACHES = "attr_timeout=600,entry_timeout=600,negative_timeout=600"


class Mount:
    def __init__(self, path, process):
        self.path, self._process = path, process

    @contextmanager
    def hung(self):
        # On a host, bindfs is the child of the command that enters it.
        started = psutil.Process(self._process.pid)
        (server,) = started.children() or [started]
        server.suspend()
        try:
            yield
        finally:
            server.resume()
            started.resume()


@contextmanager
def mirrored(source, path, entrance=()):
    """`entrance` is that of the host which is to have the mount."""
    subprocess.run([*entrance, "mkdir", "-p", path], check=True)
    with subprocess.Popen([*entrance, "bindfs", "-f", "-o", _CACHES, source, path]) as process:
        try:
            wait_for(lambda: subprocess.run([*entrance, "mountpoint", "-q", path]).returncode == 0)
            yield Mount(path, process)
        finally:
            subprocess.run([*entrance, "umount", "--lazy", path], check=True)
