import asyncio
import os
import signal
import subprocess

import psutil

from batchyard.agent.journal import Journal
from batchyard.agent.process.supervisor import Supervisor
from batchyard.engines.local.engine import end_orphans
from batchyard.host.home import Home
from tests.engines.harness import Machine
from tests.support.processes import is_alive, kill_with_shims
from tests.support.waiting import wait_for


async def take_over(nodes, journal):
    supervisor = Supervisor(nodes, journal)
    await supervisor.take_over(use_cgroups=False)
    await supervisor.close()


def test_what_a_killed_agent_left_is_ended_without_a_server(tmp_path):
    machine = Machine(tmp_path / "machine")
    try:
        machine.start()
        machine.launch("echo $$ > pids; exec sleep 600")
        (task,), agent = machine.pids(1), machine.agent_pid()
        machine.stop(keep_tasks=True)
        kill_with_shims(agent)
        assert is_alive(task)
        asyncio.run(end_orphans(Home(machine.directory)))
        assert not is_alive(task)
    finally:
        machine.close()


def test_an_unrecorded_session_is_ended_though_its_leader_has_exited(tmp_path):
    """As when an agent without cgroups dies between a spawn and its record, and the command leaves a child."""
    nodes = tmp_path / "nodes"
    nodes.mkdir()
    journal = Journal(tmp_path / "journal")
    asyncio.run(take_over(nodes, journal))
    leave_child = ["/bin/sh", "-c", "sleep 600 >/dev/null & echo $!"]
    ours, strangers = (
        int(subprocess.check_output(leave_child, env={"AZ_BATCH_NODE_ROOT_DIR": f"{root}/n"}, start_new_session=True))
        for root in (nodes, tmp_path / "others")
    )
    try:
        wait_for(lambda: psutil.Process(ours).cmdline() == ["sleep", "600"])
        asyncio.run(take_over(nodes, journal))
        assert not is_alive(ours)
        assert is_alive(strangers)
    finally:
        journal.close()
        for pid in filter(is_alive, (ours, strangers)):
            os.kill(pid, signal.SIGKILL)
