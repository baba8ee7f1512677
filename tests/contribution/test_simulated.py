"""`--contribution`, the riders that train on the wrong data, and every view of the shares."""

import csv
import json

import pytest

from flwr_freerider.cli import main
from tests.federations import federate


@pytest.mark.parametrize("attack", ["lazy", "made-up", "other-data", "dreamt", "mislabelled"])
def test_a_rider_that_backpropagates_earns_little(attack):
    federation = federate(attack=attack, clients=4, samples_per_client=100, contribution=True)
    report, (rider,) = federation.guard.report, federation.true_riders
    honest = [one.share for node, one in report.contributions.items() if node != rider]
    assert report.contributions[rider].share < min(honest) / 4
    assert {node for node, one in report.standings.items() if one != "working"} == {rider}


def test_accuracy_is_measured_on_other_examples_than_the_servers():
    federation = federate(contribution=True, rounds=1, clients=2)
    server, scored = ({row.tobytes() for row in part.x} for part in federation._held_out())
    assert server and len(server | scored) == len(federation.dataset.test) == len(server) + len(
        scored
    )


def test_the_terminal_the_summary_and_the_csv_have_the_shares(tmp_path, capsys):
    options = "--clients 3 --attack inflated --model linear --rounds 3 --workers 0 --contribution"
    out = tmp_path / "run"
    assert main(["simulate", *options.split(), "--out", str(out)]) == 0
    assert main(["report", str(out)]) == 0
    summary, shown = json.loads((out / "summary.json").read_text()), capsys.readouterr().out
    (rider,) = summary["true_free_riders"]
    assert summary["participation"][rider]["weight"] == pytest.approx(10 / 12, abs=0.01)
    with (out / "ledger.csv").open(encoding="utf-8-sig") as file:
        last_lines = [line for line in csv.DictReader(file) if line["share"]]
    assert len(last_lines) == 3
    for line in last_lines:
        saved = summary["contributions"][line["node_id"]]
        assert [float(line[k]) for k in ("share", "share_low", "rounds_kept")] == [
            saved["share"],
            saved["low"],
            3,
        ]
        assert f"{saved['share']:.1%}" in shown and saved["share"] < 0.42


def test_noise_after_one_honest_round_is_no_attendance_though_nothing_flags_it():
    riding = {"attack": "matched-noise", "attack_start": 2, "detector": "none"}
    federation = federate(clients=4, contribution=True, **riding)
    report, (rider,) = federation.guard.report, federation.true_riders
    assert [line.worked for line in report.statement().values()].count(6) == 3
    assert report.statement()[report.names[rider]].worked <= 2


def test_a_record_does_not_say_that_nothing_is_known_of_a_harmful_site(tmp_path):
    federation = federate(attack="mislabelled", clients=4, contribution=True, rounds=3)
    (rider,) = federation.true_riders
    federation.guard.report.write_record(rider, tmp_path / "record.html")
    facts = (tmp_path / "record.html").read_text().split("<h2>")[0]
    assert "raise the loss" in facts and "is known" not in facts and "do not yet show" not in facts
