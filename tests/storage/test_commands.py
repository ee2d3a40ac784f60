import io
import os
import sys

import pytest
from azure.storage.blob import BlobServiceClient

from batchyard.cli.main import main
from batchyard.model.blobs import APPLICATIONS_ROUTE, PACKAGES_ROUTE
from batchyard.transfer import archives
from tests.transfer.builders import read_tree, write_tree
from tests.transfer.sites import Site, content, status

FILES = {"a.txt": b"1", "deep/er/b c": b"22", ".hidden": b""}


@pytest.fixture
def command(server, monkeypatch, capfd, tmp_path):
    def command(*arguments, expect=0):
        monkeypatch.setattr(sys, "argv", ["batchyard", *map(str, arguments)])
        with pytest.raises(SystemExit) as exited:
            main()
        said = capfd.readouterr()
        assert exited.value.code == expect, said.err
        return said.err if expect else said.out

    monkeypatch.chdir(tmp_path)
    write_tree(tmp_path / "in", FILES)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    return command


def test_a_folder_goes_there_and_back(command, box, tmp_path):
    assert command("storage", "put", "in", f"batchyard://{box}/v1") == "Stored 3 files.\n"
    command("storage", "put", "in/a.txt", f"{box}/v1-other")
    assert box in command("storage", "ls").split()
    (line,) = command("storage", "ls", f"{box}/v1/d").splitlines()
    assert line.split(maxsplit=2)[::2] == ["2", "v1/deep/er/b c"]
    command("storage", "get", f"{box}/v1", "out")
    assert read_tree(tmp_path / "out") == FILES
    assert "--recursive" in command("storage", "rm", f"{box}/v1", expect=2)
    assert command("storage", "rm", "-r", f"{box}/v1") == "Deleted 3 files.\n"
    command("storage", "rm", f"{box}/v1-other")
    assert box in command("storage", "ls").split()
    assert command("storage", "get", box, "none") == "Fetched 0 files.\n"
    assert command("storage", "rm", box) == "Deleted 0 files.\n"
    assert box not in command("storage", "ls").split()


def test_a_container_that_holds_only_what_is_no_blob_is_not_deleted_as_empty(command, server, box):
    command("storage", "put", "in/a.txt", f"{box}/a")
    command("storage", "rm", f"{box}/a")
    link = server.data / "storage/containers" / box / "made/latest"
    link.parent.mkdir()
    link.symlink_to("elsewhere")
    assert "--recursive" in command("storage", "rm", box, expect=2)
    assert link.is_symlink()
    command("storage", "rm", "-r", box)
    assert box not in command("storage", "ls").split()


def test_blobs_that_no_file_can_be_named_after_hold_up_no_others(command, server, tmp_path):
    container = BlobServiceClient.from_connection_string(server.storage_connection_string).create_container("unfit")
    for name in ("/etc/x", "a", "a/b", "z"):
        container.upload_blob(name, name.encode())
    assert "2 of 4 files were not fetched" in command("storage", "get", "unfit", "out", expect=1)
    assert read_tree(tmp_path / "out") == {"a": b"a", "z": b"z"}
    assert command("storage", "get", "unfit//etc/x", "-") == "/etc/x"
    command("storage", "rm", "unfit//etc/x")
    assert list(container.list_blob_names()) == ["a", "a/b", "z"]


def test_the_names_of_single_files(command, account, box, tmp_path):
    for target in (box, f"{box}/folder/", f"{box}/renamed"):
        command("storage", "put", "in/a.txt", target)
    assert account.names(box) == ["a.txt", "folder/a.txt", "renamed"]
    command("storage", "get", f"{box}/folder/a.txt")
    command("storage", "get", f"{box}/renamed", "new/name")
    assert (tmp_path / "a.txt").read_bytes() == (tmp_path / "new/name").read_bytes() == b"1"
    assert command("storage", "get", f"{box}/renamed", "-") == "1"


@pytest.mark.parametrize(
    ("arguments", "expect", "words"),
    [
        ("storage put missing box", 2, "missing does not exist"),
        ("storage put in a.b", 2, "a container's name"),
        ("storage put in box/../up", 2, "'..'"),
        ("storage get nothing/a", 1, "container does not exist"),
        ("app add a/b 1 in", 2, "the id 'a/b' must be"),
        ("app add tool 1 in/a.txt", 1, "not a sound zip file"),
        ("app rm nothing", 1, "does not exist"),
    ],
)
def test_errors_name_their_cause(command, arguments, expect, words):
    assert words in command(*arguments.split(), expect=expect)


def test_nothing_is_sent_if_a_file_cannot_be(command, box, tmp_path):
    os.mkfifo(tmp_path / "in/pipe")
    assert "in/pipe" in command("storage", "put", "in", box, expect=2)
    assert box not in command("storage", "ls").split()


def test_get_follows_no_link_out_of_its_target(command, box, tmp_path):
    command("storage", "put", "in", box)
    for folder in ("out", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "out/deep").symlink_to("../elsewhere")
    assert "a link would lead" in command("storage", "get", box, "out", expect=1)
    assert list((tmp_path / "elsewhere").iterdir()) == []


@pytest.mark.parametrize(("name", "words"), [("../escaped", "the server sent the name"), ("cut", "no server answers")])
def test_get_leaves_nothing_of_what_a_faulty_server_sends(command, monkeypatch, tmp_path, name, words):
    before = read_tree(tmp_path)
    with Site() as site:
        site.serve("/batchyard/v1/account", status(200, b"{}"))
        site.serve("/batchyard/v1/storage/box", status(200, b'{"value": [{"name": "%s"}]}' % name.encode()))
        site.serve("/batchyard/v1/storage/box/cut", content(b"whole", cut_after=2))
        monkeypatch.setenv("AZURE_BATCH_ENDPOINT", site.url)
        assert words in command("storage", "get", "box", "out", expect=1)
    assert read_tree(tmp_path) == before


def test_applications(command, account, unique_id, tmp_path):
    def versions():
        rows = [line.split() for line in command("app", "ls").splitlines()]
        return [(row[1], "default" in row) for row in rows if row[0] == name]

    name = unique_id()
    (tmp_path / "in/a.txt").chmod(0o755)
    (tmp_path / "in/link").symlink_to("deep/er")
    command("app", "add", name, "1.0", "in")
    (application,) = [each for each in account.client.items(APPLICATIONS_ROUTE) if each["id"] == name]
    data = account.client.request("GET", f"{PACKAGES_ROUTE}/{application['versions']['1.0']}").content
    archives.extract(io.BytesIO(data), tmp_path / "out")
    assert (read_tree(tmp_path / "out"), os.readlink(tmp_path / "out/link")) == (FILES, "deep/er")
    assert os.access(tmp_path / "out/a.txt", os.X_OK)
    (tmp_path / "app.zip").write_bytes(data)
    command("app", "add", name, "2.0", "app.zip")
    assert versions() == [("1.0", True), ("2.0", False)]
    command("app", "add", name, "3.0", "app.zip", "--default")
    command("app", "rm", name, "2.0")
    assert versions() == [("1.0", False), ("3.0", True)]
    command("app", "rm", name)
    assert versions() == []
