"""Opens pages in headless Chromium, and fails the test that makes one log an error or send a request."""

import shutil

import pytest

NAMES = ("chromium", "chromium-browser", "google-chrome")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def launched():
    """A fixture's body: yields a browser."""
    executable = next(filter(None, map(shutil.which, NAMES)), None)
    if executable is None:
        pytest.skip(f"no browser on PATH: looked for {', '.join(NAMES)}")
    api = pytest.importorskip("playwright.sync_api", reason="the browser tests need the playwright package")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=FLAGS)
        yield browser
        browser.close()


def watched(browser):
    """A fixture's body: yields a function that opens a file."""
    context = browser.new_context(viewport={"width": 1440, "height": 860}, offline=True)
    page, opened, requested, complaints = context.new_page(), set(), set(), []
    page.on("request", lambda request: requested.add(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.stack))

    def visit(path, fragment=""):
        opened.add(path.as_uri())
        page.goto(path.as_uri() + fragment)
        return page

    yield visit
    context.close()
    assert complaints == []
    assert {url.partition("#")[0] for url in requested} == opened
