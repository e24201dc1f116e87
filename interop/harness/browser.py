"""Opens qtool's HTML reports in headless Chromium."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from playwright.sync_api import BrowserContext, Page, sync_playwright

from harness.paths import CACHE, Missing, require

WIDE, PHONE = 1400, 360


@contextmanager
def chromium() -> Iterator[BrowserContext]:
    """Start the system's Chromium with one window, since each more costs a second."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        raise Missing("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        window = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
        # Only a hang should time out, however busy the machine is.
        window.set_default_timeout(120_000)
        window.new_page()
        yield window
        browser.close()


@contextmanager
def opened(
    window: BrowserContext,
    report: Path,
    fragment: str = "",
    width: int = WIDE,
    scheme: Literal["light", "dark"] = "light",
) -> Iterator[Page]:
    """Open a report, which must raise no error and ask for no other file."""
    page = window.new_page()
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    problems: list[object] = []
    requests: set[str] = set()
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: requests.add(request.url.split("#")[0]))
    try:
        page.goto(report.as_uri() + fragment)
        yield page
    finally:
        page.close()
    assert problems == []
    assert requests == {report.as_uri()}


def clipboard(page: Page) -> str:
    """Return the text that was last copied."""
    return str(page.evaluate("navigator.clipboard.readText()"))


def copied(page: Page, label: str) -> str:
    """Press the first Copy button with a label, and return what it copies."""
    button = page.get_by_role("button", name=label).first
    page.evaluate("navigator.clipboard.writeText('')")
    button.click()
    while not clipboard(page):
        assert button.text_content() != "Selected"
    return clipboard(page)


def overflows(page: Page) -> bool:
    """Report whether the page is wider than its window."""
    return bool(page.evaluate("document.documentElement.scrollWidth > innerWidth"))


def accessibility_faults(page: Page) -> list[str]:
    """Return what axe-core finds against WCAG 2.2 AA and its own best practices."""
    page.evaluate(require(CACHE / "node/node_modules/axe-core/axe.min.js", "run make node-tools").read_text())
    found = page.evaluate("axe.run({rules: {'target-size': {enabled: true}}, resultTypes: ['violations']})")
    assert found["passes"]
    return [f"{v['id']}: {node['html']}: {node['failureSummary']}" for v in found["violations"] for node in v["nodes"]]
