"""Drives a LocalEngine, and through it a real agent, from ordinary synchronous tests."""

import asyncio
import itertools
import os
import signal
import threading
from pathlib import Path

import uvloop

from batchyard.engines.local.engine import MACHINE, LocalEngine
from batchyard.model.protocol.messages import (
    BarriersReported,
    Boot,
    Clear,
    DiskChanged,
    ErrorReported,
    Hello,
    Launch,
    Measured,
    Result,
    Returned,
    Welcome,
)
from batchyard.model.settings import AgentSettings
from tests.support.processes import is_alive
from tests.support.waiting import wait_for

NODE = "node-1"
TASK = "workitems/job/job-1/task"
BASE_ENVIRONMENT = {"PATH": "/usr/bin:/bin"}


class Machine:
    """Plays the server: it welcomes each Hello, unless told not to, and keeps every report."""

    name = MACHINE

    def __init__(self, directory: Path):
        self.directory = directory
        self.root = directory / "nodes" / NODE
        self.wd = self.root / TASK / "wd"
        self.welcoming = True
        self.batches, self.hellos, self.results = [], [], {}
        self.returned, self.error_reports = [], []
        self.host_metrics, self.shortages = [], []
        self.settings = AgentSettings()
        self.disconnections = 0
        self.engine = None
        self.barrier_reports = []
        self.next_order = itertools.count(1).__next__
        self.loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever)
        self._thread.start()

    def reported(self, machine, reports):
        self.batches.append(reports)
        for report in reports:
            if isinstance(report, Result):
                self.results[report.order] = report
            elif isinstance(report, Returned):
                self.returned += report.orders
            elif isinstance(report, ErrorReported):
                self.error_reports.append(report)
            elif isinstance(report, BarriersReported):
                self.barrier_reports.append(report)
            elif isinstance(report, Measured):
                self.host_metrics.append(report.host_metrics)
            elif isinstance(report, DiskChanged):
                self.shortages.append(report.shortage)
            else:
                if self.welcoming:
                    self.engine.send(machine, [self.welcome(report)])
                self.hellos.append(report)

    def disconnected(self, machine):
        self.disconnections += 1

    def welcome(self, hello: Hello):
        return Welcome(session=hello.session, environment=BASE_ENVIRONMENT, settings=self.settings)

    def start(self, **options):
        self.engine = LocalEngine(self.directory, **options)
        self._call(self.engine.start(self))
        return self.hellos[-1]

    def stop(self, *, keep_tasks):
        self._call(self.engine.stop(keep_tasks=keep_tasks))

    def close(self):
        try:
            if self.engine is not None:
                self.stop(keep_tasks=False)
            self._end_agent()
        finally:
            self.loop.call_soon_threadsafe(self.loop.stop)
            self._thread.join()
            self.loop.close()

    def agent_pid(self):
        path = self.directory / "agent.pid"
        return int(path.read_text() or 0) if path.exists() else 0

    def signal_agent(self, number=signal.SIGKILL):
        pid = self.agent_pid()
        assert pid
        os.kill(pid, number)
        wait_for(lambda: not is_alive(pid))

    def send(self, *commands):
        self.loop.call_soon_threadsafe(self.engine.send, self.name, commands)

    def ask(self, request):
        return self._call(self.engine.ask(self.name, request))

    def launch_order(self, command, **fields):
        """A text is a shell script, and a list is the arguments themselves."""
        defaults = {"node_id": NODE, "directory": TASK, "environment": {}, "directory_variables": {}}
        arguments = ["sh", "-c", command] if isinstance(command, str) else command
        return Launch(order=self.next_order(), arguments=arguments, **(defaults | fields))

    def clear_order(self, directory, *, remove):
        return Clear(order=self.next_order(), node_id=NODE, directory=directory, remove=remove)

    def launch(self, command, **fields):
        launch = self.launch_order(command, **fields)
        self.send(launch)
        return launch.order

    def result(self, order):
        return wait_for(lambda: self.results.get(order))

    def run(self, command, **fields):
        return self.result(self.launch(command, **fields))

    def carry_out(self, order):
        self.send(order)
        return self.result(order.order)

    def boot(self):
        """Also a barrier: when it returns, the agent has dealt with all earlier commands."""
        return self.carry_out(Boot(order=self.next_order(), node_id=NODE))

    def output(self):
        return (self.root / TASK / "stdout.txt").read_text()

    def pids(self, count, directory=TASK):
        """Wait until a task has written so many process ids to wd/pids."""
        path = self.root / directory / "wd" / "pids"
        wait_for(lambda: path.exists() and path.read_text().count("\n") >= count)
        return [int(line) for line in path.read_text().split()]

    def trash_is_empty(self):
        return not any((self.directory / "trash").iterdir())

    def _end_agent(self):
        if self.agent_pid():
            self.start()
            self.stop(keep_tasks=False)

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(60)
