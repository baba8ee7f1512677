"""The summary with which a run ends, and its blind spots."""

from dataclasses import replace
from pathlib import Path

import pytest

from flwr_freerider import Standing
from flwr_freerider.contribution.account import Contribution
from flwr_freerider.detection.reasons import BlindSpot
from flwr_freerider.report.blind_spots import blind_spots
from flwr_freerider.report.entry import CheckTally, Participation
from flwr_freerider.report.summary import truth
from flwr_freerider.report.terminal import print_summary
from tests.report.runs import consortium, node, simulation, view_of


def federation(clients=8, rounds=20, **fields):
    usual = {
        "standings": dict.fromkeys(range(clients), Standing.UNDECIDED),
        "participation": dict.fromkeys(range(clients), Participation(kept=rounds, rounds=rounds)),
        "checks": {"work": CheckTally(rounds)},
    }
    return view_of(**usual | fields)


def test_the_gravest_come_first_each_with_its_reason(capsys):
    print_summary(replace(consortium(), notes={"An \x1b[2J escape.": [1]}), Path("run"))
    text = " ".join(capsys.readouterr().out.split())
    parts = [
        "1 convicted, 1 unproven, 1 idle, 1 unjudged, 1 undecided, 1 working",
        f"Convicted of free riding (1): Site convicted (node {node(4)}) It sent noise.",
        f"Contributing nothing, but not accused (1): Site idle (node {node(2)}) It is idle.",
        "Shown to work (1): Site working",
        "What this run cannot tell: - 1 client could not be judged at all",
        "Not caught: mimic. It adds noise",
        r"An \x1b[2J escape.",
    ]
    places = list(map(text.index, parts))
    assert places == sorted(places)


def test_a_client_with_no_reply_in_the_model_contributes_nothing():
    view = federation(participation={3: Participation(kept=0, rounds=20)})
    assert "Contributing nothing, but not accused (1):\n  Node 3\n" in str(view)


def test_a_terminal_gives_a_reason_its_whole_width(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    print_summary(view_of(verdicts={7: "word " * 45}), None)
    lines = [line for line in capsys.readouterr().out.splitlines() if "word" in line]
    assert lines == ["    " + " ".join(["word"] * 15)] * 3


def test_it_stays_short_with_ten_thousand_clients():
    text = str(federation(10_000, verdicts={one: f"Reason {one}." for one in range(1000)}))
    assert len(text.splitlines()) < 20 and len(text) < 1500
    assert "995 more" in text and "8,992 more" in text


@pytest.mark.parametrize(
    ("view", "limit", "remedy"),
    [
        (federation(rounds=7), "8 undecided clients took part in fewer than 10", "more rounds"),
        (federation(clients=5), "takes 6 clients whose updates are used, not 5", "examples"),
        (
            federation(checks={"work": CheckTally(0, 20, "any words", BlindSpot.ONE_LAYER.name)}),
            "takes a model with two layers",
            "examples",
        ),
        (
            federation(checks={"copied": CheckTally(0, 19).added(BlindSpot.SHARED_DATA)}),
            "copied check could not tell in 20 of 20 rounds",
            "load the same data",
        ),
        (
            federation(checks={}, config={"detector": "cosine"}),
            "no evidence of training",
            "default detector",
        ),
    ],
)
def test_a_limit_of_this_run_comes_first_with_its_remedy(view, limit, remedy):
    own, *general = blind_spots(view)
    assert limit in own and remedy in own
    assert general == blind_spots(federation())


def test_a_remedy_that_was_taken_is_not_offered():
    spots = blind_spots(federation(clients=3, contributions={0: Contribution(1.0)}))
    assert "examples" not in " ".join(spots)


def test_a_rider_that_is_named_for_silence_is_caught_and_not_convicted():
    view = federation(verdicts={0: "Nothing."}, standings={0: "idle"}, attacks={0: "echo"})
    assert "0 convicted, 1 named for silence, 0 unproven and 0 missed" in truth(view)[1]
    assert "1 idle. Nobody was convicted." in str(view)


def test_a_simulation_is_compared_with_its_truth():
    assert truth(simulation())[1] == (
        "Of 2 riders: 1 convicted, 0 unproven and 1 missed. Honest clients accused: 1. "
        "Precision 0.500, recall 0.500, F1 0.500."
    )
    assert truth(federation(attacks={0: "echo"}))[1].endswith("accused: 0. Recall 0.000.")
    assert truth(federation(attacks={})) == [
        "Nobody rode in this simulation. Honest clients accused: 0."
    ]
    assert truth(federation()) == []
