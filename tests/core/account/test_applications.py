from batchyard.core.account import applications
from batchyard.model.specs.files import PackageReference

USES = {"application_package_references": (PackageReference(application_id="tool"),)}


def copies(yard):
    (node,) = yard.view.nodes.values()
    return [copy.digest for copy in node.copies]


def erased(yard):
    return [order.directory for order in yard.witness.orders.values() if order.directory.startswith("applications/")]


def test_a_replaced_package_leaves_the_node_once_no_task_can_be_using_it(yard):
    yard.do(applications.add_version, "tool", "1", "old", False)
    yard.add_pool(slots=2)
    yard.add_job()
    yard.add_tasks("a", **USES)
    yard.do(applications.add_version, "tool", "1", "new", False)
    yard.add_tasks("b", **USES)
    yard.finish("b")
    assert (copies(yard), erased(yard)) == (["old", "new"], [])
    yard.finish("a")
    assert (copies(yard), erased(yard)) == (["new"], ["applications/tool-1-old"])


def test_a_node_keeps_the_package_that_it_booted_with(yard):
    yard.do(applications.add_version, "tool", "1", "old", False)
    yard.add_pool(**USES)
    yard.do(applications.remove, "tool", None)
    assert (copies(yard), erased(yard)) == (["old"], [])
