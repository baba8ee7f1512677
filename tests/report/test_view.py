"""Reading run folders, whole and damaged, and writing beside them."""

import csv
import errno
import io
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from flwr_freerider import storage
from flwr_freerider.cli import main
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.report.folder import read_folder
from flwr_freerider.report.html import write_html
from flwr_freerider.report.spreadsheet import write_csv
from tests.report.runs import consortium, save, simulation, with_text


def test_a_real_run_writes_the_page_that_the_command_rebuilds(tmp_path):
    options = ["--workers", "0", "--rounds", "6", "--clients", "4", "--attack", "echo"]
    assert main(["simulate", *options, "--out", str(tmp_path)]) == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<h1>1 of 4 clients never contributed anything</h1>" in page
    assert str(tmp_path) not in page
    (tmp_path / "report.html").unlink()
    assert main(["report", str(tmp_path)]) == 0
    assert (tmp_path / "report.html").read_text("utf-8") == page
    with open(tmp_path / "ledger.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 24
    assert {row["truth"] for row in rows if row["standing"] == "idle"} == {"echo"}


@pytest.mark.parametrize("view", [simulation(), consortium(), with_text("\ud800\0")])
def test_a_folder_reads_back_exactly(tmp_path, view):
    read = read_folder(save(view, tmp_path))
    assert list(read.entries()) == list(view.entries())
    assert replace(read, entries=view.entries, config=view.config) == view


def test_a_killed_run_is_read_up_to_its_last_saved_round(tmp_path):
    save(replace(simulation(3, 2), finished=False), tmp_path)
    with open(tmp_path / "ledger.jsonl", "a") as file:
        file.write('{"round": 3, "node_id": "1", "phase": "train", "status": "kept"}\n{"rou')
    view = read_folder(tmp_path)
    assert not view.finished
    assert [entry.round for entry in view.entries()] == [1, 1, 1, 2, 2, 2]


def test_a_folder_of_format_version_1_still_has_its_report(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures/version1/run", tmp_path / "run")
    verdicts = json.loads((folder / "summary.json").read_text())["verdicts"]
    assert verdicts and main(["report", str(folder)]) == 0
    page = (folder / "report.html").read_text("utf-8")
    assert f"<b>{len(verdicts)}</b> convicted" in page
    with open(folder / "ledger.csv", encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["standing_reason"]]
    assert {row["node_id"]: row["standing_reason"] for row in rows} == verdicts
    assert {row["standing"] for row in rows} == {"convicted"}


def test_a_run_with_no_round_has_a_report(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"format_version": storage.FORMAT_VERSION}))
    assert main(["report", str(tmp_path)]) == 0
    assert "No round has been played yet" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("write", [write_html, write_csv])
@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        ("config.json", None, "cannot read .*config.json"),
        ("ledger.jsonl", None, "cannot read .*ledger.jsonl"),
        ("summary.json", lambda text: text[:-9], "summary.json is damaged"),
        ("summary.json", lambda text: text.replace("verdicts", "x"), "damaged: verdicts"),
        ("summary.json", lambda text: text.replace("0.5", '"x"'), "damaged: history"),
        ("ledger.jsonl", lambda text: text[:-9], "line 60: it is not JSON"),
        ("ledger.jsonl", lambda text: "".join(text.splitlines(True)[:20]), "round 2 of 6"),
        ("ledger.jsonl", lambda text: "[]\n" + text, "line 1"),
        ("ledger.jsonl", lambda text: "[" * 10**5, "line 1"),
        ("ledger.jsonl", lambda text: text.replace("excluded", "x"), "line 2: status"),
        ("ledger.jsonl", lambda text: text.replace("19.0", "null"), "line 1: scores"),
    ],
)
def test_damage_is_named(tmp_path, write, name, damage, words):
    path = save(simulation(), tmp_path) / name
    if damage:
        path.write_text(damage(path.read_text()))
    else:
        path.unlink()
    with pytest.raises(FreeRiderError, match=words):
        write(read_folder(tmp_path), tmp_path / "out")
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize("write", [write_html, write_csv])
def test_a_full_disk_is_named_and_spares_the_old_file(tmp_path, monkeypatch, write):
    class Full(io.FileIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(storage, "open", lambda *how: io.BufferedWriter(Full(*how)), raising=False)
    (tmp_path / "out").write_text("old")
    with pytest.raises(FreeRiderError, match=r"cannot write .*out: No space left"):
        write(simulation(20, 10), tmp_path / "out")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
