"""Azure's multi-instance tasks."""

from tests.sdk15.builders import details, multi_instance, retries, task
from tests.support.processes import is_alive

IS_PRIMARY = "$AZ_BATCH_IS_CURRENT_NODE_MASTER"


def test_the_primary_alone_runs_its_command_once_every_instance_is_coordinated(scene, gate, journal):
    pool = scene.pool(nodes=3)
    job = scene.job(pool)
    job.add(
        multi_instance("mpi", 3, f"{IS_PRIMARY} || {{ {gate.hold}; }}; {journal.note('ready')}", journal.note("go"))
    )
    gate.reached(2)
    assert journal.wait(1) == ["ready"]
    assert [(each.id, each.state) for each in job.subtasks("mpi")] == [(1, "running"), (2, "running")]
    gate.open()
    assert job.finished("mpi").result == "success"
    assert journal.lines == ["ready"] * 3 + ["go"]
    subtasks = job.subtasks("mpi")
    assert [(each.state, each.exit_code, each.result) for each in subtasks] == [("completed", 0, "success")] * 2
    assert sorted(each.node_info.node_id for each in [job.task("mpi"), *subtasks]) == pool.node_ids()


def test_a_daemon_of_the_coordination_command_lives_until_the_task_ends(scene, gate, journal):
    job = scene.job(scene.pool(nodes=2))
    job.add(multi_instance("mpi", 2, f"sleep 600 & {journal.note('$!')}", gate.hold))
    gate.reached()
    daemons = [int(pid) for pid in journal.wait(2)]
    assert all(map(is_alive, daemons))
    gate.open()
    assert job.finished("mpi").result == "success"
    assert not any(map(is_alive, daemons))


def test_the_primary_finds_the_files_and_the_output_of_its_coordination_command(scene):
    job = scene.job(scene.pool(nodes=2))
    coordinate = "echo coordinating; echo shared > $AZ_BATCH_TASK_SHARED_DIR/common; echo own > private"
    job.run(multi_instance("mpi", 2, coordinate, "cat $AZ_BATCH_TASK_SHARED_DIR/common private"))
    assert job.outputs("mpi") == ["coordinating\nshared\nown\n", "coordinating\n"]
    assert job.file("mpi") == job.outputs("mpi")[0]


def test_instances_get_the_variables_that_azure_sets(scene):
    pool = scene.pool(nodes=2)
    job = scene.job(pool)
    job.run(multi_instance("mpi", 2, "env"))
    seen = [dict(line.split("=", 1) for line in output.splitlines()) for output in job.outputs("mpi")]
    hosts = [pool.node(node).ip_address for node in job.members("mpi", "nodeId")]
    assert [each["AZ_BATCH_IS_CURRENT_NODE_MASTER"] for each in seen] == ["true", "false"]
    for rank, each in enumerate(seen):
        assert (each["AZ_BATCH_NODE_LIST"], each["AZ_BATCH_HOST_LIST"]) == (";".join(hosts), ",".join(hosts))
        assert each["AZ_BATCH_MASTER_NODE"] == job.members("mpi", "address")[0]
        assert each["AZ_BATCH_TASK_SHARED_DIR"] == f"{each['AZ_BATCH_NODE_ROOT_DIR']}/{job.directory('mpi')}"
        assert each["AZ_BATCH_TASK_WORKING_DIR"] == f"{each['AZ_BATCH_TASK_SHARED_DIR']}/{rank}/wd"
        count, *pairs = each["CCP_NODES"].split()
        assert (count, pairs[::2]) == ("2", hosts)


def test_a_failing_subtask_fails_the_task_and_a_retry_repeats_the_whole(scene, journal):
    job = scene.job(scene.pool(nodes=2))
    coordinate = f"{journal.note('coordinating')}; {IS_PRIMARY} || {{ echo no mount >&2; exit 5; }}"
    info = job.run(multi_instance("mpi", 2, coordinate, journal.note("go"), constraints=retries(1)))
    verdict = details(info.failure_info)
    assert (info.retry_count, verdict["Rank"], verdict["StderrTail"].strip()) == (1, "1", "no mount")
    assert [(each.result, each.exit_code) for each in job.subtasks("mpi")] == [("failure", 5)]
    assert set(journal.lines) == {"coordinating"}


def test_the_exit_code_of_the_primary_is_that_of_the_task(scene):
    info = scene.job(scene.pool(nodes=2)).run(multi_instance("mpi", 2, script="exit 4"))
    assert (info.exit_code, info.failure_info.code) == (4, "FailureExitCode")


def test_instances_take_a_node_each_and_share_it_with_small_tasks(scene, gate):
    pool = scene.pool(nodes=2, slots=4, fill="pack")
    job = scene.job(pool)
    job.add(multi_instance("mpi", 2, script=gate.hold), *(task(f"small-{number}", gate.hold) for number in range(6)))
    gate.reached(7)
    assert sorted(job.members("mpi", "nodeId")) == pool.node_ids()
    gate.open()
    job.wait_completed(7)
    assert job.counts().succeeded == 7


def test_more_instances_than_nodes_never_fit_however_many_slots_are_free(scene):
    job = scene.job(scene.pool(nodes=1, slots=4))
    job.add(multi_instance("mpi", 2))
    assert job.why("mpi")["code"] == "NeverFits"
