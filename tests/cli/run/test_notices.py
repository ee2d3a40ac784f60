"""What a real server posts to the address of `--notify`, and what it keeps to itself."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.waiting import wait_for

TOKEN = "t0ken-in-the-address"
VALUE = "value-in-the-environment"


class Receiver(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/{TOKEN}"
        self.status = 204
        self.posts = queue.Queue()

    def next_post(self, status):
        """The next that was answered with this status."""
        while (post := self.posts.get(timeout=60))[0] != status:
            pass
        return json.loads(post[1])


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status, body = self.server.status, self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.server.posts.put((status, body))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever).start()
        yield receiver
        receiver.shutdown()


@pytest.fixture
def cli(alone, own_server):
    alone.environment |= own_server.environment | {"HIDDEN": VALUE}
    return alone


@pytest.mark.slow
def test_a_notice_is_tried_again_after_a_kill_of_the_server_and_shows_no_secret(cli, own_server, receiver):
    receiver.status = 503
    run = cli("run", "--name", "fit", "--notify", receiver.url, "--", "sh", "-c", "echo $HIDDEN >&2; exit 3")
    refused = receiver.next_post(503)
    wait_for(lambda: b"answered with status 503" in cli("why", "fit").stdout)
    shown = run.stderr + (cli("why", "fit").stdout + cli("jobs", "fit", "--json").stdout).decode()

    own_server.kill()
    receiver.status = 204
    own_server.start()
    notice = receiver.next_post(204)
    assert notice == refused
    assert (notice["jobId"], notice["result"], notice["taskCounts"]["failed"]) == ("fit", "failed", 1)
    wait_for(lambda: b"notice" not in cli("why", "fit").stdout)
    assert VALUE not in json.dumps(notice)
    assert TOKEN not in shown + json.dumps(notice) + own_server.log.read_text()


@pytest.mark.slow
def test_a_job_that_is_retried_posts_each_of_its_ends(cli, receiver, tmp_path):
    cli("run", "--name", "fit", "--notify", receiver.url, "--", "test", "-e", "mended")
    (tmp_path / "mended").touch()
    cli("retry", "fit")
    first, second = receiver.next_post(204), receiver.next_post(204)
    assert (first["result"], second["result"]) == ("failed", "succeeded")
    assert second["text"] == "Job fit succeeded. Tasks: 1 succeeded, 0 failed."
    assert first["id"] != second["id"]


@pytest.mark.slow
def test_a_redirect_is_no_delivery(cli, receiver):
    receiver.status = 307
    cli("run", "--name", "fit", "--notify", receiver.url, "--", "true")
    wait_for(lambda: b"answered with status 307" in cli("why", "fit").stdout)


@pytest.mark.slow
def test_a_detached_job_follows_its_predecessor_and_tells_of_it_after_a_kill(cli, own_server, receiver, latch):
    cli("run", "-d", "--name", "prep", "--", "sh", "-c", latch.script)
    cli("run", "-d", "--name", "fit", "--after", "prep", "--notify", receiver.url, "--", "true")
    own_server.kill()
    own_server.start()
    assert b"[WaitingForJob]" in cli("why", "fit").stdout
    latch.open()
    assert receiver.next_post(204)["result"] == "succeeded"
