"""What the printer does with the replies that it may get when it asks for bytes which no frame brought."""

from types import SimpleNamespace

import pytest

from batchyard.cli.follow.node_files import LogOptions
from batchyard.cli.follow.printer import Printer
from batchyard.cli.follow.writers import WriterFactory
from batchyard.client.errors import UnreachableError
from batchyard.client.http import Client
from batchyard.model.replies.logs import OBSTACLE_HEADER, OFFSET_HEADER, Obstacle, Output, Source, Unfinished

SOURCE = Source(log=1, node_id="n", task_id="a", number=1)
TAIL = Output(source=SOURCE, stream="stdout", offset=4, data=b"tail")


def reply(offset, *chunks, obstacle=None, breaks=False):
    def body():
        yield from chunks
        if breaks:
            raise UnreachableError("reset")

    headers = {OFFSET_HEADER: str(offset)} | ({OBSTACLE_HEADER: obstacle} if obstacle else {})
    return SimpleNamespace(headers=headers, iter_bytes=body, close=lambda: None)


class Replying(Client):
    def __init__(self, replies):
        self.replies, self.offsets = list(replies), []

    def _open(self, _path, query):
        self.offsets.append(int(query["offset"]))
        return self.replies.pop(0)


@pytest.fixture
def show(monkeypatch):
    monkeypatch.setattr("batchyard.cli.follow.printer._PAUSE", 0)

    def show(frame, *replies, follow=True):
        """Returns the output, the warnings and the offsets that were asked for."""
        written, said, client = bytearray(), [], Replying(replies)
        terminal = SimpleNamespace(
            relay=lambda _, data: written.extend(data), say=lambda text, _: said.append(text), is_open=lambda _: True
        )
        printer = Printer(client, "job", WriterFactory(terminal, named=False, is_raw=True), LogOptions(follow=follow))
        list(printer.show(frame))
        return written, "".join(said), client.offsets

    return show


def test_a_reply_that_breaks_off_is_asked_for_again_from_where_it_did(show):
    replies = reply(0, breaks=True), reply(0, b"a", b"b", breaks=True), reply(2, b"cd")
    assert show(TAIL, *replies) == (b"abcdtail", "", [0, 0, 2])


def test_only_a_follower_waits_for_a_machine_that_is_out_of_reach(show):
    def away():
        return reply(4, b"ta", b"il", obstacle=Obstacle.OUT_OF_REACH)

    assert show(TAIL, away(), away(), reply(0, b"abcd")) == (b"abcdtail", "", [0, 0, 0])
    written, said, _ = show(TAIL, away(), follow=False)
    assert (written, said.startswith("4 bytes"), said.endswith("is out of reach.")) == (b"tail", True, True)


def test_an_end_that_the_server_lacks_is_read_from_the_machine_or_reported(show):
    replies = reply(0, b"a", breaks=True), reply(1, b"b"), reply(2), reply(0)
    assert show(Unfinished(source=SOURCE), *replies) == (b"ab", "", [0, 1, 2, 0])
    written, said, _ = show(Unfinished(source=SOURCE), reply(0, b"a"), reply(1, obstacle=Obstacle.GONE))
    assert (written, said.endswith("has not reached the server, and node n is gone.")) == (b"a", True)
