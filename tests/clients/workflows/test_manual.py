import os
import shutil
import sys
from pathlib import Path

import pytest
from azure.storage.blob import BlobServiceClient

from tests.docs.manual import blocks_for
from tests.support.waiting import wait_for

POOL, SNAKEMAKE = blocks_for("clients/workflows")


def test_the_manuals_program_makes_a_pool(intercepted, venv, batch):
    intercepted(venv / "bin/python", "-c", POOL.text)

    assert batch.get_pool("workers").target_dedicated_nodes == 2
    batch.begin_delete_pool("workers")


# Each task starts Snakemake twice in a container, and the plugin sleeps between looks.
@pytest.mark.timeout(400)
def test_snakemake_runs_a_workflow_with_its_azure_plugins(run_client, no_probes, server, batch, venv, image, tmp_path):
    files = BlobServiceClient.from_connection_string(server.storage_connection_string).create_container("flow")
    files.upload_blob("words.txt", b"one two three\n")
    shutil.copy(Path(__file__).with_name("Snakefile"), tmp_path)
    command = f"{SNAKEMAKE.text.strip().replace('IMAGE', image)} --seconds-between-status-checks 1"
    path = os.pathsep.join((str(venv / "bin"), os.path.dirname(sys.executable), os.defpath))

    run_client("bash", "-c", command, PATH=path, **no_probes)

    assert files.download_blob("count.txt").readall() == b"ONE TWO THREE\n3\n/run/.containerenv\n"
    wait_for(lambda: not [item for item in (*batch.list_jobs(), *batch.list_pools()) if item.id.startswith("snake")])
