"""What azure-batch 16 adds or mends. It cannot share an environment with 15, so `make test-sdk16` runs this."""

from azure.batch import models

from tests.sdk15.builders import QUICKLY, refused, task


def mix(*sizes):
    listed = [models.VirtualMachineSkuProfileVmSize(name=size, rank=rank) for rank, size in enumerate(sizes)]
    return models.VirtualMachineSkuProfile(vm_sizes=listed, allocation_strategy="prioritized")


def test_a_pool_of_mixed_sizes_runs_a_task_and_changes_its_mix_only_while_empty(batch, scene):
    pool = scene.pool(vm_size="Mix", vm_sku_profile=mix("Standard_D2_v3", "Standard_D4_v3"))
    assert pool.read().vm_sku_profile == mix("Standard_D2_v3", "Standard_D4_v3")
    job = scene.job(pool)
    assert (job.run(task("t", "echo hi")).exit_code, job.file("t")) == (0, "hi\n")

    change = models.BatchPoolUpdateOptions(vm_sku_profile=mix("Standard_F2"))
    with refused(409):
        batch.update_pool(pool.id, change)
    pool.resize(0).result()
    batch.update_pool(pool.id, change)
    assert batch.get_pool(pool.id, select=["vmSkuProfile"]).vm_sku_profile == mix("Standard_F2")


def test_hardware_and_zone_settings_are_read_back(scene):
    machines = models.VirtualMachineConfiguration(
        image_reference=models.BatchVmImageReference(publisher="canonical", version="latest"),
        node_agent_sku_id="batch.node.ubuntu 22.04",
        hardware_profile=models.HardwareProfile(vm_size_properties=models.VMSizeProperties(v_cpus_per_core=1)),
        placement=models.Placement(zone_placement_policy="Auto"),
        resiliency_policy=models.ResiliencyPolicy(zone_allocation_policy=models.ZoneAllocationPolicy(max_zone_count=2)),
    )
    assert scene.pool(0, virtual_machine_configuration=machines).read().virtual_machine_configuration == machines


def test_a_nodes_public_address_is_its_machines_unless_the_pool_wants_none(batch, scene):
    pool = scene.pool()
    (node,) = batch.list_nodes(pool.id, select=["ipAddress", "publicIPAddress", "publicIPv6Address"])
    assert (node.ip_address, node.public_ip_address, node.public_ipv6_address) == ("127.0.0.1", "127.0.0.1", None)
    private = scene.pool(network_configuration={"publicIPAddressConfiguration": {"provision": "nopublicipaddresses"}})
    assert private.node().public_ip_address is None


def test_a_job_ends_and_a_node_restarts_without_options(batch, scene):
    pool = scene.pool()
    job, node = scene.job(pool), pool.node()
    batch.begin_terminate_job(job.id, **QUICKLY).result()
    assert job.wait("completed").execution_info.termination_reason == "UserTerminate"
    batch.begin_reboot_node(pool.id, node.id, **QUICKLY).result()
    pool.wait_nodes("idle")
    assert pool.node().last_boot_time > node.last_boot_time
