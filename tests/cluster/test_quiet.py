"""Ray tells nobody about the cluster, and opens no door that Batchyard does not use."""

from pathlib import Path

RAY_PORT, CLIENT_PORT, DASHBOARD_PORT = 6379, 10001, 8265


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
            assert part.environ()["RAY_USAGE_STATS_ENABLED"] == "0", part.cmdline()


def test_the_head_has_the_file_that_keeps_it_from_asking_metadata_services(cluster):
    # This process asks unless it finds the file, even with the dashboard and the reports off.
    (reporter,) = cluster.server.host.processes("dashboard/dashboard.py")
    configuration = Path(reporter.environ()["HOME"], "ray_bootstrap_config.yaml")
    assert cluster.server.host.output("cat", configuration) == "{}\n"
