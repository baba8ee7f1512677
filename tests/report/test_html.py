"""The page, as a real browser shows it."""

import math
import zipfile
from dataclasses import replace

import pytest

from flwr_freerider import Standing
from flwr_freerider.attacks import ATTACKS
from flwr_freerider.detection.default import DefaultDetector, Settings
from flwr_freerider.report import glossary, html
from flwr_freerider.report.entry import Entry
from flwr_freerider.report.packed import PackedLedger
from flwr_freerider.report.snapshot import Report
from flwr_freerider.report.spreadsheet import write_csv
from tests.report.runs import LAST_NODE, MARKUP, consortium, node, simulation, view_of, with_text

IN_SIGHT = "#evidence > .scroll tbody"
SPILL = "document.documentElement.scrollWidth - innerWidth"


def cells(page, node_id, expression="e.className"):
    row = f'{IN_SIGHT} tr:has(a[href="#client-{node_id}"])'
    return page.each(f"{row} td:not(.verdict, .work, .flags, .truth)", expression)


def box(page, selector):
    return page.each(selector, "e.getBoundingClientRect().toJSON()")[0]


def download(page, folder):
    page.call("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(folder))
    page.click("#ledger a")
    page.wait_for("Page.downloadProgress", state="completed")


def test_it_opens_with_who_is_accused_and_why_beside_the_truth(show):
    page = show(simulation())
    assert page.text("#overview h1") == "2 of 10 clients are accused of free riding"
    assert "it. The guard flagged 12 replies and left 12 out of the model." in page.text("#gist")
    assert page.each("section", "e.id") == [
        *["accused", "missed", "evidence", "energy", "accuracy", "replies", "ledger"]
    ]
    assert page.text("#accused tbody") == (
        f"client-3 node {node(3)} falsely accused since round 3 Honest Client 3 sent noise. "
        f"client-1 node {node(1)} convicted since round 3 Rider (linear) "
        "It adds random noise that fades slowly. Client 1 sent noise."
    )
    assert page.text("#missed tbody") == (
        f"client-2 node {node(2)} missed stands as undecided Rider (mimic) "
        "It adds noise that is shaped like the shared model's last change. "
        "Flagged in 0 of its 6 rounds."
    )
    assert page.text("#truth") == (
        "The simulation's truth: 1 of 2 riders convicted, 1 missed. 1 of 8 honest clients accused"
    )


def test_the_top_counts_the_standings_and_the_checks_are_explained(show):
    page = show(consortium())
    assert [" ".join(t.split()[:2]) for t in page.each("#standings li")] == [
        f"1 {standing}" for standing in Standing
    ]
    assert page.text("#checks tbody").startswith(
        "noise In 2 of 2 rounds replay In 0 of 2 rounds It last abstained because the model is "
        "too small. The shared model's last changes sent back as new work"
    )
    assert page.each("#doubtful td:last-child") == [
        *["It is unproven.", "It is idle.", "It is unjudged."]
    ]
    assert "unproven work score 0.00 ± 0.04" in page.text("#doubtful")


def test_the_drill_the_excuses_and_the_pardons_are_shown(show):
    page = show(consortium())
    assert page.text("#drill td") == (
        "not caught here No check flagged it. caught in round 2 (convicted) It echoed. "
        "not played It needs data."
    )
    assert page.each("#drill tbody th")[1] == "echo\nIt returns the model unchanged."
    assert page.text("#excuses tbody") == "pause 1 reply It slept. Site idle"
    assert page.text("#pardons td") == "After round 1 It was a bug."


@pytest.mark.parametrize(
    ("standing", "headline", "warns"),
    [
        ("working", "Nobody is accused, and 1 of 1 client is shown to work", False),
        ("undecided", "Nobody is accused, but nobody is shown to work", True),
        ("unjudged", "No client was judged", True),
    ],
)
def test_a_clean_run_does_not_look_like_a_blind_one(show, standing, headline, warns):
    page = show(view_of(Entry(1, 7, "train", "kept"), standings={7: standing}, attacks={}))
    assert page.text("#overview h1") == headline
    assert bool(page.each("#blind")) == warns
    assert page.text("#truth").endswith("truth: nobody rode. No honest client was accused.")


def test_good_news_has_the_blind_spots_beside_it(show):
    page = show(replace(consortium(), verdicts={}, standings={node(0): Standing.WORKING}))
    assert page.text("#overview h1").startswith("Nobody is accused, and 1 of 6")
    assert "caught 1 of the 2 attacks that it played" in page.text("#drilled")
    assert "could not play 1 attack," in page.text("#drilled")
    assert "replay check could not tell in 2 of 2 rounds" in page.text("#blind-spots")
    assert "made-up, mislabelled or very little data" in page.text("#blind-spots")
    assert box(page, "#blind-spots")["bottom"] < page.evaluate("innerHeight")


def test_every_built_in_check_and_attack_has_its_explanation():
    assert glossary.CHECKS.keys() == {*DefaultDetector(Settings()).state()["checks"], "trees"}
    assert glossary.ATTACKS.keys() == ATTACKS.keys()


def test_clients_of_one_shade_are_ordered_by_their_evidence(show):
    evidence = {1: 0.21, 2: 0.39, 3: 0.3}
    entries = [
        Entry(1, n, "train", "kept", n == 1, scores={"evidence": e}) for n, e in evidence.items()
    ]
    assert show(view_of(*entries)).each(f"{IN_SIGHT} th") == ["Node 2", "Node 3", "Node 1"]


def test_on_a_phone_every_round_is_on_the_screen_under_its_number(show):
    page = show(simulation(40, 40), width=360)
    edges = "[e.getBoundingClientRect().left, e.getBoundingClientRect().right]"
    lefts, rights = zip(*cells(page, node(1), edges), strict=True)
    assert len(lefts) == 40 and list(lefts) == sorted(lefts) and 0 < lefts[0] < rights[-1] < 360
    assert lefts[0] + 280 < rights[-1]
    numbers = page.each("#evidence > .scroll th.round", edges)
    assert [left for left, _ in numbers] == pytest.approx(lefts, abs=1)
    page.evaluate(f"document.querySelector('{IN_SIGHT} .others').scrollIntoView({{block: 'end'}})")
    assert box(page, ".grid thead")["top"] == pytest.approx(0, abs=1)


@pytest.mark.parametrize("width", [360, 1200])
def test_a_long_name_is_shown_whole(show, width):
    name = "University hospital of the northern region, department of cardiology, " * 3
    page = show(replace(simulation(), names={node(1): name}), width)
    overflow = "e.scrollWidth - e.clientWidth + e.scrollHeight - e.clientHeight"
    assert set(page.each(f"{IN_SIGHT} th, #accused .name", overflow)) == {0}


def test_it_fetches_nothing_and_logs_no_error(show, tmp_path):
    page = show(simulation())
    requests = [sent["request"]["url"] for sent in page.seen("Network.requestWillBeSent")]
    assert requests == [(tmp_path / "report.html").as_uri()]
    assert page.each("link, [src], [href]:not([href^='#'], [href^='data:'])") == []
    assert page.seen("Log.entryAdded") == []


def test_the_picture_keeps_evidence_flags_and_convictions_apart(show):
    page = show(simulation(rounds=4))
    assert cells(page, node(1)) == ["s1 flagged", "s3 flagged", "s5 flagged", "s5 flagged"]
    assert len(set(cells(page, node(1), "getComputedStyle(e).backgroundColor"))) == 3
    assert [cells(page, node(n))[1] for n in (0, 4, 5, 6)] == [
        *["s0", "s0 rejected", "s0 missing", "s0 mended"]
    ]


def test_several_entries_share_a_cell_and_all_are_listed(show):
    page = show(
        view_of(
            Entry(1, 7, "train", "kept"),
            Entry(1, 7, "train", "rejected", reason="it is a second reply"),
            Entry(1, 7, "evaluate", "missing", reason="no reply came"),
            Entry(2, 8, "train", "kept"),
        )
    )
    assert cells(page, 7) == ["s0 rejected", ""]
    assert page.text("#replies tbody") == (
        "Node 7 1 rejected 1 it is a second reply Node 7 1 missing in evaluation 1 no reply came"
    )


def test_the_charts_put_things_on_the_right_side(show):
    page = show(simulation())
    threshold = box(page, "#energy path.threshold")
    assert box(page, "#energy path.convicted")["bottom"] < threshold["top"]
    assert box(page, "#energy path.free")["top"] > threshold["bottom"]
    assert "a high energy convicts nobody" in page.text("#energy")
    assert "75.0% of the test set right after round 6" in page.text("#accuracy")
    three_quarters = page.each("#accuracy .rule", "e.getBBox().y")[3]
    assert page.each("#accuracy .dots", "e.getBBox().y") == [three_quarters]


@pytest.mark.parametrize(
    "energies", [[-4e3, -2.5, 0.0, 1e16], [0.0], [1e308, -1e308], [math.nan, math.inf, 3.0]]
)
def test_any_energy_lies_within_the_chart(show, energies):
    scores = [{"energy": energy, "threshold": energies[0]} for energy in energies]
    page = show(view_of(*(Entry(1, n, "train", "kept", scores=s) for n, s in enumerate(scores))))
    chart, dots = box(page, "#energy svg"), box(page, "#energy path.free")
    assert chart["top"] < dots["top"] <= dots["bottom"] < chart["bottom"]
    assert "convicts nobody" not in page.text("#energy")
    assert page.seen("Log.entryAdded") == []


@pytest.mark.parametrize(
    ("energy", "labels"), [(900.0, "0 10 100 1,000"), (9e4, "0 10¹ 10² 10³ 10⁴ 10⁵")]
)
def test_an_axis_has_one_notation(show, energy, labels):
    page = show(view_of(Entry(1, 7, "train", "kept", scores={"energy": energy, "threshold": 1})))
    assert page.each("#energy svg > text", "e.textContent") == labels.split()


def test_an_unfinished_run_says_so(show):
    page = show(replace(simulation(), finished=False, config={"rounds": 20}))
    assert "unfinished. It has played 6 of 20 rounds" in page.text("#unfinished")
    assert "1 missed so far" in page.text("#truth")


def test_a_run_with_no_round_clears_nobody(show):
    page = show(view_of(finished=False, config={"rounds": 20}))
    assert page.text("h1") == "No round has been played yet"
    assert page.each("section") == []


def test_a_deployment_claims_no_truth_and_shows_no_path(show):
    config = {"deployment": True, "out": "/srv/a", "dataset": "/srv/b.npz", "free-riders": 1}
    page = show(replace(simulation(), attacks=None, config=config))
    assert page.each("#accused .badge") == ["convicted", "convicted"]
    assert page.each("#truth, #missed, .truth") == []
    assert page.each("#settings dd", "e.textContent") == ["b.npz"]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"detector": "none"}, "no client was tested"),
        ({"action": "monitor"}, "flagged replies still went into the model"),
        ({"action": "ban"}, "sent no more models"),
    ],
)
def test_it_says_what_the_guard_was_set_to_do(show, config, words):
    assert words in show(replace(simulation(), config=config)).text("#gist")


def test_a_bare_guard_has_notes_but_no_accuracy(browser, tmp_path):
    ledger = PackedLedger().added([Entry(1, LAST_NODE, "train", "kept")])
    report = Report(ledger.entries, notes={"Often.": [*range(1, 50), 80], "Seldom.": [1, 2, 3, 9]})
    report.write_html(str(tmp_path / "bare.html"))
    browser.visit(tmp_path / "bare.html")
    assert browser.text("#overview h1") == "Nobody is accused, but nobody is shown to work"
    assert browser.each("section", "e.id") == ["evidence", "replies", "notes", "ledger"]
    assert browser.text(f"{IN_SIGHT} th") == "Node 18446744073709551615"
    assert browser.each(f"{IN_SIGHT} th", "e.scrollWidth - e.clientWidth") == [0]
    assert browser.text("#notes li") == (
        "Often. Rounds 1–49 and later, most recently 80 Seldom. Rounds 1–3, 9"
    )


@pytest.mark.parametrize(
    ("text", "shown"),
    [(MARKUP, MARKUP), ("É\0\x1b[2J\n\u202e\ud800", r"É\x00\x1b[2J\n\u202e\ud800")],
    ids=["markup", "unprintable"],
)
def test_text_stays_text(show, text, shown):
    tags = show(with_text("plain")).each("*", "[e.tagName, ...e.getAttributeNames()]")
    page = show(with_text(text))
    assert page.each("*", "[e.tagName, ...e.getAttributeNames()]") == tags
    for place in ("#accused bdi", "#accused td:last-child", "#replies td:last-child"):
        assert page.text(place) == shown
    assert page.text("#notes li") == f"{shown} Round 1"
    page.open_record(LAST_NODE)
    assert page.text("#record-name") == page.text("#record-reason") == shown
    assert page.text("#record-lines tr:first-child").count(shown) == 3
    assert page.each("img") == page.seen("Log.entryAdded") == []


@pytest.mark.parametrize("width", [360, 800, 1200])
def test_long_words_do_not_widen_the_page(show, width):
    page = show(with_text("w" * 3000), width)
    assert page.evaluate(SPILL) <= 0
    page.open_record(LAST_NODE)
    assert page.evaluate(SPILL) <= 0


def test_the_download_is_the_ledger(show, tmp_path):
    download(show(simulation()), tmp_path)
    write_csv(simulation(), tmp_path / "expected.csv")
    assert (tmp_path / "ledger.csv").read_bytes() == (tmp_path / "expected.csv").read_bytes()


def test_a_thousand_clients_stay_readable(show, tmp_path):
    page = show(simulation(1000, 20))
    assert (tmp_path / "report.html").stat().st_size < 3_000_000
    assert page.evaluate("document.documentElement.scrollHeight") < 4000
    names = page.each(f"{IN_SIGHT} th")
    assert names[:4] == ["client-3", "client-2", "client-1", "client-101"]
    assert names[12:15] == ["client-4", "client-5", "client-6"]
    assert names[30:] == ["Worst of 970 others"]
    page.click("#accused summary")
    assert sum(page.each("#accused bdi", "e.checkVisibility()")) == 11
    assert len(set(page.each("#evidence bdi", "e.textContent"))) == 1000
    download(page, tmp_path)
    with zipfile.ZipFile(tmp_path / "ledger.zip") as archive:
        assert archive.read("ledger.csv").count(b"\n") == 20_001


def test_ten_thousand_accused_are_counted_where_they_are_not_listed(show, tmp_path):
    entries = [Entry(1, n, "train", "excluded", True, True, "noise") for n in range(10_000)]
    page = show(view_of(*entries, verdicts=dict.fromkeys(range(10_000), "It sent noise.")))
    assert page.text("#overview h1") == "10,000 of 10,000 clients are accused of free riding"
    assert "9,000 others" in page.text("#accused .aside")
    assert "7,970 least suspect clients" in page.text("#evidence .aside")
    assert (tmp_path / "report.html").stat().st_size < 3_000_000


def test_five_hundred_rounds_fit_and_lose_no_event(show):
    page = show(simulation(7, 500))
    assert "worst of 13 rounds" in page.text("#evidence p")
    assert cells(page, node(4)) == ["s0 rejected"] + ["s0"] * 38
    assert page.each(".scroll", "e.scrollWidth - e.clientWidth") == [0]
    page.open_record(node(4))
    assert page.each("#record-lines th") == ["Round 1", "Round 2", "Rounds 3–500"]


def test_a_ledger_too_long_to_embed_is_pointed_to(show, monkeypatch):
    monkeypatch.setattr(html, "MOST_EMBEDDED_ENTRIES", 59)
    page = show(simulation(10, 6))
    assert page.each("#ledger a") == []
    assert "freerider report DIR" in page.text("#ledger")
    assert cells(page, node(9)) == ["s0"] * 6
