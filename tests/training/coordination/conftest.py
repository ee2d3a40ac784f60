import subprocess
import sys
from contextlib import ExitStack

import msgspec
import pytest

from batchyard.model.protocol.coordinator import GangStatus
from batchyard.model.records import ErrorReport
from tests.support.coordination import running


class Hosted:
    """The service's process, as an agent holds it."""

    def __init__(self, process):
        self.process = process

    def tell(self, message):
        print(msgspec.json.encode(message).decode(), file=self.process.stdin, flush=True)

    def status(self, **status):
        self.tell(GangStatus(**status))

    def error_report(self):
        line = next(line for line in self.process.stdout if not line.startswith("["))
        return msgspec.json.decode(line, type=ErrorReport)


@pytest.fixture
def host():
    def start(coordinator_config):
        command = [sys.executable, "-m", "batchyard.training.hosted"]
        service = Hosted(stack.enter_context(running(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)))
        service.tell(coordinator_config)
        return service

    with ExitStack() as stack:
        yield start
