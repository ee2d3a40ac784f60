import json
from pathlib import Path


def test_azure_mgmt_batch_manages_pools_with_a_managed_identity(intercepted, venv):
    seen = json.loads(intercepted(venv / "bin/python", Path(__file__).with_name("manage_pools.py")).stdout)

    assert "no token for https://vault.azure.net" in seen.pop("other audience")
    assert seen == {
        "endpoint": "batchyard.local.batch.azure.com",
        "stale": ["HttpResponseError", "ConditionNotMet"],
        "read": ["Changed", "Succeeded", "batch.node.ubuntu 22.04"],
        "listed": ["managed-a", "managed-b"],
        "deleted": ["ResourceNotFoundError", "PoolNotFound"],
        "other account": ["ResourceNotFoundError", "ResourceNotFound"],
    }
