"""Which files are a task's outputs, how they reach the user and other tasks, and that none is lost on the way."""

import os
import re
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from batchyard.client.datadir import Credentials
from batchyard.client.errors import RefusedError
from batchyard.client.http import Client
from batchyard.model.blobs import blob_route
from tests.support.folders import contents, shell, write
from tests.support.waiting import wait_for


@pytest.fixture
def job(unique_id):
    return unique_id()


@pytest.fixture
def fetched(tmp_path, job):
    return tmp_path / "outputs" / job


def run(cli, job, script, *flags):
    return cli("run", "--name", job, *flags, "--", "sh", "-c", script)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def is_kept_from_deletion(api, job):
    try:
        api.request("DELETE", f"/jobs/{job}")
    except RefusedError as error:
        return error.code == "OutputsNotFetched"
    return False


@pytest.mark.slow
def test_a_pattern_that_matched_nothing_is_named_with_the_files_left_behind(cli, job, fetched):
    result = run(cli, job, "echo l > log.txt; echo w > model.pt", "--output", "log.txt", "--output", "modle.pt")
    assert "No file that a task wrote matches modle.pt." in result.stderr
    assert "Left behind: 1 file (2 bytes): 1/model.pt" in result.stderr
    assert f"`batchyard outputs {job} --all`" in result.stderr
    place = re.search(r"Kept in (/\S+) until \d{4}-\d\d-\d\d \d\d:\d\d\.", result.stderr)[1]
    assert Path(place, "model.pt").read_text() == "w\n"
    assert contents(fetched) == {"1/log.txt": "l\n"}
    assert cli("outputs", job, "--all").returncode == 0
    assert contents(fetched) == {"1/log.txt": "l\n", "1/model.pt": "w\n"}


@pytest.mark.slow
def test_a_file_in_a_folder_that_the_pattern_does_not_enter_is_listed_as_left_behind(cli, job, fetched):
    result = run(cli, job, "mkdir out; touch top.pt out/model.pt", "--output", "*.pt")
    assert "Left behind: 1 file (0 bytes): 1/out/model.pt" in result.stderr
    assert "No file that" not in result.stderr
    assert contents(fetched) == {"1/top.pt": ""}


@pytest.mark.slow
def test_a_folder_comes_back_whole_with_modes_and_links_and_reaches_a_dependant_so(cli, job, fetched):
    make = """
        mkdir -p data.zarr/w data.zarr/empty; cd data.zarr; echo g > .zgroup; echo a > w/.zarray; echo 0 > w/0
        echo 'echo ran' > tool; chmod 750 tool; chmod 600 w/0; ln -s w/0 first; ln -s "$PWD/w" absolute
    """
    use = "cp -a inputs/make/data.zarr ."
    tasks = [shell(make, id="make"), shell(use, id="use", dependsOn=["make"])]
    assert cli.run_job(job={"id": job}, outputs=["data.zarr"], tasks=tasks).returncode == 0
    for root in (fetched / "make/data.zarr", fetched / "use/data.zarr"):
        names = {".zgroup", "w", "w/.zarray", "w/0", "empty", "tool", "first", "absolute"}
        assert {str(path.relative_to(root)) for path in root.rglob("*")} == names
        assert (mode(root / "tool"), mode(root / "w/0")) == (0o750, 0o600)
        assert (os.readlink(root / "first"), os.readlink(root / "absolute")) == ("w/0", "w")
    assert b"got a number" not in cli("outputs", job).stdout


def test_a_link_brings_what_it_leads_to(cli, job, fetched):
    run(cli, job, "mkdir step-8 step-9; echo w | tee step-8/w > step-9/w; ln -s step-9 latest", "--output", "latest")
    assert sorted(os.listdir(fetched / "1")) == ["latest", "step-9"]
    assert (fetched / "1/latest/w").read_text() == "w\n"


def test_a_pattern_may_name_the_task_s_standard_output(cli, job, fetched):
    assert "No file that" not in run(cli, job, "echo said", "--output", "../stdout.txt").stderr
    assert contents(fetched) == {"1/stdout.txt": "said\n"}


@pytest.mark.slow
def test_odd_names_come_back_and_one_that_storage_cannot_hold_is_fetched_from_the_machine(cli, job, fetched):
    names = ["a b", "100%25", "q?#", "é\n", "back\\slash"]
    script = "touch " + " ".join(f"'{name}.txt' '{name}.bin'" for name in names) + " \"$(printf 'x\\377.txt')\""
    result = run(cli, job, script, "--output", "*.txt")
    assert (result.returncode, "1 output could not be stored" in result.stderr) == (1, True)
    assert set(contents(fetched / "1")) == {f"{name}.txt" for name in names}
    assert cli("outputs", job, "--all").returncode == 0
    assert {"x%FF.txt", "100%25.bin", "q?#.bin", "é\n.bin"} < set(contents(fetched / "1"))


@pytest.mark.slow
def test_a_task_gets_exactly_its_parents_outputs_from_a_large_sweep(cli, job, fetched):
    tasks = [
        shell("echo 1 > n.txt", id="Train", sweep={"n": "1-65"}),
        shell("echo 1000 > n.txt", id="train-1b"),
        shell("echo 1000 > n.txt", id="train-066"),
        shell("ls inputs > n.txt", id="sum", dependsOn=["train"]),
    ]
    job_file = {"id": job, "usesTaskDependencies": True}
    assert cli.run_job(job=job_file, outputs=["n.txt"], tasks=tasks).returncode == 0
    assert (fetched / "sum/n.txt").read_text().split() == [f"Train-{n:02d}" for n in range(1, 66)]


@pytest.mark.slow
def test_inputs_are_listed_in_pages_for_ids_and_ranges_alike(cli, api, job):
    ranges = [{"start": 2, "end": 10}, {"prefix": "P-", "digits": 2, "start": 1, "end": 1}]
    ids = ["1", "02", "10", "11", "3x", "p-01", "p-1", "p-02", "Named", "named-2"]
    child = shell("true", id="child", dependsOn={"taskIds": ["NAMED", "10"], "taskIdRanges": ranges})
    body = {"id": job, "poolInfo": {"poolId": "default"}, "usesTaskDependencies": True, "run": {"outputs": ["f"]}}
    api.request("POST", "/jobs", body=body)
    api.request(
        "POST", f"/jobs/{job}/addtaskcollection", body={"value": [*(shell("touch f", id=i) for i in ids), child]}
    )
    wait_for(lambda: api.get(f"/jobs/{job}/taskcounts")["taskCounts"]["succeeded"] == len(ids), 120)
    inputs = api.items(f"/batchyard/v1/jobs/{job}/tasks/child/inputs", {"maxresults": "1"})
    assert [entry["path"] for entry in inputs] == ["02/f", "10/f", "Named/f", "p-01/f"]
    api.request("POST", f"/jobs/{job}/terminate", body={})


@pytest.mark.slow
def test_inputs_are_not_outputs_again(cli, job, fetched):
    tasks = [shell(f"touch {n}.txt", id=f"s{n}", dependsOn=[f"s{k}" for k in range(n)]) for n in range(8)]
    result = cli.run_job(job={"id": job}, outputs=["**/*.txt"], tasks=tasks)
    assert (result.returncode, "Left behind" in result.stderr) == (0, False)
    assert set(contents(fetched)) == {f"s{n}/{n}.txt" for n in range(8)}


@pytest.mark.slow
def test_a_shipped_file_is_an_output_only_if_the_task_wrote_it(cli, job, fetched, tmp_path):
    write(tmp_path / "code", {"read.txt": "r", "edited.txt": "e"})
    result = run(cli, job, "cat read.txt; printf E > edited.txt", "--files", "code", "--output", "*.txt")
    assert (contents(fetched), "Left behind" in result.stderr) == ({"1/edited.txt": "E"}, False)


@pytest.mark.slow
@pytest.mark.parametrize("retries", [0, 1])
def test_dependants_get_only_what_the_last_try_left(cli, job, fetched, retries):
    first = "if [ -e a.txt ]; then rm a.txt; touch b.txt; else touch a.txt; exit 1; fi"
    tasks = [
        shell(first, id="first", constraints={"maxTaskRetryCount": retries}),
        shell("ls inputs/first > seen.txt", id="second", dependsOn=["first"]),
    ]
    if cli.run_job(job={"id": job}, outputs=["*.txt"], tasks=tasks).returncode:
        cli("retry", job)
        assert cli("attach", job).returncode == 0
    assert (fetched / "second/seen.txt").read_text() == "b.txt\n"


@pytest.mark.slow
def test_a_fetch_that_fails_deletes_nothing_and_does_not_count_as_one(cli, api, job, fetched):
    write(fetched.parent, {"in-the-way": ""})
    run(cli, job, "echo w > model.pt", "-d", "--output", "model.pt")
    cli("wait", job)
    failed = cli("outputs", job, "outputs/in-the-way/here")
    assert (failed.returncode, "Nothing was deleted" in failed.stderr) == (1, True)
    assert is_kept_from_deletion(api, job)
    assert cli("outputs", job).returncode == 0
    assert contents(fetched) == {"1/model.pt": "w\n"}
    assert not is_kept_from_deletion(api, job)


@pytest.mark.slow
def test_all_names_a_directory_that_is_gone_and_fetches_the_rest(cli, server, job, tmp_path):
    run(cli, job, "touch kept lost", "--output", "kept")
    (directory,) = (server.data / "machine/work").glob(f"{job}.*")
    shutil.rmtree(directory)
    result = cli("outputs", job, "here", "--all")
    assert (result.returncode, f"The directory {directory}/" in result.stderr) == (1, True)
    assert set(contents(tmp_path / "here")) == {"1/kept"}


@pytest.mark.slow
def test_the_outputs_of_a_task_that_was_deleted_are_still_fetched(cli, api, job, fetched, latch):
    run(cli, job, f"touch f; [ {{i}} = 1 ] || {latch.script}", "-d", "--array", "1-2%1", "--output", "f")
    wait_for(lambda: api.get(f"/jobs/{job}/taskcounts")["taskCounts"]["succeeded"])
    api.request("DELETE", f"/jobs/{job}/tasks/task-1")
    latch.open()
    cli("wait", job)
    cli("outputs", job)
    assert set(contents(fetched)) == {"task-1/f", "task-2/f"}


@pytest.mark.slow
def test_a_task_that_gets_a_deleted_one_s_id_has_none_of_its_outputs(cli, api, job, fetched):
    api.request("POST", "/jobs", body={"id": job, "poolInfo": {"poolId": "default"}, "run": {"outputs": ["*"]}})
    for command in ("touch first", "true", "touch third"):
        if command != "touch first":
            api.request("DELETE", f"/jobs/{job}/tasks/a")
        api.request("POST", f"/jobs/{job}/tasks", body={"id": "a", "commandLine": command})
        wait_for(lambda: api.get(f"/jobs/{job}/tasks/a")["state"] == "completed")
        if command == "true":
            assert next(api.items(f"/batchyard/v1/jobs/{job}/outputs"))["entries"] == []
    cli("outputs", job, fetched)
    assert {re.sub(r"\d+", "N", path) for path in contents(fetched)} == {"a/third", "a.deleted-N/first"}


@pytest.mark.slow
def test_all_fetches_the_files_of_a_running_task_and_of_the_directory_before_a_fresh_retry(cli, job, fetched, latch):
    script = f"[ -e {cli.temporary}/tried ] || {{ touch {cli.temporary}/tried; echo old | tee out > note; exit 1; }}"
    run(cli, job, f"{script}; echo new > out; touch {cli.temporary}/wrote; {latch.script}", "--output", "out")
    cli("retry", job, "--fresh")
    wait_for((cli.temporary / "wrote").exists)
    expected = {"1/out": "new\n", "1.old-1/out": "old\n", "1.old-1/note": "old\n"}
    assert b"more may come" in cli("outputs", job, "meanwhile", "--all").stdout
    latch.open()
    cli("wait", job)
    cli("outputs", job, "after", "--all")
    assert contents(cli.directory / "meanwhile") == contents(cli.directory / "after") == expected


@pytest.mark.slow
def test_a_job_that_ran_in_place_has_no_outputs_to_fetch(cli, job, tmp_path):
    run(cli, job, "touch mine")
    refused = cli("outputs", job, "--all")
    assert (refused.returncode, f"what its tasks wrote is in {tmp_path}" in refused.stderr) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    [
        {"rank": 0},
        {"generation": 0, "rank": 0, "entries": [{"path": "../other/f"}]},
        {"generation": 0, "rank": 0, "enclosed": {"../f": ""}},
        {"generation": 0, "rank": 0, "isSaved": True, "enclosed": {"f": ""}},
    ],
)
def test_a_malformed_list_of_stored_files_is_refused_and_changes_nothing(cli, api, job, body):
    run(cli, job, "touch f", "--output", "f")
    with pytest.raises(RefusedError) as refusal:
        api.request("PUT", f"/batchyard/v1/jobs/{job}/tasks/1/stored", body=body)
    (task,) = api.items(f"/batchyard/v1/jobs/{job}/outputs")
    assert (refusal.value.code, [entry["path"] for entry in task["entries"]]) == ("InvalidRequestBody", ["1/f"])


@pytest.mark.slow
@pytest.mark.parametrize("command", ["outputs", "attach"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_a_fetch_leaves_no_part_of_a_file_and_loses_nothing(cli, api, job, fetched, command, number):
    # A small file would come inside the list, with no download to interrupt.
    run(cli, job, "echo a > a; yes b | head -n 50000 > b", "-d", "--output", "*")
    cli("wait", job)
    # The command signals itself, so that it happens in the middle of the second file.
    program = f"""
import signal
from batchyard.cli.main import main
from batchyard.client.http import Client

download = Client.download

def interrupted(self, path, write):
    if path.endswith("b"):
        write(b"half")
        signal.raise_signal({int(number)})
    download(self, path, write)

Client.download = interrupted
main()
"""
    arguments = [sys.executable, "-c", program, command, job]
    cut = subprocess.run(arguments, cwd=cli.directory, env=cli.environment, capture_output=True, check=False)
    assert (cut.returncode, b"Traceback" in cut.stderr) == (128 + number, False)
    assert os.listdir(fetched / "1") == ["a"]
    assert is_kept_from_deletion(api, job)
    assert cli("outputs", job).returncode == 0
    assert contents(fetched) == {"1/a": "a\n", "1/b": "b\n" * 50000}


@pytest.mark.slow
def test_a_file_that_a_later_try_made_a_folder_stops_no_fetch(cli, job, fetched):
    script = "[ -e ckpt ] || { echo old > ckpt; exit 1; }; rm ckpt; mkdir ckpt; echo new | tee ckpt/w > z"
    run(cli, job, script, "--output", "ckpt", "--output", "z")
    cli("retry", job)
    assert cli("attach", job).returncode == 0
    assert contents(fetched) == {"1/ckpt.2": "old\n", "1/ckpt/w": "new\n", "1/z": "new\n"}


@pytest.mark.slow
def test_a_link_that_a_later_try_made_a_folder_leads_no_file_astray(cli, job, fetched):
    script = """
        [ -e a ] || { mkdir a; echo a > a/w; ln -s a best; exit 1; }
        rm best; mkdir best; echo best > best/w
    """
    run(cli, job, script, "--output", "a", "--output", "best")
    cli("retry", job)
    assert cli("attach", job).returncode == 0
    assert (contents(fetched / "1/a"), contents(fetched / "1/best")) == ({"w": "a\n"}, {"w": "best\n"})


@pytest.mark.slow
def test_a_page_of_outputs_encloses_small_files_as_far_as_it_has_room(cli, api, job, fetched):
    script = "yes | head -c 65537 > 0; yes | head -c 65536 > 1; for n in $(seq 2 129); do cp 1 $n; done"
    assert run(cli, job, script, "--output", ".").returncode == 0
    assert contents(fetched) == {f"1/{n}": "y\n" * 32768 + "y" * (n == 0) for n in range(130)}
    (task,) = api.items(f"/batchyard/v1/jobs/{job}/outputs", {"contents": "true"})
    assert [entry["path"] for entry in task["entries"] if "content" not in entry] == ["1/0", "1/99"]
    (task,) = api.items(f"/batchyard/v1/jobs/{job}/outputs")
    assert not any("content" in entry for entry in task["entries"])


@pytest.mark.slow
@pytest.mark.parametrize("shipping", ["--no-files", "--files=."])
def test_each_task_of_a_sweep_returns_its_own_small_outputs(cli, job, fetched, tmp_path, shipping):
    write(tmp_path, {"given": "shipped"})
    assert run(cli, job, "mkdir d; echo {i} > d/f", "--array", "1-30", shipping, "--output", "d").returncode == 0
    assert contents(fetched) == {f"task-{number:02}/d/f": f"{number}\n" for number in range(1, 31)}


@pytest.mark.slow
@pytest.mark.parametrize("tries", [1, 2])
def test_a_late_delivery_changes_neither_a_completed_task_nor_its_next_try(cli, api, job, tries):
    run(cli, job, "test -e f && exec sleep 600; touch f; false", "--output", "f")
    route = f"/batchyard/v1/jobs/{job}/tasks/1/stored"
    (stored,) = api.items(route)
    if tries == 2:
        assert cli("retry", job).returncode == 0
        wait_for(lambda: list(api.items(f"/jobs/{job}/tasks", {"$filter": "state eq 'running'"})))
    with pytest.raises(RefusedError, match="has ended"):
        api.request("PUT", route, body=stored | {"entries": []})
    (task,) = api.items(f"/batchyard/v1/jobs/{job}/outputs")
    assert [entry["path"] for entry in task["entries"]] == ["1/f"]
    cli("cancel", job)


@pytest.mark.slow
def test_an_upload_that_ends_after_its_job_s_deletion_does_not_bring_the_folder_back(cli, server, job):
    run(cli, job, "touch f", "--output", "f")
    (folder,) = (server.data / "storage/containers/batchyard-outputs").glob(f"{job}-*")
    assert cli("delete", "job", job).returncode == 0
    wait_for(lambda: not folder.exists())
    client = Client(Credentials(server.endpoint, server.account, server.key))
    with client, pytest.raises(RefusedError, match="deleted"):
        client.request("PUT", blob_route("batchyard-outputs", f"{folder.name}/1/late"))
    assert not folder.exists()
