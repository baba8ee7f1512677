"""The README's commands. tests/server runs its `flwr run`, and tests/deploy its compose file."""

import csv
import json
import struct
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord
from flwr.serverapp.strategy import FedAvg
from sklearn.datasets import load_digits

from flwr_freerider import SimulationGrid
from flwr_freerider.cli import main
from tests.docs.pages import README, blocks, command
from tests.flower_run import ROOT

THOUSAND, MOON, FEE, STATEMENT = (words[1:] for words in command(README, "freerider"))


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def summary_of(*words):
    assert main([*words, "--workers=0"]) == 0
    (path,) = Path("runs").glob("*/summary.json")
    summary = json.loads(path.read_text())
    assert summary["free_riders"] == summary["true_free_riders"] != []
    return summary


def test_the_one_line_names_a_rider(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples/message-api")
    from spirals import client_app, task

    arrays = ArrayRecord({name: Array(array) for name, array in task.new_model().items()})
    with SimulationGrid(client_app.app, 5, workers=0) as grid:
        (code,) = blocks(README, "python")
        exec(code[1], {"FedAvg": FedAvg, "grid": grid, "initial_arrays": arrays})
    assert capsys.readouterr().out.endswith("{100002}\n")


def test_delta_dagmm_names_ten_riders_among_a_thousand(tmp_path):
    """The digits stand in for MNIST, since tests reach no network."""
    digits = load_digits()
    for prefix in ("train", "t10k"):
        for name, array in [("images-idx3", 15 * digits.images), ("labels-idx1", digits.target)]:
            array = np.concatenate([array] * 8).astype(np.uint8)
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            (tmp_path / f"{prefix}-{name}-ubyte").write_bytes(header + array.tobytes())
    summary = summary_of(*THOUSAND, f"--data-dir={tmp_path}")
    assert (len(summary["names"]), len(summary["free_riders"])) == (1000, 10)


def test_moon_learns():
    first, *_, last = summary_of(*MOON)["history"]
    assert last["accuracy"] > first["accuracy"]


def test_the_rider_gets_neither_the_model_nor_a_part_of_the_fee():
    summary = summary_of(*FEE)
    assert [hold["newest_model"] for hold in summary["held"].values()] == [0]
    assert main(STATEMENT) == 0
    (path,) = Path("runs/fee").glob("statement-*/*.csv")
    rows = csv.DictReader(path.read_text("utf-8-sig").splitlines())
    amounts = {row["member"]: Decimal(row["amount"]) for row in rows}
    assert sum(amounts.values()) == 10_000 and amounts[summary["free_rider_names"][0]] == 0
