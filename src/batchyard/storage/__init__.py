"""The account's own storage: containers of files, and application packages. Its methods wait for the disk."""

from pathlib import Path

from batchyard.storage.containers import Containers
from batchyard.storage.disk import Inbox
from batchyard.storage.outputs import Outputs
from batchyard.storage.packages import Packages


class Storage:
    """Only the server that holds the data directory may make one, as it discards unfinished uploads."""

    def __init__(self, directory: Path) -> None:
        self.inbox = Inbox(directory / "incoming")
        self.containers = Containers(directory / "containers")
        self.outputs = Outputs(self.containers, self.inbox)
        self.packages = Packages(directory / "packages")
