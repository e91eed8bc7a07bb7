"""The page in Chromium, against the command in a process of its own."""

import re
import resource
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.command import record
from tests.tools import need

pytestmark = pytest.mark.browser
HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>'
WAIT = {"timeout": 60_000}


@pytest.fixture
def browser():
    need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def start():
    """Return what starts the command, and gives its process and the address that it has printed."""
    processes = []

    def started(*flags, data="rows.csv"):
        command = [sys.executable, "-m", "dagefast", "label", data, "--out", "run", *flags]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        (address,) = re.findall(r"http://127\.0\.0\.1:\S+", processes[-1].stdout.readline())
        return processes[-1], address

    yield started
    for process in processes:
        process.kill()
        process.communicate()


def opened(browser, address, **settings):
    page = browser.new_page(**settings)
    page.goto(address)
    expect(page.locator("#row")).to_be_visible()
    return page


def row_of(page):
    return int(page.locator("body").get_attribute("data-row"))


def press(page, *keys):
    """Press keys, and wait for another row."""
    before = page.locator("body").get_attribute("data-row")
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("body")).not_to_have_attribute("data-row", before, **WAIT)


def answer_truly(page, truth):
    """Use the class's digit, or else add it."""
    name, known = truth[row_of(page)], classes_on(page).all_inner_texts()
    press(page, *([str(known.index(name) + 1)] if name in known else ["/", *name, "Shift+Enter"]))


def saved():
    return pd.read_csv("run/answers.csv").dropna(subset="label").set_index("row").label.to_dict()


def stop(process):
    process.kill()
    process.wait()


def classes_on(page):
    return page.locator("#classes td:first-child")


def test_a_whole_sitting_by_keyboard_with_a_kill_and_two_tabs(browser, start, truth):
    flags = "--id", "key", "--audit-rows", "50", "--target", "0.85"
    process, address = start(*flags)
    page, requests = opened(browser, address), []
    page.on("request", lambda request: requests.append(request.url))
    for _ in range(14):
        answer_truly(page, truth)
    expect(page.locator("#guess button")).to_be_visible(**WAIT)
    assert all(url.startswith(address.partition("?")[0]) for url in requests)

    row = row_of(page)
    for key in ("/", *"lwo", "Enter", "Escape"):  # a typo does nothing
        page.keyboard.press(key)
    press(page, "/", *truth[row][:2], "Enter")
    press(page, "u")
    assert (row_of(page), row in saved()) == (row, False)
    press(page, "s")
    answer_truly(page, truth)
    stop(process)
    page.keyboard.press("1")
    expect(page.locator("#problem")).to_contain_text("is not running")
    assert saved() == {each: truth[each] for each in saved()}
    assert len(saved()) == 15

    _, address = start(*flags)
    page = opened(browser, address)
    expect(page.locator("#behind")).to_be_visible(**WAIT)
    other = opened(browser, address)
    expect(page.locator("#progress")).to_have_text("15 of 300 rows labeled")
    expect(page.locator("#curve .line")).to_have_count(1)
    press(page, "Enter")
    expect(other.locator("#progress")).to_have_text("16 of 300 rows labeled")
    other.close()
    page.reload()
    expect(page.locator("#guess button")).to_be_visible()
    page.keyboard.press("m")
    expect(page.locator("#similar button")).to_have_count(12)
    press(page, "3", "Enter")
    assert len(saved()) == 16 + 11

    page.keyboard.press("a")
    expect(page.locator("body")).to_have_attribute("data-phase", "auditing", **WAIT)
    for _ in range(50):
        assert "%" not in page.locator("#choice").inner_text()
        answer_truly(page, truth)
    page.keyboard.press("f")
    expect(page.locator("#message")).to_contain_text("With 90% confidence", **WAIT)
    table = pd.read_csv("run/predictions.csv")
    assert np.mean((table.predicted_label == truth)[table.label_certified]) >= 0.95
    assert record(Path("run"))["rows"]["given"] == 27
    assert len(saved()) == 27 + 50
    with page.expect_popup() as popup:
        page.get_by_role("link", name="Open the report").click()
    expect(popup.value.locator("#certificate")).to_contain_text("Audited.")
    assert popup.value.locator("img").first.evaluate("image => image.naturalWidth") > 0

    press(page, "b")
    press(page, "u")
    assert len(saved()) == 27 + 49


def test_the_key_t_takes_the_target_that_is_within_reach(browser, start, truth):
    page = opened(browser, start("--target", "0.99", "--audit-rows", "60")[1])
    for _ in range(15):
        answer_truly(page, truth)
    expect(page.locator("#guess button")).to_be_visible(**WAIT)
    page.keyboard.press("a")
    offer = page.get_by_role("button", name="Aim for")
    expect(offer).to_be_visible(**WAIT)
    (target,) = re.findall(r"\d+%", offer.inner_text())
    page.keyboard.press("t")
    expect(offer).to_have_count(0)
    for _ in range(60):
        answer_truly(page, truth)
    page.keyboard.press("f")
    expect(page.locator("#message")).to_contain_text(f"least {target} ", **WAIT)


def test_text_stays_text_and_other_pages_and_tokens_get_nothing(browser, start, truth):
    table = pd.read_csv("rows.csv").drop(columns="key").rename(columns={"a": HOSTILE})
    table["note"] = [f"{HOSTILE} {name} {i}" for i, name in enumerate(truth)]
    table.assign(label=[f"{HOSTILE}{n}" * (i < 20) for i, n in enumerate(truth)]).to_csv(
        "t.csv", index=False
    )
    _, address = start(data="t.csv")
    page = opened(browser, address)
    expect(page.locator("#behind")).to_be_visible(**WAIT)
    for part in ("#content .text", "#content dl", "#guess", "#support", "#classes"):
        assert HOSTILE in page.locator(part).inner_text()
    press(page, "1")
    page.keyboard.press("c")
    expect(page.locator("#found b")).to_contain_text(HOSTILE)
    page.keyboard.press("Escape")
    page.keyboard.press("r")
    expect(page.locator("#old-name option").first).to_contain_text(HOSTILE)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    assert page.title() == "t.csv"

    response = page.goto(f"{address}x")
    assert (response.status, "note" in response.text()) == (403, False)

    Path("empty").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory="empty")
    with HTTPServer(("127.0.0.1", 0), handler) as foreign:
        threading.Thread(target=foreign.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{foreign.server_port}/")
        script = "url => fetch(url, {method: 'POST', mode: 'no-cors', body: '{}'}).catch(() => 0)"
        page.evaluate(script, address.replace("/?", "/audit?"))
        foreign.shutdown()
    assert opened(browser, address).locator("body").get_attribute("data-phase") == "labeling"
    assert not Path("run/model.dagefast").exists()


@pytest.mark.parametrize("flags", [("--id", "row"), ("--label", "label")], ids=["id", "no-id"])
def test_answers_stay_with_their_rows_through_sorts_and_new_rows(browser, start, truth, flags):
    table = pd.read_csv("rows.csv").drop(columns="key").assign(row=range(1, 301))
    table[:250].to_csv("rows.csv", index=False)
    process, address = start(*flags)
    page = opened(browser, address)
    for _ in range(14):
        answer_truly(page, truth)
    later = table.sort_values("b").assign(week=2)
    later.to_csv("rows.csv", index=False)  # while the page is open
    page.keyboard.press("a")
    expect(page.locator("body")).to_have_attribute("data-phase", "auditing", **WAIT)
    for _ in range(10):
        answer_truly(page, truth)
    assert np.mean(pd.read_csv("run/predictions.csv").predicted_label == truth[:250]) > 0.9
    stop(process)

    Path("run/labeling.json").unlink()
    answers = pd.read_csv("run/answers.csv").assign(remark="mine")
    answers.to_csv("run/answers.csv", index=False)
    page = opened(browser, start(*flags)[1])
    expect(page.locator("#notes")).to_contain_text("answers follow their rows to other places")
    expect(page.locator("#progress")).to_have_text("24 of 300 rows labeled")
    moved = [truth[row] for row in later.index]
    answer_truly(page, moved)
    assert (saved(), len(saved())) == ({row: moved[row] for row in saved()}, 25)
    assert pd.read_csv("run/answers.csv").remark.count() == 24
    page.locator("#dismiss").click()
    expect(page.locator("#notes")).to_be_hidden()


def test_two_people_correct_rename_merge_and_undo(browser, start, truth):
    _, address = start("--id", "key")
    page = opened(browser, address)
    first = row_of(page)
    for _ in range(9):
        answer_truly(page, truth)
    other = opened(browser, address)
    mine, theirs = row_of(page), row_of(other)
    assert mine != theirs
    answer_truly(page, truth)
    expect(other.locator("#progress")).to_have_text("10 of 300 rows labeled")
    assert row_of(other) == theirs
    answer_truly(other, truth)
    page.reload()
    expect(page.locator("#row")).to_be_visible()
    press(page, "u")
    assert (row_of(page), mine in saved(), theirs in saved()) == (mine, False, True)

    page.keyboard.press("c")
    page.keyboard.type(f"k{first}")
    expect(page.locator("#found .chosen")).to_contain_text(f"{truth[first]} (row {first})")
    press(page, "Enter")
    expect(page.locator("#row-caption")).to_contain_text(f"has the answer “{truth[first]}”")
    press(page, "/", *"odd", "Shift+Enter")
    assert (saved()[first], row_of(page)) == ("odd", mine)

    def rename(old, new, button):
        page.keyboard.press("r")
        page.locator("#old-name").select_option(old)
        page.locator("#new-name").fill(new)
        expect(page.locator("#actions .main")).to_contain_text(button)
        page.keyboard.press("Enter")
        expect(page.locator("#renaming")).to_be_hidden()

    before = saved()
    rename("low", "small", "Rename “low” to “small”")
    rename("odd", "TOP", "Merge “odd” into “top”")
    assert saved() == pd.Series(before).replace({"low": "small", "odd": "top"}).to_dict()
    expect(classes_on(other)).to_have_count(3)
    expect(other.locator("#options")).to_contain_text("small")
    page.keyboard.press("u")
    expect(classes_on(other)).to_have_count(4)
    assert saved() == pd.Series(before).replace({"low": "small"}).to_dict()


def test_a_screenful_fits_a_small_window_and_a_failed_write_is_shown_until_one_works(
    browser, start, truth
):
    table = pd.read_csv("rows.csv")
    table["note"] = [f"{name} " * 80 + str(row) for row, name in enumerate(truth)]
    table.assign(label=[*truth[:20], *[""] * 280]).to_csv("rows.csv", index=False)
    process, address = start()
    page = opened(browser, address, viewport={"width": 800, "height": 800})
    expect(page.locator("#guess button")).to_be_visible(**WAIT)
    page.keyboard.press("m")
    expect(page.locator("#similar button")).to_have_count(12)
    for part in (page.locator("#similar"), page.locator("#actions .main")):
        expect(part).to_be_in_viewport(ratio=1)

    unlimited = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (10, unlimited[1]))
    page.keyboard.press("Enter")
    expect(page.locator("#problem")).to_contain_text("could not be saved")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, unlimited)
    press(page, "Enter")
    expect(page.locator("#problem")).to_be_hidden()
    assert len(saved()) == 12


def test_doubtful_labels_are_changed_or_kept_by_keyboard(browser, start, truth):
    given = [{"low": "top"}.get(name, "low") if row < 2 else name for row, name in enumerate(truth)]
    table = pd.read_csv("rows.csv").assign(label=given, llm=[HOSTILE] * 2 + truth[2:])
    table.to_csv("rows.csv", index=False)
    page = opened(browser, start("--label", "label", "--id", "key", "--weak-label", "llm")[1])
    first = row_of(page)
    expect(page.locator("#row-caption")).to_contain_text(f"“{given[first]}” may be wrong")
    expect(page.locator("#sources")).to_have_text(f"llm guesses “{HOSTILE}”")
    press(page, "Enter")
    press(page, "k")
    assert saved() == {first: truth[first], 1 - first: given[1 - first]}
    assert page.title() == "rows.csv"
