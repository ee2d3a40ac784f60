"""What comes in pieces and may stop anywhere: frames of logs and of srun, and a pasted certificate."""

import io
import os
from http.client import HTTPResponse
from types import SimpleNamespace

import msgspec
import pytest
import trustme

from batchyard.client import logs, trust
from batchyard.client.datadir import Credentials
from batchyard.client.errors import SettingsError, UnreachableError
from batchyard.client.http import Client, Reply
from batchyard.model.replies.logs import Closed, End, Output, Position, Source
from batchyard.slurm.srun.frames import Frame, Kind, read_frames
from tests.fuzz.parsers.drawing import assert_read_or_refused, draws, joined, near, showing

TEXT = ("a", "\n", "\r", "\u2028", "data: ", "\n\n", ":", '"', "\\", "é")


class Replaying(Client):
    """Every stream is this reply."""

    def __init__(self, reply):
        super().__init__(Credentials("http://127.0.0.1:1", "account", "a2V5"))
        self._reply = reply

    def _open(self, path, query=None):
        response = HTTPResponse(SimpleNamespace(makefile=lambda _mode: io.BytesIO(self._reply)))
        response.begin()
        return Reply("the server", response, lambda _is_whole: None)


def log_frame(draw):
    source = Source(log=draw.randrange(9), node_id="node", task_id=joined(draw, TEXT))
    output = Output(
        source=source, stream="stdout", offset=draw.randrange(2**40), data=draw.randbytes(draw.randrange(9))
    )
    return draw.choice((output, output, Closed(log=source.log), Position(after=draw.randrange(2**40))))


def in_chunks(draw, body):
    source, chunks = io.BytesIO(body), []
    while chunk := source.read(draw.randint(1, 60)):
        chunks.append(b"%x\r\n%b\r\n" % (len(chunk), chunk))
    return b"".join(chunks)


def test_log_frames_arrive_whole_and_in_order_and_a_reply_without_its_end_is_an_error():
    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    for draw in draws(100):
        sent = [*(log_frame(draw) for _ in range(draw.randrange(5))), End(after=7)]
        body = b"".join(draw.choice((b"", b":\n\n")) + b"data: %b\n\n" % msgspec.json.encode(each) for each in sent)
        with showing(body):
            assert list(logs.read(Replaying(head + in_chunks(draw, body)), "job", {})) == sent
            # A proxy may end such a reply in good form.
            part = in_chunks(draw, body[: draw.randrange(len(body) - 1)])
            part = draw.choice((part + b"0\r\n\r\n", part[: draw.randint(0, len(part))]))
            received = []
            with pytest.raises(UnreachableError):
                received.extend(logs.read(Replaying(head + part), "job", {}))
            assert received == sent[: len(received)]


def test_srun_reads_exactly_the_frames_that_were_written_whole():
    with open(os.memfd_create("frames"), "r+b", buffering=0) as file:
        for draw in draws(200):
            sent = [
                Frame(draw.choice(list(Kind)), draw.randrange(2**32), draw.randbytes(draw.choice((0, 1, 9, 9000))))
                for _ in range(draw.randrange(5))
            ]
            file.seek(0)
            ends = []
            for frame in sent:
                frame.send(file.fileno())
                ends.append(file.tell())
            length = draw.choice((draw.randint(0, file.tell()), file.tell(), *ends, *(end - 1 for end in ends)))
            file.truncate(length)
            file.seek(0)
            assert list(read_frames(file.fileno())) == sent[: sum(end <= length for end in ends)]


def test_a_pasted_certificate_is_read_or_refused():
    authorities = [trustme.CA().cert_pem.bytes().decode() for _ in range(2)]
    texts = [authorities[0], "".join(authorities)]
    words = list(map(trust.encode, texts))
    assert list(map(trust.decode, words)) == texts
    assert_read_or_refused(trust.decode, [*near(words, 100), ",", f"{words[0]},"], SettingsError, "paste the variables")
