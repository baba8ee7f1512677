import csv
import shutil

import pytest

from flwr_freerider import Finding
from flwr_freerider.cli import main
from flwr_freerider.config import RunConfig
from flwr_freerider.experiments.batch import Batch
from flwr_freerider.experiments.measures import Measures
from flwr_freerider.experiments.suspicion import suspicion
from flwr_freerider.experiments.tables import Table, write_rows
from flwr_freerider.experiments.trial import Trial
from tests.flower_run import ROOT

SMALL = "compare --dataset digits --clients 5 --samples-per-client 20 --rounds 3 --workers 0"


def compare(out, flags):
    return main([*SMALL.split(), "--out", str(out), *flags.split()])


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_lists_and_seeds_make_every_file_and_only_new_runs_are_made(tmp_path, capsys):
    flags = "--attack constant --detector default none --free-riders 1 2 --seeds 7 8"
    assert compare(tmp_path, flags) == 0
    figures = ("detector", "free-riders", "riders", "honest", "convicted", "rounds_to_convict")
    assert [[row[key] for key in figures] for row in rows(tmp_path / "summary.csv")] == [
        ["default", "1", "2", "8", "100.0", "3.0"],
        ["none", "1", "2", "8", "0.0", ""],
        ["default", "2", "4", "6", "100.0", "3.0"],
        ["none", "2", "4", "6", "0.0", ""],
    ]
    page = (tmp_path / "tables.md").read_text()
    assert "| free-riders 2 | 100 [51–100] | 0 [0–49] |" in page
    assert "free-riders 2 & 100 " in (tmp_path / "tables.tex").read_text()
    assert "partition iid" in page and "dirichlet" not in page and "Not new" not in page
    strictest = rows(tmp_path / "thresholds.csv")[0]
    assert (strictest["falsely_accused"], strictest["convicted"]) == ("0.0", "100.0")
    assert (tmp_path / "thresholds.pdf").read_bytes().startswith(b"%PDF")
    capsys.readouterr()
    assert compare(tmp_path, f"{flags} 9") == 0
    assert capsys.readouterr().err.strip().splitlines() == ["5 of 6 trials", "6 of 6 trials"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--detector default best", "unknown detector 'best'"),
        ("--attack echo nowhere:Thing", "cannot load 'nowhere:Thing'"),
        ("--free-riders 1 9", "cannot exceed clients"),
        ("--seeds -1", "seed = -1"),
        ("--action ban", "give one --detector"),
        ("--repeats 100000", "the limit is"),
        ("--sweep ratio", "and then its values"),
        ("--sweep raito 1 2", "has a parameter 'raito'"),
        ("--attack echo@ratio=2", "echo has no parameter 'ratio'"),
    ],
)
def test_a_bad_list_is_refused_before_any_run(tmp_path, capsys, flags, message):
    assert compare(tmp_path / "out", flags) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_sweep_tunes_each_attack_and_detector_that_has_the_parameter(tmp_path):
    flags = "--attack echo,delta-noise --detector none --free-riders 2 --seeds 1 --sweep ratio 0 90"
    assert compare(tmp_path / "attack", flags) == 0
    quiet, loud = rows(tmp_path / "attack" / "summary.csv")
    assert (quiet["attack"], quiet["detector"]) == ("echo,delta-noise@ratio=0", "none")
    assert float(quiet["accuracy"]) > float(loud["accuracy"])
    flags = "--attack echo --detector foolsgold --free-riders 1 --seeds 1 --sweep threshold -1 2"
    assert compare(tmp_path / "detector", flags) == 0
    found = rows(tmp_path / "detector" / "summary.csv")
    assert [(row["detector"], row["honest_convicted"]) for row in found] == [
        ("foolsgold@threshold=-1", "4"),
        ("foolsgold@threshold=2", "0"),
    ]


def test_measures_pool_the_runs_and_count_the_unproven_apart():
    def run(accuracy, verdicts, turns, unproven, suspicions):
        found = {"verdicts": [verdicts], "turns": turns, "rider_standings": {"unproven": unproven}}
        found |= {"rider_suspicions": suspicions, "honest_suspicions": [0, 1]}
        return Trial(RunConfig()), {"honest": 8, "accuracy": accuracy, "detectors": {"d": found}}

    done = [run(0.9, (2, 0, 0), [3, 5], 0, [2, 3]), run(0.7, (1, 2, 1), [7, None], 1, [1, -1])]
    of = Measures.of(done, "d")
    assert (of.convicted.value, of.unproven.value, of.falsely_accused.value) == (75, 25, 12.5)
    assert (of.convicted.low, of.convicted.high) == pytest.approx((30.06, 95.44), abs=0.01)
    assert of.convicted_or_unproven.low < of.convicted_or_unproven.value == 100
    assert (of.rounds_to_convict.value, of.honest_convicted, of.honest) == (5, 2, 16)
    assert of.f1.bounds == pytest.approx((6 / 9, 2 / 5, 1))
    assert of.auc.value == (4 + 1.5) / 8 and of.accuracy.bounds == pytest.approx((80, 70, 90))


@pytest.mark.parametrize(("margins", "expected"), [([5, -9, 1], 1), ([5, 7, -2, -1], -1)])
def test_an_energys_suspicion_is_the_margin_that_two_thirds_of_rounds_reach(margins, expected):
    findings = [Finding(scores={"energy": 10 + one, "threshold": 10}) for one in margins]
    assert suspicion(findings) == expected


def test_a_version_1_trial_is_taken_up_and_not_shown_as_new(tmp_path, monkeypatch):
    out = shutil.copytree(ROOT / "tests/fixtures/version1/batch", tmp_path / "batch")
    monkeypatch.delattr(Trial, "run")
    assert len(Batch(out, 0).run([Trial(RunConfig(samples_per_client=20, rounds=3))])) == 1
    flags = "--clients 10 --attack linear --detector default --action exclude --dirichlet-alpha 0.5"
    assert main([*SMALL.replace("--clients 5", flags).split(), "--seeds=0", f"--out={out}"]) == 0
    page = (out / "tables.md").read_text()
    assert "| default | 1.00 | – | 100.0 [" in page and "Not new: 1 of " in page


def test_a_users_text_stays_text(tmp_path):
    table = Table("t", ["name"], [["[a](b)|<i>*_x\n\\input{y} 5% $"]])
    assert r"| [a]\(b)\|\<i\>\*\_x\\n\\input{y} 5% \$ |" in table.markdown()
    assert r"\textless{}i\textgreater{}{*}\_x\textbackslash{}n" in table.latex()
    assert r"\textbackslash{}input\{y\} 5\% \$ \\" in table.latex()
    write_rows(tmp_path / "a.csv", [{"name": "=1;@x", "figure": -1}])
    assert rows(tmp_path / "a.csv") == [{"name": "'=1;'@x", "figure": "-1"}]
