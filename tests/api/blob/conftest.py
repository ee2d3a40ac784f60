import pytest
from azure.storage.blob import BlobServiceClient

from tests.api.blob.raw import BlobHttp


@pytest.fixture
def service(server):
    with BlobServiceClient.from_connection_string(server.storage_connection_string, retry_total=0) as client:
        yield client


@pytest.fixture
def container(service, unique_id):
    """It holds the blob `a`."""
    client = service.create_container(unique_id("box"))
    client.upload_blob("a", b"0123456789")
    yield client
    client.delete_container()


@pytest.fixture
def box(container):
    return container.container_name


@pytest.fixture
def http(server):
    return BlobHttp(server)
