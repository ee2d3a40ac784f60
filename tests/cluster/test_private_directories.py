"""Private directories on machines that share no file system."""

from tests.support.cluster import PATIENCE
from tests.support.folders import contents
from tests.support.hosts import DISK, SHARED
from tests.support.waiting import wait_for

# Each try says where it runs, and what it found. It saves only when it is told to stop.
SAVES_ON_SIGTERM = """
    [ -e ckpt ] && exec sh -c 'echo "$(cat ckpt) > $(hostname)"'
    trap 'hostname > ckpt; exit 1' TERM; hostname > "$0"; while :; do sleep 0.1; done
"""


def started_on(mark):
    return wait_for(lambda: mark.exists() and mark.read_text().strip(), PATIENCE)


def other_than(name):
    return "big" if name == "small" else "small"


def node_of(cluster, job):
    with cluster.server.client() as client:
        return client.get(f"/jobs/{job}/tasks/1")["nodeInfo"]["nodeId"]


def typed(cluster, job, *arguments):
    return cluster.run_in(DISK / job, *arguments)


def fetched(cluster, job):
    return contents(cluster.server.host.disk / job / "outputs" / job)


def test_a_task_that_saves_on_sigterm_finds_its_directory_on_the_next_machine(cluster, unique_id):
    job = unique_id()
    typed(cluster, job, "run", "-d", "--name", job, "--no-files", "--", "sh", "-c", SAVES_ON_SIGTERM, SHARED / job)
    first, node = started_on(cluster.shared / job), node_of(cluster, job)
    cluster.server.cli("drain", "default", node, "--running", "requeue")
    try:
        result = typed(cluster, job, "attach", job)
    finally:
        cluster.server.cli("drain", "default", node, "--undo")
    assert (result.returncode, result.stdout) == (0, f"{first} > {other_than(first)}\n"), result.stderr
    assert f" on {other_than(first)} until" in result.stderr


def test_a_gang_on_two_machines_resumes_from_one_checkpoint_and_returns_it_whole(cluster, unique_id):
    job = unique_id()
    script = f"""
        hostname > {SHARED / job}.$RANK; mkdir -p ckpt
        if [ -e ckpt/model ]; then cat ckpt/rng-0 ckpt/rng-1 > /dev/null && echo 2 > ckpt/rng-$RANK; exit; fi
        echo 1 > ckpt/rng-$RANK
        if [ $RANK = 0 ]; then echo 1 > ckpt/model; touch {SHARED / job}; exec sleep 600; fi
        until [ -e {SHARED / job} ]; do sleep 0.1; done; exit 1
    """
    flags = [
        "--nodes",
        "2",
        "--gang",
        "2",
        "--framework",
        "pytorch",
        "--retries",
        "1",
        "--no-files",
        "--output",
        "ckpt",
    ]
    result = typed(cluster, job, "run", "--name", job, *flags, "--", "sh", "-c", script)
    assert result.returncode == 0, result.stderr
    assert {started_on(cluster.shared / f"{job}.{rank}") for rank in (0, 1)} == {"small", "big"}
    assert typed(cluster, job, "outputs", job, "--all").returncode == 0
    assert fetched(cluster, job) == {"task/ckpt/model": "1\n", "task/ckpt/rng-0": "2\n", "task/ckpt/rng-1": "2\n"}


def test_a_lost_machine_is_named_and_its_copy_is_fetched_apart_when_it_returns(cluster, unique_id):
    job = unique_id()
    script = 'hostname > ckpt; [ -e "$0" ] && exit; hostname > "$0"; exec sleep 600'
    typed(
        cluster,
        job,
        "run",
        "-d",
        "--name",
        job,
        "--no-files",
        "--output",
        "ckpt",
        "--",
        "sh",
        "-c",
        script,
        SHARED / job,
    )
    first = started_on(cluster.shared / job)
    cluster.hosts[first].cut_power()
    result = typed(cluster, job, "attach", job)
    assert (result.returncode, f"without what try 1 wrote on {first}" in result.stderr) == (0, True), result.stderr
    result = typed(cluster, job, "outputs", job, "--all")
    assert (result.returncode, f"in try 1 is on {first}" in result.stderr) == (1, True), result.stderr
    cluster.mend()
    cluster.wait_whole()
    assert typed(cluster, job, "outputs", job, "--all").returncode == 0
    assert fetched(cluster, job) == {"1/ckpt": f"{other_than(first)}\n", "1.old-1/ckpt": f"{first}\n"}


def test_a_gang_saves_when_the_join_of_one_of_its_machines_is_stopped(cluster, unique_id):
    job = unique_id()
    # The pause outlasts the 2 s of an unplanned stop, and the barrier needs the service and both members.
    save = "batchyard kv get RECEIVED_PREEMPTION_NOTICE && sleep 3 && batchyard barrier save && hostname > ckpt-$RANK"
    script = f"""
        [ $BATCHYARD_ATTEMPT = 1 ] || exec cat ckpt-0 ckpt-1
        trap '{save}; exit 0' TERM; hostname > {SHARED / job}.$RANK; while :; do sleep 0.1; done
    """
    flags = ["--nodes", "2", "--gang", "2", "--framework", "pytorch", "--no-files"]
    typed(cluster, job, "run", "-d", "--name", job, *flags, "--", "sh", "-c", script)
    names = [started_on(cluster.shared / f"{job}.{rank}") for rank in range(2)]
    host = cluster.hosts[names[1]]
    (join,) = host.processes("batchyard join")
    join.terminate()
    wait_for(lambda: not host.processes("batchyard join"), PATIENCE)
    host.cut_power()
    cluster.power_on(host)
    result = typed(cluster, job, "attach", job)
    assert (result.returncode, {line.split()[-1] for line in result.stdout.splitlines()} >= set(names)) == (0, True)
