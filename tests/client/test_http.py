"""The client against a server that misbehaves on demand, and through a proxy."""

import json
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from batchyard.client.connections import Connections
from batchyard.client.datadir import Credentials
from batchyard.client.errors import RefusedError, SettingsError, UnreachableError
from batchyard.client.events import server_sent
from batchyard.client.http import Client
from batchyard.model.specs.terminals import TerminalInput

REFUSAL = json.dumps({"code": "TooLarge", "message": {"value": "It is too large."}}).encode()
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
EVENTS = b"id: 1\nevent: a\ndata: x: \xe2\x80\xa8y\n\n: still here\n\nid: 2\n\nid: 3\ndata: unfinish"
# After each of these, the server hangs up.
LAST_WORDS = {
    "/short": b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nabc",
    "/unfinished": CHUNKED + b"3\r\nabc\r\n",
    "/nonsense": b"SSH-2.0\r\n",
    "/silent": b"",
    "/bye": b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}",
    "/refused": b"HTTP/1.1 413 No\r\nContent-Length: %d\r\n\r\n%s" % (len(REFUSAL), REFUSAL),
    "/events": CHUNKED + b"".join(b"1\r\n%c\r\n" % byte for byte in EVENTS) + b"0\r\n\r\n",
}


class Handler(BaseHTTPRequestHandler):
    """Any other request is described in its reply. As a proxy, it stands in for the server too."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if (words := LAST_WORDS.get(self.path.partition("?")[0])) is not None:
            self.wfile.write(words)
            self.connection.shutdown(socket.SHUT_WR)
            self.server.hung_up.set()
            self.close_connection = True
            return
        body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        seen = {"target": self.path, "port": self.client_address[1], "body": body}
        content = json.dumps(seen | {"login": self.headers["Proxy-Authorization"]}).encode()
        with suppress(ConnectionError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(content), content))

    do_PUT = do_POST = do_GET  # noqa: N815

    def do_CONNECT(self):
        self.server.tunnels.append((self.path, self.headers["Proxy-Authorization"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with suppress(OSError), self.server.tls.wrap_socket(self.connection.dup(), server_side=True) as inner:
            Handler(inner, self.client_address, self.server)


@pytest.fixture(scope="module")
def stub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.hung_up, server.tunnels, server.address = threading.Event(), [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def client(stub):
    with Client(Credentials(f"http://{stub.address}", "account", "a2V5")) as client:
        yield client


@pytest.fixture
def proxy(stub, monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy", "ssl_cert_dir"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setenv("all_proxy", f"http://me:p%40ss@{stub.address}")
    return "Basic bWU6cEBzcw=="


def test_requests_share_a_connection_but_not_with_an_unread_reply(client):
    first = client.get("/")["port"]
    assert client.get("/")["port"] == first
    with client.stream("/"):
        second = client.get("/")["port"]
    assert client.get("/")["port"] == second != first


def test_threads_that_share_a_client_get_their_own_replies(client):
    with ThreadPoolExecutor(4) as threads:
        replies = threads.map(lambda number: client.call("POST", "/", body=number)["body"], range(40))
        assert list(replies) == [str(number) for number in range(40)]


def test_a_reply_that_stalls_holds_up_no_other_thread(client):
    is_reading, may_end = threading.Event(), threading.Event()

    def stall():
        is_reading.set()
        yield b"" if may_end.wait(10) else b"held up"

    with client.stream("/") as slow, ThreadPoolExecutor(1) as threads:
        slow.iter_bytes = stall
        content = threads.submit(lambda: slow.content)
        assert is_reading.wait(30)
        client.get("/")
        may_end.set()
        assert content.result() == b""


def test_a_connection_that_the_server_has_closed_is_replaced(client, stub):
    stub.hung_up.clear()
    assert client.get("/bye") == {}
    assert stub.hung_up.wait(30)
    assert client.call("POST", "/", body=1)["body"] == "1"


@pytest.mark.parametrize("path", ["/short", "/unfinished", "/nonsense", "/silent"])
def test_a_reply_that_is_not_whole_is_never_taken_for_one(client, path):
    with pytest.raises(UnreachableError):
        client.request("GET", path)
    with pytest.raises(UnreachableError):
        client.download(path, len)


def test_an_upload_that_is_refused_before_its_end_gives_the_reason(client):
    with pytest.raises(RefusedError, match="too large"):
        client.upload("/refused", (bytes(2**20) for _ in range(1024)), 2**30)


def test_the_errors_of_local_files_are_not_blamed_on_the_server(client):
    def fail(*_):
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        client.upload("/", map(fail, [1]), 1)
    with pytest.raises(BrokenPipeError):
        client.download("/", fail)


def test_a_body_may_hold_specs_and_a_path_any_text(client):
    seen = client.call("POST", "/a b/\u00e9%2E", {"q": "&\udcff"}, {"value": [TerminalInput(data="", is_last=True)]})
    assert json.loads(seen["body"])["value"][0]["isLast"] is True
    assert seen["target"] == "/a%20b/%C3%A9%2E?api-version=2025-06-01&q=%26%3F"


def test_events_are_read_however_they_are_cut_up(client):
    assert list(server_sent(client, "/events")) == [(b"1", "x: \u2028y".encode()), (b"2", b"")]


def test_a_plain_request_is_put_to_the_proxy(proxy):
    with Client(Credentials("http://batch.invalid:7420/base", "account", "a2V5")) as client:
        seen = client.get("/jobs")
    assert (seen["target"].partition("?")[0], seen["login"]) == ("http://batch.invalid:7420/base/jobs", proxy)


def test_tls_passes_the_proxy_in_a_tunnel_and_checks_the_servers_name(stub, proxy, monkeypatch, tmp_path):
    authority, stub.tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("batch.invalid", "b\u00fcro.invalid").configure_cert(stub.tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))

    with Client(Credentials("https://batch.invalid", "account", "a2V5")) as client:
        assert (client.get("/")["login"], stub.tunnels) == (None, [("batch.invalid:443", proxy)])
    with Client(Credentials("https://b\u00fcro.invalid", "account", "a2V5")) as client:
        client.get("/")
        assert stub.tunnels[-1] == ("xn--bro-hoa.invalid:443", proxy)
    with pytest.raises(UnreachableError, match="is not trusted"):
        Client(Credentials("https://other.invalid", "account", "a2V5")).get("/")


@pytest.mark.parametrize(
    ("server", "exempt", "is_direct"),
    [
        ("[2001:db8::1]", "localhost,2001:db8::1", True),
        ("[2001:db8::1]", "[2001:db8::1]", True),
        ("[2001:db8::1]", "2001:db8::2", False),
        ("head.batch.invalid", ".batch.invalid", True),
        ("batch.invalid", "batch.invalid:7420", True),
        ("batch.invalid", "batch.invalid:80", False),
        ("batch.invalid", "*", True),
    ],
)
def test_no_proxy_exempts_a_server(proxy, monkeypatch, server, exempt, is_direct):
    """Nothing is sent."""
    monkeypatch.setenv("no_proxy", exempt)
    connections = Connections(Credentials(f"http://{server}:7420", "account", "a2V5"))
    assert connections.prefix == ("" if is_direct else f"http://{server}:7420")


@pytest.mark.parametrize("address", ["socks5://me:secret@proxy", "https://proxy", "http://proxy:x", "http://[", "a..b"])
def test_a_proxy_that_cannot_be_used_is_named_as_the_cause(proxy, monkeypatch, address):
    monkeypatch.setenv("all_proxy", address)
    with pytest.raises(SettingsError, match="NO_PROXY") as caught:
        Client(Credentials("http://batch.invalid", "account", "a2V5"))
    assert "secret" not in str(caught.value)
