"""An agent that is root packs only what the task's user could have read."""

import os
from contextlib import nullcontext

import pytest

from batchyard.agent.files.trash import Trash
from batchyard.agent.files.users import User
from batchyard.agent.private.collection import Collection
from batchyard.agent.private.workspace import Workspace
from batchyard.model.protocol.messages import Collect, Launch, PrivateDirectory


@pytest.mark.parametrize(
    ("is_own", "folder_mode", "mode", "is_read"),
    [
        (True, 0o700, 0o600, True),
        (False, 0o755, 0o644, True),
        (False, 0o755, 0o600, False),
        (False, 0o700, 0o644, False),
    ],
)
def test_a_file_is_enclosed_only_if_the_task_s_account_could_read_it(tmp_path, is_own, folder_mode, mode, is_read):
    private = PrivateDirectory(job=1, job_id="job", task=2, task_id="task")
    workspace = Workspace(tmp_path / "work", Trash(tmp_path / "trash"))
    os.close(workspace.provide(private))
    (folder := workspace.working(private) / "out").mkdir()
    (folder / "a").touch()
    (folder / "a").chmod(mode)
    folder.chmod(folder_mode)
    launch = Launch(
        order=1, node_id="node", directory="task", arguments=[], environment={}, directory_variables={}, private=private
    )
    user = User("ada", os.geteuid() + (not is_own), os.getegid(), [])
    collection = Collection(workspace, None, None, Collect(order=1, launch=launch, patterns=("out",)), user, {}, "")
    with workspace.open_folder(private) as folder, nullcontext() if is_read else pytest.raises(PermissionError):
        assert collection.pack_now(folder).delivery.enclosed == {"out/a": b""}
