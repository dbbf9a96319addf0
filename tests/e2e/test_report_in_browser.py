"""Opens the report in Chromium. If SCREENSHOTS names a directory, screenshots are saved there."""

import os
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from playwright.sync_api import sync_playwright

from stored_results import judge_again, rewrite_evidence, write_reports

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")]

BROWSER_ARGUMENTS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
LOG_LINE_WITH_MARKUP = "ERROR <script>alert(1)</script> | [a](https://example.org) `b` ]]> \x00\x1b @someone"
LIST_CLIPPED_LABELS_SCRIPT = """labels => labels.filter(label => {
    const inner = label.getBoundingClientRect(), outer = label.ownerSVGElement.getBoundingClientRect();
    return inner.left < outer.left || inner.right > outer.right || inner.top < outer.top || inner.bottom > outer.bottom;
}).map(label => label.textContent)"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_ARGUMENTS)


def insert_log_errors(log):
    return log.replace("200 OK\n", f"200 OK\n{LOG_LINE_WITH_MARKUP}\n", 2)


def insert_zero_tokens(records):
    return records.replace('"text":"', '"text":"' + "\\u0000" * 3)


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (375, 667)], ids=["desktop", "phone"])
def test_failing_report_fits_the_viewport_and_links_to_its_evidence(browser, stored, width, height):
    rewrite_evidence(stored, "candidate", "server.log", insert_log_errors)
    rewrite_evidence(stored, "candidate", "requests.jsonl", insert_zero_tokens)
    judge_again(stored)
    write_reports(stored)
    url = (stored / "report.html").as_uri()
    page = browser.new_page(viewport={"width": width, "height": height})
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(url)
    if directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(directory, f"{width}.png"), full_page=True)

    assert requested_urls == [url]
    assert page.inner_text("h1") == "FAIL"
    header = page.locator("header").bounding_box()
    assert header["y"] + header["height"] <= height
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("script").count() == 0
    assert "<script>alert(1)</script>" in page.inner_text("body")

    assert page.locator("#latency-plots path[clip-path]").count() == 8  # TTFT and TPOT of four runs
    assert page.eval_on_selector_all("svg text", LIST_CLIPPED_LABELS_SCRIPT) == []

    for link in page.eval_on_selector_all("td a", "links => links.map(link => link.href)"):
        assert Path(unquote(urlsplit(link).path)).is_file(), link
    page.locator("svg a").first.dispatch_event("click")
    assert "token 0" in page.inner_text("tr:target")
