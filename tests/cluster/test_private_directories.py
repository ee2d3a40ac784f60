"""Private directories on machines that are given back when their job ends."""

from batchyard.client.discovery import to_variables
from tests.cli.conftest import Command
from tests.support.folders import contents
from tests.support.waiting import wait_for


def test_all_that_a_task_wrote_outlives_its_machine_and_is_there_for_a_retry(cluster, batch, tmp_path):
    command = Command(tmp_path)
    command.environment |= to_variables(cluster.server)
    script = "[ -e out ] && exec ./tool; echo o > out; printf '#!/bin/sh\\ncat out' > tool; chmod +x tool; exit 1"
    result = command("run", "--name", "kept", "--output", "out", "--", "sh", "-c", script)
    assert (result.returncode, "until the job is deleted" in result.stderr) == (1, True), result.stderr
    pool = batch.get_job("kept").execution_info.pool_id
    wait_for(lambda: pool not in [each.id for each in batch.list_pools()])

    assert command("outputs", "kept", "--all").returncode == 0
    assert contents(tmp_path / "outputs/kept") == {"1/out": "o\n", "1/tool": "#!/bin/sh\ncat out"}
    assert command("retry", "kept").returncode == 0
    result = command("attach", "kept")
    assert (result.returncode, result.stdout) == (0, b"o\n"), result.stderr
