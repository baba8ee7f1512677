"""Finding a client, and its own record, in a real browser."""

from dataclasses import replace

import pytest

from flwr_freerider import FreeRiderError, Standing
from flwr_freerider.cli import main
from flwr_freerider.contribution.account import Contribution
from flwr_freerider.report import records
from flwr_freerider.report.entry import Entry, Participation
from tests.report.runs import (
    LAST_NODE,
    MARKUP,
    consortium,
    node,
    save,
    simulation,
    view_of,
    with_text,
)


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
    assert page.text("#record-standing") == "working"
    assert page.text("#record-work") == "Work score: 0.71 ± 0.05"
    assert page.text("#record-reason") == "It is working."
    assert page.text("#record-lines") == (
        "Round 1 kept undecided Round 2 kept working 0.71 ± 0.05 replay 0"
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
    for number in ("42", "5", "007"):
        find(page, number)
        assert page.each("#matches bdi")[0] == f"client-{int(number)}"
    find(page, "convicted")
    assert set(page.each("#matches .badge")) == {"convicted", "falsely accused"}
    find(page, "nobody")
    assert (page.text("#found"), page.each("#matches li")) == ("0 found", [])
    find(page, str(node(999)))
    page.click("#matches a")
    page.wait_until_shown("#record")
    assert page.text("#record-name") == "client-999"
    assert page.each("#record-lines th") == ["Round 1", "Round 2", "Round 3"]


def test_a_search_ignores_accents_and_punctuation_and_takes_a_node_id(show):
    names = {100094: "Hôpital Saint-Éloi", 100095: "St. Mary's", 7: "Tromsø", 8: "北京"}
    page = show(view_of(*(Entry(1, one, "train", "kept") for one in names), names=names))
    for query, found in [
        ("hopital saint eloi", [100094]),
        ("node 100094", [100094]),
        ("ST MARYS", [100095]),
        ("tromso", [7]),
        ("北京", [8]),
        ("node", []),
        ("?", []),
    ]:
        find(page, query)
        assert page.each("#matches bdi") == [names[one] for one in found], query


def test_nothing_of_a_missed_rider_is_green(show):
    entries = [Entry(1, one, "train", "kept", standing="working") for one in (7, 8)]
    standings = dict.fromkeys((7, 8), Standing.WORKING)
    page = show(view_of(*entries, standings=standings, attacks={7: "lazy"}))
    colour = "getComputedStyle(e).backgroundColor"
    (green,) = page.each(".grid .working", colour)
    find(page, "7")
    assert page.text("#matches") == "Node 7 missed"
    page.open_record(7)
    assert page.text("#record-standing") == "missed"
    assert "a rider (lazy). It trains on a small part" in page.text("#record-truth")
    colours = page.each("#record .badge", colour)
    assert len(colours) == 2 and green not in colours


@pytest.mark.parametrize(
    ("action", "words"),
    [
        ("ban", "It is banned, so it is sent no more models. It was last sent one in round 1."),
        ("exclude", "It is not banned: it is still sent the model, but its updates are left out."),
        ("monitor", "It is not banned, and its updates are still used."),
    ],
)
def test_a_record_has_the_run_the_date_and_any_ban(show, action, words):
    page = show(
        replace(consortium(), run_name="trial", date="2026-03-01", config={"action": action})
    )
    page.open_record(node(4))
    assert page.text("#record-run") == "Free-rider record · run trial · as of 2026-03-01"
    assert page.text("#record-ban") == words


@pytest.mark.parametrize("site", [node(0), node(1), node(2), node(4)])
def test_a_record_is_saved_alone_by_its_button_or_by_a_call(show, tmp_path, site):
    view = replace(consortium(), config={"action": "ban"})
    page = show(view)
    page.open_record(node(3))  # nothing of an earlier record may stay behind
    page.evaluate("location.hash = ''")
    page.wait_until_shown("#overview")
    page.open_record(site)
    shown = page.text("#record > :not(nav, [hidden], .terms)")
    page.call("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
    page.click("#save")
    page.wait_for("Page.downloadProgress", state="completed")
    view.write_record(view.names[site], tmp_path / "called.html")
    for path in (
        tmp_path / f"record-{view.names[site].replace(' ', '-')}.html",
        tmp_path / "called.html",
    ):
        source = path.read_text("utf-8")
        for other in view.names.keys() - {site}:
            assert str(other) not in source and view.names[other] not in source
            assert not view.reason(other) or view.reason(other) not in source
        page.visit(path)
        assert page.text("#record > :not([hidden], .terms)") == shown
        assert page.each("script, nav") == page.seen("Log.entryAdded") == []


def test_text_stays_text_in_a_record_alone(browser, tmp_path):
    with_text(MARKUP).write_record(LAST_NODE, tmp_path / "record.html", run_name=MARKUP)
    browser.visit(tmp_path / "record.html")
    assert browser.text("#record-name") == browser.text("#record-run bdi") == MARKUP
    assert browser.evaluate("document.title") == f"Record of {MARKUP}"
    assert browser.each("img, script") == []


def test_the_command_writes_the_records_of_the_sites_that_it_is_given(tmp_path, capsys):
    folder = str(save(simulation(), tmp_path))
    assert main(["report", folder, "--site", "client-1", "--site", "nobody"]) == 2
    assert "'nobody'" in capsys.readouterr().err and not list(tmp_path.glob("*.html"))
    assert main(["report", folder, "--site", "client-1", "--site", str(node(2))]) == 0
    assert len(list(tmp_path.glob("*.html"))) == 2
    record = (tmp_path / "record-client-1.html").read_text("utf-8")
    assert "simulated run" in record
    assert "Client 1 sent noise." in record and f"run <bdi>{tmp_path.name}<" in record


def test_a_name_that_two_sites_share_is_refused(tmp_path):
    with pytest.raises(FreeRiderError, match="2 clients are named 'A': give a node id"):
        view_of(names={1: "A", 2: "A"}).write_record("A", tmp_path / "record.html")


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


def test_the_top_accounts_for_what_was_left_out_and_no_convict_is_excused(show):
    entries = [
        Entry(1, 7, "train", "excluded", True, True, standing="convicted"),
        Entry(2, 7, "train", "excluded", False, True, "it slept", excuse="pause"),
    ]
    page = show(view_of(*entries, verdicts={7: "It rode."}, standings={7: Standing.CONVICTED}))
    assert "Of those left out, 1 had no flag" in page.text("#gist")
    assert page.each("#excuses") == [] and page.each("header a[href='#ledger']")
