import csv
import io
import re
import struct

import numpy as np
import pytest
import torch

from flwr_freerider.cli import main
from flwr_freerider.experiments import delta_dagmm, moon
from flwr_freerider.experiments.estimates import Estimate
from flwr_freerider.server.run_folder import RunFolder
from flwr_freerider.task.datasets import load_dataset

EXHAUSTIVE = pytest.mark.exhaustive


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    """The small digits in MNIST's format, since tests download nothing."""
    folder, digits = tmp_path_factory.mktemp("idx"), load_dataset("digits")
    for prefix, part in [("train", digits.train), ("t10k", digits.test)]:
        images, labels = np.tile(part.x[:, 0] * 15, (2, 1, 1)), np.tile(part.y, 2).astype(np.uint8)
        for name, array in [("images-idx3", images), ("labels-idx1", labels)]:
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            (folder / f"{prefix}-{name}-ubyte").write_bytes(header + array.tobytes())
    return folder


def quick(command, data_dir, out):
    flags = ["--quick", "--workers", "0", "--data-dir", str(data_dir), "--out", str(out)]
    assert main([*command.split(), *flags]) == 0
    return (out / "tables.md").read_text()


@pytest.mark.parametrize(
    ("models", "riders"),
    [(["mlp"], [1]), pytest.param(delta_dagmm.MODELS, delta_dagmm.RIDERS, marks=EXHAUSTIVE)],
)
def test_delta_dagmm_is_shown_beside_the_paper(data_dir, tmp_path, monkeypatch, models, riders):
    monkeypatch.setattr(delta_dagmm, "MODELS", models)
    monkeypatch.setattr(delta_dagmm, "RIDERS", riders)
    page = quick("reproduce delta-dagmm", data_dir, tmp_path)
    assert re.search(r"delta-dagmm \| overall \| 100.0 \[.*?] / 100 \| 100.0 \[.*?] / 99.7", page)
    assert (tmp_path / "figures.png").read_bytes().startswith(b"\x89PNG")
    with (tmp_path / "trials.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 5 * len(models) * len(riders) * 4


@pytest.mark.parametrize("model", ["mlp", pytest.param(moon.PAPER.model, marks=EXHAUSTIVE)])
def test_moon_is_shown_beside_the_paper_and_its_riders_are_named(
    data_dir, tmp_path, monkeypatch, model
):
    monkeypatch.setattr(moon, "PAPER", moon.PAPER.replace(model=model))
    windows_console = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr("sys.stdout", windows_console)
    page = quick("reproduce moon", data_dir, tmp_path)
    assert "τ 0.5" in page and rb"\u03c4 0.5" in windows_console.buffer.getvalue()
    assert "| Global, paper | 5.83 |" in page and "| Local, μ 0 |" in page
    with (tmp_path / "rounds.csv").open(encoding="utf-8") as file:
        first = [row for row in csv.DictReader(file) if row["round"] == "1"]
    assert len(first) == 2 and all(float(row["accuracy"]) < 0.2 for row in first)  # untrained
    assert page.count("convicted in round") == 2 and "| 0 convicted" in page


def test_moon_runs_on_a_gpu_and_is_refused_without_one(data_dir, tmp_path, capsys):
    if torch.cuda.is_available():
        page = quick("reproduce moon --device cuda", data_dir, tmp_path)
        assert page.count("convicted in round") == 2 and "| 0 convicted" in page
        assert RunFolder(tmp_path / "quick-control").config().device == "cuda"
    else:
        assert main(["reproduce", "moon", "--device", "cuda", "--out", str(tmp_path)]) == 2
        assert "finds no GPU" in capsys.readouterr().err


def test_moon_refuses_an_unknown_device(tmp_path, capsys):
    assert main(["reproduce", "moon", "--device", "tpu", "--out", str(tmp_path)]) == 2
    assert "device = 'tpu'" in capsys.readouterr().err


@pytest.mark.parametrize("attacks", ["--attack delta-noise", pytest.param("", marks=EXHAUSTIVE)])
def test_the_comparison_shows_what_the_default_adds(data_dir, tmp_path, attacks):
    page = quick(f"compare --detector default dagmm --ablations {attacks}", data_dir, tmp_path)
    assert "| Attack | default | dagmm | default without replay |" in page
    assert re.search(r"delta-noise \| 100 \[\d+–100] \| 0 \[0–\d+] \| 100 ", page)


def test_estimates_pool_trials_and_give_silence_no_credit():
    assert Estimate.of_tallies([(3, 1, 0), (0, 0, 4)], "f1").value == pytest.approx(100 * 6 / 11)
    assert Estimate.of_tallies([(0, 0, 1)], "precision").value == 0
