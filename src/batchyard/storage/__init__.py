"""The account's own storage: users' blobs, jobs' outputs, saved directories, and application packages.

It owns one folder of the data directory and never touches the database. Its methods wait for the disk, so the server
calls them from threads.
"""

from pathlib import Path

from batchyard.storage.blobs import Blobs
from batchyard.storage.containers import BlobStore
from batchyard.storage.disk import Inbox
from batchyard.storage.outputs import OutputStore
from batchyard.storage.packages import Packages
from batchyard.storage.saved import SavedDirectories


class Storage:
    """Only the server that holds the data directory may make one, as it discards unfinished uploads."""

    def __init__(self, directory: Path) -> None:
        self.inbox = Inbox(directory / "incoming")
        self.blobs = Blobs(directory, self.inbox)
        self.containers = BlobStore(directory / "containers")
        self.outputs = OutputStore(self.containers, self.inbox)
        self.saved = SavedDirectories(self.containers, self.inbox)
        self.packages = Packages(directory / "packages")
