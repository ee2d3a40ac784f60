"""`batchyard run` and `batchyard why` on gangs and multi-instance tasks."""

import json
import shlex

import pytest

from batchyard.cli.jobfile import plan
from tests.support.waiting import until_exists, wait_for


def shell(script):
    return shlex.join(["sh", "-c", script])


def gang(script, count=2, options=None, **settings):
    roles = [{"name": "worker", "numTasks": count}]
    return {"id": "train", "commandLine": shell(script), "gang": {"roles": roles, **(options or {})}, **settings}


def lines(process, count):
    return sorted(process.stdout.readline().decode() for _ in range(count))


@pytest.mark.slow
def test_a_gang_runs_with_no_server_and_no_pool_and_each_line_names_its_member(alone):
    result = alone.run_job(tasks=[gang("echo out $BATCHYARD_RANK; printf err >&2", 5, requiredSlots=30)])
    assert result.returncode == 0
    assert sorted(result.stdout.decode().splitlines()) == [f"[worker:{rank}] out {rank}" for rank in range(5)]
    assert "[worker:4] err\n" in result.stderr


def test_a_multi_instance_task_gets_a_node_for_each_instance(cli):
    settings = {"numberOfInstances": 2, "coordinationCommandLine": "echo ready"}
    tasks = [{"id": "mpi", "commandLine": "echo go", "multiInstanceSettings": settings}, {"commandLine": "echo hi"}]
    output = sorted(cli.run_job(tasks=tasks).stdout.decode().splitlines())
    assert output == ["[2] hi", "[mpi instance:0] go", "[mpi instance:0] ready", "[mpi instance:1] ready"]


def test_a_gang_that_is_too_large_for_one_node_gets_several(tmp_path):
    (tmp_path / "job.json").write_text(json.dumps({"tasks": [gang("true", 5, requiredSlots=100)]}))
    pool = plan.from_file(tmp_path / "job.json").pool
    assert (pool.target_dedicated_nodes, pool.task_slots_per_node) == (3, 256)


def test_output_is_live_through_a_retry(cli, tmp_path):
    script = f"echo try $BATCHYARD_ATTEMPT; {until_exists(tmp_path / 'go')}; "
    script += f"[ $BATCHYARD_ATTEMPT = 2 ] || {{ echo diverged >&2; exit 1; }}; {until_exists(tmp_path / 'end')}"
    process = cli.start_job(tasks=[gang(script, constraints={"maxTaskRetryCount": 1})])
    assert lines(process, 2) == ["[worker:0] try 1\n", "[worker:1] try 1\n"]
    (tmp_path / "go").touch()
    assert lines(process, 2) == ["[worker:0] try 2\n", "[worker:1] try 2\n"]
    (tmp_path / "end").touch()
    result = cli.finish(process)
    assert (result.returncode, result.stdout) == (0, b"")
    assert "Try 1 of task train failed: /job:worker/task:" in result.stderr
    assert "  | diverged\nTask train started again (try 2)." in result.stderr


@pytest.mark.slow
def test_the_summary_and_why_name_the_culprit_and_quote_it(cli, api, unique_id):
    job = unique_id()
    script = "[ $BATCHYARD_RANK = 1 ] || exec sleep 600; echo out of memory >&2; exit 3"
    result = cli.run_job(job={"id": job}, tasks=[gang(script)])
    node = api.get(f"/batchyard/v1/jobs/{job}/tasks/train/members")["members"][1]["nodeId"]
    assert result.returncode == 1
    for report in (result.stderr.partition("Task train failed")[2], cli("why", job).stdout.decode()):
        for words in ("/job:worker/task:1", node, "code 3", "| out of memory"):
            assert report.count(words) == 1, report


@pytest.mark.slow
def test_the_summary_and_why_show_the_last_lines_of_a_stalled_gang(cli, unique_id):
    job = unique_id()
    stalled = gang("echo step $BATCHYARD_RANK; sleep 600", options={"stallTimeout": "PT1S"})
    result = cli.run_job(job={"id": job}, tasks=[stalled])
    for report in (result.stderr, cli("why", job, "train").stdout.decode()):
        last = [line.split() for line in report.splitlines() if line.lstrip().startswith("/job:")]
        assert {words[0].rstrip(":"): words[-1] for words in last} == {
            "/job:worker/task:0": "0",
            "/job:worker/task:1": "1",
        }


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"pool": {"targetDedicatedNodes": 2}, "tasks": [gang("true", 3)]}, "slots"),
        ({"tasks": [gang("true", gpus=1024)]}, "GPU"),
    ],
)
def test_a_gang_that_can_never_run_ends_the_run_with_the_reason(cli, content, words):
    result = cli.run_job(**content)
    assert (result.returncode, "[NeverFits]" in result.stderr) == (1, True)
    assert words in result.stderr


def test_a_refused_request_names_no_job_and_leaves_none(cli, api, unique_id):
    name = unique_id("job")
    result = cli("run", "--name", name, "--gpus", "1024", "--", "true")
    assert (result.returncode, "[NeverFits]" in result.stderr, name in result.stderr) == (1, True, False)
    wait_for(lambda: name not in [job["id"] for job in api.items("/jobs")])


@pytest.mark.slow
def test_a_no_break_space_in_the_command_of_a_role_is_pointed_out(alone):
    roles = [{"name": "worker", "numTasks": 1, "commandLine": "python\xa0train.py"}]
    result = alone.run_job(tasks=[{"gang": {"roles": roles}}])
    assert result.returncode == 2
    assert "tasks[0].gang.roles[0].commandLine: the program's name has a no-break space" in result.stderr
