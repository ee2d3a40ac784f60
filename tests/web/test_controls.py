"""Cancel and retry, the keyboard, and the themes."""

from playwright.sync_api import expect

from tests.web.yard import card, show, task


def confirm(page, verb):
    page.get_by_role("dialog").get_by_role("button", name=verb).click()
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_cancel_and_retry_ask_first(page, yard, tmp_path):
    fragile = [task(name, f"echo try; ls {tmp_path / 'mended'}") for name in ("a", "b")]
    job = yard.job(yard.pool(slots=4), [*fragile, task("long"), task("longer")])
    yard.await_counts(job, failed=2, running=2)
    state = page.locator(".heading .state")

    show(page, f"jobs/{job}/tasks/long")
    page.get_by_role("button", name="Cancel task").click()
    confirm(page, "Cancel task")
    expect(state).to_have_text("cancelled")

    show(page, f"jobs/{job}/tasks/a")
    expect(page.get_by_role("log")).to_have_text("try")
    (tmp_path / "mended").touch()
    page.get_by_role("button", name="Retry task").click()
    confirm(page, "Retry task")
    expect(state).to_have_text("succeeded")
    expect(page.get_by_role("log")).to_have_text(f"try {tmp_path / 'mended'}")

    show(page, f"jobs/{job}")
    expect(page.get_by_role("button", name="Cancel job")).to_be_visible()
    page.keyboard.press("c")
    expect(page.get_by_role("button", name="Go back")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert yard.get(f"/jobs/{job}")["state"] == "active"

    page.keyboard.press("c")
    confirm(page, "Cancel job")
    expect(state).to_have_text("cancelled")
    expect(page.get_by_role("button", name="Cancel job")).to_have_count(0)
    page.keyboard.press("r")
    expect(page.get_by_role("dialog")).to_contain_text(f"Retry 3 tasks of {job}?")
    confirm(page, "Retry job")
    yard.await_counts(job, succeeded=2, running=2)


def test_a_refusal_is_shown_in_the_dialog(visitor, yard):
    job = yard.job("none", [task("t")])
    with visitor(yard.endpoint, excused=["409"]) as page:
        yard.log_in(page)
        show(page, f"jobs/{job}/tasks/t")
        page.get_by_role("button", name="Cancel task").click()

        def forestall(route):
            yard.request("POST", f"/jobs/{job}/tasks/t/terminate")
            route.continue_()

        page.route("**/terminate", forestall)
        page.get_by_role("dialog").get_by_role("button", name="Cancel task").click()
        expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("completed")


def test_the_keyboard_alone_reaches_a_task_and_updates_leave_the_focus_alone(page, yard):
    job = yard.job("none", [task("qb"), task("qc"), task("x")])
    press, rows = page.keyboard.press, card(page, "Tasks").locator("tbody a")
    press("2")
    expect(card(page, "Jobs").locator("tbody a").first).to_have_text(job)
    press("j")
    press("Enter")
    expect(rows).to_have_count(3)

    press("/")
    page.keyboard.type("q")
    expect(rows).to_have_text(["qb", "qc"])
    yard.add(job, [task("qd")])
    expect(rows).to_have_text(["qb", "qc", "qd"])
    expect(page.get_by_role("searchbox")).to_be_focused()

    press("Tab")
    expect(card(page, "Tasks").get_by_role("button", name="Task", exact=True)).to_be_focused()
    press("j")
    press("ArrowDown")
    yard.add(job, [task("qa")])
    expect(rows).to_have_text(["qa", "qb", "qc", "qd"])
    expect(rows.nth(2)).to_be_focused()
    expect(rows.nth(2)).to_have_css("outline-style", "solid")
    press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("qc")
    press("u")
    expect(page.get_by_role("heading", level=1)).to_have_text(job)

    press("?")
    expect(page.get_by_role("dialog", name="Keyboard")).to_contain_text("Up a level")
    press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_the_theme_is_the_systems_until_another_is_chosen(page):
    light, dark, root = "rgb(244, 245, 247)", "rgb(14, 17, 22)", page.locator("html")
    expect(root).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(root).to_have_attribute("data-theme", "dark")
    expect(root).to_have_css("background-color", dark)
    page.keyboard.press("t")
    page.reload()
    expect(root).to_have_css("background-color", light)
