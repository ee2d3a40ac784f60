"""Uses azure-mgmt-batch at its own address, with a managed identity, and prints what it saw."""

import json
import os

from azure.core.exceptions import ClientAuthenticationError, HttpResponseError
from azure.identity import ManagedIdentityCredential
from azure.mgmt.batch import BatchManagementClient, models

credential = ManagedIdentityCredential()
client = BatchManagementClient(credential, "subscription")
account = ("group", os.environ["AZURE_BATCH_ACCOUNT"])


def refusal(call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except HttpResponseError as error:
        return [type(error).__name__, error.error.code]
    return None


def pool(nodes):
    image = models.ImageReference(publisher="canonical", offer="ubuntu", sku="22.04")
    machine = models.VirtualMachineConfiguration(image_reference=image, node_agent_sku_id="batch.node.ubuntu 22.04")
    return models.Pool(
        vm_size="Standard_D2_v3",
        deployment_configuration=models.DeploymentConfiguration(virtual_machine_configuration=machine),
        scale_settings=models.ScaleSettings(fixed_scale=models.FixedScaleSettings(target_dedicated_nodes=nodes)),
    )


seen = {"endpoint": client.batch_account.get(*account).account_endpoint}
client.pool.create(*account, "managed-a", pool(1))
made = client.pool.create(*account, "managed-b", pool(0))
made.display_name = "Changed"
client.pool.create(*account, "managed-b", made, if_match=made.etag)
seen["stale"] = refusal(client.pool.create, *account, "managed-b", made, if_match=made.etag)
read = client.pool.get(*account, "managed-b")
agent = read.deployment_configuration.virtual_machine_configuration.node_agent_sku_id
seen["read"] = [read.display_name, read.provisioning_state, agent]
listed = client.pool.list_by_batch_account(*account, maxresults=1)
seen["listed"] = [each.name for each in listed if each.name.startswith("managed-")]
for name in seen["listed"]:
    client.pool.begin_delete(*account, name).result()
seen["deleted"] = refusal(client.pool.get, *account, "managed-a")
seen["other account"] = refusal(client.batch_account.get, "group", "other")
try:
    credential.get_token("https://vault.azure.net/.default")
except ClientAuthenticationError as error:
    seen["other audience"] = error.message
print(json.dumps(seen))
