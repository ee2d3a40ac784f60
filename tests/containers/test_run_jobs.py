"""Jobs of `run` in containers, under a task user, and on disks that fill."""

import os
import subprocess
import sys

import pytest

from tests.containers.podman import IMAGE
from tests.containers.test_full_disks import ServerOnSmallDisk
from tests.server.faults.yard import MEGABYTE
from tests.support.folders import contents, write
from tests.support.server import ServerProcess


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my: project").mkdir()
    return tmp_path / "my: project"


@pytest.fixture
def cli(folder):
    def call(server, *arguments, before=()):
        command = [*before, sys.executable, "-m", "batchyard", *arguments]
        environment = os.environ | server.environment
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120)

    return call


def test_a_container_works_in_the_folder_and_leaves_its_owner_and_mode_alone(cli, folder, tmp_path, podman, server):
    write(folder, {"given": "g\n"})
    os.chown(folder, 1234, 1234)
    before = folder.stat()
    with ServerProcess(tmp_path / "data") as own:
        result = cli(own, "run", "--image", IMAGE, "--", "sh", "-c", "pwd; cat given > made")
    assert (result.returncode, result.stdout) == (0, f"{folder}\n"), result.stderr
    assert contents(folder) == {"given": "g\n", "made": "g\n"}
    assert (folder.stat().st_uid, folder.stat().st_mode) == (before.st_uid, before.st_mode)


@pytest.mark.parametrize("image", [[], ["--image", IMAGE]], ids=["host", "container"])
def test_the_task_user_has_a_private_directory_across_tries(cli, server, folder, unique_id, image):
    job = unique_id()
    write(folder, {"sub/given": "g\n"})
    (folder / "sub/given").chmod(0o600)
    script = "id -u >> sub/given; [ -e tried ] || { touch tried; exit 1; }"
    flags = ("--files", ".", "--output", "sub", "--retries", "1", *image)
    result = cli(server, "run", "--name", job, *flags, "--", "sh", "-c", script)
    assert result.returncode == 0, result.stderr
    assert cli(server, "outputs", job, "--all").returncode == 0
    assert contents(folder / "outputs" / job) == {"task/sub/given": "g\n65534\n65534\n", "task/tried": ""}


def test_the_task_user_can_use_its_inputs(cli, server, folder):
    job = """
    job: {id: chain}
    outputs: [f]
    tasks:
      - {id: a, commandLine: "sh -c 'umask 77; echo w > f'"}
      - {id: b, dependsOn: [a], commandLine: cp inputs/a/f f}
    """
    write(folder, {"job.yaml": job})
    assert cli(server, "run", "job.yaml").returncode == 0
    assert contents(folder / "outputs/chain") == {"a/f": "w\n", "b/f": "w\n"}


def test_under_a_task_user_a_command_falls_back_and_all_that_it_wrote_comes_back(cli, server, folder):
    assert cli(server, "run", "--name", "back", "--", "sh", "-c", "id -un > .who").returncode == 0
    assert contents(folder) == {"outputs/back/1/.who": "nobody\n"}


def test_disk_use_follows_what_runs(cli, folder, tmp_path):
    """The disk has room for the package and a few copies, but not for one for each task."""
    (folder / "data").write_bytes(os.urandom(2 * MEGABYTE))
    with ServerOnSmallDisk(tmp_path / "data", "machine", "--min-free-disk", "1M") as server:
        result = cli(server, "run", "--files", ".", "--array", "1-30%2", "--", "test", "-s", "data")
    assert (result.returncode, "30 of 30 tasks succeeded" in result.stderr) == (0, True), result.stderr


def test_outputs_that_storage_has_no_room_for_stay_and_one_command_fetches_them(cli, folder, tmp_path):
    size = 20 * MEGABYTE
    with ServerOnSmallDisk(tmp_path / "data", "storage", "--min-free-disk", "1M") as server:
        script = f"head -c {size} /dev/zero > model; echo l > log"
        result = cli(server, "run", "--name", "fit", "--output", "*", "--", "sh", "-c", script)
        assert (result.returncode, "`batchyard outputs fit --all`" in result.stderr) == (1, True), result.stderr
        assert "--force" in cli(server, "delete", "job", "fit").stderr
        assert cli(server, "outputs", "fit", "--all").returncode == 0
        assert cli(server, "delete", "job", "fit").returncode == 0
    assert {path.name: path.stat().st_size for path in (folder / "outputs/fit/1").iterdir()} == {
        "model": size,
        "log": 2,
    }


def test_outputs_that_the_user_s_disk_has_no_room_for_can_be_fetched_later(cli, server, folder):
    (folder / "small").mkdir()
    on_small_disk = ("unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=1m tmpfs small && exec "$@"', "sh")
    flags = ("--name", "large", "--output", "model", "--output-dir", "small")
    result = cli(server, "run", *flags, "--", "truncate", "-s", "2M", "model", before=on_small_disk)
    assert (result.returncode, "No space left on device" in result.stderr) == (1, True), result.stderr
    assert "`batchyard outputs large small/large`" in result.stderr
    assert "--force" in cli(server, "delete", "job", "large").stderr
    assert cli(server, "outputs", "large", "roomy").returncode == 0
    assert (folder / "roomy/1/model").stat().st_size == 2 * MEGABYTE


def test_the_closed_outputs_of_a_container_that_runs_as_root_come_back(cli, server, folder):
    job = f"""
    job: {{id: rooted}}
    outputs: [d]
    tasks:
      - id: a
        commandLine: sh -c 'umask 77; mkdir d; id -u > d/f'
        containerSettings: {{imageName: "{IMAGE}", containerRunOptions: --user 0}}
    """
    write(folder, {"job.yaml": job})
    result = cli(server, "run", "job.yaml")
    assert result.returncode == 0, result.stderr
    assert contents(folder / "outputs/rooted") == {"a/d/f": "0\n"}
