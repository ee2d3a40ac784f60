"""An account can move a file that it cannot read. An agent that is root must not then read it for that account."""

import os
import struct
from types import SimpleNamespace

import pytest

from batchyard.agent.errors import command_failure
from batchyard.agent.files import rights
from batchyard.agent.files.copying import Copier
from batchyard.agent.files.directories import Nodes
from batchyard.agent.files.probing import last_output
from batchyard.agent.files.trash import Trash
from batchyard.agent.files.users import User, _give_directories
from batchyard.agent.private.carry import carry
from batchyard.agent.private.workspace import Workspace
from batchyard.agent.requests.browse import FileBrowser
from batchyard.model.protocol.file_requests import ListFiles, ListWritten, Place, ReadFile
from batchyard.model.protocol.messages import PrivateDirectory

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can make the files of other accounts.")

ADA, BOB = User("ada", 61001, 61001, []), 61002
PRIVATE = PrivateDirectory(job=1, job_id="j", task=2, task_id="t", ranks=(0, 1), local_ranks=(0, 1))


def put(path, uid, mode, text=None):
    path.mkdir(parents=True) if text is None else path.write_text(text)
    os.chown(path, uid, uid)
    path.chmod(mode)
    return path


def fill(folder):
    put(folder, ADA.uid, 0o700)
    put(folder / "own", ADA.uid, 0o000, "own")
    put(folder / "public", BOB, 0o644, "public")
    put(folder / "bobs", BOB, 0o600, "secret")
    put(folder / "roots", 0, 0o640, "secret")
    put(put(folder / "closed", BOB, 0o700) / "hidden", BOB, 0o644, "secret")
    (folder / "link").symlink_to("closed/hidden")
    return folder


@pytest.fixture
def site(tmp_path):
    trash = Trash(tmp_path / "trash")
    nodes, workspace = Nodes(tmp_path / "nodes", trash), Workspace(tmp_path / "work", trash)
    browser = FileBrowser(nodes, workspace, trash, lambda: rights.Rights(follows_owner=True))
    task, working = fill(tmp_path / "nodes/node/task"), fill(workspace.working(PRIVATE))
    return SimpleNamespace(nodes=nodes, workspace=workspace, ask=browser.answer, task=task, working=working)


PLACES = {
    "task": (Place(node_id="node", directory="task"), ""),
    "node": (Place(node_id="node", directory=""), "task/"),
    "wd": (Place(node_id="node", directory="task", private=PRIVATE), "wd/"),
    "private": (Place(node_id="", directory="", private=PRIVATE), ""),
}


@pytest.mark.parametrize(("place", "prefix"), PLACES.values(), ids=PLACES)
def test_only_what_the_account_could_read_is_served(site, place, prefix):
    def read(name):
        reply = site.ask(ReadFile(place=place, path=prefix + name, offset=0, length=9))
        return reply.error or reply.data

    assert [read("own"), read("public")] == [b"own", b"public"]
    assert {read(name) for name in ("bobs", "roots", "closed/hidden", "link")} == {"FileAccessDenied"}
    for start in (prefix, f"{prefix}closed/"):
        listed = site.ask(ListFiles(place=place, prefix=start, recursive=True, limit=99))
        assert not any("hidden" in entry.name for entry in listed.entries)
        assert (f"{prefix}own" in [entry.name for entry in listed.entries]) == (start == prefix)


@pytest.mark.parametrize(("uid", "mask", "data"), [(ADA.uid, 4, b"secret"), (ADA.uid, 0, b""), (BOB, 4, b"")])
def test_an_access_list_counts(site, uid, mask, data):
    kinds = rights.OWNER, rights.NAMED_USER, rights.GROUP, rights.MASK, rights.OTHERS
    entries = zip(kinds, (6, 4, 0, mask, 0), (0, uid, 0, 0, 0), strict=True)
    value = rights.LIST_VERSION + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    os.setxattr(site.task / "roots", rights.ACCESS_LIST, value)
    assert site.ask(ReadFile(place=PLACES["task"][0], path="roots", offset=0, length=9)).data == data


def test_the_list_of_what_a_task_wrote_leaves_out_a_closed_folders_contents(site):
    (directory,) = site.ask(ListWritten(private=PRIVATE)).directories
    assert [entry.path for entry in directory.entries] == ["bobs", "closed", "link", "own", "public", "roots"]


def test_a_gang_s_other_members_get_no_copy(site):
    other = put(site.working.with_name("wd-1"), ADA.uid, 0o700)
    with site.workspace.open_folder(PRIVATE) as folder:
        carry(folder, PRIVATE, 2, Copier(ADA))
    assert sorted(path.name for path in other.rglob("*")) == ["closed", "link", "own", "public"]


def test_a_file_in_the_place_of_the_output_is_not_quoted_resumed_or_given_to_the_account(site):
    (site.task / "bobs").rename(site.task / "stdout.txt")
    (site.task / "roots").rename(site.task / "stderr.txt")
    (site.task / "closed").rename(site.task / "wd")
    assert last_output(site.nodes, "node", "task", None, 0).line == ""

    _give_directories(site.nodes, ("node", "task"), ADA, with_parent=False, with_shared=False, closed=())
    assert [(site.task / name).stat().st_uid for name in ("stdout.txt", "stderr.txt", "wd")] == [BOB, 0, BOB]

    streams = site.nodes.prepare_task(("node", "task"), keep_contents=True, keep_output=True, uid=ADA.uid)
    assert [os.fstat(stream).st_size for stream in streams] == [0, 0]
    for stream in streams:
        os.close(stream)
    _give_directories(site.nodes, ("node", "task"), ADA, with_parent=False, with_shared=False, closed=())
    assert (site.task / "stdout.txt").stat().st_uid == ADA.uid


def test_a_failed_start_does_not_tell_whether_a_file_in_a_closed_folder_exists(site):
    def messages():
        starts = (PermissionError(13, "Permission denied"), "closed/hidden"), (FileNotFoundError(2, ""), "link")
        return [command_failure(error, [program], str(site.task), ADA.uid).message for error, program in starts]

    before = messages()
    (site.task / "closed/hidden").unlink()
    assert messages() == before
