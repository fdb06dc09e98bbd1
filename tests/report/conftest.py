import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser(missing_tool):
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium") or playwright.chromium.executable_path
        if not Path(chromium).exists():
            missing_tool(
                "no browser; put chromium on the PATH, "
                "or run: .venv/bin/playwright install --with-deps chromium"
            )
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a report. The test fails on any console message, dialog or request that it causes."""
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    trouble, opened = [], []
    for event in ("console", "pageerror"):
        page.on(event, lambda message: trouble.append(str(message)))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url in opened or trouble.append(request.url))

    def visit(path):
        opened.append(path.as_uri())
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert trouble == []
