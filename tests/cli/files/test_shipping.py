"""What of a folder is shipped, what stays behind, and what the user is told."""

import os
import stat
import subprocess
from zipfile import ZipFile

import pytest

from batchyard.cli.errors import InputError
from batchyard.cli.files import file_selection, shipping
from batchyard.cli.files.file_selection import CREDENTIALS, SelectedFile
from batchyard.cli.files.shipping import Shipment
from batchyard.model.specs.tasks import TaskSpec
from tests.support.waiting import wait_for


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Keeps the developer's own git settings out."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"):
        monkeypatch.delenv(name, raising=False)
    return folder


def write(root, files):
    """A list of names stands for empty files."""
    for name, text in (files if isinstance(files, dict) else dict.fromkeys(files, "")).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def shipped(root, *wanted):
    entries = file_selection.select(root, ship=[root / name for name in wanted]).entries
    return [entry.name for entry in entries if not entry.name.endswith("/")]


@pytest.mark.parametrize("folder", [".", "src"])
def test_a_folder_holds_what_git_would_track(tmp_path, home, folder):
    rules = {
        ".gitignore": "*.log\n/top\nbuild/\n!keep.log\n!keep.swp\n\\\n",
        "src/.gitignore": "!own.log\r\ndeep/*\r\n!deep/a\r\n",
    }
    write(home, {".gitconfig": "[core]\nexcludesFile = ~/mine\n", "mine": "*.swp\n/notes\n"})
    write(tmp_path, rules)
    write(
        tmp_path, ["a.log", "keep.log", "top", "build/x", "src/top", "src/own.log", "src/b.log", "src/build/keep.log"]
    )
    write(tmp_path, ["src/deep/a", "src/deep/b", "src/secret", "src/é b\n"])
    write(tmp_path, ["src/a.swp", "src/keep.swp", "notes", "src/notes"])
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    write(tmp_path, {".git/info/exclude": "secret\n"})
    git = ["git", "ls-files", "-z", "--others", "--exclude-standard"]
    tracked = subprocess.run(git, cwd=tmp_path / folder, check=True, capture_output=True).stdout.decode()
    assert shipped(tmp_path / folder) == sorted(tracked.split("\0")[:-1])


def test_an_ignored_folder_is_shipped_if_it_is_asked_for(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "build/", "build/program": ""})
    assert shipped(tmp_path / "build") == ["program"]


def test_global_rules_hold_with_no_repository_and_no_git_and_that_is_said(tmp_path, home, monkeypatch):
    monkeypatch.setenv("PATH", str(home))
    write(home, {".config/git/ignore": "*.private\n"})
    shipment = Shipment(write(tmp_path, ["fit.py", "notes.private"]))
    assert shipment.selection.entries == [SelectedFile("fit.py")]
    (warning,) = shipment.warnings([])
    assert warning.startswith("Not shipped: notes.private (git ignores it globally).")


def test_credentials_stay_behind_and_that_is_said(tmp_path):
    write(tmp_path, [".ssh/config", ".aws/credentials", ".config/gcloud/x", ".config/fish/x", "sub/.env.local"])
    write(tmp_path, {".gitignore": ".env\n*.csv", ".env": "", ".env.example": "", "data.csv": ""})
    write(tmp_path, {"ca.pem": "-----BEGIN CERTIFICATE-----", "tls.pem": "-----BEGIN EC PRIVATE KEY-----"})
    secrets = [".aws/", ".env", ".ssh/", "tls.pem", ".config/gcloud/", "sub/.env.local"]

    assert shipped(tmp_path) == [".config/fish/x", ".env.example", ".gitignore", "ca.pem"]
    shipment = Shipment(tmp_path)
    assert shipment.withheld == dict.fromkeys(secrets, CREDENTIALS) | {"data.csv": "git ignores it"}
    (warning,) = shipment.warnings([])
    assert warning == f"Not shipped: {', '.join(secrets)} ({CREDENTIALS}). `--ship PATH` sends one all the same."


def test_a_private_key_stays_behind_under_a_name_of_the_users_own(tmp_path):
    key = "-----BEGIN OPENSSH PRIVATE KEY-----"
    write(tmp_path, {"id_work": key, "project-1a2b.json": f'{{"private_key": "{key}"}}', "kaggle.json": "{}"})
    write(tmp_path, {"id_list": "1 2", "config.json": "{}", "corpus.json": f'["{key}"{", 0" * 9000}]'})
    assert shipped(tmp_path) == ["config.json", "corpus.json", "id_list"]


@pytest.mark.parametrize(
    ("wanted", "added"),
    [
        (".env", [".env"]),
        (".ssh", [".ssh/config", ".ssh/id_rsa"]),
        (".ssh/config", [".ssh/config"]),
        ("data/raw/a.csv", ["data/raw/a.csv"]),
        ("data", ["data/b.csv", "data/raw/a.csv"]),
        (".", ["data/b.csv", "data/raw/a.csv"]),
        (".git", [".git/HEAD"]),
        ("removed-since", []),
    ],
)
def test_a_path_that_is_asked_for_goes_and_brings_no_other_credentials(tmp_path, wanted, added):
    write(tmp_path, [".env", ".ssh/config", ".ssh/id_rsa", ".git/HEAD", "data/.env", "data/b.csv", "data/raw/a.csv"])
    write(tmp_path, {".gitignore": "data/\n*.csv\n"})
    assert shipped(tmp_path, wanted) == sorted([".gitignore", *added])


def test_a_link_that_leads_out_goes_as_its_file_if_it_is_asked_for(tmp_path):
    root = write(tmp_path, {"big.csv": "1,2", "code/a": ""}) / "code"
    (root / "data.csv").symlink_to("../big.csv")
    assert file_selection.select(root, ship=[root / "data.csv"]).entries == [
        SelectedFile("a"),
        SelectedFile("data.csv", size=3),
    ]


@pytest.mark.parametrize(
    ("wanted", "cause"), [("../other", "it is outside"), ("yard/key", "the account's key"), ("pipe", "not a file")]
)
def test_a_path_that_is_asked_for_and_cannot_go_is_an_error(tmp_path, wanted, cause):
    root = write(tmp_path, ["other", "code/yard/key"]) / "code"
    os.mkfifo(root / "pipe")
    with pytest.raises(InputError, match=cause):
        Shipment(root, private=root / "yard", ship=[root / wanted])


def test_what_no_node_could_use_is_left_out_and_named(tmp_path):
    root = write(tmp_path / "code", ["a", "env/pyvenv.cfg", "data/key", os.fsdecode(b"\xff")])
    os.mkfifo(root / "pipe")
    for name, target in {"out": tmp_path, "loop": "loop", "in": root / "a"}.items():
        (root / name).symlink_to(target)
    shipment = Shipment(root, private=root / "data")
    assert shipment.selection.entries == [SelectedFile("a"), SelectedFile("in", link="a")]
    named = {warning.split()[2] for warning in shipment.warnings([])}
    assert named == {"env/", "pipe", "out", "loop", os.fsdecode(b"\xff")}


def test_a_huge_folder_is_refused_with_its_culprits(tmp_path):
    write(tmp_path, ["small.py", "checkpoints/last"])
    os.truncate(tmp_path / "checkpoints/last", 2 * 1024**3)
    with pytest.raises(InputError, match=r"too large to ship.*\n  checkpoints/: 1 file \(2.0 GiB\)"):
        Shipment(tmp_path)


@pytest.mark.parametrize(("argument", "path"), [("./a.csv", "a.csv"), ("--input=data/b", "data/b")])
def test_an_ignored_file_that_a_task_names_is_pointed_out(tmp_path, argument, path):
    shipment = Shipment(write(tmp_path, {".gitignore": "*.csv\ndata/", "a.csv": "", "data/b": "", "fit": ""}))
    (warning,) = shipment.warnings([TaskSpec(id="a", command_line=f"./fit absent data/new {argument}")])
    assert warning == f"A task names {path}, which is not shipped (git ignores it). `--ship {path}` sends it."


def test_modes_are_sent_and_are_part_of_the_version(tmp_path, monkeypatch):
    modes = {"own/": 0o700, "own/go": 0o750, "own/note": 0o600}
    write(tmp_path, ["own/go", "own/note"])
    before = Shipment(tmp_path).reference
    for name, mode in modes.items():
        (tmp_path / name).chmod(mode)
    sent = []
    monkeypatch.setattr(shipping.storage, "send", lambda client, path, file: sent.extend(ZipFile(file).infolist()))

    shipment = Shipment(tmp_path)
    shipment.send(None)
    assert {info.filename: stat.S_IMODE(info.external_attr >> 16) for info in sent} == modes
    assert shipment.reference != before


@pytest.mark.slow
def test_tasks_get_no_credentials_but_those_that_the_job_file_ships_with_their_modes(cli):
    root = write(cli.directory / "code", [".env", ".netrc", ".aws/credentials", "fit.py"])
    (root / ".netrc").chmod(0o600)
    command = ["sh", "-c", "LC_ALL=C ls -A; stat -c %a .netrc"]
    result = cli.run_job(files="code", ship="code/.netrc", tasks=[{"commandLine": command}])
    assert (result.returncode, result.stdout) == (0, b".netrc\nfit.py\n600\n"), result.stderr
    assert f"Not shipped: .aws/, .env ({CREDENTIALS})" in result.stderr


@pytest.mark.slow
def test_deleting_a_job_removes_every_copy_of_its_folder(alone):
    write(alone.directory / "code", {"mine.txt": "a"})
    result = alone.run_job(job={"id": "fit"}, files="code", tasks=[{"commandLine": "cp mine.txt written.txt"}])
    assert result.returncode == 0, result.stderr

    def copies():
        names = (name for _, _, names in os.walk(alone.data) for name in names)
        return {os.path.splitext(name)[1] for name in names if name.endswith((".zip", "mine.txt", "written.txt"))}

    assert copies() == {".zip", ".txt"}
    assert alone("delete", "job", "fit").returncode == 0
    wait_for(lambda: not copies())
