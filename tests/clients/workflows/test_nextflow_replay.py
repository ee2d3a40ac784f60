import json
import sys
from pathlib import Path

import pytest


@pytest.mark.timeout(200)
def test_requests_like_nextflows_run_a_task_that_stages_with_azcopy(intercepted, server, image, pytestconfig):
    (azcopy,) = (pytestconfig.rootpath / ".node-client/node_modules/@azure-tools/azcopy-linux").glob("**/bin/azcopy*")
    program = Path(__file__).with_name("like_nextflow.py")

    ran = intercepted(sys.executable, program, image, azcopy, AZURE_STORAGE_KEY=server.storage_key)

    execution, files = json.loads(ran.stdout)
    assert execution["result"] == "success", (execution, files)
    assert (files[".exitcode"], files[".command.out"], files["loud.txt"]) == ("0", "ONE TWO\n", "ONE TWO\n")
    assert ".command.trace" not in files
