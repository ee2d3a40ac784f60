"""The dashboard of a cluster, in a browser on another host."""

from playwright.sync_api import expect

from tests.support.cluster import PATIENCE
from tests.support.hosts import SHARED
from tests.web.conftest import chromium
from tests.web.yard import Yard, show, task


def test_over_tls_a_page_follows_output_cancels_and_names_a_machine_that_is_cut_off(cluster, unique_id):
    gate = unique_id("gate")
    script = f"echo first; until [ -e {SHARED / gate} ]; do sleep 0.1; done; echo second; exec sleep 600"
    with Yard(cluster.server, authority=cluster.server.credentials.authority) as yard, chromium() as browser:
        pool = yard.pool()
        job = yard.job(pool, [task("talker", script), task("next")])
        # Chromium reads authorities only from a database of its own.
        page, faults = browser.new_page(ignore_https_errors=True), []
        page.on("pageerror", lambda fault: faults.append(str(fault)))
        yard.log_in(page)
        assert page.url.startswith(f"https://{cluster.server.host.address}:")
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]

        state = page.locator(".heading .state")
        show(page, f"jobs/{job}/tasks/talker")
        expect(page.get_by_role("log")).to_contain_text("first")
        (cluster.shared / gate).touch()
        expect(page.get_by_role("log")).to_contain_text("second")
        page.get_by_role("button", name="Cancel task").click()
        page.get_by_role("dialog").get_by_role("button", name="Cancel task").click()
        expect(state).to_have_text("cancelled")

        show(page, f"jobs/{job}/tasks/next")
        expect(state).to_have_text("running")
        (node,) = yard.items(f"/pools/{pool}/nodes")
        host = cluster.host_at(node["ipAddress"])
        host.disconnect()
        try:
            expect(state).to_have_text("unreachable")
            show(page, "machines")
            machine = page.locator(".machine").filter(has=page.get_by_text(host.name, exact=True))
            expect(machine.locator(".state")).to_have_text("down", timeout=PATIENCE * 1000)
            expect(page.locator(".presence")).to_have_text("Live")
        finally:
            cluster.mend()
            cluster.wait_whole()
        assert faults == []
