"""The tutorials' code, taken from their pages and run as a reader would run it."""

import json
import re
import shutil
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch
from flwr.app import Context, RecordDict

from flwr_freerider import SimulationGrid
from flwr_freerider.cli import main
from tests.docs.pages import blocks, command, flwr_run_settings
from tests.flower_run import ROOT, flwr_run

RIDER, CONSORTIUM = (
    (ROOT / "docs" / "tutorials" / name).read_text("utf-8")
    for name in ("first-rider.md", "consortium.md")
)


@pytest.fixture
def edited_app(tmp_path):
    """The reader's copy. Each diff is applied to the file that the page last named."""
    ((*_, source, copy),) = command(RIDER, "cp")
    shutil.copytree(ROOT / source, tmp_path / copy)
    for diff in blocks(RIDER, "diff"):
        file = tmp_path / re.findall(rf"`({copy}/\S+)`", RIDER[: diff.start()])[-1]
        lines = diff[1].splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        assert file.read_text().count(old) == 1, old
        file.write_text(file.read_text().replace(old, new))
    return tmp_path / copy


def run_settings(folder):
    return flwr_run_settings(RIDER.replace("$PWD", str(folder)))


def check_named(output, folder):
    rider = re.search(r"Partition 2 is node (\d+)", output)[1]
    assert f"Free riders: [{rider}]" in output
    assert rider in (folder / "report.html").read_text("utf-8")


def test_the_first_tutorial_names_its_rider(edited_app, monkeypatch, capsys):
    monkeypatch.syspath_prepend(edited_app)
    torch.manual_seed(0)
    nodes, config = run_settings(edited_app.parent)
    app = tomllib.loads((edited_app / "pyproject.toml").read_text())["tool"]["flwr"]["app"]
    assert config.keys() <= app["config"].keys()  # or `flwr run` refuses them
    server, client = (resolve_name(app["components"][key]) for key in ("serverapp", "clientapp"))
    with SimulationGrid(client, nodes, workers=0) as grid:
        server(grid, Context(1, 1, {}, RecordDict(), app["config"] | config))
    check_named(capsys.readouterr().out, edited_app.parent)


@pytest.mark.exhaustive
def test_the_first_tutorial_names_its_rider_under_flwr_run(edited_app):
    check_named(flwr_run(edited_app, *run_settings(edited_app.parent)), edited_app.parent)


def test_the_consortium_gets_the_shares_that_its_tutorial_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_tables, print_shares = (block[1] for block in blocks(CONSORTIUM, "python"))
    exec(make_tables, {})
    assert [main(words[1:]) for words in command(CONSORTIUM, "freerider")] == [0, 0, 0]
    capsys.readouterr()
    exec(print_shares, {})

    printed, (shown,) = capsys.readouterr().out, (block[1] for block in blocks(CONSORTIUM, "text"))
    assert re.findall("[a-z]+", printed) == re.findall("[a-z]+", shown)
    figures = [[int(figure) for figure in re.findall(r"\d+", text)] for text in (printed, shown)]
    assert figures[0] == pytest.approx(figures[1], abs=2)
    assert Path("runs/honest/statement-1-10/members/east.html").exists()

    summary = json.loads(Path("runs/mislabelled/summary.json").read_text())
    (west,) = (node for node, name in summary["names"].items() if name == "west")
    assert summary["contributions"][west]["share"] < 0.01
    assert summary["contributions"][west]["harmful"]
    assert summary["standings"][west] == "unproven"
    assert summary["participation"][west]["kept"] == 10
