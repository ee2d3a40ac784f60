"""Ray tells nobody about the cluster, opens no door that Batchyard does not use, and leaves /tmp alone."""

import socket
import ssl
from contextlib import suppress

import httpx

from tests.support.cluster import PATIENCE

RAY_PORT, CLIENT_PORT, DASHBOARD_PORT = 6379, 10001, 8265
NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": ""}


def test_the_head_serves_neither_ray_client_nor_the_dashboard(cluster):
    head = cluster.server.host
    ports = head.listening_ports()
    assert RAY_PORT in ports
    assert not ports & {CLIENT_PORT, DASHBOARD_PORT}
    assert not head.processes("ray.util.client")


def greets(host, port, *, certified):
    """Whether a gRPC server begins to speak after the handshake."""
    (authority,) = host.disk.glob("data/*/authority.pem")
    context = ssl.create_default_context(cafile=authority)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols(["h2"])
    if certified:
        context.load_cert_chain(authority.with_name("node.pem"))
    with (
        socket.create_connection((host.address, port), PATIENCE) as plain,
        suppress(ssl.SSLError, ConnectionError),
        context.wrap_socket(plain, server_hostname=host.address) as connection,
    ):
        return bool(connection.recv(1))
    return False


def test_every_port_of_rays_wants_the_clusters_certificate_or_its_token(cluster):
    for host in (cluster.server.host, *cluster.hosts.values()):
        (helper,) = host.listening_ports("ray::RuntimeEnv")
        # Only the raylet beside it calls this one, so its plain HTTP never crosses the network.
        assert httpx.post(f"http://{host.address}:{helper}/get_runtime_envs_info", trust_env=False).status_code == 401
        ports = {port for name in ("gcs_server", "raylet", "ray::") for port in host.listening_ports(name)} - {helper}
        assert len(ports) >= 3
        for port in ports:
            assert (greets(host, port, certified=True), greets(host, port, certified=False)) == (True, False)


def test_usage_reports_are_off_on_every_host(cluster):
    for host in (cluster.server.host, *cluster.hosts.values()):
        (launcher,) = host.processes("launching_main")
        parts = [launcher, *launcher.children()]
        assert "raylet" in {part.name() for part in parts}
        for part in parts:
            assert part.environ().items() >= NO_REPORTS.items(), part.cmdline()


def test_the_process_that_reports_and_asks_metadata_services_never_started(cluster):
    head = cluster.server.host
    logs = {path.name for path in head.disk.glob("data/ray/session/ray/session_2*/logs/*")}
    assert "gcs_server.out" in logs
    assert "dashboard.log" not in logs
    assert not head.processes("dashboard/dashboard.py")


def test_a_cleaner_of_temporary_files_finds_nothing_of_ours(cluster):
    assert cluster.server.cli("run", "--", "echo", "ran") == "ran\n"
    for host in (cluster.server.host, *cluster.hosts.values()):
        assert list((host.disk / "tmp").iterdir()) == []
        sockets = host.output("cat", "/proc/net/unix")
        assert "/raylet" in sockets
        assert "/tmp/" not in sockets
