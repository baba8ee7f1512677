"""Finding a client, and its own record, in a real browser."""

from dataclasses import replace

import pytest

from flwr_freerider.contribution.account import Contribution
from flwr_freerider.report import records
from flwr_freerider.report.entry import Entry, Participation
from tests.report.runs import consortium, node, simulation, view_of


def find(page, text):
    page.evaluate("document.getElementById('query').select()")
    page.call("Input.insertText", text=text)


def test_the_keyboard_alone_finds_a_client_opens_its_record_and_returns(show):
    page = show(consortium())
    page.press("Tab")  # past the link to the drill
    page.press("Tab")
    page.call("Input.insertText", text="SITE WORK")
    page.press("Enter")
    page.wait_until_shown("#record")
    assert page.evaluate("document.activeElement.textContent") == "Site working"
    assert page.text("#record-standing") == "working Work score 0.71 ± 0.05"
    assert page.text("#record-reason") == "It is working."
    assert page.text("#record-lines") == (
        "Round 1 kept undecided Round 2 kept working 0.71 ± 0.05 watermark 0"
    )
    page.evaluate("history.back()")
    page.wait_until_shown("#overview")
    assert page.evaluate("document.activeElement.id") == "query"


def test_a_tap_on_a_cell_opens_the_record_with_its_excuse(show):
    page = show(consortium(), width=360)
    page.tap(".grid tr:has(.idle) .s0")
    page.wait_until_shown("#record")
    assert page.text("#record-lines tr:last-child") == (
        "Round 2 left out idle It slept. Excuse: pause"
    )


def test_a_record_prints_alone_and_has_its_pardon(show):
    page = show(consortium())
    page.open_record(node(1))
    page.call("Emulation.setEmulatedMedia", media="print")
    printed = page.text("body")
    page.call("Emulation.setEmulatedMedia", media="")
    assert "Site undecided" in printed and "Pardoned after round 1. It was a bug." in printed
    assert printed.count("Site") == 1 and "Print this record" not in printed


def test_the_last_of_a_thousand_clients_is_found_by_name_or_id(show):
    page = show(simulation(1000, 3))
    find(page, "client-99")
    assert page.text("#found") == "11 found"
    assert page.each("#matches bdi")[0] == "client-99"
    find(page, "nobody")
    assert (page.text("#found"), page.each("#matches li")) == ("0 found", [])
    find(page, str(node(999)))
    page.click("#matches a")
    page.wait_until_shown("#record")
    assert page.text("#record-name") == "client-999"
    assert page.each("#record-lines th") == ["Round 1", "Round 2", "Round 3"]


def test_a_record_too_long_keeps_both_ends_and_says_so(show, monkeypatch):
    monkeypatch.setattr(records, "MOST_LINES", 4)
    page = show(view_of(*(Entry(round, 7, "train", "kept", round % 2) for round in range(1, 10))))
    page.open_record(7)
    assert page.each("#record-lines th") == ["Round 1", "Round 2", "Round 8", "Round 9"]
    assert page.each("#record-cut", "e.checkVisibility()") == [True]


def test_the_shares_are_drawn_to_scale_and_a_record_has_its_own(show):
    view = consortium()
    first, second, *_ = view.standings
    shares = {
        first: Contribution(0.25, 0.2, 0.3, harmful=True),
        second: Contribution(0.75, 0.7, 0.8),
    }
    page = show(
        replace(view, contributions=shares, participation={first: Participation(1200, 0.5, 1, 2)})
    )
    large, small = page.each("#shares rect", "e.getBoundingClientRect().width")
    assert large == pytest.approx(3 * small, rel=0.01) and small > 20
    assert "25.0% (20.0% to 30.0%) Its updates raise the loss" in page.text("#shares tbody")
    page.evaluate(f"location.hash = 'client-{first}'")
    page.wait_until_shown("#record")
    assert page.text("#record-share") == "Share of the contribution: 25.0% (20.0% to 30.0%)"
    assert page.text("#record-part").startswith("1,200 examples claimed, 50% of the weight")
