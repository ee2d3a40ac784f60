import pytest

from tests.files.azurite import Blobs, azurite


@pytest.fixture(scope="session")
def blob_service(tmp_path_factory):
    with azurite(tmp_path_factory.mktemp("azurite")) as service:
        yield service


@pytest.fixture
def blobs(blob_service):
    return Blobs(blob_service)
