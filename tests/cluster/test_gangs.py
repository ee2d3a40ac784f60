"""Gangs whose members are on different hosts."""

import os
import shlex
from pathlib import Path

import pytest

from tests.sdk15.builders import multi_instance, variables
from tests.support.gangs import PROGRAMS, Gang
from tests.support.hosts import SUBNET

ROOT = Path(__file__).parents[2]
# The machines need no framework: only the tasks do.
PYTHON = os.environ.get("BATCHYARD_TEST_FRAMEWORKS_PYTHON", str(ROOT / ".venv-frameworks/bin/python"))


@pytest.mark.parametrize("framework", ["jax", "pytorch"])
def test_a_framework_all_reduces_across_hosts(server, tmp_path, framework):
    line = shlex.join([PYTHON, str(PROGRAMS / "endless.py"), framework, str(tmp_path)])
    with server.client() as client:
        gang = Gang(client, tmp_path, framework, 2, line=line)
        try:
            gang.await_training()
            assert len({member["address"].partition(":")[0] for member in gang.members()}) == 2
            # The other member learns of this only through the all-reduce.
            gang.order(1, "finish")
            assert gang.await_end()["result"] == "success"
        finally:
            gang.delete()


def test_open_mpi_all_reduces_across_hosts(cluster, scene, tmp_path):
    # In place of sshd, each node's coordination command leaves a process that runs what is written to a pipe.
    ssh = tmp_path / "rsh"
    ssh.write_text(f'#!/bin/sh\nhost=$1; shift; echo "$*" > {tmp_path}/$host\n')
    ssh.chmod(0o755)
    for host in cluster.hosts.values():
        os.mkfifo(tmp_path / host.address)
    build = f"mpicc -o {tmp_path}/allreduce-$(hostname) {shlex.quote(str(ROOT / 'tests/mpi/allreduce.c'))}"
    listen = f"(sh {tmp_path}/$(hostname -i) > /dev/null 2>&1 &)"
    rank = shlex.quote(f'echo "$(hostname) $({tmp_path}/allreduce-$(hostname))"')
    settings = variables(
        OMPI_ALLOW_RUN_AS_ROOT="1",
        OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
        OMPI_MCA_hwloc_base_binding_policy="none",
        OMPI_MCA_plm_rsh_agent=str(ssh),
        OMPI_MCA_pml="ob1",
        OMPI_MCA_btl="self,tcp",
        OMPI_MCA_btl_tcp_if_include=f"{SUBNET}.0/24",
    )
    launch = f"mpirun --host $AZ_BATCH_HOST_LIST sh -c {rank}"
    job = scene.job(scene.pool(nodes=2, enable_inter_node_communication=True))
    info = job.run(multi_instance("sum", 2, f"{build} && {listen}", launch, environment_settings=settings))
    assert info.result == "success", job.why("sum")
    hosts, sums = zip(*(line.split(" ", 1) for line in job.file("sum").splitlines()), strict=True)
    assert sorted(hosts) == sorted(cluster.hosts)
    assert sorted(sums) == [f"rank {number} of 2: 3" for number in range(2)]
