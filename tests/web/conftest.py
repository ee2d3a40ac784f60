"""A real Chromium, logged in to a real server. Any console error, or request to another origin, fails the test."""

import os
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.web.yard import Yard

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    found = (shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome"))
    path = os.environ.get("BATCHYARD_TEST_CHROMIUM") or next(filter(None, found), None)
    if path is None:
        pytest.fail("These tests need chromium on PATH, or its path in BATCHYARD_TEST_CHROMIUM.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_QUIET)


@pytest.fixture(scope="session")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def yard(server):
    with Yard(server) as made:
        yield made


@pytest.fixture
def visitor(browser):
    """Opens a page with no login. `excused` are parts of the console errors that the test provokes."""

    @contextmanager
    def visit(*origins, excused=()):
        faults, requests = [], []
        with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
            context.on("console", lambda message: message.type == "error" and faults.append(message.text))
            context.on("weberror", lambda fault: faults.append(str(fault.error)))
            context.on("request", lambda request: requests.append(request.url))
            page = context.new_page()
            page.addresses = requests
            yield page
            assert [fault for fault in faults if not any(part in fault for part in excused)] == []
            assert [url for url in requests if not url.startswith(tuple(f"{origin}/" for origin in origins))] == []

    return visit


@pytest.fixture
def page(visitor, yard):
    with visitor(yard.endpoint) as opened:
        yard.log_in(opened)
        yield opened


@pytest.fixture
def neighbour():
    """A site on another port of the same host. It notes the cookies that it is sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.cookies.append(self.headers["Cookie"])
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.cookies, site.origin = [], f"http://127.0.0.1:{site.server_port}"
        # To a browser, another name is another site altogether.
        site.foreign_origin = f"http://localhost:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        yield site
        site.shutdown()
