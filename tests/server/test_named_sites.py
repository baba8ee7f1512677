"""A conviction is shown only for a site that was asked to ride, and stays with that site."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Context, RecordDict

from flwr_freerider import FreeRiderError, SimulationGrid
from flwr_freerider.cli import main
from flwr_freerider.client.app import app
from flwr_freerider.config import RunConfig
from flwr_freerider.server.federation import Federation
from flwr_freerider.server.run_folder import RunFolder
from flwr_freerider.simulation.run import simulate
from flwr_freerider.task.datasets import load_dataset
from tests.flower_run import ROOT
from tests.task.sites import table, with_column, write


def resume(run, rounds):
    load_dataset.cache_clear()
    return simulate(RunFolder(Path(run)).config().replace(resume=True, rounds=rounds), workers=0)[0]


@pytest.mark.parametrize(
    ("options", "riders"),
    [
        ({}, 0),
        ({"free-riders": "auto", "attack": "linear"}, 0),
        ({"free-riders": "auto", "attack": "echo"}, 1),
        ({"attack": "linear"}, 1),
        ({"free_riders": 2}, 2),
        ({"dataset": "one.csv"}, 1),
        ({"dataset": "one.csv", "site": "hospital"}, 0),
    ],
)
def test_named_sites_ride_only_when_asked(tmp_path, options, riders):
    data = {"dataset": str(write(tmp_path)), "label": "outcome"}
    assert RunConfig.parse(data | options).free_riders == riders


def test_every_view_says_that_the_riding_was_simulated(tmp_path, capsys):
    run, flags = tmp_path / "run", "--label outcome --free-riders 1 --rounds 1 --workers 0"
    assert main(f"simulate --dataset {write(tmp_path / 'sites')} --out {run} {flags}".split()) == 0
    assert main(["report", str(run)]) == 0
    assert "The riding was simulated" in capsys.readouterr().out
    # In the overview, and in a client's record, which prints alone
    assert (run / "report.html").read_text().count("The riding was simulated") == 2
    summary = json.loads((run / "summary.json").read_text())
    assert summary["riding"] == "simulated"
    for rows in (
        csv.DictReader((run / "ledger.csv").read_text("utf-8-sig").splitlines()),
        map(json.loads, (run / "ledger.jsonl").read_text().splitlines()),
    ):
        marked = [row["node_id"] for row in rows if row.get("riding") == "simulated"]
        assert marked == summary["true_free_riders"]


def swap(sites):
    first, second = sites / "site0.csv", sites / "site1.csv"
    content = first.read_bytes()
    second.replace(first)
    second.write_bytes(content)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda sites: (sites / "site0.csv").rename(sites / "z.csv"),
            "'site0' is gone, 'z' is new",
        ),
        (lambda sites: (sites / "site3.csv").unlink(), "'site3' is gone"),
        (lambda sites: table(4).to_csv(sites / "site4.txt"), "'site4' is new"),
        (swap, "'site0' has other rows, 'site1' has other rows"),
    ],
)
def test_a_run_whose_sites_have_changed_cannot_go_on(tmp_path, change, words):
    sites, run = write(tmp_path / "sites"), tmp_path / "run"
    options = {"dataset": str(sites), "label": "outcome", "clients": 4, "out": str(run)}
    simulate(RunConfig(**options, rounds=1), workers=0)
    table(2).to_csv(sites / "site2.csv", sep=";", decimal=",")  # the same rows, saved anew
    assert resume(run, 2).round == 2
    change(sites)
    with pytest.raises(FreeRiderError, match=words):
        resume(run, 3)


def error_of_a_site(config, data):
    def site(message, context):
        own = {"data": str(data)}
        return app(message, Context(1, context.node_id, own, RecordDict(), config.options()))

    federation = Federation(config)
    with SimulationGrid(site, 1, workers=0) as grid:
        federation.play_round(grid)
    (entry,) = federation.guard.report.entries()
    return entry.reason


def test_a_real_sites_error_does_not_carry_its_cell_to_the_server(tmp_path):
    write(tmp_path, with_column("level", lambda site, row: "Jane Doe" if site else row / 7))
    config = RunConfig(dataset=str(tmp_path / "site0.csv"), label="outcome", deployment=True)
    reason = error_of_a_site(config, tmp_path / "site1.csv")
    assert "FreeRiderError" in reason and "Jane" not in reason


@pytest.fixture
def version_2(tmp_path, monkeypatch):
    """Release 4d62d54 wrote it, with default options, so `west` rode unasked.

    It took an id for an input, names for categories and Y and N for classes of their own, and it
    did not read late.txt.
    """
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/version2-tables", tmp_path / "old"))


def test_a_version_2_run_goes_on_as_it_began_but_without_the_names(version_2):
    before = json.loads(Path("run/summary.json").read_text())
    assert main(["report", "run"]) == 0
    assert "The riding was simulated" in Path("run/report.html").read_text()
    for rounds in (5, 6):  # the second time, from a checkpoint of the present version
        federation = resume("run", rounds)
    after, encoding = federation.summary(), federation.dataset.encoding
    assert after["free_rider_names"] == before["free_rider_names"] == ["west"]
    assert (after["names"], after["attacks"]) == (before["names"], before["attacks"])
    assert after["history"][:4] == before["history"]
    assert encoding.classes == ("n", "no", "y", "yes")
    assert list(encoding.columns) == ["id", "level", "oxygen", "patient", "ward"]
    assert [encoding.columns["ward"].place(ward) for ward in "ab"] == [0, 1]
    # So each number is read as it was when the scale was fitted.
    np.testing.assert_allclose(federation.dataset.train.x.mean(0)[:3], encoding.mean[:3], 1e-4)
    with np.load("run/checkpoint.npz") as checkpoint:
        assert not any(b"person-" in array.tobytes() for array in checkpoint.values())


def test_a_version_2_run_knows_its_sites_by_name(version_2):
    Path("sites/west.csv").rename("sites/a.csv")
    with pytest.raises(FreeRiderError, match="'west' is gone, 'a' is new"):
        resume("run", 5)


@pytest.fixture
def version_3(tmp_path, monkeypatch):
    """Release 52d45d7 wrote it. It named the patients, and let `west` lack a column."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/version3-tables", tmp_path / "old"))


def test_a_version_3_run_goes_on_with_the_same_inputs_but_without_the_names(version_3):
    def stores_names():
        with np.load("run/checkpoint.npz") as checkpoint:
            return any(b"person west" in array.tobytes() for array in checkpoint.values())

    assert stores_names()
    for rounds in (3, 4):  # each checks the sites' inputs against the stored checksums
        federation = resume("run", rounds)
        assert "person" not in federation.dataset.encoding.model_dump_json() and not stores_names()


@pytest.mark.parametrize("rounds", [1, 2], ids=["version 3", "version 4"])
def test_a_single_table_in_another_order_cannot_go_on(version_3, rounds):
    assert resume("single", rounds).round == rounds
    header, *rows = Path("sites/east.csv").read_text().splitlines()
    Path("sites/east.csv").write_text("\n".join([header, *sorted(rows)]))
    with pytest.raises(FreeRiderError, match="another order"):
        resume("single", 3)


def test_a_real_sites_unreadable_image_is_not_named_to_the_server(tmp_path):
    (tmp_path / "ill").mkdir()
    (tmp_path / "ill/Jane Doe.png").write_bytes(b"\x89PNG")
    reason = error_of_a_site(RunConfig(deployment=True), tmp_path)
    assert "cannot read an image" in reason and "Jane" not in reason
