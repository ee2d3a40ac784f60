"""`batchyard intercept` for the program itself."""

import base64
import json
import os
import pty
import shutil
import signal
import socket
import ssl
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import certifi
import httpx
import pytest
import requests
import trustme
from azure.storage.blob import BlobServiceClient
from cryptography import x509

from batchyard.intercept import certificates, proxy
from batchyard.intercept.environment import without_interception
from batchyard.intercept.names import TUNNEL_ROUTE
from batchyard.model import identity, tokens
from batchyard.testing import Batchyard
from tests.clients.interception import (
    ASK_FOR_TOKEN,
    BATCH,
    BLOB,
    INTERCEPT,
    Box,
    EarlierProxy,
    OtherHost,
    intercepted,
    running,
)
from tests.support.sdk import batch_client
from tests.support.server import ServerProcess

JAVA_CLIENT = """
public class Get {
    public static void main(String[] urls) throws Exception {
        for (String url : urls) System.out.println(new String(new java.net.URL(url).openStream().readAllBytes()));
    }
}
"""


@pytest.fixture(scope="module")
def theirs():
    return trustme.CA()


@pytest.fixture(scope="module")
def their_file(theirs, tmp_path_factory):
    path = tmp_path_factory.mktemp("theirs") / "authority.pem"
    theirs.cert_pem.write_to_path(path)
    return str(path)


@pytest.fixture(scope="module")
def other_host(theirs):
    with running(OtherHost(theirs.issue_cert("other.blob.core.windows.net", "elsewhere.test", "127.0.0.1"))) as host:
        yield host


def ask_proxy(variables, request, password=None):
    url = urlsplit(variables["HTTPS_PROXY"])
    password = url.password if password is None else password
    login = f"Proxy-Authorization: Basic {base64.b64encode(f'x:{password}'.encode()).decode()}\r\n" if password else ""
    with socket.create_connection((url.hostname, url.port)) as connection, connection.makefile() as reply:
        connection.sendall(f"{request} HTTP/1.1\r\n{login}\r\n".encode())
        return reply.readline().removeprefix("HTTP/1.1 ")


def test_a_program_reaches_blobs_batch_and_management_under_azures_names(server, run_client):
    script = f"""
        {Box(server, note=b"tea").curl("note")}; echo
        token() {{ {ASK_FOR_TOKEN.format("$1")} | sed 's/.*"access_token":"\\([^"]*\\).*/\\1/'; }}
        get() {{ curl -s -o /dev/null -w '%{{http_code}}\\n' -H "Authorization: Bearer $(token $1)" $2; }}
        get https://batch.core.windows.net/ {BATCH}/jobs?api-version=2025-06-01
        accounts=https://management.azure.com/subscriptions/s/resourceGroups/g/providers/Microsoft.Batch/batchAccounts
        get https://management.azure.com/ $accounts/batchyard/pools?api-version=2024-07-01
        get https://management.azure.com/ $accounts/another/pools?api-version=2024-07-01
        {ASK_FOR_TOKEN.format("https://vault.azure.net")}
    """
    *answers, refusal = run_client(*INTERCEPT, "--", "sh", "-c", script).stdout.splitlines()
    assert answers == ["tea", "200", "200", "404"]
    assert "vault.azure.net" in refusal
    assert "access_token" not in refusal


def test_the_fixture_intercepts_for_a_block_and_then_restores_the_environment():
    content = os.urandom(5_000_000)
    with Batchyard(account="contoso") as account:
        before, direct = dict(os.environ), account.endpoint
        with account.intercept(), batch_client(account) as batch:
            assert account.endpoint == os.environ["AZURE_BATCH_ENDPOINT"] == "https://contoso.local.batch.azure.com"
            assert list(batch.list_jobs()) == []
            box = BlobServiceClient("https://contoso.blob.core.windows.net", account.storage_key).create_container(
                "box"
            )
            assert box.upload_blob("large", content).download_blob().readall() == content
        assert (dict(os.environ), account.endpoint) == (before, direct)


@pytest.mark.skipif(not shutil.which("javac"), reason="it needs a JDK")
def test_java_needs_no_code_for_the_proxy_and_keeps_its_own_trust_store(
    server, run_client, tmp_path, other_host, their_file
):
    (tmp_path / "Get.java").write_text(JAVA_CLIENT)
    run_client("keytool", "-importcert", "-noprompt", "-file", their_file, "-keystore", "own", "-storepass", "secret")
    options = "-Djavax.net.ssl.trustStore=own -Djavax.net.ssl.trustStorePassword=secret"
    urls = Box(server, note=b"tea").url("note"), "https://elsewhere.test/"
    with running(EarlierProxy(other_host.server_port)) as earlier:
        variables = {"JAVA_TOOL_OPTIONS": options, "HTTPS_PROXY": f"127.0.0.1:{earlier.port}"}
        assert run_client(*INTERCEPT, "java", "Get.java", *urls, **variables).stdout == "tea\nhello\n"


def test_the_command_ends_as_its_program_did_and_leaves_nothing(run_client, tmp_path):
    script = 'test -s "$SSL_CERT_FILE" && echo "$HTTPS_PROXY" "$@"; exit 7'
    result = run_client(*INTERCEPT, "--", "sh", "-c", script, "sh", "--", "--data", expect=7, TMPDIR=tmp_path)
    address, *arguments = result.stdout.split()
    assert (arguments, result.stderr, list(tmp_path.iterdir())) == (["--", "--data"], "", [])
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(address).port))
    run_client(*INTERCEPT, "--", "sh", "-c", "kill -PIPE $$", expect=-signal.SIGPIPE)
    assert "cannot run no-such-program" in run_client(*INTERCEPT, "--", "no-such-program", expect=127).stderr


def test_a_second_intercept_inside_the_first_changes_nothing(run_client):
    script = 'echo "$HTTPS_PROXY"; "$@" printenv HTTPS_PROXY'
    outer, inner = run_client(*INTERCEPT, "--", "sh", "-c", script, "sh", *INTERCEPT).stdout.split()
    assert outer == inner


def test_the_program_gets_each_signal_once_whether_from_a_terminal_or_from_kill(server):
    listener = """
import signal, sys
heard = {signal.SIGINT, signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
print("ready", flush=True)
while (number := signal.sigwait(heard)) != signal.SIGTERM:
    print(number.name, flush=True)
sys.exit(9)
"""
    keys, terminal = pty.openpty()
    command = ["setsid", "--ctty", *INTERCEPT, "--", sys.executable, "-c", listener]
    environment = os.environ | server.environment
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, env=environment, text=True) as process:
        try:
            heard = [process.stdout.readline()]
            os.write(keys, b"\x03")
            heard.append(process.stdout.readline())
            for number in (signal.SIGUSR1, signal.SIGINT):
                process.send_signal(number)
                heard.append(process.stdout.readline())
        finally:
            process.terminate()
        assert "".join([*heard, process.stdout.read()]).split() == ["ready", "SIGINT", "SIGUSR1", "SIGINT"]
    os.close(keys)
    os.close(terminal)
    assert process.returncode == 9


def test_the_proxy_is_on_loopback_and_serves_nobody_without_its_password(server, other_host):
    with intercepted(server) as variables:
        assert urlsplit(variables["HTTPS_PROXY"]).hostname == "127.0.0.1"
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", urlsplit(variables["HTTPS_PROXY"]).port))
        for target in (f"127.0.0.1:{other_host.server_port}", "management.azure.com:443"):
            answers = [ask_proxy(variables, f"CONNECT {target}", password)[:3] for password in ("", "wrong", None)]
            assert answers == ["407", "407", "200"]
        assert httpx.get(variables["IDENTITY_ENDPOINT"], params={"resource": BLOB}).status_code == 401


def test_the_proxy_names_what_is_wrong_with_a_request(server):
    with intercepted(server) as variables, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        target = f"127.0.0.1:{closed.getsockname()[1]}"
        assert ask_proxy(variables, f"CONNECT {target}").startswith(f"502 Batchyard: cannot reach {target}")
        assert ask_proxy(variables, f"GET {server.endpoint}/").startswith(
            "405 Batchyard: this proxy takes only CONNECT"
        )
        for bad in ("", "127.0.0.1", "127.0.0.1:0", "127.0.0.1:70000", "é:443"):
            assert ask_proxy(variables, f"CONNECT {bad}").startswith("400 Batchyard: expected a host and a port")


def test_the_server_opens_tunnels_only_for_a_credential_and_only_to_itself(server):
    def status(host, scope):
        headers = {"X-Identity-Header": tokens.mint(tokens.secret_of(server.key), scope)} if scope else {}
        return httpx.post(server.endpoint + TUNNEL_ROUTE, params={"host": host}, headers=headers).status_code

    assert status("management.azure.com", identity.holder_scope()) == 200
    for scope in (None, tokens.STORAGE_SCOPE, identity.holder_scope(10**9)):
        assert status("management.azure.com", scope) == 403
    for host in ("127.0.0.1", "other.blob.core.windows.net", "other.eastus.batch.azure.com", ""):
        assert status(host, identity.holder_scope()) == 403


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR"])
def test_the_bundle_keeps_the_systems_authorities_and_the_users(server, other_host, their_file, variable):
    named = os.path.dirname(their_file) if variable.endswith("DIR") else their_file
    with intercepted(server, **{variable: named}) as variables:
        through = {"https": variables["HTTPS_PROXY"]}
        assert requests.get(f"https://127.0.0.1:{other_host.server_port}", proxies=through).text == "hello"
        ours, usual = (
            set(ssl.create_default_context(cafile=file).get_ca_certs(binary_form=True))
            for file in (variables["SSL_CERT_FILE"], certifi.where())
        )
        assert ours > usual


@pytest.mark.parametrize(
    ("variable", "scheme"), [("HTTPS_PROXY", "http"), ("https_proxy", "https"), ("ALL_PROXY", "socks5h")]
)
def test_other_hosts_go_undecrypted_through_the_earlier_proxy(server, other_host, their_file, variable, scheme):
    with running(EarlierProxy(other_host.server_port, other_host.context if scheme == "https" else None)) as earlier:
        before = {variable: f"{scheme}://me:p%40ss@127.0.0.1:{earlier.port}", "SSL_CERT_FILE": their_file}
        box = Box(server, note=b"tea")
        with intercepted(server, **before):
            assert requests.get("https://other.blob.core.windows.net", verify=their_file).text == "hello"
            assert requests.get(box.url("note")).text == "tea"
    (asked,) = earlier.asked
    assert b"other.blob.core.windows.net" in asked
    assert (b"\2me\4p@ss" if scheme == "socks5h" else base64.b64encode(b"me:p@ss")) in asked


@pytest.mark.parametrize("no_proxy", ["*", "127.1,.windows.net", "net, 127.1,westeurope.batch.azure.com"])
def test_no_proxy_holds_for_other_hosts_and_does_not_let_the_accounts_escape(server, other_host, no_proxy):
    box = Box(server, note=b"tea")
    with running(EarlierProxy(other_host.server_port)) as earlier:
        with intercepted(server, HTTPS_PROXY=f"http://127.0.0.1:{earlier.port}", NO_PROXY=no_proxy) as variables:
            assert requests.get(box.url("note")).text == httpx.get(box.url("note")).text == "tea"
            assert requests.get(f"{BATCH}/jobs").json()["code"] == "AuthenticationFailed"
            # A spelling of loopback that the proxy takes for a name like any other.
            assert ask_proxy(variables, f"CONNECT 127.1:{other_host.server_port}").startswith("200")
        assert earlier.asked == []


def test_the_earlier_variables_can_be_had_back(server):
    earlier = {"HTTPS_PROXY": "http://127.0.0.1:1", "JAVA_TOOL_OPTIONS": "-Xmx1g", "OTHER": "kept"}
    with intercepted(server, **earlier) as variables:
        assert variables["JAVA_TOOL_OPTIONS"].startswith("-Xmx1g -D")
        assert variables["IDENTITY_HEADER"] not in variables["JAVA_TOOL_OPTIONS"], "Java prints its options"
        restored = without_interception(earlier | variables)
    # The variables that name the server stay, and its certificate is one of them.
    assert restored.pop("BATCHYARD_CERTIFICATE") == ""
    assert {name: value for name, value in restored.items() if not name.startswith("AZURE_BATCH_")} == earlier


def test_the_authority_is_good_for_no_other_name(tmp_path):
    authority = certificates.new_authority("mine")
    root = authority.partition("-----END CERTIFICATE-----")[0] + "-----END CERTIFICATE-----"

    class Issued:
        def __init__(self, host):
            (tmp_path / "issued").write_text(certificates.issue(authority, host))
            self.configure_cert = lambda context: context.load_cert_chain(tmp_path / "issued")

    def greet(host):
        context = ssl.create_default_context(cadata=root)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        with running(OtherHost(Issued(host))) as site, socket.create_connection(site.server_address) as connection:
            context.wrap_socket(connection, server_hostname=host).close()

    greet("mine.blob.core.windows.net")
    for host in ("other.blob.core.windows.net", "login.microsoftonline.com"):
        with pytest.raises(ssl.SSLCertVerificationError, match="permitted subtree violation"):
            greet(host)
    for certificate in x509.load_pem_x509_certificates(authority.encode()):
        assert certificate.extensions.get_extension_for_class(x509.NameConstraints).critical


def test_no_key_leaves_the_server(server):
    with intercepted(server) as variables:
        files = list(Path(variables["SSL_CERT_FILE"]).parent.iterdir())
        assert files
        assert not any(b"PRIVATE KEY" in file.read_bytes() for file in files)
    assert "PRIVATE KEY" not in json.dumps(variables)
    assert (server.data / "authority.pem").stat().st_mode & 0o077 == 0


def test_a_program_follows_its_server_to_another_port_and_to_tls(own_server, theirs, tmp_path, monkeypatch):
    content = os.urandom(3_000_000)
    box = Box(own_server, large=content)
    theirs.issue_cert("elsewhere.test").private_key_and_cert_chain_pem.write_to_path(both := tmp_path / "tls.pem")
    with intercepted(own_server) as variables:
        own_server.stop()
        monkeypatch.setattr(proxy, "SERVER_WAIT_SECONDS", 0)
        assert "cannot reach the server: none is running" in ask_proxy(variables, "CONNECT management.azure.com:443")
        with ServerProcess(own_server.data, "--tls-cert", both, "--tls-key", both):
            assert requests.put(box.url("copy"), content, headers={"x-ms-blob-type": "BlockBlob"}).status_code == 201
            assert requests.get(box.url("copy")).content == content
