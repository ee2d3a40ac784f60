"""Who gets in, and how far."""

import os
import ssl
import subprocess
import sys
from base64 import b64decode

import httpx
import pytest
import trustme
from playwright.sync_api import expect

from batchyard.model.callers import Caller
from batchyard.model.records import first_user
from batchyard.model.times import SECOND
from batchyard.service.users import Users
from batchyard.web.logins import SESSION_SECONDS, TICKET_SECONDS, Sessions, Tickets
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for
from tests.web.yard import Yard, card, show, task


@pytest.fixture
def session(yard):
    http = yard.session()
    yield http
    http.close()


def test_the_ui_command_opens_a_link_that_logs_in_once(server, visitor, tmp_path):
    opener, opened = tmp_path / "browser", tmp_path / "opened"
    opener.write_text(f'#!/bin/sh\necho "$1" >> {opened}\n')
    opener.chmod(0o755)
    command = [sys.executable, "-m", "batchyard", "ui", "--data", server.data]
    environment = os.environ | {"BROWSER": str(opener)}
    printed, link = (
        subprocess.run(command + flags, env=environment, capture_output=True, text=True, check=True).stdout.strip()
        for flags in (["--no-browser"], [])
    )
    assert opened.read_text().split() == [link]
    assert printed != link
    assert server.key.rstrip("=") not in link

    with visitor(server.endpoint, excused=["403"]) as page:
        page.goto(server.endpoint)
        expect(page.get_by_role("heading")).to_have_text("Log in to Batchyard")
        page.goto(link)
        expect(card(page, "Latest jobs")).to_be_visible()
        assert "ticket" not in page.url
        (cookie,) = page.context.cookies()
        assert (cookie["httpOnly"], cookie["sameSite"], cookie["path"]) == (True, "Lax", "/ui/")

        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_role("heading", name="Log in to Batchyard", exact=True)).to_be_visible()
        wait_for(lambda: page.context.cookies() == [])
        page.goto(link)
        expect(page.get_by_role("alert")).to_have_text("This link has been used or has expired.")


def test_without_a_login_there_is_only_the_login_page(server):
    with httpx.Client(base_url=server.endpoint, trust_env=False) as http:
        assert http.get("/ui/login").status_code == 200
        for path in ("/ui/", "/ui/main.js", "/ui/index.html"):
            assert http.get(path).headers["location"] == "/ui/login"
        for path in ("/ui/api/jobs", "/ui/api/events", "/ui/api/nothing"):
            assert http.get(path).status_code == 403
        assert http.post("/batchyard/v1/dashboard/tickets").status_code == 403


def test_tickets_and_sessions_expire():
    tickets, sessions = Tickets(), Sessions("account", Users({0: first_user()}))
    caller = Caller(first_user())
    assert tickets.redeem(tickets.issue(caller, 0), TICKET_SECONDS * SECOND - 1) == caller
    assert not tickets.redeem(tickets.issue(caller, 0), TICKET_SECONDS * SECOND)

    cookie = sessions.open(caller.user, "host:1", 0).cookie
    headers = {"host": "host:1", "cookie": f"{sessions.cookie_name('host:1')}={cookie}"}
    assert sessions.holder_of(headers, SESSION_SECONDS * SECOND - 1).user == caller.user
    assert sessions.holder_of(headers, SESSION_SECONDS * SECOND) is None
    assert sessions.holder_of(headers | {"cookie": headers["cookie"].replace("=", "=9")}, 0) is None
    assert sessions.cookie_name("host:1") != sessions.cookie_name("host:2")


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://elsewhere.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "elsewhere.invalid", "Origin": "http://elsewhere.invalid"},
        {"Batchyard-Proof": "wrong"},
    ],
)
def test_foreign_requests_are_refused(yard, session, headers):
    job = yard.job("none")
    assert session.get(f"api/jobs/{job}", headers=headers).status_code == 403
    assert session.post(f"api/jobs/{job}/terminate", headers=headers).status_code == 403
    assert session.get(f"api/jobs/{job}").json()["state"] == "active"


def test_a_host_name_is_served_once_the_key_has_been_used_with_it(yard, session):
    host = {"Host": "head.invalid:7420"}
    assert session.get("login", headers=host).status_code == 403
    yard.request("POST", "/batchyard/v1/dashboard/tickets", headers=host)
    assert session.get("login", headers=host).status_code == 200


def test_a_page_on_another_port_gets_nowhere_even_with_the_cookie(yard, visitor, neighbour):
    job = yard.job("none")
    with visitor(yard.endpoint, neighbour.origin, excused=["403", "ERR_BLOCKED_BY_RESPONSE"]) as page:
        yard.log_in(page)
        page.goto(f"{neighbour.origin}/ui/")
        cancel = "url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'}).catch(() => {})"
        page.evaluate(f"async url => {{ await ({cancel})(url) }}", f"{yard.endpoint}/ui/api/jobs/{job}/terminate")
    assert yard.get(f"/jobs/{job}")["state"] == "active"

    assert neighbour.cookies[0].startswith("batchyard-")
    replayed = httpx.get(f"{yard.endpoint}/ui/api/jobs", headers={"Cookie": neighbour.cookies[0]}, trust_env=False)
    assert replayed.status_code == 403


def test_a_session_creates_and_deletes_nothing(yard, session):
    job = yard.job("none")
    for method, path in (
        *(("POST", path) for path in ("jobs", "pools", f"jobs/{job}/tasks", f"jobs/{job}/addtaskcollection")),
        *((method, f"jobs/{job}") for method in ("PATCH", "PUT", "DELETE")),
        ("POST", "batchyard/v1/dashboard/tickets"),
    ):
        assert session.request(method, f"api/{path}", json=task("t")).status_code in (400, 405)
        cookie = {"Cookie": "; ".join(map("=".join, session.cookies.items()))}
        assert session.request(method, f"{yard.endpoint}/{path}", headers=cookie).status_code == 403
    assert yard.get(f"/jobs/{job}/tasks")["value"] == []


@pytest.mark.parametrize("path", ["", "login", "main.js", "api/jobs", "api/nothing", "nothing"])
def test_every_reply_forbids_framing_sniffing_and_outside_sources(session, path):
    headers = session.get(path).headers
    assert headers["x-content-type-options"] == "nosniff"
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(
        headers["content-security-policy"].split("; ")
    )


def test_the_cookie_is_secure_under_tls(tmp_path):
    authority, pem = trustme.CA(), tmp_path / "server.pem"
    issued, trust = authority.issue_cert("127.0.0.1"), ssl.create_default_context()
    issued.cert_chain_pems[0].write_to_path(pem)
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    authority.configure_trust(trust)
    flags = ("--tls-cert", pem, "--tls-key", tmp_path / "key.pem")
    with ServerProcess(tmp_path / "data", *flags) as server, Yard(server, pem) as yard:
        session = yard.session(verify=trust)
        assert [cookie.secure for cookie in session.cookies.jar] == [True]
        assert session.get("api/jobs").status_code == 200
        session.close()


def test_a_new_server_is_empty_and_its_restart_is_noticed_and_outlasted(own_server, visitor):
    with visitor(own_server.endpoint, excused=["net::ERR_", "503"]) as page, Yard(own_server) as yard:
        yard.log_in(page)
        expect(card(page, "Latest jobs")).to_contain_text("No jobs yet")
        expect(card(page, "Pools")).to_contain_text("No pools")
        show(page, "jobs")
        before = yard.job("none")
        expect(card(page, "Jobs")).to_contain_text(before)

        own_server.kill()
        expect(page.get_by_role("alert")).to_contain_text("The server is not answering")
        expect(card(page, "Jobs")).to_contain_text(before)

        own_server.start()
        expect(card(page, "Jobs")).to_contain_text(yard.job("none"))
        expect(page.get_by_role("alert")).to_have_count(0)


def test_the_route_of_output_reads_no_other_file(yard, session):
    pool = yard.pool()
    job = yard.job(pool, [task("t", "echo private > secret.txt; echo public")])
    yard.await_counts(job, succeeded=1)
    where = yard.get(f"/jobs/{job}/tasks/t")["nodeInfo"]
    output, directory = f"api/pools/{pool}/nodes/{where['nodeId']}/output", where["taskRootDirectory"]
    assert b64decode(session.get(output, params={"directory": directory}).json()["data"]) == b"public\n"
    assert session.get(output, params={"directory": directory, "stream": "wd/secret.txt"}).status_code == 400
    assert "data" not in session.get(output, params={"directory": f"{directory}/wd/secret.txt\0"}).json()


@pytest.mark.parametrize("query", ["skip=-1", "from=soon", "from=5&to=4", f"to={10**30}"])
def test_a_bad_number_is_named(yard, session, query):
    reply = session.get(f"api/jobs/{yard.job('none')}/timeline?{query}")
    assert (reply.status_code, reply.json()["code"]) == (400, "InvalidQueryParameterValue")
