import http.client
from contextlib import closing
from urllib.parse import urlsplit

from azure.core.rest import HttpRequest


def names_in_reply(batch, path):
    """Only `http.client` shows names as they came, so it repeats the request that the SDK signed."""
    signed = batch.send_request(HttpRequest("GET", path, params={"api-version": "2025-06-01"})).request
    url = urlsplit(signed.url)
    with closing(http.client.HTTPConnection(url.netloc)) as connection:
        connection.request("GET", f"{url.path}?{url.query}", headers=dict(signed.headers))
        reply = connection.getresponse()
        assert (reply.status, len(reply.read())) == (200, int(reply.headers["content-length"]))
        return {name for name, _ in reply.getheaders()}


def test_header_names_are_spelled_as_azure_spells_them(batch, scene):
    names = names_in_reply(batch, f"/pools/{scene.pool(nodes=0).id}")
    assert {"ETag", "Last-Modified", "Content-Type", "DataServiceVersion", "request-id", "content-length"} <= names
    assert "transfer-encoding" not in names
