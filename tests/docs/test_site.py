"""The manual in a real browser, opened from its folder."""

import subprocess
import sys

import pytest

from tests.flower_run import ROOT


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "-qd", folder], cwd=ROOT, check=True)
    return folder


def test_the_search_answers_and_nothing_comes_from_another_host(browser, site):
    browser.visit(site / "tutorials/first-rider.html")
    assert browser.each(".md-search__input", "e.getBoundingClientRect().bottom < 100") == [True]
    browser.click(".md-search__input")
    browser.call("Input.insertText", text="pardon")
    # The search reads its box when a key is let go, once it has loaded its index.
    box = "document.querySelector('.md-search__input')"
    browser.evaluate(f"setInterval(() => {box}.dispatchEvent(new Event('keyup')), 50)")
    browser.wait_until_shown(".md-search-result__link")
    assert "pardon" in browser.text(".md-search-result__link").lower()
    addresses = [sent["request"]["url"] for sent in browser.seen("Network.requestWillBeSent")]
    assert addresses and all(one.startswith(("file:", "data:")) for one in addresses)


@pytest.mark.parametrize("page", ["index", "guard", "data", "options", "results"])
def test_a_page_fits_a_phone(browser, site, page):
    browser.visit(site / f"{page}.html", width=390)
    browser.wait_until_shown(".md-typeset__scrollwrap")
    assert browser.evaluate("document.documentElement.scrollWidth") <= 390
    fits = "e.scrollWidth <= e.clientWidth + 1 || e.querySelectorAll('th').length > 3"
    assert all(browser.each(".md-typeset__scrollwrap", fits))
    assert browser.each(".md-header [for=__search]", "e.checkVisibility()")[0]


def test_every_example_can_be_copied(browser, site):
    browser.visit(site / "index.html")
    browser.wait_until_shown("pre [data-clipboard-target]")
    assert all(browser.each("pre", "Boolean(e.querySelector('[data-clipboard-target]'))"))
