"""The manual's container task, on a server that is started as its page on users says."""

from dataclasses import replace

from tests.containers.podman import IMAGE
from tests.docs.manual import blocks_for
from tests.docs.reader import Reader


def test_the_manuals_container_runs_as_the_task_user(open_directory, podman):
    job, serve = blocks_for("containers")
    (home := open_directory / "manual").mkdir()
    # The tests reach no public registry, and make no user.
    job = replace(job, text=job.text.replace("docker.io/library/busybox", IMAGE))
    with Reader(home) as reader:
        reader.environment |= podman.variables
        line = serve.text.replace("/srv/batchyard", str(reader.data)).replace("-user batch", "-user nobody")
        reader.start_service(line)
        assert "hello from user 65534" in reader.follow([job])
