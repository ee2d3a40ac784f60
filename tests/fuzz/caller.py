"""Sends requests byte for byte, including those that no HTTP library would let out."""

import json
import socket
from contextlib import suppress
from email.utils import formatdate
from http.client import HTTPResponse
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from batchyard.client.http import API_VERSION
from batchyard.model.sharedkey import signature


class Reply(NamedTuple):
    status: int
    headers: dict
    content: bytes

    @property
    def json(self):
        return json.loads(self.content)


class Caller:
    """Signs each request, and adds the dashboard's session once it has logged in."""

    def __init__(self, server):
        self.server = server
        self.address = urlsplit(server.endpoint)
        self.session = {}
        self.sent = 0

    def log_in(self):
        ticket = self.ok("POST", "/batchyard/v1/dashboard/tickets").json["path"].partition("=")[2]
        origin = {"origin": self.server.endpoint}
        reply = self.ok("POST", "/ui/session", headers=origin | {"batchyard-ticket": ticket})
        cookie = reply.headers["set-cookie"].partition(";")[0]
        self.session = origin | {"cookie": cookie, "batchyard-proof": reply.json["proof"]}

    def ok(self, method, path, *rest, **more):
        reply = self.send(method, path, *rest, **more)
        assert reply.status < 300, (method, path, reply)
        return reply

    def send(self, method, path, body=None, query=None, headers=None):
        """The body is bytes or JSON. Of an event stream, only the first frame is read."""
        content = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        with self.connect() as connection:
            # A server that refuses early may hang up on the rest.
            with suppress(ConnectionError):
                connection.sendall(self.head(method, path, len(content), query, headers) + content)
            return read_reply(connection, method)

    def connect(self):
        self.sent += 1
        return socket.create_connection((self.address.hostname, self.address.port), timeout=100)

    def head(self, method, path, length=0, query=None, headers=None):
        """A query that is text goes as it is. A header whose value is None is left out."""
        if not isinstance(query, str):
            query = urlencode({"api-version": API_VERSION, **(query or {})})
        usual = {"host": self.address.netloc, "ocp-date": formatdate(usegmt=True), "content-length": str(length)}
        given = usual | self.session | (headers or {})
        fields = {name: value for name, value in given.items() if value is not None}
        signed = signature(self.server.key, self.server.account, method, path, dict(parse_qsl(query)), fields)
        if "authorization" not in given:
            fields["authorization"] = f"SharedKey {self.server.account}:{signed}"
        lines = [f"{method} {path}?{query} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
        return "\r\n".join([*lines, "", ""]).encode("latin-1")


def read_reply(connection, method="GET"):
    with HTTPResponse(connection, method=method) as response:
        response.begin()
        is_endless = response.getheader("content-type", "").startswith("text/event-stream")
        headers = {name.lower(): value for name, value in response.getheaders()}
        return Reply(response.status, headers, response.read1() if is_endless else response.read())
