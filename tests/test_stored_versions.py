"""What each release stored opens whole. a8db615, 4d62d54 and 52d45d7 wrote versions 1, 2 and 3."""

import json
import shutil
from pathlib import Path

import pytest

from flwr_freerider import FreeRiderError, FreeRiderGuard, free_rider_mod
from flwr_freerider.cli import main
from flwr_freerider.config import RunConfig
from flwr_freerider.experiments.batch import Batch
from flwr_freerider.experiments.trial import Trial
from tests.contribution.test_shares import Sites, losses
from tests.strategies.federation import MESSAGE, node
from tests.strategies.models import MODELS, Torch, mlp

FIXTURES = Path(__file__).parent / "fixtures"


def restored(saved_with="default", version=1, **options):
    guard = FreeRiderGuard(**options)
    guard.restore(FIXTURES / f"version{version}" / f"guard-{saved_with}.npz")
    return guard


def test_guard_state_keeps_its_verdicts_ledger_and_names(tmp_path):
    first, second = restored(), FreeRiderGuard()
    first.save(tmp_path / "new.npz")
    second.restore(tmp_path / "new.npz")
    for report in (first.report, second.report):
        assert report.standings == {node(n): "undecided" if n else "idle" for n in range(6)}
        assert sum(entry.convicted for entry in report.entries()) == 2
        assert report.names == {node(0): "Clinic A"} and len(list(report.entries())) == 24


def test_its_evidence_counts_on():
    """Node 0 had echoed four times and node 2 had two strikes, so one more round names each."""
    guard = restored()
    mods = [free_rider_mod("echo", partitions=[0]), free_rider_mod("constant", partitions=[2])]
    MESSAGE.run(guard, mods=mods, nodes=6, rounds=1)
    assert guard.report.free_riders == {node(0), node(2)} and guard.report.rounds[-1] == 5


@pytest.mark.parametrize("detector", ["dagmm", "cosine"])
def test_other_detectors_go_on(detector):
    MESSAGE.run(guard := restored(detector, detector=detector), nodes=6, rounds=1)
    assert all(entry.scores for entry in guard.report.entries(5)) and len(guard.report.rounds) == 5


def test_state_of_another_dagmm_is_refused_in_either_version(tmp_path):
    with pytest.raises(FreeRiderError, match="another kind of DAGMM"):
        restored("dagmm", detector="delta-dagmm")
    restored("dagmm", detector="dagmm").save(tmp_path / "new.npz")
    with pytest.raises(FreeRiderError, match=r"saved with DeltaDagmm \(weights"):
        FreeRiderGuard(detector="dagmm-st").restore(tmp_path / "new.npz")


def test_version_2_keeps_its_convictions_strikes_and_pardons():
    """Node 0 echoed, node 1 replayed, node 2 had two strikes, and node 8 was pardoned."""
    guard = restored(version=2)
    report, ledger = guard.report, list(guard.report.entries())
    assert report.free_riders == {node(0), node(1)}
    assert [report.standings[node(n)] for n in (0, 1, 3)] == ["idle", "convicted", "idle"]
    assert [pardon.node_id for pardon in report.pardons] == [node(8)] and len(ledger) == 45
    assert report.names == {node(0): "Clinic A"}
    mods = [free_rider_mod("echo", partitions=[0]), free_rider_mod("constant", partitions=[2])]
    MESSAGE.run(guard, Torch(mlp(64, 8, 10)), mods=mods, nodes=9, rounds=1)
    report = guard.report
    assert report.free_riders == {node(0), node(1), node(2)}
    assert list(report.entries())[:45] == ledger
    first = min(entry.round for entry in ledger if entry.node_id == node(1) and entry.convicted)
    assert report.verdicts[node(1)].startswith(f"This client was convicted in round {first}.")
    assert not any("fail" in note for note in report.notes)


def test_version_3_keeps_its_convictions_and_strikes_and_silence_becomes_idle():
    """Node 0 echoed, node 1 replayed, node 2 had two strikes, and node 3 had stopped."""
    guard = restored(version=3, action="ban")
    report, ledger = guard.report, list(guard.report.entries())
    assert report.free_riders == {node(0), node(1)} and len(ledger) == 48
    assert [report.standings[node(n)] for n in (0, 1, 3)] == ["idle", "convicted", "idle"]
    assert "watermark" not in report.checks and "damaged" not in report.verdicts[node(0)]
    mods = [free_rider_mod("echo", partitions=[0]), free_rider_mod("constant", partitions=[2])]
    MESSAGE.run(guard, Torch(mlp(64, 8, 10)), mods=mods, nodes=8, rounds=1)
    assert guard.report.free_riders == {node(0), node(1), node(2)}
    assert {entry.node_id for entry in guard.report.entries(7)} == set(map(node, range(8))) - {
        node(1)
    }
    assert list(guard.report.entries())[:48] == ledger
    assert not any("fail" in note for note in guard.report.notes)


@pytest.mark.parametrize("version", [2, 3])
def test_its_first_update_clears_a_client_that_was_convicted_for_silence(version):
    MESSAGE.run(guard := restored(version=version), Torch(mlp(64, 8, 10)), nodes=9, rounds=1)
    assert guard.report.free_riders == {node(1)}


@pytest.mark.parametrize("version", [2, 3])
def test_a_drill_goes_on(version):
    guard = restored("drill", version, drill=True)
    MESSAGE.run(guard, MODELS["few-dozen"], nodes=2, rounds=2)
    assert guard.report.drill["constant"].caught_in == 3
    assert not any("failed" in result.reason for result in guard.report.drill.values())


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_run_folder_is_reported_and_resumed(version, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / f"version{version}", tmp_path / "old"))
    before = json.loads(Path("run/summary.json").read_text())
    assert main(["report", "run"]) == 0
    assert main(["simulate", "--resume", "run", "--rounds", "7", "--workers", "0"]) == 0
    after = json.loads(Path("run/summary.json").read_text())
    assert (before["format_version"], after["format_version"], after["rounds"]) == (version, 4, 7)
    assert after["free_riders"] == before["free_riders"] == after["true_free_riders"]
    assert after["history"][: before["rounds"]] == before["history"]


@pytest.mark.parametrize("version", [2, 3])
def test_a_trial_is_not_run_again(version, tmp_path, monkeypatch):
    folder = shutil.copytree(FIXTURES / f"version{version}" / "batch", tmp_path / "batch")
    monkeypatch.delattr(Trial, "run")
    ((_, result),) = Batch(folder, workers=0).run([Trial(RunConfig(clients=3, rounds=3))])
    assert (result["format_version"], result["honest"]) == (version, 2)


def test_version_3_keeps_its_shares_and_goes_on_measuring():
    folder = FIXTURES / "version3"
    before = json.loads((folder / "shares.json").read_text())
    guard = restored("shares", 3, loss=losses)
    assert {str(n): one.share for n, one in guard.report.contributions.items()} == pytest.approx(
        before
    )
    assert guard.report.statement()["Clinic A"].share == pytest.approx(before[str(node(0))])
    MESSAGE.run(guard, Sites(), nodes=3, rounds=2)
    assert [line.due for line in guard.report.statement(first=5).values()] == [2] * 3
    with pytest.raises(FreeRiderError, match="stored as one"):
        guard.report.statement(first=2)
