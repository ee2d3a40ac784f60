"""A page is current, or says that it is not."""

import os
import signal
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.web.yard import Yard, card, show, task

pytestmark = pytest.mark.slow

AWAY = "The server is not answering"


@contextmanager
def frozen(server):
    os.kill(server.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(server.pid, signal.SIGCONT)


def test_a_frozen_server_is_called_away_and_the_page_is_fresh_soon_after(own_server, visitor):
    with visitor(own_server.endpoint) as page, Yard(own_server) as yard:
        job = yard.job("none", [task("before")])
        page.clock.install()
        yard.log_in(page)
        show(page, f"jobs/{job}")
        expect(card(page, "Tasks")).to_contain_text("before")
        expect(page.locator(".presence")).to_have_text("Live")

        with frozen(own_server):
            with page.expect_request(lambda request: f"/jobs/{job}/task" in request.url):
                page.evaluate("async () => (await import('./sources.js')).refreshAll()")
            page.clock.run_for(20_000)
            expect(page.locator(".presence")).to_have_text("Away", timeout=10_000)
            expect(page.get_by_role("alert")).to_contain_text(f"{AWAY}. This page is as of")
        expect(page.locator(".presence")).to_have_text("Live")
        yard.add(job, [task("after")])
        expect(card(page, "Tasks")).to_contain_text("after")


def test_without_a_server_no_node_shows_anothers_tasks_and_actions_say_why_they_fail(own_server, visitor):
    with visitor(own_server.endpoint, excused=["net::ERR_", "503"]) as page, Yard(own_server) as yard:
        pool = yard.pool(nodes=2)
        job = yard.job(pool, [task("lodger")])
        yard.await_counts(job, running=1)
        busy = yard.get(f"/jobs/{job}/tasks/lodger")["nodeInfo"]["nodeId"]
        (idle,) = {node["id"] for node in yard.items(f"/pools/{pool}/nodes")} - {busy}
        yard.log_in(page)
        show(page, f"pools/{pool}?node={busy}")
        expect(card(page, busy)).to_contain_text("lodger")
        other = page.context.new_page()
        other.goto(f"{yard.endpoint}/ui/#/jobs/{job}")
        expect(other.get_by_role("button", name="Cancel job")).to_be_visible()

        own_server.kill()
        show(page, f"pools/{pool}?node={idle}")
        expect(page.get_by_role("main")).to_contain_text(AWAY)
        expect(page.get_by_role("link", name="lodger", exact=True)).to_have_count(0)
        other.get_by_role("button", name="Cancel job").click()
        expect(other.get_by_role("dialog")).to_contain_text(AWAY)

        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_role("main")).to_contain_text("the server could not be told")
        assert page.evaluate("localStorage['batchyard-proof']") is None
        own_server.start()
        page.get_by_role("button", name="Try again").click()
        expect(page.get_by_role("heading")).to_have_text("Log in to Batchyard")


def test_a_part_that_cannot_be_renewed_is_named_while_the_server_answers(yard, visitor):
    job = yard.job("none", [task("before")])
    busy = {"code": "ServerBusy", "message": {"value": "The server is busy."}}
    with visitor(yard.endpoint, excused=["503"]) as page:
        yard.log_in(page)
        show(page, f"jobs/{job}")
        expect(card(page, "Tasks")).to_contain_text("before")
        page.route(f"**/api/jobs/{job}/*", lambda route: route.fulfill(status=503, json=busy))
        yard.add(job, [task("after")])
        expect(page.locator(".presence")).to_have_text("Delayed")
        expect(page.locator(".notices")).to_contain_text("The server is busy. A part of this page is as of")
        expect(card(page, "Tasks")).to_contain_text("before")

        page.unroute_all()
        expect(card(page, "Tasks")).to_contain_text("after")
        expect(page.locator(".presence")).to_have_text("Live")
