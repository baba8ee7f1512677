import pytest

from flwr_freerider.report.html import write_html


@pytest.fixture
def show(browser, tmp_path):
    """Write a view's page, and open it."""

    def show(view, width=1200):
        write_html(view, tmp_path / "report.html")
        browser.visit(tmp_path / "report.html", width)
        return browser

    return show
