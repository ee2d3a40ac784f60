"""Ray tells nobody about the cluster, opens no door that Batchyard does not use, and leaves /tmp alone."""

RAY_PORT, CLIENT_PORT, DASHBOARD_PORT = 6379, 10001, 8265
NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": ""}


def test_the_head_serves_neither_ray_client_nor_the_dashboard(cluster):
    head = cluster.server.host
    ports = head.listening_ports()
    assert RAY_PORT in ports
    assert not ports & {CLIENT_PORT, DASHBOARD_PORT}
    assert not head.processes("ray.util.client")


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
