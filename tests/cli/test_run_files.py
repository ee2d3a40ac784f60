"""`batchyard run` with a folder to ship and outputs to bring back."""

import os
import shlex
import subprocess

import pytest

from batchyard.cli.errors import InputError
from batchyard.cli.jobfile import plan
from batchyard.cli.jobfile.sweeps import Sweep
from batchyard.cli.run import file_selection
from batchyard.cli.run.outputs import Routing
from batchyard.cli.run.shipping import Shipment
from batchyard.client.discovery import connect
from batchyard.model.blobs import APPLICATIONS_ROUTE
from batchyard.model.tasks import TaskSpec


def shell(script, **settings):
    return {"commandLine": shlex.join(["sh", "-c", script]), **settings}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def contents(root):
    files = (path for path in root.rglob("*") if path.is_file() and path.name != file_selection.OUTPUTS_MARK)
    return {str(path.relative_to(root)): path.read_text() for path in files}


def shipped(root, **options):
    return [entry.name for entry in file_selection.select(root, **options).entries if not entry.name.endswith("/")]


@pytest.mark.parametrize("folder", [".", "src"])
def test_a_folder_holds_what_git_would_track(tmp_path, folder):
    rules = {
        ".gitignore": "*.log\n/top\nbuild/\n!keep.log\n\\\n",
        "src/.gitignore": "!own.log\r\ndeep/*\r\n!deep/a\r\n",
    }
    names = ["a.log", "keep.log", "top", "build/x", "src/top", "src/own.log", "src/b.log", "src/build/keep.log"]
    write(tmp_path, rules | dict.fromkeys([*names, "src/deep/a", "src/deep/b", "src/secret", "src/é b\n"], ""))
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    write(tmp_path, {".git/info/exclude": "secret\n"})
    git = ["git", "-c", "core.excludesFile=", "ls-files", "-z", "--others", "--exclude-standard"]
    tracked = subprocess.run(git, cwd=tmp_path / folder, check=True, capture_output=True).stdout.decode()
    assert shipped(tmp_path / folder) == sorted(tracked.split("\0")[:-1])


def test_an_ignored_folder_is_shipped_if_it_is_asked_for(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "build/", "build/program": ""})
    assert shipped(tmp_path / "build") == ["program"]


def test_what_no_node_could_use_is_left_out_and_named(tmp_path):
    root = write(tmp_path / "code", {"a": "", "env/pyvenv.cfg": "", "data/key": "", os.fsdecode(b"\xff"): ""})
    os.mkfifo(root / "pipe")
    for name, target in {"out": tmp_path, "loop": "loop", "in": root / "a"}.items():
        (root / name).symlink_to(target)
    selection = file_selection.select(root, private=root / "data")
    assert selection.entries == [file_selection.Entry("a"), file_selection.Entry("in", link="a")]
    assert set(selection.omitted) == {"env", "pipe", "out", "loop", os.fsdecode(b"\xff")}


def test_a_huge_folder_is_refused_with_its_culprits(tmp_path):
    write(tmp_path, {"small.py": "", "checkpoints/last": ""})
    os.truncate(tmp_path / "checkpoints/last", 2 * 1024**3)
    with pytest.raises(InputError, match=r"too large to ship.*\n  checkpoints/: 1 file \(2.0 GiB\)"):
        Shipment(tmp_path)


def test_an_ignored_file_that_a_task_names_is_pointed_out(tmp_path):
    shipment = Shipment(write(tmp_path, {".gitignore": "*.csv", "a.csv": "", "fit": ""}))
    (caution,) = shipment.cautions([TaskSpec(id="a", command_line="./fit absent ./a.csv")])
    assert caution.startswith("A task names a.csv")


def test_each_command_gets_its_own_copy_and_the_folder_is_sent_once(cli, tmp_path):
    script = '#!/bin/sh\ncat link "sub/it\'s a *" && echo spoiled >> note\n'
    root = write(tmp_path / "code", {"go": script, "note": f"{tmp_path} ", "sub/it's a *": "odd\n"})
    (root / "go").chmod(0o755)
    (root / "link").symlink_to("note")
    go = {"commandLine": "./go"}
    gang = go | {"gang": {"roles": [{"name": "worker", "numTasks": 2}]}}
    first = cli.run_job(
        files="code", job={"jobPreparationTask": go}, tasks=[go, go | {"dependsOn": {"taskIds": ["1"]}}, gang]
    )
    assert first.returncode == 0, first.stderr
    assert [line.partition("] ")[2] for line in first.stdout.decode().splitlines()] == [f"{tmp_path} odd"] * 4
    assert "Shipping 4 files" in first.stderr
    (root / "note").touch()
    assert "Shipping" not in cli.run_job(files="code", tasks=[go]).stderr
    (root / "note").write_text("new ")
    assert cli.run_job(files="code", tasks=[go]).stdout == b"new odd\n"


def test_the_server_keeps_only_the_latest_folders_and_those_in_use(own_server, tmp_path):
    def ship(text):
        shipment = Shipment(write(tmp_path / "code", {"a": text}))
        shipment.send(client)
        return shipment.reference

    with connect(own_server.data) as client:
        needed = ship("needed")
        client.request("POST", "/jobs", body={"id": "waits", "poolInfo": {"poolId": "none"}, "workingFiles": needed})
        versions = [ship(str(number)).version for number in range(13)]
        (application,) = client.items(APPLICATIONS_ROUTE)
    assert list(application["versions"]) == [needed.version, *versions[-10:]]
    assert len(list(own_server.data.rglob("*.zip"))) == 11


def test_outputs_come_back_from_failed_tasks_and_gangs_and_reach_dependents(alone, tmp_path):
    tasks = [
        shell("mkdir out; echo {n} > out/n.txt", id="Part", sweep={"n": "1-2"}),
        shell("mkdir out; cat inputs/*/out/n.txt > out/all.txt", id="merge", dependsOn=["part"]),
        shell("mkdir -p logs/deep; echo why > logs/deep/a; exit 1", id="bad"),
        shell("echo member > last", id="pair", gang={"roles": [{"name": "worker", "numTasks": 2}]}),
    ]
    result = alone.run_job(job={"id": "fit"}, outputs=["out/*.txt", "logs", "last"], tasks=tasks)
    assert result.returncode == 1
    assert "Outputs: 6 files in outputs/fit" in result.stderr
    assert "vanishes" not in result.stderr
    assert contents(tmp_path / "outputs" / "fit") == {
        "Part-1/out/n.txt": "1\n",
        "Part-2/out/n.txt": "2\n",
        "merge/out/all.txt": "1\n2\n",
        "bad/logs/deep/a": "why\n",
        "pair/last": "member\n",
        "pair/member-1/last": "member\n",
    }
    assert not any(name.startswith("outputs") for name in shipped(tmp_path))


def test_the_inputs_from_a_large_sweep_are_named_without_making_its_tasks(tmp_path, monkeypatch):
    written = [shell("true", id="Fit", sweep={"n": "1-2000"}), shell("true", dependsOn=["fit", "FIT-7"])]
    tasks = plan.from_content({"tasks": written}, tmp_path).tasks
    monkeypatch.delattr(Sweep, "__getitem__")
    inputs = Routing("job", ["out"], tasks).receiving(tasks[-1]).resource_files
    assert [file.blob_prefix for file in inputs] == ["Fit-0007/", "Fit-0", "Fit-1", "Fit-2"]


def test_a_retrys_outputs_take_the_names_of_the_failed_trys_but_not_of_edited_files(cli, tmp_path, unique_id):
    job, source = unique_id(), write(tmp_path, {"source": "bad"}) / "source"
    script = f"cat {source} | tee a.txt b.txt | grep good"
    assert cli("run", "--name", job, "--output", "*.txt", "--", "sh", "-c", script).returncode == 1
    write(tmp_path, {"source": "good", f"outputs/{job}/1/b.txt": "edited"})
    cli("retry", job)
    assert cli("wait", job).returncode == 0
    assert b"earlier try's files are kept. 1 got a number, as in 1/a.2.txt" in cli("outputs", job).stdout
    assert b"earlier try" not in cli("outputs", job).stdout
    expected = {"a.txt": "good", "a.2.txt": "bad", "b.txt": "edited", "b.2.txt": "good"}
    assert contents(tmp_path / "outputs" / job / "1") == expected


def test_fetching_outputs_replaces_no_file_and_follows_no_link_out(cli, tmp_path, unique_id):
    job = unique_id()
    # The folder of an earlier run, perhaps on another server.
    write(tmp_path, {f"kept/{job}/1/a.txt": "earlier", "again/1/a.txt": "mine"})
    cli("run", "--name", job, "--output", "*.txt", "--output-dir", "kept", "--", "sh", "-c", "echo new > a.txt")
    assert contents(tmp_path / "kept") == {f"{job}/1/a.txt": "earlier", f"{job}-2/1/a.txt": "new\n"}
    for _ in range(2):
        assert b"as in 1/a.2.txt" in cli("outputs", f"{job}-2", "again").stdout
    assert contents(tmp_path / "again") == {"1/a.txt": "mine", "1/a.2.txt": "new\n"}
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked" / "1").symlink_to(cli.temporary)
    assert "a link would lead" in cli("outputs", f"{job}-2", "linked").stderr
    assert not any(cli.temporary.iterdir())
