import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import psutil
import pytest

from batchyard.model.protocol.file_requests import UploadLogs
from batchyard.model.protocol.messages import Boot, Resync, Stop, Upload
from batchyard.model.records import Package
from batchyard.model.settings import AgentSettings, StorageAccess
from batchyard.model.specs.files import ContainerDestination, Destination, OutputFile, ResourceFile, UploadOptions
from tests.engines.harness import NODE, TASK
from tests.support.processes import is_alive
from tests.support.waiting import wait_for


class Site(ThreadingHTTPServer):
    """Serves and takes files by the last part of their path. One named "slow" waits for `release`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.requests = {"slow": b"at last"}, []
        self.release = threading.Event()

    def file(self, name):
        return ResourceFile(http_url=f"{self.url}/{name}", file_path=name)

    def package(self):
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as contents:
            contents.writestr("tool.txt", "packed")
        digest = hashlib.sha256(archive.getvalue()).hexdigest()
        self.files[digest] = archive.getvalue()
        return Package(application_id="tool", variable="TOOL", version="1", digest=digest)

    def handle_error(self, *_):
        """Clients are killed on purpose."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.server.files.get(self._arrive())
        self._reply(404 if body is None else 200, body or b"")

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.files[self._arrive()] = body
        self._reply(201, b"")

    def log_message(self, *_):
        pass

    def _arrive(self):
        name = unquote(self.path.partition("?")[0]).rpartition("/")[2]
        self.server.requests.append(name)
        if name == "slow":
            self.server.release.wait()
        return name

    def _reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def site(unstarted):
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        unstarted.settings = AgentSettings(storage=StorageAccess(endpoint=site.url, token="token"))
        yield site
        site.release.set()
        site.shutdown()


def stalled_transfer(machine, site):
    wait_for(lambda: "slow" in site.requests)
    children = psutil.Process(machine.agent_pid()).children()
    (transfer,) = (child for child in children if "batchyard.transfer" in child.cmdline())
    return transfer.pid


def upload_order(machine, launch, name):
    file = OutputFile(
        file_pattern="$AZ_BATCH_TASK_DIR/stdout.txt",
        destination=Destination(container=ContainerDestination(container_url="batchyard://results", path=name)),
        upload_options=UploadOptions(upload_condition="taskcompletion"),
    )
    return Upload(order=machine.next_order(), launch=launch, files=(file,))


@pytest.mark.slow
def test_files_and_packages_arrive_before_the_command_and_only_once(site, machine):
    site.files |= {"own": b"own ", "common": b"common "}
    staged = {"resource_files": (site.file("own"),), "common_files": (site.file("common"),)}
    script = 'cat own ../../common "$TOOL/tool.txt"; ls -A ..'
    package = site.package()
    staged["directory_variables"] = {"TOOL": package.directory}
    for retry in (False, True):
        assert machine.run(script, packages=(package,), retry=retry, **staged).exit_code == 0
        assert machine.output().split() == ["own", "common", "packedcerts", "stderr.txt", "stdout.txt", "wd"]
    assert site.requests == [package.digest, "common", "own"]


def test_a_failed_fetch_runs_nothing_and_a_retry_fetches_again(site, machine):
    failed = machine.run("echo ran", resource_files=(site.file("late"),))
    assert (failed.exit_code, failed.stopped, machine.output()) == (None, False, "")
    assert "late" in repr(failed.failure)
    site.files["late"] = b"here"
    assert machine.run("cat late", resource_files=(site.file("late"),), retry=True).exit_code == 0


def test_a_stalled_fetch_blocks_nobody_and_counts_as_running_time(site, machine):
    order = machine.launch("cat slow", resource_files=(site.file("slow"),))
    stalled_transfer(machine, site)
    site.files["quick"] = b""
    other = machine.run("cat quick", directory=f"{TASK}2", resource_files=(site.file("quick"),))
    site.release.set()
    assert (other.exit_code, machine.result(order).exit_code) == (0, 0)
    assert machine.result(order).start_time < other.start_time


@pytest.mark.parametrize("how", ["stop", "clear", "shutdown"])
def test_a_launch_is_stopped_while_it_fetches(site, machine, how):
    order = machine.launch("true", resource_files=(site.file("slow"),))
    transfer = stalled_transfer(machine, site)
    if how == "shutdown":
        machine.stop(keep_tasks=False)
        (result,) = machine.start().finished
    else:
        machine.send(Stop(order=order) if how == "stop" else machine.clear_order("workitems", remove=True))
        result = machine.result(order)
    assert (result.stopped, result.exit_code, result.failure) == (True, None, None)
    assert not is_alive(transfer)


def test_the_next_agent_ends_a_transfer(site, either_machine):
    either_machine.launch("true", resource_files=(site.file("slow"),))
    transfer = stalled_transfer(either_machine, site)
    either_machine.signal_agent()
    wait_for(lambda: len(either_machine.hellos) == 2)
    assert not is_alive(transfer)


@pytest.mark.slow
def test_an_upload_that_a_shutdown_cuts_short_can_be_sent_again(site, machine):
    launch = machine.launch_order("echo result")
    machine.carry_out(launch)
    upload = upload_order(machine, launch, "slow")
    machine.send(upload)
    transfer = stalled_transfer(machine, site)
    machine.stop(keep_tasks=False)
    assert not is_alive(transfer)
    assert [result.order for result in machine.start().finished] == [launch.order]
    assert [hello.synced_by for hello in machine.hellos] == ["", machine.hellos[0].boot]
    site.release.set()
    assert machine.carry_out(upload).failure is None
    assert site.files["slow"] == b"result\n"


def test_a_running_transfer_follows_a_server_that_has_moved(site, unstarted):
    moved = unstarted.settings
    unstarted.settings = AgentSettings(storage=StorageAccess(endpoint=f"{site.url}/old", token="token"))
    site.RequestHandlerClass = type(
        "Moved", (Handler,), {"do_GET": lambda it: it._reply(503, b"") if "/old/" in it.path else Handler.do_GET(it)}
    )
    unstarted.start()
    package = site.package()
    boot = Boot(order=unstarted.next_order(), node_id=NODE, packages=(package,))
    unstarted.send(boot)
    wait_for(psutil.Process(unstarted.agent_pid()).children)
    unstarted.settings = moved
    unstarted.send(Resync())
    assert unstarted.result(boot.order).failure is None
    assert (unstarted.root / package.directory / "tool.txt").read_text() == "packed"


def test_a_transfer_that_dies_is_a_failure(site, machine):
    order = machine.launch("true", resource_files=(site.file("slow"),))
    psutil.Process(stalled_transfer(machine, site)).kill()
    assert machine.result(order).failure.message == "The transfer's process gave no result: it ended with status -9."


def test_only_the_stretch_of_the_log_that_was_asked_for_is_uploaded(site, machine):
    booted = machine.boot().end_time
    with (machine.directory / "agent.log").open("a") as log:
        log.write("2200-01-01 00:00:00,000 [1] ERROR later\nits traceback\n")
    reply = machine.ask(UploadLogs(container_url="batchyard://logs", directory="pool/node", start=booted))
    assert [entry.name for entry in reply.entries] == ["pool/node/agent.log"]
    assert site.files["agent.log"].decode().splitlines() == [
        "2200-01-01 00:00:00,000 [1] ERROR later",
        "its traceback",
    ]
    machine.ask(UploadLogs(container_url="batchyard://logs", directory="pool/node", start=0, end=booted))
    assert b"Tasks are ended by" in site.files["agent.log"]
    assert b"later" not in site.files["agent.log"]
