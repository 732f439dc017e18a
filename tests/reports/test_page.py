"""The HTML page, in a real browser."""

import itertools
import shutil

import pytest
from support import IS_ROOT, needs, unavailable

from workbench.reports import render
from workbench.results.report import Report

pytestmark = pytest.mark.slow

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def tab():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        unavailable("needs Chromium on PATH: `apt-get install chromium`")
    sandbox = not IS_ROOT  # Chromium has none for root
    with needs("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET, chromium_sandbox=sandbox)
        yield browser.new_page()
        browser.close()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a report. The test fails if the page logs anything, opens a dialog or asks for another file."""
    file, heard = tmp_path / "report.html", []
    listeners = dict.fromkeys(("console", "pageerror", "dialog", "request"), lambda it: heard.append(it))

    def show(report, width=1100, scheme="light"):
        file.write_text(render(report, "html"), encoding="utf-8")
        tab.set_viewport_size({"width": width, "height": 800})
        tab.emulate_media(color_scheme=scheme)
        tab.goto(file.as_uri())
        return tab

    for name, listener in listeners.items():
        tab.on(name, listener)
    yield show
    for name, listener in listeners.items():
        tab.remove_listener(name, listener)
    assert {getattr(it, "url", it) for it in heard} == {file.as_uri()}


def test_the_page_draws_what_the_report_holds(show, passing):
    page = show(passing)
    assert page.title() == "Passed: wb verify"
    assert (page.locator("#chain .box").count(), page.locator("#chain .arrow").count()) == (6, 5)
    assert "12,000" in page.text_content("#chain .box:has-text('Paid.v1:')")
    assert page.locator("#timeline code").all_inner_texts() == ["Paid.v2", "Paid.v10"]
    assert [it.get_attribute("x") for it in page.locator("#timeline rect").all()] == ["0.07", "1.07", "4.07"]
    slow, fast = (it.bounding_box()["width"] for it in page.locator("#speed rect").all())
    assert slow / fast == pytest.approx(2.1 / 1.1, rel=0.01)
    assert "pays off after 4 replays" in page.inner_text("#speed")
    assert '"granted" → "refused"' in page.inner_text("#changes")
    assert "1,234,567" in page.inner_text("#changes")
    assert page.inner_text("#notes pre") == passing.notes[0]


def test_differences_are_side_by_side(show, failing):
    page = show(failing, width=360)
    assert page.title() == "Failed: wb verify"
    assert page.locator(".sides th").all_inner_texts() == ["field", "on the fly", "migrated"]
    left, right = page.locator("td.left"), page.locator("td.right")
    assert (left.inner_text(), right.inner_text()) == ("0.10000000000000000001", '"0.1"')
    assert left.bounding_box()["y"] == right.bounding_box()["y"]


def test_a_bare_report_has_no_empty_sections(show):
    assert show(Report("lock", "Nothing new.")).inner_text("main").strip() == ""


def test_hostile_text_is_shown_as_text(show, saying, hostile):
    page = show(saying(hostile))
    assert page.inner_text(".where") == f"stream {hostile.encode('unicode_escape').decode()}"
    assert page.locator("script").count() == 0
    assert page.text_content("body").replace("\n", "").isprintable()


def test_a_narrow_page_does_not_scroll_sideways(show, failing, saying):
    for report in failing, saying("x" * 300):
        assert show(report, width=360).evaluate("document.documentElement.scrollWidth") == 360


def test_the_page_follows_a_dark_scheme(show, passing):
    background = "getComputedStyle(document.body).backgroundColor"
    assert show(passing).evaluate(background) != show(passing, scheme="dark").evaluate(background)


@pytest.mark.parametrize("types", [1, 40])
def test_no_boxes_overlap_in_a_chain_of_200_steps(show, types):
    lines = [[f"T{type}.v{version}" for version in range(200 // types + 1)] for type in range(types)]
    kinds = [{"kind": it, "stored": 10**9, "current": it == line[-1]} for line in lines for it in line]
    pairs = [pair for line in lines for pair in itertools.pairwise(line)]
    steps = [{"action": "upcast", "sources": [old], "targets": [new]} for old, new in pairs]
    page = show(Report("verify", "Long.", details={"chain": {"kinds": kinds, "steps": steps}}))
    boxes = page.locator(".box rect").evaluate_all("all => all.map(it => it.getBoundingClientRect().toJSON())")
    assert (len(boxes), page.locator(".arrow").count()) == (200 + types, 200)
    for a, b in itertools.combinations(boxes, 2):
        assert abs(a["x"] - b["x"]) > a["width"] or abs(a["y"] - b["y"]) > a["height"]
