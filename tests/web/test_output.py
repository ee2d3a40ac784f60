"""Logs in the browser."""

import re
from base64 import b64decode, b64encode

import pytest
from playwright.sync_api import expect

from tests.support.escape_codes import SHOWN
from tests.web.yard import card, show, task

LINES = 200_000
_TOP = """log => [...log.children].find(line => line.offsetTop + line.offsetHeight > log.scrollTop + 1).textContent"""
_AT_END = "log => log.scrollTop > 0 && log.scrollHeight - log.scrollTop - log.clientHeight < 2"


@pytest.fixture
def stepwise(page, yard, tmp_path):
    """Shows a task that runs one more of its steps whenever the returned function is called."""

    def start(*steps):
        gates = [tmp_path / str(number) for number in range(len(steps))]
        waits = (f"{step}; until [ -e {gate} ]; do sleep 0.05; done" for step, gate in zip(steps, gates, strict=True))
        show(page, f"jobs/{yard.job(yard.pool(), [task('t', '; '.join(waits))])}/tasks/t")
        return lambda: gates.pop(0).touch()

    return start


def finished(yard, script):
    """The job, and the address and query of its task's output."""
    pool = yard.pool()
    job = yard.job(pool, [task("t", script)])
    yard.await_counts(job, completed=1)
    node = yard.get(f"/jobs/{job}/tasks/t")["nodeInfo"]["nodeId"]
    return job, f"api/pools/{pool}/nodes/{node}/output", {"job": job, "task": "t"}


def line(page, text):
    return page.get_by_role("log").locator("> span", has_text=re.compile(rf"^{text}\s*$"))


def test_escape_codes_read_as_on_a_terminal_in_the_log_and_in_the_reason(page, yard, tmp_path):
    (tmp_path / "out").write_bytes("".join(written for written, _ in SHOWN).encode())
    job, _, _ = finished(yard, rf"cat {tmp_path}/out; printf '1%%\r2%%\n\033[31mOops\033(B\033[m!\n' >&2; exit 1")
    show(page, f"jobs/{job}/tasks/t")
    log = page.get_by_role("log")
    expect(log).to_contain_text("wide end")
    assert log.text_content() == "".join(shown for _, shown in SHOWN)
    assert (log.locator("a").count(), page.title()) == (0, "t · Batchyard")
    expect(page.locator(".note pre")).to_have_text("2%\nOops!")
    assert yard.get(f"/batchyard/v1/jobs/{job}/tasks/t/why")["stderrTail"] == "2%\nOops!\n"


def test_a_progress_bar_stays_one_line_and_codes_may_be_split_over_reads(page, stepwise):
    go_on = stepwise(r"printf 'start\n10%%'", r"printf '\r20%% \033[3'", r"printf '1mcaf\303'", r"printf '\251\033[m.'")
    log = page.get_by_role("log")
    for shown in ("10%", "20%", "20% caf", "20% café."):
        expect(log.locator("> span")).to_have_text(["start", shown])
        go_on()
    expect(log.locator(".inked")).to_have_text("café")
    assert log.locator(".inked").evaluate("run => run.style.getPropertyValue('--ink')") == "var(--ansi-1)"


def test_output_follows_its_end_until_the_reader_scrolls_and_then_keeps_the_place(page, stepwise):
    go_on = stepwise("seq 200", "seq 201 300", "seq 301 20000")
    log = page.get_by_role("log")
    expect(line(page, 200)).to_be_attached()
    go_on()
    expect(line(page, 300)).to_be_attached()
    assert log.evaluate(_AT_END)

    log.focus()
    line(page, 42).evaluate(
        "row => { row.parentNode.scrollTop = row.offsetTop; getSelection().selectAllChildren(row) }"
    )
    expect(page).to_have_url(re.compile("at="))
    go_on()
    go_on()
    expect(page.locator(".heading")).to_contain_text("succeeded")
    expect(page.get_by_role("button", name="End", exact=True)).to_be_visible()
    expect(log).to_be_focused()
    assert (log.evaluate(_TOP), page.evaluate("String(getSelection()).trim()")) == ("42\n", "42")

    for leave_and_return in (page.reload, lambda: (show(page, "jobs"), card(page, "Jobs").wait_for(), page.go_back())):
        leave_and_return()
        expect(line(page, 42)).to_be_attached()
        assert log.evaluate(_TOP) == "42\n"
    page.get_by_role("button", name="End", exact=True).click()
    expect(line(page, 20000)).to_be_attached()
    assert log.evaluate(_AT_END)


def test_all_of_a_long_log_can_be_scrolled_searched_and_downloaded(page, yard):
    job, _, _ = finished(yard, rf"seq {LINES} | sed 's/^.7777$/& Nee\x1b[1mdle\x1b[m/'")
    show(page, f"jobs/{job}/tasks/t")
    log = page.get_by_role("log")

    def held():
        numbers = [int(text.split()[0]) for text in log.text_content().splitlines()]
        assert numbers == list(range(numbers[0], numbers[-1] + 1))
        assert len(numbers) <= 4001
        return numbers

    expect(line(page, LINES)).to_be_attached()
    for _ in range(4):
        first = held()[0]
        log.evaluate("log => { log.scrollTop = 0 }")
        expect(line(page, first - 1)).to_be_attached()
        assert int(log.evaluate(_TOP)) in (first - 1, first)
    page.get_by_role("button", name="Start", exact=True).click()
    expect(line(page, 1)).to_be_attached()
    for _ in range(4):
        last = held()[-1]
        log.evaluate("log => { log.scrollTop = log.scrollHeight }")
        expect(line(page, last + 1)).to_be_attached()

    page.get_by_role("searchbox", name="Find in the output").fill("needle")
    expect(card(page, "Output").get_by_role("status")).to_have_text("1 of 9 lines")
    expect(log.locator("[aria-current]")).to_have_text("17777 Needle")
    page.get_by_role("searchbox", name="Find in the output").press("Shift+Enter")
    expect(log.locator("[aria-current]")).to_have_text("97777 Needle")
    expect(log.locator("[aria-current] mark")).to_have_text(["Nee", "dle"])
    held()

    with page.expect_download() as saving:
        card(page, "Output").get_by_role("button", name="Download").click()
    saved = saving.value.path().read_bytes().splitlines()
    assert (len(saved), saved[17776]) == (LINES, b"17777 Nee\x1b[1mdle\x1b[m")


def test_a_search_goes_on_as_the_log_grows(page, stepwise):
    go_on = stepwise("printf 'one error\\nan err'", "printf 'or\\nfine\\nerror\\n'")
    page.get_by_role("searchbox", name="Find in the output").fill("error")
    expect(card(page, "Output").get_by_role("status")).to_have_text("1 of 1 line")
    go_on()
    expect(card(page, "Output").get_by_role("status")).to_have_text("1 of 3 lines")


def test_the_page_says_where_a_part_of_the_log_is_missing(page, yard):
    job, _, _ = finished(yard, "true")

    def answer(route):
        start, data = (0, b"head\n") if "before=" in route.request.url else (1005, b"tail\n")
        route.fulfill(json={"start": start, "data": b64encode(data).decode(), "size": 1010})

    page.route(re.compile(r"/output\?"), answer)
    show(page, f"jobs/{job}/tasks/t")
    expect(page.get_by_role("log").locator("> span")).to_contain_text(["head", "1,000 bytes are missing", "tail"])


def test_megabytes_of_one_progress_bar_are_one_line(page, yard):
    job, _, _ = finished(yard, r"echo before; seq -f 'step %06g' 60000 | tr '\n' '\r'; echo; echo after")
    show(page, f"jobs/{job}/tasks/t")
    expect(page.get_by_role("log").locator("> span")).to_have_text(["before", "step 060000", "after"])


def test_each_try_has_its_own_output(page, yard):
    pool = yard.pool()
    script = "echo >> $AZ_BATCH_NODE_SHARED_DIR/count; wc -l < $AZ_BATCH_NODE_SHARED_DIR/count; exit 1"
    job = yard.job(pool, [task("t", script, constraints={"maxTaskRetryCount": 1})])
    yard.await_counts(job, failed=1)
    for place, shown in (("t?try=1", "1"), ("t", "2")):
        show(page, f"jobs/{job}/tasks/{place}")
        expect(page.get_by_role("log")).to_have_text(shown)
    where = yard.get(f"/jobs/{job}/tasks/t")["nodeInfo"]
    address = f"api/pools/{pool}/nodes/{where['nodeId']}/output"
    query = {"job": job, "task": "t", "directory": where["taskRootDirectory"]}
    session = yard.session()
    replies = [session.get(address, params=query | {"number": number}).json() for number in (1, 2, 3)]
    assert [b64decode(reply["data"]) for reply in replies[:2]] == [b"1\n", b"2\n"]
    assert replies[2] == {"problem": "The server has no output of this try."}


def test_a_search_finds_what_is_shown_wherever_a_read_ends(yard):
    script = r"printf 'needle\rhidden\n'; head -c 262141 /dev/zero | tr '\0' x; echo needle; yes many | head -1500"
    _, address, query = finished(yard, script)
    session = yard.session()

    def search(text):
        return session.get(f"{address}/matches", params=query | {"text": text})

    (offset,) = search("NEEDLE").json()["matches"]
    assert offset > 262_000
    assert len(search("many").json()["matches"]) == 1000
    assert [search("x" * size).status_code for size in (0, 200, 201)] == [400, 200, 400]
