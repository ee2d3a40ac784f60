"""The real service, core and database, with an engine whose agent is played by the test."""

import asyncio
import sqlite3
import threading
import uuid
from contextlib import closing

import pytest

from batchyard.model.protocol.messages import PROTOCOL_VERSION, Hello, Welcome
from batchyard.service import committer
from batchyard.service.loop import Service
from batchyard.store.database import Database
from batchyard.store.logs import LogStore
from batchyard.store.reader import Reader


class WatchedDatabase(Database):
    """Counts commits, and lets a test hold a commit back or fill the disk."""

    def __init__(self, path):
        super().__init__(path)
        self.commits = 0
        self.committing = threading.Event()
        self.may_commit = threading.Event()
        self.may_commit.set()

    def hold_commits(self):
        self.committing.clear()
        self.may_commit.clear()

    def commit(self):
        self.committing.set()
        assert self.may_commit.wait(30)
        news = super().commit()
        self.commits += 1
        return news

    def limit_pages(self, count):
        self._connection.execute(f"PRAGMA max_page_count = {count}")


class Rig:
    def __init__(self, path):
        self.path = path
        self.database = WatchedDatabase(path)
        self.logs = LogStore(path.with_name("logs.db"))
        self.service = Service(self.database, Reader(path), self.logs, self, {"PATH": "/bin"})
        self.sent = []
        self.running = asyncio.create_task(self.service.run())

    def send(self, machine, commands):
        self.sent += commands

    async def ask(self, machine, request):
        raise ConnectionError("The test plays no agent's files.")

    def commands(self, kind):
        return [command for command in self.sent if isinstance(command, kind)]

    def report(self, *reports):
        self.service.reported("local", list(reports))

    async def greet(self):
        session = uuid.uuid4().hex
        holdings = {"nodes": [], "unfinished": [], "finished": []}
        self.report(Hello(version=PROTOCOL_VERSION, boot="b", session=session, address="127.0.0.1", **holdings))
        await self.wait_for(lambda: any(welcome.session == session for welcome in self.commands(Welcome)))

    def stored(self, table, column="name"):
        with closing(sqlite3.connect(self.path)) as connection:
            return sorted(value for (value,) in connection.execute(f"SELECT {column} FROM {table}"))

    async def wait_for(self, condition):
        async with asyncio.timeout(30):
            while not condition():
                await asyncio.sleep(0.002)

    async def close(self):
        self.database.may_commit.set()
        self.service.stop()
        await self.running
        self.service.reader.close()
        self.logs.close()
        self.database.close()


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    # A commit that a test holds back must not be on the test's own thread.
    monkeypatch.setattr(committer, "QUICK_SECONDS", 0)
    rig = Rig(tmp_path / "batchyard.db")
    await rig.greet()
    yield rig
    await rig.close()
