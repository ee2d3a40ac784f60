"""`batchyard run` on machines that share no file with the user."""

from batchyard.client.discovery import to_variables
from tests.cli.conftest import Command
from tests.support.waiting import wait_for


def test_a_gang_gets_the_folder_and_its_outputs_come_back(cluster, batch, tmp_path):
    command = Command(tmp_path)
    command.environment |= to_variables(cluster.server)
    (tmp_path / "train.sh").write_text("hostname > host")
    flags = ["--name", "shipped", "--gang", "worker=3", "--nodes", "3", "--output", "host"]
    result = command("run", *flags, "--", "sh", "train.sh")
    assert result.returncode == 0, result.stderr
    assert {file.read_text().strip() for file in tmp_path.glob("outputs/shipped/task/**/host")} == set(cluster.hosts)
    wait_for(lambda: not any(pool.id.startswith("run_") for pool in batch.list_pools()))


def test_logs_outlive_the_machines_of_their_job(cluster, batch, tmp_path):
    command = Command(tmp_path)
    command.environment |= to_variables(cluster.server)
    flags = ["--name", "spoken", "--detach", "--gang", "worker=3", "--nodes", "3"]
    assert command("run", *flags, "--", "hostname").returncode == 0
    assert command("wait", "spoken").returncode == 0
    pool = batch.get_job("spoken").execution_info.pool_id
    wait_for(lambda: pool not in [each.id for each in batch.list_pools()])

    result = command("logs", "spoken")
    assert result.returncode == 0, result.stderr
    assert {line.split()[-1] for line in result.stdout.decode().splitlines()} == set(cluster.hosts)
