"""Links from elsewhere, the end of a session, downloads, and coming back to a place."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.web.yard import Yard, card, show, task

pytestmark = pytest.mark.slow


def title(page):
    return page.get_by_role("heading", level=1)


def follow(page, neighbour, link):
    page.goto(neighbour.foreign_origin)
    page.set_content(f'<a href="{link}">Look at this</a>')
    page.get_by_role("link").click()


def test_a_link_from_another_site_leads_to_its_page_whether_logged_in_or_out(yard, visitor, neighbour):
    job = yard.job("none")
    with visitor(yard.endpoint, neighbour.foreign_origin) as page:
        follow(page, neighbour, f"{yard.endpoint}/ui/#/jobs/{job}")
        expect(page.get_by_text("You will then go on to the page that you asked for")).to_be_visible()
        opened = page.context.new_page()
        opened.goto(yard.link())
        expect(title(opened)).to_have_text(job)
        expect(title(page)).to_have_text(job)
        opened.close()

        for start in ("/ui/", "/", "/ui/login"):
            follow(page, neighbour, f"{yard.endpoint}{start}#/jobs/{job}")
            expect(title(page)).to_have_text(job)
        page.goto(f"{yard.endpoint}/ui/login")
        expect(page.locator(".presence")).to_have_text("Live")


def test_logging_out_ends_the_session_and_sends_other_tabs_to_the_login(yard, visitor):
    job = yard.job("none")
    with visitor(yard.endpoint, excused=["403"]) as page:
        yard.log_in(page)
        other = page.context.new_page()
        other.goto(f"{yard.endpoint}/ui/#/jobs/{job}")
        expect(title(other)).to_have_text(job)
        # It has no stream to lose.
        other.evaluate("Object.defineProperty(document, 'hidden', {value: true})")
        other.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        (cookie,) = page.context.cookies()
        copy = {
            "Cookie": f"{cookie['name']}={cookie['value']}",
            "Batchyard-Proof": page.evaluate("localStorage['batchyard-proof']"),
            "Origin": yard.endpoint,
        }
        with httpx.Client(base_url=f"{yard.endpoint}/ui/api/jobs/", headers=copy, trust_env=False) as http:
            assert http.get(job).status_code == 200
            page.get_by_role("button", name="Log out").click()
            for tab in (page, other):
                expect(title(tab)).to_have_text("Log in to Batchyard")
            assert [http.get(job).status_code, http.post(f"{job}/terminate").status_code] == [403, 403]


def test_a_page_follows_its_session_to_another_user_and_ends_with_the_key(visitor, own_server):
    with Yard(own_server) as admin, visitor(admin.endpoint, excused=["403"]) as page:
        job = admin.job("none", [task("private")])
        admin.log_in(page)
        show(page, f"jobs/{job}")
        expect(card(page, "Tasks")).to_contain_text("private")
        expect(page.locator(".banner .user")).to_have_count(0)

        with Yard(own_server.add_user("ada")) as ada:
            ada.log_in(page.context.new_page())
        expect(page.locator(".banner .user")).to_have_text("ada")
        expect(title(page)).to_have_text(job)
        expect(page.get_by_role("link", name="private", exact=True)).to_have_count(0)

        admin.request("POST", "/batchyard/v1/users/ada/rotate")
        expect(title(page)).to_have_text("Log in to Batchyard")


def test_a_downloads_link_serves_one_address_to_one_session_as_an_attachment(yard):
    job, other = yard.job("none"), yard.job("none")
    session, second = yard.session(), yard.session()
    link, cancel = (
        yard.endpoint + session.get("api/download", params={"address": f"/ui/api/jobs/{job}{end}"}).json()["link"]
        for end in ("?$select=id", "/terminate")
    )
    del session.headers["Batchyard-Proof"], second.headers["Batchyard-Proof"]
    reply = session.get(link)
    assert (reply.json()["id"], reply.headers["content-disposition"]) == (job, "attachment")
    assert "sandbox" in reply.headers["content-security-policy"].split("; ")

    refused = [second.get(link), httpx.get(link, trust_env=False), session.post(cancel)]
    refused += map(session.get, (link.replace(job, other), link.replace("=id", "=state"), f"{link}&more=1"))
    session.delete("session")
    refused.append(session.get(link, headers={"Cookie": reply.request.headers["cookie"]}))
    assert {each.status_code for each in refused} == {403}
    session.close()
    second.close()


def test_a_download_is_saved_or_says_why_not(yard, visitor):
    job = yard.job("none")
    start = "async address => (await import('./api.js')).download(address, 'job.json')"
    with visitor(yard.endpoint, excused=["404"]) as page:
        yard.log_in(page)
        with page.expect_download() as saving:
            page.evaluate(start, f"jobs/{job}?$select=id, state")
        assert (saving.value.suggested_filename, job in saving.value.path().read_text()) == ("job.json", True)
        page.evaluate(start, "jobs/absent")
        expect(page.get_by_role("alert")).to_contain_text(
            "job.json was not downloaded. The specified job does not exist"
        )


def test_back_and_reload_return_to_the_same_page_of_a_list_and_the_same_height(page, yard):
    job = yard.job("none", [task(f"t{number:03}") for number in range(300)])
    rows = page.get_by_role("region", name="Tasks").locator("tbody [data-item]")
    page.set_viewport_size({"width": 1280, "height": 400})
    show(page, f"jobs/{job}")
    expect(rows.first).to_have_text("t000")
    for _ in range(2):
        last = int(rows.last.inner_text()[1:])
        page.get_by_role("button", name="Next").click()
        expect(rows.first).to_have_text(f"t{last + 1:03}")
    name = rows.last.inner_text()
    rows.last.scroll_into_view_if_needed()

    def is_back():
        expect(rows.last).to_have_text(name)
        expect(rows.last).to_be_in_viewport()
        expect(rows.first).not_to_be_in_viewport()

    page.reload()
    is_back()
    rows.last.click()
    expect(title(page)).to_have_text(name)
    expect(title(page)).to_be_in_viewport()
    page.go_back()
    is_back()
