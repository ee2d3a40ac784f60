"""Ray on hosts made of namespaces. One cluster serves most tests, since it is slow to start."""

import pytest

from tests.cluster.witness import Witness
from tests.support.cluster import MACHINES, Cluster
from tests.support.hosts import Network

LEASE = 8


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("network")) as made, pytest.MonkeyPatch.context() as patch:
        # The tests' own clients trust the servers as those in a user's shell do.
        for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
            patch.setenv(name, str(made.authorities))
        yield made


@pytest.fixture(scope="session")
def shared_cluster(network):
    return Cluster(network, MACHINES, LEASE)


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.mend()
    shared_cluster.wait_whole()
    return shared_cluster


@pytest.fixture
def server(cluster):
    return cluster.server


@pytest.fixture
def witness(tmp_path):
    witness = Witness(tmp_path)
    yield witness
    witness.release()
