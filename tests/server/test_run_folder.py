import json
import os
import pickle
import resource
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

from flwr_freerider import Detector, Finding, storage
from flwr_freerider.client.node import Node
from flwr_freerider.config import RunConfig
from flwr_freerider.detection import DETECTORS
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.server import run_folder
from flwr_freerider.server.federation import Federation
from flwr_freerider.server.run_folder import RunFolder
from flwr_freerider.simulation.built_in import BuiltInClients, BuiltInNodes
from flwr_freerider.simulation.run import simulate

ONE_OF_EACH_STAGE = [
    "os.rename:run:1",  # before the folder is in place
    "os.rename:checkpoint.npz.partial:1",  # before the first checkpoint
    "open:ledger.jsonl:3",  # between a checkpoint and its ledger lines
    "os.rename:summary.json.partial:1",  # after the last round
]


def start(folder, **options):
    small = {"clients": 5, "samples_per_client": 30, "rounds": 2, "out": str(folder)}
    return simulate(RunConfig.parse(small | options), workers=0)[0]


def resume(folder, **changes):
    config = RunFolder(folder).config().replace(out=str(folder), resume=True, **changes)
    return simulate(config, workers=0)[0]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_folder_holds_the_whole_run(tmp_path):
    start(tmp_path, rounds=4)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["format_version"] == 4
    assert summary["free_riders"] == summary["true_free_riders"] != []
    assert (summary["precision"], summary["recall"], summary["f1"]) == (1, 1, 1)
    assert 0 < summary["accuracy"] < 1 and len(summary["round_seconds"]) == 4
    assert len((tmp_path / "ledger.jsonl").read_text().splitlines()) == 5 * 4
    assert {"config.json", "model.npz", "report.html"} < contents(tmp_path).keys()
    assert (tmp_path / "checkpoint.npz").stat().st_mode & 0o777 == 0o600


def test_a_run_is_never_overwritten_nor_resumed_with_other_settings(tmp_path):
    start(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(FreeRiderError, match="never overwritten"):
        start(tmp_path)
    with pytest.raises(FreeRiderError, match="was run with seed = 0"):
        resume(tmp_path, seed=1)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "operations",
    [
        pytest.param(ONE_OF_EACH_STAGE, id="each stage"),
        pytest.param([], id="every operation", marks=pytest.mark.exhaustive),
    ],
)
def test_a_run_killed_at_a_file_operation_resumes_to_the_same_end(tmp_path, operations):
    script = Path(__file__).with_name("kill_points.py")
    subprocess.run([sys.executable, script, tmp_path, *operations], check=True, timeout=600)

    def outcome(folder):
        with np.load(folder / "model.npz") as model:
            weights = [model[key].tobytes() for key in model]
        verdicts = json.loads((folder / "summary.json").read_text())["verdicts"]
        return weights, verdicts, (folder / "ledger.jsonl").read_text()

    unbroken, killed = outcome(tmp_path / "unbroken"), list(tmp_path.glob("killed-*"))
    assert len(unbroken[1]) == 2 and len(killed) >= (len(operations) or 26)
    assert [folder.name for folder in killed if outcome(folder) != unbroken] == []


def test_the_next_round_is_played_while_the_last_is_written(tmp_path, monkeypatch):
    played, write_state, play_round = (
        threading.Event(),
        run_folder.write_state,
        Federation.play_round,
    )

    def write_after_round_2(*arguments):
        assert played.wait(timeout=60)
        write_state(*arguments)

    def play(federation, nodes):
        play_round(federation, nodes)
        if federation.round == 2:
            played.set()

    monkeypatch.setattr(run_folder, "write_state", write_after_round_2)
    monkeypatch.setattr(Federation, "play_round", play)
    start(tmp_path)
    lines = (tmp_path / "ledger.jsonl").read_text().splitlines()
    assert [json.loads(line)["round"] for line in lines] == [1] * 5 + [2] * 5


class Tallying(Detector):
    def __init__(self):
        self.tally = {"replies": np.zeros(1)}

    def inspect(self, updates):
        self.tally["replies"] += len(updates)
        return [Finding()] * len(updates)

    def state(self):
        return self.tally


@pytest.mark.parametrize(
    "options",
    [
        {"contribution": True, "free_riders": 4, "attack": "echo,delta,uniform,linear"},
        {"model": "linear", "drill": True, "clients": 4},
        *({"detector": name} for name in [*DETECTORS, f"{__name__}:Tallying"] if name != "default"),
    ],
    ids=str,
)
def test_a_snapshot_is_not_changed_by_later_rounds(options):
    config = RunConfig.parse({"samples_per_client": 20} | options)
    federation, nodes = Federation(config), BuiltInNodes(BuiltInClients(config))
    snapshots = []
    for _ in range(4):
        federation.play_round(nodes, evaluate=False)
        snapshot = {"state": federation.state(), "summary": federation.summary()}
        snapshots.append((snapshot, pickle.dumps(snapshot)))
    assert all(pickle.dumps(snapshot) == then for snapshot, then in snapshots)


def test_colluders_can_go_on_from_two_rounds_back(tmp_path):
    """A kill can come when a round has trained and the one before is not yet on the disk."""
    options = {"free_riders": 2, "attack": "advanced", "collude": True, "action": "monitor"}
    start(tmp_path, rounds=3, **options)
    checkpoint = (tmp_path / "checkpoint.npz").read_bytes()
    unbroken = resume(tmp_path, rounds=5)
    assert sorted(path.name for path in (tmp_path / "pool").iterdir()) == ["2", "3", "4", "5"]
    (tmp_path / "checkpoint.npz").write_bytes(checkpoint)
    resumed = resume(tmp_path)
    assert all(np.array_equal(resumed.weights[k], v) for k, v in unbroken.weights.items())


def test_a_full_disk_leaves_the_last_round_whole(tmp_path):
    start(tmp_path / "full")
    checkpoint = (tmp_path / "full" / "checkpoint.npz").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk(_):
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(checkpoint) // 2, limits[1]))

    config = RunFolder(tmp_path / "full").config().replace(resume=True, rounds=4)
    try:
        with pytest.raises(FreeRiderError, match=r"cannot write .*checkpoint\.npz.*intact"):
            simulate(config, workers=0, on_round=fill_the_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.glob("full/*.partial"))
    resumed, unbroken = resume(tmp_path / "full"), start(tmp_path / "unbroken", rounds=4)
    assert all(np.array_equal(resumed.weights[k], v) for k, v in unbroken.weights.items())


def test_a_truncated_checkpoint_is_refused_and_nothing_is_touched(tmp_path):
    start(tmp_path)
    os.truncate(tmp_path / "checkpoint.npz", 5000)
    before = contents(tmp_path)
    with pytest.raises(FreeRiderError, match=r"checkpoint\.npz is truncated"):
        resume(tmp_path, rounds=3)
    assert contents(tmp_path) == before


def test_a_newer_checkpoint_asks_for_an_upgrade(tmp_path, monkeypatch):
    start(tmp_path)
    with monkeypatch.context() as newer:
        newer.setattr(storage, "FORMAT_VERSION", 99)
        storage.write_state(tmp_path / "checkpoint.npz", "checkpoint", {})
    with pytest.raises(FreeRiderError, match=r"format version 99.*upgrade"):
        resume(tmp_path)


@pytest.mark.parametrize(
    ("clients", "rounds", "settled"),
    [(40, 45, 25), pytest.param(4, 500, 100, marks=pytest.mark.exhaustive)],
)
def test_memory_stays_flat(tmp_path, clients, rounds, settled):
    resident = []
    config = RunConfig(clients=clients, samples_per_client=10, rounds=rounds, out=str(tmp_path))
    simulate(
        config, workers=0, on_round=lambda _: resident.append(psutil.Process().memory_info().rss)
    )
    # Keeping each round's replies would add 15 MB, or 30 MB in the long run.
    assert resident[-1] - resident[settled - 1] < 8e6


def test_a_folder_takes_one_run_at_a_time(tmp_path):
    config = start(tmp_path).config.replace(resume=True)
    before = contents(tmp_path)
    with RunFolder.open(config), pytest.raises(FreeRiderError, match="another process"):
        resume(tmp_path, rounds=3)
    assert contents(tmp_path) == before and resume(tmp_path, rounds=3).round == 3


def test_one_clients_error_is_its_own_and_is_told(tmp_path, monkeypatch, caplog):
    job = Node.job
    monkeypatch.setattr(Node, "job", lambda node, *rest: job(node, *rest) if node.index else 1 / 0)
    entries = start(tmp_path, free_riders=0).guard.report.entries(2)
    assert sorted(entry.status for entry in entries) == ["kept"] * 4 + ["missing"]
    assert "client-0" in caplog.text and "ZeroDivisionError" in caplog.text
