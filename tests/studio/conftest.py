"""The studio in headless Chromium."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import command
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


class Studio:
    """A server, and a page on which no script may fail and no other host be asked."""

    def __init__(self, browser):
        self.page = browser.new_page(viewport={"width": 1340, "height": 900})
        self.faults, self.server = [], None
        self.page.on("pageerror", lambda error: self.faults.append(error))
        self.page.on("response", lambda r: r.status >= 500 and self.faults.append(r.url))
        self.page.route(
            re.compile(r"^https?://(?!127\.0\.0\.1)"),
            lambda route: (self.faults.append(route.request.url), route.abort()),
        )

    def start(self, *words, port=0):
        self.server = subprocess.Popen(
            command("studio", *words, "--port", port), stdout=subprocess.PIPE, text=True
        )
        found = (re.search(r"http://127\.0\.0\.1:(\d+)/", line) for line in self.server.stdout)
        self.address, self.port = next(filter(None, found)).group(0, 1)

    def open(self, *words, tab=None):
        self.start(*words)
        self.page.goto(self.address)
        if tab:
            self.page.get_by_role("tab", name=tab).click()
        return self.page.get_by_role("tabpanel")

    def stop(self):
        self.server.terminate()
        self.server.wait()

    def download(self, link):
        with self.page.expect_download() as download:
            link.click()
        download.value.save_as(path := Path("downloads", download.value.suggested_filename))
        return path


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def studio(browser):
    yield (studio := Studio(browser))
    studio.page.close()
    studio.stop()
    assert studio.faults == []
