"""Which transfers share a process."""

import asyncio
import os
import pwd
import signal

import pytest
from msgspec.structs import replace

from batchyard.agent.process import subprocesses, transfers
from batchyard.model.protocol.directories import Directory, Entry
from batchyard.model.protocol.transfers import Deliver, FetchInputs, StoreDirectory
from batchyard.model.settings import StorageAccess
from tests.agent.supervisor import Supervisor
from tests.transfer.builders import output, write_tree
from tests.transfer.sites import Site, content, status

pytestmark = pytest.mark.slow


@pytest.fixture
def play(tmp_path):
    async def run(scene, site):
        supervisor = Supervisor()
        runner = transfers.TransferRunner(supervisor)
        runner.use(StorageAccess(endpoint=site.url, token="t"))
        transfer = FetchInputs(storage=None, scope="one", directory=str(tmp_path), route="/inputs")
        try:
            await asyncio.wait_for(scene(runner, transfer, supervisor.children), 60)
        finally:
            await runner.close()
        assert all(child.poll() is not None for child in supervisor.children)

    with Site() as site:
        site.serve("/inputs", content(b'{"value": []}'))
        yield lambda scene: asyncio.run(run(scene, site))


def test_a_process_serves_one_job_and_one_user_and_is_replaced_if_it_dies(play, monkeypatch):
    monkeypatch.setattr(subprocesses, "IDLE_SECONDS", 600)

    async def scene(runner, transfer, children):
        for _ in range(3):
            await runner.run(transfer)
        assert len(children) == 1
        await runner.run(replace(transfer, scope="another"))
        await runner.run(replace(transfer, user=pwd.getpwuid(os.geteuid()).pw_name))
        assert len(children) == 3
        children[0].send_signal(signal.SIGKILL)
        await runner.run(transfer)
        assert len(children) == 4

    play(scene)


def test_the_output_files_of_a_job_s_tasks_share_a_process_but_no_cookie(play, tmp_path):
    write_tree(tmp_path, {"wd/a": b"1"})

    async def scene(runner, _, children):
        with Site() as site:
            site.serve("/box/a", status(201, **{"Set-Cookie": "session=1"}))
            files = (output("a", f"{site.url}/box?sig=x"),)
            deliver = Deliver(storage=None, scope="one", task_directory=str(tmp_path), files=files, environment={})
            for _ in range(2):
                await runner.run(deliver)
        assert (len(children), site.headers("Cookie")) == (1, [None, None])

    play(scene)


def test_a_backlog_of_small_outputs_takes_few_processes(play, tmp_path, monkeypatch):
    monkeypatch.setattr(transfers, "_MOST_SMALL_AT_ONCE", 2)
    monkeypatch.setattr(subprocesses, "IDLE_SECONDS", 600)
    write_tree(tmp_path, {"a": b"1"})
    contents = Directory(generation=0, rank=0, entries=(Entry(path="a", size=1, is_output=True),))
    store = StoreDirectory(
        storage=None,
        scope="one",
        directory=str(tmp_path),
        task_directory="",
        route="/inputs",
        folder="f",
        patterns={},
        environment={},
        contents=contents,
    )

    async def scene(runner, _, children):
        await asyncio.gather(*(runner.run(store) for _ in range(8)))
        assert len(children) == 2

    play(scene)


def test_an_idle_process_is_ended(play, monkeypatch):
    monkeypatch.setattr(subprocesses, "IDLE_SECONDS", 0)

    async def scene(runner, transfer, children):
        await runner.run(transfer)
        await asyncio.to_thread(children[0].wait, 30)

    play(scene)
