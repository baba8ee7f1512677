"""What the operator sees and does: the report, bans, and restarts."""

import csv
import json

import pytest

from flwr_freerider import Banned, FreeRiderError, FreeRiderGuard, HoldChanged, free_rider_mod
from flwr_freerider.cli import main
from flwr_freerider.config import RunConfig
from tests.gate.scenes import NETWORK, Scene
from tests.strategies.federation import MESSAGE, node, same

ECHO, FAIL, CONSTANT = (free_rider_mod(a, partitions=[0]) for a in ("echo", "failing", "constant"))


def test_every_view_says_who_is_held_since_when_and_why(tmp_path, caplog):
    caplog.set_level("INFO", "flwr")
    scene = Scene(MESSAGE, lambda round: FAIL if round > 3 else None, names={node(0): "Clinic"})
    report = scene.run(6).guard.report
    hold = report.held[node(0)]
    assert (hold.since, hold.newest_model) == (4, 3) and "error" in hold.reason
    assert [e.hold.since for e in scene.events if isinstance(e, HoldChanged)] == [4]
    assert scene.outcome.train_metrics[6]["held-clients"] == 1
    assert report.summary()["held"] == {str(node(0)): vars(hold)}
    report.write_record("Clinic", tmp_path / "record.html")
    for text in (str(report), caplog.text, (tmp_path / "record.html").read_text()):
        assert str(hold) in text
    report.write_html(tmp_path / "page.html")
    assert "Held back from the newest model" in (tmp_path / "page.html").read_text()
    report.write_csv(tmp_path / "ledger.csv")
    with open(tmp_path / "ledger.csv", encoding="utf-8-sig") as file:
        *_, last = (row for row in csv.DictReader(file) if row["name"] == "Clinic")
    columns = "earlier_model", "held_since", "held_reason", "newest_model"
    assert [last[column] for column in columns] == ["3", "4", hold.reason, "3"]


def test_under_other_actions_the_summary_names_a_client_that_mostly_fails():
    scene = Scene(MESSAGE, lambda round: FAIL if round > 1 else None, action="exclude").run(6)
    summary = str(scene.guard.report)
    assert "5 of its 6 rounds" in summary and 'action="withhold"' in summary
    with pytest.raises(FreeRiderError, match='action="withhold"'):
        scene.guard.earned(node(0))


@pytest.mark.parametrize("action", ["monitor", "withhold"])
def test_a_ban_by_the_operator_stops_every_message_until_a_pardon(api, action):
    scene = Scene(api, action=action).run(2)
    scene.guard.ban(node(0), "Its contract has ended.")
    assert [event.reason for event in scene.events if isinstance(event, Banned)] == [
        "Its contract has ended."
    ]
    scene.guard.strategy = api.strategy(model=NETWORK)
    report = scene.run(2).guard.report
    assert len(scene.sent[0, "train"]) == len(scene.sent[0, "evaluate"]) == 2
    assert report.standings[node(0)] == "convicted" and "contract" in report.verdicts[node(0)]
    if action == "withhold":
        assert same(scene.earned(node(0)), scene.sent[0, "train"][1][1])
    scene.guard.pardon(node(0))
    scene.guard.strategy = api.strategy(model=NETWORK)
    assert len(scene.run(1).sent[0, "train"]) == 3 and not scene.guard.report.bans


def test_a_restored_guard_holds_whom_it_held(api, tmp_path):
    scene = Scene(api, lambda round: ECHO if round > 2 else None).run(5)
    scene.guard.save(tmp_path / "guard.npz")
    earned, held = scene.earned(node(0)), scene.guard.report.held
    scene.guard = scene.new_guard()
    scene.guard.restore(tmp_path / "guard.npz")
    assert scene.guard.report.held == held and same(scene.earned(node(0)), earned)
    assert same(scene.earned(node(1)), scene.outcome.arrays)
    assert same(scene.run(1).sent[0, "train"][-1][1], earned)


@pytest.mark.parametrize("saved", ["ban", "withhold"])
def test_a_forgotten_action_serves_nobody_and_relaxing_it_is_announced(saved, tmp_path):
    Scene(MESSAGE, lambda round: CONSTANT, action=saved).run(4).guard.save(tmp_path / "guard.npz")
    guard = FreeRiderGuard()
    guard.restore(tmp_path / "guard.npz")
    assert guard.action == saved and f'stays "{saved}"' in str(guard.report)
    guard.action = "exclude"
    assert f"sent the current model again: {node(0)}." in str(guard.report)
    assert not guard.report.held


def test_a_client_that_was_banned_before_withholding_began_is_sent_nothing():
    scene = Scene(MESSAGE, lambda round: CONSTANT, action="ban").run(4)
    scene.guard.action = "withhold"
    assert len(scene.run(2).sent[0, "train"]) == 3 and scene.guard.earned(node(0)) is None


def test_the_earlier_models_grow_with_the_logarithm_of_the_rounds():
    rungs = Scene(MESSAGE, nodes=2).run(40).guard.screen.state()["access"]["ladder"]["rungs"]
    assert [rung["number"] for rung in rungs] == [0, 1, 3, 7, 15, 31]


def test_a_resumed_simulation_goes_on_as_if_it_had_never_stopped(tmp_path):
    run = "simulate --workers 0 --action withhold --free-riders 3 --attack fitful,pruned,linear"
    run += " --samples-per-client 30 --out"
    assert main([*run.split(), str(tmp_path / "whole"), "--rounds", "7"]) == 0
    assert main([*run.split(), str(tmp_path / "parts"), "--rounds", "3"]) == 0
    assert main(f"simulate --workers 0 --rounds 7 --resume {tmp_path / 'parts'}".split()) == 0
    whole, parts = ((tmp_path / name / "ledger.jsonl").read_text() for name in ("whole", "parts"))
    assert whole == parts
    assert len(json.loads((tmp_path / "parts" / "summary.json").read_text())["held"]) == 3


def test_a_deployment_withholds_unless_told_otherwise():
    options = [{}, {"deployment": True, "action": "auto"}, {"deployment": True, "action": "ban"}]
    assert [RunConfig.parse(one).action for one in options] == ["exclude", "withhold", "ban"]
