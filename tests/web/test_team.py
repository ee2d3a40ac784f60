"""What the dashboard shows of another user's work."""

from playwright.sync_api import expect

from tests.web.yard import Yard, card, show, task


def test_another_users_job_shows_its_owner_and_progress_and_nothing_more(visitor, own_server):
    with Yard(own_server.add_user("ada")) as ada, Yard(own_server.add_user("bob")) as bob:
        job = ada.job(ada.pool(), [task("hidden")])
        with visitor(bob.endpoint) as page:
            bob.log_in(page)
            page.get_by_role("button", name="Everyone's").click()
            expect(card(page, "Latest jobs").get_by_role("cell", name="ada", exact=True)).to_be_visible()
            show(page, f"jobs/{job}")
            expect(page.get_by_text("Only ada and administrators can see this job's tasks")).to_be_visible()
            expect(page.get_by_role("button", name="Cancel job")).to_have_count(0)
            ada.request("POST", f"/jobs/{job}/terminate")
            expect(page.locator(".heading .state")).to_have_text("cancelled")
