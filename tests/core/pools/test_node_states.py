from batchyard.core.account import applications
from batchyard.core.pools import node_operations
from batchyard.model.records import NodeIntent, NodeState
from batchyard.model.specs.files import PackageReference
from batchyard.model.specs.pools import DrainOption


def node(yard):
    (only,) = yard.view.nodes.values()
    return only


def test_a_deallocated_node_keeps_its_files_and_takes_no_work_until_it_is_started(yard):
    yard.add_pool()
    yard.add_job()
    yard.add_tasks("done", "task")
    yard.finish("done")
    yard.do(node_operations.restart_node, "pool", "node-000001", NodeIntent.DEALLOCATE, DrainOption.REQUEUE)
    yard.restart_agent(yard.agent, cleanly=False)
    yard.reconnect()
    assert (node(yard).state, yard.directories) == (NodeState.DEALLOCATED, {"done"})
    assert (yard.why("task").code, yard.why("task").stuck) == ("Deallocated", True)
    yard.do(node_operations.start_node, "pool", "node-000001")
    assert yard.busy == {"task"}


def test_a_node_short_of_disk_lets_its_tasks_run_takes_no_more_and_comes_back(yard):
    yard.add_pool(slots=2)
    yard.add_job()
    yard.add_tasks("old")
    yard.fill_disk(yard.agent, full=True)
    yard.restart()
    yard.add_tasks("new")
    assert (node(yard).state, node(yard).errors[0].code, yard.busy) == (NodeState.UNUSABLE, "DiskFull", {"old"})
    assert (yard.why("new").stuck, "short of disk" in yard.why("new").message) == (False, True)
    yard.fill_disk(yard.agent, full=False)
    yard.settle()
    assert (node(yard).errors, yard.busy) == ((), {"old", "new"})


def test_a_node_keeps_the_version_of_its_package_until_it_reboots(yard):
    yard.do(applications.add_version, "app", "1", "first", False)
    yard.add_pool(application_package_references=(PackageReference(application_id="App"),))
    yard.do(applications.add_version, "app", "2", "second", True)
    assert [package.version for package in node(yard).packages] == ["1"]
    yard.do(node_operations.restart_node, "pool", "node-000001", NodeIntent.REBOOT, DrainOption.REQUEUE)
    assert [package.version for package in node(yard).packages] == ["2"]
