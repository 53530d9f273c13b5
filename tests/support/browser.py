"""Runs headless Chromium and collects page errors. As a script, checks that it is installed."""

import os
import shutil
import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

MISSING_BROWSER_MESSAGE = """The explorer's tests need Chromium or Chrome, and none was found.
  With root:    apt-get install chromium
  Without root: .venv/bin/playwright install chromium
  Or set SKILLAUDITOR_TEST_CHROMIUM to the path of one that you have."""
PHONE_WIDTH, DESKTOP_WIDTH = 375, 1200

_EXECUTABLE_NAMES = ("chromium", "chromium-browser", "google-chrome")
_MACOS_CHROME_PATH = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
_OFFLINE_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_REPORT_VIOLATIONS = """addEventListener("securitypolicyviolation",
    event => console.error(`violated ${event.violatedDirective}`))"""


def find_chromium(playwright):
    override = os.environ.get("SKILLAUDITOR_TEST_CHROMIUM")
    candidates = (
        [override]
        if override
        else [*_EXECUTABLE_NAMES, _MACOS_CHROME_PATH, playwright.chromium.executable_path]
    )
    return next(filter(None, map(shutil.which, candidates)), None)


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        path = find_chromium(playwright)
        assert path, MISSING_BROWSER_MESSAGE
        with playwright.chromium.launch(executable_path=path, args=_OFFLINE_ARGUMENTS) as browser:
            yield browser


@contextmanager
def open_page(browser, origin, width=DESKTOP_WIDTH, scheme="light", **options):
    """Yield a page and a list of its errors, dialogs and cross-origin requests."""
    page_errors = []

    def on_request(request):
        if not request.url.startswith(f"{origin}/"):
            page_errors.append(f"requested {request.url}")

    def on_console(message):
        # Chromium also logs the status of an error page.
        is_own_status = "status of" in message.text and message.location["url"] == page.url
        if not is_own_status:
            page_errors.append(message.text)

    def on_dialog(dialog):
        page_errors.append(f"dialog {dialog.message}")
        dialog.dismiss()

    size = {"width": width, "height": 900}
    with browser.new_context(
        base_url=origin, viewport=size, color_scheme=scheme, **options
    ) as context:
        context.set_default_timeout(20_000)
        context.add_init_script(_REPORT_VIOLATIONS)
        context.on("request", on_request)
        page = context.new_page()
        page.on("console", on_console)
        page.on("dialog", on_dialog)
        page.on("pageerror", lambda error: page_errors.append(str(error)))
        yield page, page_errors


def find_overflowing_elements(page):
    """Return the elements that overflow horizontally."""
    return page.evaluate(
        """[...document.querySelectorAll("html, body, main, main *:not(input, select, option)")]
            .filter(node => node.clientWidth && node.scrollWidth > node.clientWidth + 1)
            .map(node => node.outerHTML.slice(0, 80))"""
    )


if __name__ == "__main__":
    with sync_playwright() as playwright:
        chromium_path = find_chromium(playwright)
    sys.exit(0 if chromium_path else MISSING_BROWSER_MESSAGE)
