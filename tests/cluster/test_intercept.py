from tests.clients.interception import Box, scene_at_azure
from tests.files.builders import output, resource
from tests.sdk15.builders import QUICKLY, Job, task


def test_an_intercepted_task_and_its_files_reach_storage_from_another_machine(server, batch):
    box = Box(server, one=b"1", two=b"2")
    with scene_at_azure(server) as scene:
        pool = scene.pool()
        job = Job(batch, scene.job(pool).id)
    try:
        files = {
            "resource_files": [resource(storage_container_url=box.url())],
            "output_files": [output("sum", box.url())],
        }
        assert job.run(task("t", f"(cat one; {box.curl('two')}) > sum", **files)).result == "success", job.why("t")
        assert box.read("sum") == b"12"
        (node,) = batch.list_nodes(pool.id)
        assert node.ip_address not in server.endpoint
    finally:
        job.delete().wait()
        batch.begin_delete_pool(pool.id, **QUICKLY).wait()
