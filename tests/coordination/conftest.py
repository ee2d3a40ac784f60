import subprocess
import sys
from contextlib import ExitStack

import msgspec
import pytest

from batchyard.model.protocol.coordinator import Bulletin
from batchyard.model.records import Complaint
from tests.support.coordination import running


class Hosted:
    """The service's process, as an agent holds it."""

    def __init__(self, process):
        self.process = process

    def tell(self, message):
        print(msgspec.json.encode(message).decode(), file=self.process.stdin, flush=True)

    def bulletin(self, **news):
        self.tell(Bulletin(**news))

    def complaint(self):
        return msgspec.json.decode(self.process.stdout.readline(), type=Complaint)


@pytest.fixture
def host():
    def start(briefing):
        command = [sys.executable, "-m", "batchyard.training.hosted"]
        service = Hosted(stack.enter_context(running(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)))
        service.tell(briefing)
        return service

    with ExitStack() as stack:
        yield start
