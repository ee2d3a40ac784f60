"""Ordinary jobs, on machines that share no file with the server or with each other."""

import os
import shlex
import stat

from tests.files.builders import output, package, resource
from tests.sdk15.builders import preparation, release, task, text
from tests.support.hosts import DISK
from tests.transfer.builders import Account, entry, zipped


def test_a_job_with_preparation_release_storage_and_a_package(cluster, batch, scene, witness):
    with Account(cluster.server) as account:
        account.put("inputs", {"greeting": b"hello"})
        tool = entry("greet", b'#!/bin/sh\necho "$(cat "$1") from $(hostname)"', stat.S_IFREG | 0o755)
        account.add_package("tool", "1", zipped(tool))
        pool = scene.pool(nodes=2, application_package_references=[package("tool")])
        inputs = [resource(auto_storage_container_name="inputs")]
        job = scene.job(
            pool,
            job_preparation_task=preparation("cp greeting $AZ_BATCH_NODE_SHARED_DIR", resource_files=inputs),
            job_release_task=release("hostname"),
        )
        greet = "$AZ_BATCH_APP_PACKAGE_tool/greet $AZ_BATCH_NODE_SHARED_DIR/greeting | tee $AZ_BATCH_TASK_ID.txt"
        outputs = [output("*.txt", "batchyard://results")]
        job.add(*(task(name, f"{greet}; {witness.script()}", output_files=outputs) for name in "ab"))
        hosts = {name: witness.wait_run(name) for name in "ab"}
        greetings = {name: f"hello from {host}\n" for name, host in hosts.items()}
        assert set(hosts.values()) == set(cluster.hosts)
        assert {name: job.file(name) for name in "ab"} == greetings

        witness.release()
        job.wait_completed(2)
        witness.check(dict.fromkeys("ab", 1))
        assert account.read("results") == {f"{name}.txt": words.encode() for name, words in greetings.items()}

    job.terminate().result()
    for status in job.statuses():
        directory = status.job_release_task_execution_info.task_root_directory
        said = text(batch.download_node_file(pool.id, status.node_id, f"{directory}/stdout.txt"))
        assert said == cluster.host_at(pool.node(status.node_id).ip_address).name + "\n"
    assert len(job.statuses()) == 2


def test_a_large_file_comes_whole_from_a_disk_that_only_its_machine_sees(cluster, scene):
    pool = scene.pool()
    job = scene.job(pool)
    job.run(task("t", "seq 1000000 > numbers; realpath numbers"))
    assert job.file("t", "wd/numbers").split() == [str(number) for number in range(1, 1000001)]

    path = job.file("t").strip()
    hosts = [cluster.server.host, *cluster.hosts.values()]
    holders = [host for host in hosts if host.run("test", "-e", path).returncode == 0]
    assert path.startswith(f"{DISK}/")
    assert holders == [cluster.host_at(pool.node().ip_address)]


def test_a_task_has_a_clean_environment_and_normal_priority_and_no_secret_shows(cluster, scene, witness):
    job = scene.job()
    # The parent of its shim has the agent's standing when memory runs out.
    adjustments = "cat /proc/self/oom_score_adj /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/oom_score_adj"
    job.add(task("t", f"env > variables; nice; {adjustments}; {witness.script()}"))
    witness.wait_run("t")
    secret = shlex.split(cluster.join_line)[0].removeprefix("BATCHYARD_JOIN_SECRET=")
    variables = job.file("t", "wd/variables")
    names = {line.partition("=")[0] for line in variables.splitlines()}
    assert "AZ_BATCH_TASK_ID" in names
    assert not {name for name in names if "RAY" in name}
    assert not names & {"BATCHYARD_JOIN_SECRET", "BATCHYARD_MACHINE_DIR", "SET_FOR_JOIN", "PYTHONPATH"}
    with open("/proc/self/oom_score_adj") as own:
        assert job.file("t").split() == [str(os.nice(0)), "1000", own.read().strip()]

    arguments = [host.command_lines() for host in (cluster.server.host, *cluster.hosts.values())]
    assert all("raylet" in each for each in arguments)
    for shown in (variables, *arguments):
        assert secret not in shown
        assert cluster.server.key not in shown
