"""Questions to an agent about a submitter's or a mount's folder, and about the user as whom it looks there."""

from typing import TypeAlias

from batchyard.model.protocol.messages import Message
from batchyard.model.specs.runs import SubmittedFolder, Submitter


class CheckFolder(Message, frozen=True, kw_only=True):
    """Whether tasks would run as the submitter, and find the very same folder at its path."""

    submitter: Submitter
    task_user: str | None = None
    # What a host that sees the folder has just put there.
    proof: str = ""
    # The folder's on this machine, if that has passed before.
    known_inode: str = ""


class CheckMount(Message, frozen=True, kw_only=True):
    """Whether tasks would find the server's very folder at its path."""

    folder: SubmittedFolder
    task_user: str | None = None
    proof: str = ""


class MarkFolder(Message, frozen=True, kw_only=True):
    """Put a proof into a folder that this machine has passed the check for, until UnmarkFolder."""

    path: str
    inode: str
    task_user: str | None = None


class UnmarkFolder(Message, frozen=True, kw_only=True):
    proof: str


class CheckAccount(Message, frozen=True, kw_only=True):
    """Whether tasks can run as this Unix account, apart from the server and from the accounts of `others`."""

    name: str
    server_uid: int
    others: tuple[str, ...] = ()


class FolderReply(Message, frozen=True, kw_only=True):
    # A check gives either the folder's inode there, or a clause in lower case.
    inode: str = ""
    problem: str = ""
    # There is a folder at that path, and a proof would tell whether it is the same.
    needs_proof: bool = False
    proof: str = ""


FolderRequest: TypeAlias = CheckFolder | CheckMount | MarkFolder | UnmarkFolder
