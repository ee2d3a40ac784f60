"""The real spool, shipper, log service and store, with a link between them that a test can cut or hold."""

import asyncio
import os
from types import SimpleNamespace

import pytest

from batchyard.agent.files.directories import Nodes
from batchyard.agent.files.spool import Spool
from batchyard.agent.files.trash import Trash
from batchyard.agent.journal import Journal
from batchyard.agent.requests.log_shipper import LogShipper
from batchyard.model.protocol.file_requests import FetchLogs, ReadHistory, ReadLog
from batchyard.model.protocol.fleet import Fleet, KnownMachine
from batchyard.model.protocol.log_shipping import Cap, Receipt
from batchyard.model.protocol.messages import LogName
from batchyard.model.protocol.readings import Interval
from batchyard.model.replies.logs import Obstacle
from batchyard.service.logs import LogService
from batchyard.service.provisioning import Provisioner
from batchyard.store.logs import LogStore
from batchyard.store.queries import log_queries

pytestmark = pytest.mark.anyio

JOB, TASK, STDOUT = 1, 2, 1
CAP = Cap(head=4, tail=4)


class Site:
    def __init__(self, directory, reader):
        self.directory = directory
        self.trash = Trash(directory / "trash")
        self.store = LogStore(directory / "logs.db", cap=CAP)
        self.logs = LogService(self.store, reader, self.ask)
        self.is_open = asyncio.Event()
        self.is_open.set()
        self.start_agent()

    def start_agent(self):
        nodes, journal = Nodes(self.directory / "nodes", self.trash), Journal(self.directory / "journal")
        self.spool = Spool(self.directory / "spool", self.trash, nodes, journal, CAP)
        self.shipper = LogShipper(self.spool, SimpleNamespace(under=lambda _: ()), None)
        self.logs.disconnect("m")
        self.logs.connect("m")

    async def ask(self, _machine, request):
        await self.is_open.wait()
        answers = {FetchLogs: self.shipper.fetch, ReadLog: self.shipper.read, ReadHistory: self.shipper.read_history}
        return await asyncio.shield(answers[type(request)](request))

    def launch(self, number=1, *, may_linger=False):
        """Returns a function that writes to its standard output. Its order has the number of its try."""
        paths = [self.directory / f"{name}-{number}" for name in ("stdout", "stderr")]
        descriptors = [os.open(path, os.O_CREAT | os.O_WRONLY) for path in paths]
        name = LogName(JOB, TASK, number, "")
        self.spool.open(
            SimpleNamespace(order=number, log=name, node_id="n", resumes=False, may_linger=may_linger), *descriptors
        )
        for descriptor in descriptors:
            os.close(descriptor)

        def write(data):
            with paths[0].open("ab") as file:
                file.write(data)

        return write

    async def ship(self):
        """The second round carries the first one's receipts."""
        for _ in range(2):
            assert await self.logs.catch_up(["m"], 30)

    def log(self, number=1):
        return next(iter(self.logs.look(lambda view: log_queries.logs_of_try(view, JOB, TASK, number))), None)

    def stored(self):
        return [
            (each.start, each.data)
            for each in self.logs.look(lambda view: log_queries.entries(view, JOB, 0, 999))
            if each.data
        ]

    def spooled(self):
        return os.listdir(self.directory / "spool")


@pytest.fixture
async def site(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(log_queries, "existing_jobs", lambda _view, _keys: {JOB})
    (tmp_path / "site").mkdir()
    site = Site(tmp_path / "site", rig.service.reader)
    yield site
    await site.logs.close()
    site.store.close()


async def test_an_agent_that_sends_everything_again_doubles_nothing(site):
    write = site.launch()
    write(b"ab")
    await site.ship()
    write(b"cd")
    site.start_agent()
    await site.ship()

    assert site.stored() == [(0, b"ab"), (2, b"cd")]
    assert (site.log().ended, site.spooled()) == (True, [])


async def test_the_server_keeps_head_and_tail_and_reads_the_middle_from_the_machine(site):
    write = site.launch()
    for part in (b"head", b"mid1", b"mid2", b"tail"):
        write(part)
        await site.ship()
    site.spool.finish(1)
    await site.ship()

    assert site.stored() == [(0, b"head"), (12, b"tail")]
    assert (await site.logs.read(site.log(), STDOUT, 4, 100)).data == b"mid1mid2"
    for name in site.spooled():
        os.unlink(site.directory / "spool" / name)
    excerpt = await site.logs.read(site.log(), STDOUT, 4, 100)
    assert (excerpt.offset, excerpt.data, excerpt.obstacle) == (12, b"tail", Obstacle.GONE)


async def test_reading_the_middle_loads_nothing_from_the_store(site, monkeypatch):
    site.launch()(b"headmid1mid2tail")
    await site.ship()
    monkeypatch.delattr(log_queries, "chunk_at")

    assert (await site.logs.read(site.log(), STDOUT, 4, 100)).data == b"mid1mid2"


async def test_a_flood_is_not_fetched_flat_out_unless_someone_waits_for_it(site, rig, monkeypatch):
    monkeypatch.setattr("batchyard.agent.files.spool._BATCH_BYTES", 6)
    monkeypatch.setattr("batchyard.agent.files.spool_file._CHUNK_BYTES", 2)
    monkeypatch.setattr("batchyard.service.log_fetcher._SECONDS_BETWEEN_FLOOD_BATCHES", 3600)
    site.launch()(b"headmid1mid2tail")
    await rig.wait_for(site.stored)
    # A write comes after any batch that is on its way, and this one wakes no fetcher.
    for _ in range(5):
        await site.logs._write(lambda: None)
    assert site.stored() == [(0, b"he"), (2, b"ad"), (12, b"ta")]

    await site.ship()
    assert site.stored()[3:] == [(14, b"il")]


async def test_output_waits_on_its_machine_while_the_server_s_disk_is_full(site, caplog):
    site.store._reserve = 2**62
    site.launch()(b"kept")
    site.spool.finish(1)
    await site.ship()
    assert (site.stored(), len(site.spooled())) == ([], 2)
    assert "its disk is nearly full" in caplog.text

    site.store._reserve = 0
    await site.ship()
    assert (site.stored(), site.spooled()) == ([(0, b"kept")], [])


async def test_a_try_that_is_discarded_before_it_arrives_is_not_kept_and_a_later_one_is(site):
    await site.logs.discard(JOB, {TASK: 1})
    for number in (1, 2):
        site.launch(number)(b"try%d" % number)
        site.spool.finish(number)
    await site.ship()

    assert (site.stored(), site.spooled()) == ([(0, b"try2")], [])


async def test_a_machine_is_given_back_only_when_its_logs_have_arrived(site, rig):
    told, gone, kept = [], [], Fleet(machines=(KnownMachine(name="m"),))
    provisioner = Provisioner(
        SimpleNamespace(provide=lambda wanted: told.append((wanted, site.stored()))), site.logs, gone.append
    )
    provisioner.provide(kept)
    site.is_open.clear()
    site.launch()(b"last")
    site.spool.finish(1)
    provisioner.provide(Fleet())
    assert (told[-1], gone) == ((kept, []), [])

    site.is_open.set()
    await rig.wait_for(lambda: gone)
    assert told[-1] == (Fleet(), [(0, b"last")])


def leave(site, gone):
    site.launch()(b"last")
    site.spool.finish(1)
    provisioner = Provisioner(SimpleNamespace(provide=lambda _: None), site.logs, gone.append)
    provisioner.provide(Fleet(machines=(KnownMachine(name="m"),)))
    provisioner.provide(Fleet())
    return provisioner


@pytest.mark.parametrize("fault", ["full disk", "cut"])
async def test_a_fault_in_the_last_fetch_keeps_the_machine_until_its_logs_arrive(site, rig, fault):
    site.store._reserve, gone = 2**62, []
    leave(site, gone)
    await site.ship()
    if fault == "cut":
        site.logs.disconnect("m")
    await rig.greet()
    assert gone == []

    site.store._reserve = 0
    site.logs.connect("m")
    await rig.wait_for(lambda: gone)
    assert site.stored() == [(0, b"last")]


async def test_a_machine_that_is_lost_before_its_logs_arrive_is_let_go(site):
    gone = []
    provisioner = leave(site, gone)
    site.logs.disconnect("m")
    provisioner.lost("m")
    assert gone == ["m"]


async def test_a_long_log_whose_process_lingers_is_offered_again_after_a_discard(site):
    site.launch(may_linger=True)(b"head, middle and tail")
    site.spool.finish(1)
    (update,) = site.spool.take(lambda _: True).updates
    site.spool.acknowledge([Receipt(order=1, sizes=(21, 0), ended=update.ended)])
    assert (update.ended, len(site.spool)) == (True, 1)

    site.spool.offer_kept()
    assert [update.order for update in site.spool.take(lambda _: False).updates] == [1]
    site.spool.acknowledge([Receipt(order=1, sizes=None)])
    assert site.spooled() == []


def used_for(seconds):
    return tuple(Interval(end - 1, end, 0.5, 100) for end in range(1, seconds + 1))


def stored_histories(site):
    return site.logs.look(lambda view: view.rows("SELECT count(*) FROM histories", {}))[0][0]


async def test_a_history_is_live_while_its_launch_runs_and_whole_afterwards(site):
    site.launch()
    site.spool.keep_history(1, used_for(5))
    await site.ship()
    assert (await site.logs.history(site.log()), stored_histories(site)) == ((used_for(5), True), 0)

    site.spool.keep_history(1, used_for(7))
    site.spool.finish(1)
    site.spool.take(lambda _: False)  # This batch is lost on its way.
    await site.ship()
    assert (await site.logs.history(site.log()), site.spooled()) == ((used_for(7), True), [])


async def test_a_history_outlives_its_agent_as_far_as_it_was_sent_and_goes_with_its_log(site, monkeypatch):
    site.launch()
    for seconds in (30, 40):
        site.spool.keep_history(1, used_for(seconds))
        await site.ship()
    monkeypatch.setattr("batchyard.service.logs._SECONDS_FOR_A_HISTORY", 0)
    site.is_open.clear()
    assert await site.logs.history(site.log()) == (used_for(30), False)
    site.is_open.set()

    site.start_agent()
    await site.ship()
    assert await site.logs.history(site.log()) == (used_for(30), True)
    await site.logs.discard(JOB, {TASK: 1})
    assert stored_histories(site) == 0


async def write_long_log(site):
    write = site.launch()
    for part in (b"head", b"mid1", b"mid2", b"tail"):
        write(part)
        await site.ship()
    site.spool.finish(1)
    await site.ship()


async def test_the_middle_of_a_long_log_is_stored_before_its_machine_is_given_back(site):
    await write_long_log(site)
    await site.logs.drain("m")
    site.is_open.clear()

    assert (await site.logs.read(site.log(), STDOUT, 0, 99)).data == b"headmid1mid2tail"
    assert site.stored() == [(0, b"head"), (12, b"tail")]
    site.is_open.set()
    await site.logs.discard(JOB, None)
    assert site.logs.look(lambda view: view.rows("SELECT * FROM entries", {})) == []


async def test_a_machine_is_kept_while_the_middle_of_its_log_does_not_fit(site, monkeypatch, caplog):
    await write_long_log(site)
    asked, room = asyncio.Event(), SimpleNamespace(free=15)
    loop = asyncio.get_running_loop()
    monkeypatch.setattr("shutil.disk_usage", lambda _: loop.call_soon_threadsafe(asked.set) and room)
    draining = asyncio.create_task(site.logs.drain("m"))
    for _ in range(2):
        await asked.wait()
        asked.clear()
    assert not draining.done()
    assert "Machine m is kept for a long log" in caplog.text
    room.free = 16
    await draining
