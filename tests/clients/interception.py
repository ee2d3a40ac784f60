"""What the tests of `batchyard intercept` share. Every host here is the server, or one that a test starts."""

import os
import select
import shlex
import socket
import socketserver
import ssl
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

from azure.batch import BatchClient
from azure.core.credentials import AzureNamedKeyCredential
from azure.storage.blob import BlobServiceClient, ContainerSasPermissions, generate_container_sas

from batchyard.client.datadir import Credentials, DataDirectory
from batchyard.client.interception import intercepting
from tests.sdk15.builders import Scene
from tests.support.server import ServerProcess

BLOB = "https://batchyard.blob.core.windows.net"
BATCH = "https://batchyard.westeurope.batch.azure.com"
INTERCEPT = (sys.executable, "-m", "batchyard", "intercept")
ASK_FOR_TOKEN = (
    'curl -s -H "X-IDENTITY-HEADER: $IDENTITY_HEADER" "$IDENTITY_ENDPOINT?api-version=2019-08-01&resource={}"'
)


def _given(server):
    return Credentials(server.endpoint, server.account, server.key)


@contextmanager
def intercepted(server, **earlier):
    """This process is the program meanwhile. `earlier` are the variables that it had."""
    credentials = DataDirectory(server.data).credentials() if isinstance(server, ServerProcess) else server.credentials
    with intercepting(credentials, earlier) as variables, mock.patch.dict(os.environ, variables):
        yield variables


@contextmanager
def scene_at_azure(server):
    """What it makes is left, so that it can outlive the interception."""
    with intercepted(server), BatchClient(BATCH, AzureNamedKeyCredential(server.account, server.key)) as batch:
        yield Scene(batch, lambda *_: f"id-{os.urandom(4).hex()}")


class Box:
    """A new container, which the test reaches directly and others by a SAS at Azure's address."""

    def __init__(self, server, **blobs):
        name = f"box-{os.urandom(4).hex()}"
        self._container = BlobServiceClient.from_connection_string(
            _given(server).storage_connection_string
        ).create_container(name)
        for blob, content in blobs.items():
            self._container.upload_blob(blob, content)
        rights = ContainerSasPermissions(read=True, write=True, list=True)
        sas = generate_container_sas(
            server.account, name, _given(server).storage_key, permission=rights, expiry="2100-01-01T00:00:00Z"
        )
        self.url = lambda blob="": f"{BLOB}/{name}{blob and '/'}{blob}?{sas}"
        self.curl = lambda blob: f"curl -sSf {shlex.quote(self.url(blob))}"

    def read(self, blob):
        return self._container.download_blob(blob).readall()


@contextmanager
def running(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


class OtherHost(ThreadingHTTPServer):
    """Its certificate is from an authority of the test's, so a reply proves that nobody between has decrypted it."""

    class Greeter(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "5")
            self.end_headers()
            self.wfile.write(b"hello")

        def log_message(self, *_):
            pass

    def __init__(self, certificate):
        super().__init__(("127.0.0.1", 0), self.Greeter)
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate.configure_cert(self.context)
        self.socket = self.context.wrap_socket(self.socket, server_side=True)


class EarlierProxy(socketserver.ThreadingTCPServer):
    """Speaks HTTP or SOCKS 5, notes what it is asked, and leads every name to one port of loopback."""

    daemon_threads = True

    def __init__(self, port, context=None):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.asked, self._port, self.port = [], port, self.server_address[1]
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def finish_request(self, client, _):
        asked = client.recv(4096)
        if asked.startswith(b"\5"):
            for reply in (b"\5\2", b"\1\0"):
                client.sendall(reply)
                asked += client.recv(4096)
        self.asked.append(asked)
        client.sendall(b"\5\0\0\1" + bytes(6) if asked.startswith(b"\5") else b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(("127.0.0.1", self._port)) as far, suppress(OSError):
            while data := (ready := select.select([client, far], [], [])[0][0]).recv(65536):
                (far if ready is client else client).sendall(data)
