"""The real spool and the real log store, on files, with questions and answers that get lost between them."""

import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

from batchyard.agent.files.directories import Nodes
from batchyard.agent.files.spool import Spool
from batchyard.agent.files.trash import Trash
from batchyard.agent.journal import Journal
from batchyard.model.protocol.log_shipping import STREAMS
from batchyard.model.protocol.messages import LogName
from batchyard.store.logs import LogStore
from tests.simulator.run_witness import covers

_MOST_ROUNDS = 100
_LOGS = "SELECT key, job, task, number, part, ended FROM logs"
_CHUNKS = "SELECT start, data FROM entries WHERE log = ? AND kind = ? ORDER BY start, position"


class Shipping:
    """It knows every byte that was written, and holds the store to that."""

    def __init__(self, world, cap):
        self._world, self._cap = world, cap
        self._root = Path(tempfile.mkdtemp(prefix="batchyard-simulator-"))
        self._store = LogStore(self._root / "logs.db", cap=cap)
        self._sql = self._store._connection.execute
        self._sql("PRAGMA synchronous = OFF")
        self._spools = {}
        # By log name: its machine, and by stream all that was written.
        self._machines, self._written = {}, defaultdict(lambda: dict.fromkeys(STREAMS, b""))
        self._discards = []
        self._lines = 0

    def close(self):
        self._store.close()
        shutil.rmtree(self._root)

    def start(self, agent, launch):
        if launch.log is not None:
            self._machines[launch.log] = agent
            with self._file(launch.log, 1).open("ab") as stdout, self._file(launch.log, 2).open("ab") as stderr:
                self._spool(agent).open(launch, stdout.fileno(), stderr.fileno())

    def write(self, launch):
        """No two lines are alike, and some launches are silent."""
        if launch.log is not None and launch.order % 4:
            self._lines += 1
            stream, line = 1 + (self._lines % 3 == 0), b"line %d\n" % self._lines
            self._written[launch.log][stream] += line
            with self._file(launch.log, stream).open("ab") as file:
                file.write(line)

    def finish(self, agent, order):
        self._spool(agent).finish(order)

    def restart(self, agent):
        self._spools.pop(agent.name, None)

    def ask(self, agent):
        """An answer that has not been stored is given up, and its question put again."""
        if (link := agent.link) is not None:
            spool = self._spool(agent)
            spool.acknowledge(link.receipts)
            link.asked_for_kept = link.wants_kept or (link.asked_for_kept and link.logs is not None)
            if link.asked_for_kept:
                spool.offer_kept()
            link.logs, link.wants_kept = spool.take(agent.processes.__contains__), False

    def store(self, agent):
        """Returns whether there was anything to store."""
        link = agent.link
        if link is None or link.logs is None:
            return False
        updates, link.logs = link.logs.updates, None
        self._world.note("stores logs", agent.name, [update.order for update in updates])
        link.receipts = self._store.append(agent.name, updates, self._world.view.jobs)
        for name in {update.name for update in updates}:
            self._check_bytes(name)
        return bool(updates)

    def discard(self, discard):
        if discard.task is None or discard.tries:
            self._discards.append(discard)
            tries = None if discard.task is None else {discard.task: discard.tries}
            while not self._store.discard_some(discard.job, tries):
                pass
            for agent in self._world.agents:
                agent.link.wants_kept = True

    def check_at_rest(self):
        """The server has all that is wanted and nothing else. Machines keep only what is beyond the cap."""
        self._catch_up()
        stored = {LogName(*name): ended for _, *name, ended in self._sql(_LOGS)}
        wanted = {name for name in self._machines if not any(covers(discard, name) for discard in self._discards)}
        assert stored.keys() <= wanted, f"discarded logs stay on the server: {stored.keys() - wanted}"
        for agent in self._world.agents:
            running = {process.launch.log for process in agent.processes.values()}
            ended = {name for name in wanted - running if self._machines[name] is agent}
            for name in ended:
                assert stored.get(name), f"a log never arrives, or never ends: {name}"
                self._check_bytes(name, is_whole=True)
            too_long = {name for name in ended if max(map(len, self._written[name].values())) > sum(self._cap)}
            spooled = {_name_of(entry) for entry in os.listdir(self._root / agent.name)} - running
            assert too_long <= spooled, f"a log beyond the cap is whole nowhere: {too_long - spooled}"
            assert spooled <= too_long, f"logs leak in a spool: {spooled - too_long}"

    def _catch_up(self):
        for agent in self._world.agents:
            for _ in range(_MOST_ROUNDS):
                self.ask(agent)
                if not self.store(agent):
                    break
            else:
                raise AssertionError("log shipping never comes to rest")

    def _check_bytes(self, name, *, is_whole=False):
        where = " WHERE job = ? AND task = ? AND number = ? AND part = ?"
        for key, *_ in self._sql(_LOGS + where, (name.job, name.task, name.number, name.part)).fetchall():
            for stream, written in self._written[name].items():
                end = 0
                for start, data in self._sql(_CHUNKS, (key, stream)):
                    is_true = start >= end and data == written[start : start + len(data)]
                    assert is_true, f"a log line is doubled or misplaced: {data} at {start} of {name}"
                    is_capped = self._cap.head <= end and start <= len(written) - self._cap.tail
                    assert start == end or is_capped, f"a log line is lost: {written[end:start]} of {name}"
                    end = start + len(data)
                assert end == len(written) or not is_whole, f"a log line is lost: {written[end:]} of {name}"

    def _spool(self, agent):
        if agent.name not in self._spools:
            trash, journal = Trash(self._root / "trash"), Journal(self._root / "journal")
            nodes = Nodes(self._root / "nodes", trash)
            self._spools[agent.name] = Spool(self._root / agent.name, trash, nodes, journal, self._cap)
        return self._spools[agent.name]

    def _file(self, name, stream):
        return self._root / f"{name.job},{name.task},{name.number},{name.part},{stream}"


def _name_of(entry):
    _, job, task, number, part, *_ = entry.split(",")
    return LogName(int(job), int(task), int(number), part)
