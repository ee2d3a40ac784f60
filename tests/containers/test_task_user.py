from azure.batch import models

from tests.containers.test_containers import inside
from tests.sdk15.builders import multi_instance, start_task, task
from tests.support.waiting import wait_for

ADMIN = models.UserIdentity(auto_user=models.AutoUserSpecification(elevation_level="admin"))


def test_only_elevated_tasks_run_as_the_servers_user(scene):
    pool = scene.pool(start_task=start_task("id -un", user_identity=ADMIN, wait_for_success=True))
    job = scene.job(pool)
    script = 'id -un; id -G; echo $AZ_BATCH_TASK_USER > /dev/stdout; touch a ../b "$AZ_BATCH_NODE_SHARED_DIR/c"'
    assert job.run(task("t", script)).exit_code == 0
    assert job.file("t") == "nobody\n65534\nnobody\n"
    assert pool.file("startup/stdout.txt") == "root\n"


def test_a_task_can_read_nothing_of_the_servers_or_the_agents(scene, server):
    job = scene.job()
    own = [path for path in (*server.data.iterdir(), *(server.data / "machine").iterdir()) if path.name != "nodes"]
    assert {"key", "batchyard.db", "journal", "agent.log"} <= {path.name for path in own}
    job.run(task("t", "; ".join(f"test -r {path} && echo {path.name}" for path in own)))
    # These two hold no secret.
    assert set(job.file("t").split()) <= {"server.lock", "tools"}


def test_resource_files_belong_to_the_task(scene):
    url = "batchyard://inputs"
    destination = models.OutputFileDestination(container=models.OutputFileBlobContainerDestination(container_url=url))
    always = models.OutputFileUploadConfiguration(upload_condition="taskcompletion")
    output = models.OutputFile(file_pattern="made", destination=destination, upload_options=always)
    job = scene.job()
    assert job.run(task("make", "echo data > made", output_files=[output])).result == "success"
    fetched = [models.ResourceFile(auto_storage_container_name="inputs")]
    job.run(task("use", "stat -c %U made; cat made", resource_files=fetched))
    assert job.file("use") == "nobody\ndata\n"


def test_instances_can_write_their_shared_directory(scene):
    job = scene.job(scene.pool(nodes=2))
    spec = multi_instance("t", 2, "touch $AZ_BATCH_TASK_SHARED_DIR/x", "rm $AZ_BATCH_TASK_SHARED_DIR/x")
    assert job.run(spec).exit_code == 0


def test_closed_files_are_served_and_cleaned_up(scene, server):
    pool = scene.pool()
    job = scene.job(pool)
    job.run(task("t", "mkdir d; echo hidden > d/f; chmod 0 d/f d"))
    assert job.file("t", "wd/d/f") == "hidden\n"
    job.delete().result()
    wait_for(lambda: not any(job.id in path for path in pool.paths()))
    wait_for(lambda: not any((server.data / "machine/trash").iterdir()))


def test_what_a_container_makes_as_root_becomes_the_task_users(scene, open_directory):
    outside = open_directory / "roots"
    outside.touch(0o600)
    job = scene.job()
    script = f"umask 77; mkdir d; echo mine > d/f; ln d/f d/g; ln -s {outside} link"
    assert job.run(task("t", script, **inside("--user 0"))).exit_code == 0
    assert job.file("t", "wd/d/f") == "mine\n"
    assert outside.stat().st_uid == 0
