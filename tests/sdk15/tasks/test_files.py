import hashlib

import pytest

from tests.sdk15.builders import refused, task, text


@pytest.fixture
def pool(scene):
    return scene.pool()


@pytest.fixture
def job(scene, pool, gate):
    """A job whose task `writer` has written some files and still runs."""
    job = scene.job(pool)
    script = f"printf 0123456789; mkdir out; printf deep > 'out/é #1.txt'; chmod 640 out/*; {gate.hold}; printf more"
    job.add(task("writer", script))
    gate.reached()
    return job


def names(files):
    return sorted(file.name for file in files)


def test_output_can_be_followed_while_the_task_runs(job, gate):
    assert (job.file("writer"), job.task("writer").state) == ("0123456789", "running")

    gate.open()

    job.finished("writer")
    assert job.file("writer", ocp_range="bytes=10-") == "more"


def test_a_range_is_inclusive_and_is_cut_at_the_end_of_the_file(job):
    assert job.file("writer", ocp_range="bytes=2-4") == "234"
    assert job.file("writer", ocp_range="bytes=8-99") == "89"
    with refused(416):
        job.file("writer", ocp_range="bytes=50-60")


def test_a_list_shows_one_level_unless_it_is_recursive(batch, job):
    top = ["certs", "stderr.txt", "stdout.txt", "wd"]

    assert names(batch.list_task_files(job.id, "writer")) == top
    assert names(batch.list_task_files(job.id, "writer", recursive=True, max_results=2)) == [
        *top,
        "wd/out",
        "wd/out/é #1.txt",
    ]
    assert names(batch.list_task_files(job.id, "writer", filter="startswith(name,'std')")) == top[1:3]


def test_a_files_properties_agree_between_the_list_and_its_headers(batch, job):
    path = "wd/out/é #1.txt"

    listed = {file.name: file for file in batch.list_task_files(job.id, "writer", recursive=True)}
    headers = batch.get_task_file_properties(job.id, "writer", path)

    assert (listed["wd"].is_directory, listed[path].is_directory, headers.is_directory) == (True, False, False)
    assert (listed[path].properties.content_length, listed[path].properties.file_mode) == (4, "0o100640")
    assert (headers.content_length, headers.file_mode) == (4, "0o100640")
    assert job.file("writer", path) == "deep"


def test_the_node_routes_reach_a_tasks_files(batch, pool, job):
    node, path = pool.node().id, f"{job.directory('writer')}/stdout.txt"

    assert pool.file(f"/{path}") == "0123456789"
    assert text(batch.download_node_file(pool.id, node, path, ocp_range="bytes=0-1")) == "01"
    assert batch.get_node_file_properties(pool.id, node, path).content_length == 10
    batch.delete_node_file(pool.id, node, path)
    assert path not in pool.paths()


def test_deleting_a_directory_that_has_files_needs_recursive(batch, job):
    with refused(409):
        batch.delete_task_file(job.id, "writer", "wd/out")
    assert job.file("writer", "wd/out/é #1.txt") == "deep"

    batch.delete_task_file(job.id, "writer", "wd/out", recursive=True)

    with refused(404):
        job.file("writer", "wd/out/é #1.txt")


def test_a_task_that_has_not_started_has_no_files(batch, job):
    job.add(task("queued"))

    with refused(409, "OperationInvalidForCurrentState"):
        list(batch.list_task_files(job.id, "queued"))


def test_a_large_binary_file_arrives_whole(batch, scene):
    job = scene.job()
    job.run(task("large", "head -c 3000001 /dev/urandom > data; sha256sum data"))

    data = b"".join(batch.download_task_file(job.id, "large", "wd/data"))

    assert job.file("large").split() == [hashlib.sha256(data).hexdigest(), "data"]


@pytest.mark.parametrize("path", ["../neighbour/stdout.txt", "wd/link"])
def test_neither_a_path_nor_a_link_leads_out_of_the_tasks_directory(scene, path):
    job = scene.job()
    job.run(task("neighbour", "echo private"))
    job.run(task("linker", "ln -s ../../neighbour/stdout.txt link"))

    with refused(403):
        job.file("linker", path)
