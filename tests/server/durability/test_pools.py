"""A pool that works goes on working after a clean stop of its server."""

import subprocess

import pytest

from tests.sdk15.builders import Scene, share_mount, start_task, task
from tests.support.processes import is_alive
from tests.support.sdk import batch_client
from tests.support.server import ServerProcess

SHARED = "$AZ_BATCH_NODE_SHARED_DIR"


@pytest.mark.slow
def test_start_tasks_daemons_and_mounts_outlast_a_stop(tmp_path, unique_id):
    (folder := tmp_path / "folder").mkdir()
    daemon = f"sleep 600 & echo $! > {SHARED}/pid"
    scripts = {
        "once": f"mkdir {tmp_path}/installed",
        "daemon": daemon,
        "both": f"mkdir {SHARED}/tools || exit 1; {daemon}",
    }
    with ServerProcess(tmp_path / "data", "--mount", f"data={folder}") as server, batch_client(server) as batch:
        scene, mounts = Scene(batch, unique_id), [share_mount("data", "remote")]
        pools = [scene.pool(start_task=start_task(script), mount_configuration=mounts) for script in scripts.values()]
        jobs = {name: scene.job(pool) for name, pool in zip(scripts, pools, strict=True)}
        for job in jobs.values():
            job.run(task("before", f"mkdir -p {SHARED}/tools; echo kept > {SHARED}/tools/file"))

        assert server.stop() == 0
        assert server.processes() == []
        server.start()

        for name, job in jobs.items():
            script = f"cp {SHARED}/tools/file $AZ_BATCH_NODE_MOUNTS_DIR/data/{name}; cat {SHARED}/pid"
            job.run(task("after", script))
            assert (folder / name).read_text() == "kept\n"
            assert name == "once" or is_alive(int(job.file("after")))

        # A reboot that a client asks for runs it again, as on Azure.
        pools[0].reboot().result()
        pools[0].wait_nodes("starttaskfailed")
        scene.clear()
    assert sorted(path.name for path in folder.iterdir()) == sorted(scripts)


@pytest.mark.slow
def test_serve_refuses_a_mount_that_is_no_folder_or_would_show_the_data_directory(tmp_path):
    for value, words in {"a": "NAME=DIR", f"a={tmp_path}/none": "not a folder", f"a={tmp_path}": "private"}.items():
        command = ServerProcess(tmp_path / "data", "--mount", value).command
        refused = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (refused.returncode, words in refused.stderr) == (2, True), refused.stderr
