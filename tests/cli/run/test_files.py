"""`batchyard run` with a folder to ship and outputs to bring back."""

import pytest

from batchyard.cli.files import file_selection
from batchyard.cli.files.shipping import Shipment
from batchyard.client.discovery import connect
from batchyard.model.blobs import APPLICATIONS_ROUTE
from tests.support.folders import contents, shell, write


def shipped(root, **options):
    return [entry.name for entry in file_selection.select(root, **options).entries if not entry.name.endswith("/")]


@pytest.mark.slow
def test_each_command_gets_its_own_copy_and_the_folder_is_sent_once(cli, tmp_path):
    script = '#!/bin/sh\ncat link "sub/it\'s a *" && echo spoiled >> note\n'
    root = write(tmp_path / "code", {"go": script, "note": f"{tmp_path} ", "sub/it's a *": "odd\n"})
    (root / "go").chmod(0o755)
    (root / "link").symlink_to("note")
    go = {"commandLine": "./go"}
    gang = go | {"gang": {"roles": [{"name": "worker", "numTasks": 2}], "sharedDirectory": False}}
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


@pytest.mark.slow
def test_outputs_come_back_from_failed_tasks_and_gangs_and_reach_dependents(alone, tmp_path):
    tasks = [
        shell("mkdir out; echo {n} > out/n.txt", id="Part", sweep={"n": "1-2"}),
        shell("mkdir out; cat inputs/*/out/n.txt > out/all.txt", id="merge", dependsOn=["part"]),
        shell("mkdir -p logs/deep; echo why > logs/deep/a; exit 1", id="bad"),
        shell("echo member > last", id="pair", gang={"roles": [{"name": "worker", "numTasks": 2}]}),
    ]
    result = alone.run_job(job={"id": "fit"}, outputs=["out/*.txt", "logs", "last"], tasks=tasks)
    assert result.returncode == 1
    assert "Outputs: 5 files in outputs/fit" in result.stderr
    assert contents(tmp_path / "outputs" / "fit") == {
        "Part-1/out/n.txt": "1\n",
        "Part-2/out/n.txt": "2\n",
        "merge/out/all.txt": "1\n2\n",
        "bad/logs/deep/a": "why\n",
        "pair/last": "member\n",
    }
    assert not any(name.startswith("outputs") for name in shipped(tmp_path))


@pytest.mark.slow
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


@pytest.mark.slow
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
    refused = cli("outputs", f"{job}-2", "linked")
    assert (refused.returncode, "a link would lead" in refused.stderr) == (1, True)
    assert not any(cli.temporary.iterdir())
