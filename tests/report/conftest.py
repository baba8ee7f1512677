import os
import shutil

import pytest

from flwr_freerider.report.html import write_html
from tests.report.chromium import Chromium


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("the page is tested in Chromium, and there is no `chromium` on PATH")
    browser = Chromium(program, tmp_path_factory.mktemp("profile"))
    try:
        browser.open_tab()
        yield browser
    finally:
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Write a view's page, and open it."""

    def show(view, width=1200):
        write_html(view, tmp_path / "report.html")
        browser.visit(tmp_path / "report.html", width)
        return browser

    return show
