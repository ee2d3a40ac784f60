"""Containers under a server with its own certificate. `make test-containers` runs these with no route out."""

import pytest

from tests.clients.conftest import _no_route_out  # noqa: F401
from tests.clients.test_tls import ADDRESS, _addresses, trusting  # noqa: F401
from tests.containers.test_containers import inside
from tests.containers.test_intercept import WITH_CURL
from tests.sdk15.builders import task
from tests.support.sdk import batch_client
from tests.support.server import ServerProcess


@pytest.fixture(scope="module")
def server(_addresses, open_directory, podman):  # noqa: F811
    with pytest.MonkeyPatch.context() as patch:
        for name, value in podman.variables.items():
            patch.setenv(name, value)
        with ServerProcess(open_directory / "tls", "--task-user", "nobody", "--host", ADDRESS) as running:
            yield running


@pytest.fixture
def batch(server):
    with batch_client(server, connection_verify=trusting(server)) as client:
        yield client


def test_a_container_keeps_its_images_authorities_unless_it_is_to_call_the_server(scene, server):
    job, options = scene.job(), inside(f"--network host {WITH_CURL}")
    job.run(task("apart", 'echo "${SSL_CERT_FILE-none}"', **options))
    assert job.file("apart") == "none\n"
    named = task("named", f"/usr/bin/curl -fsS {server.endpoint}/health", **options)
    assert job.run(named).result == "success", job.why("named")
    with_token = task("token", '/usr/bin/curl -fsS "${AZ_BATCH_ACCOUNT_URL}health"', **options)
    with_token["authenticationTokenSettings"] = {"access": ["job"]}
    assert job.run(with_token).result == "success", job.why("token")
