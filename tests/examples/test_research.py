"""A researcher's own attack, detector and check, named as `module:name`."""

import json
import shutil
import sys
from pkgutil import resolve_name

import numpy as np
import pytest

from flwr_freerider.cli import main
from flwr_freerider.config import RunConfig
from flwr_freerider.experiments.trial import Trial
from flwr_freerider.testing import check_contract
from tests.deploy.stack import copy_as_in_image
from tests.flower_run import ROOT, flwr_run

EXAMPLES = ROOT / "examples" / "research"
ATTACK, DETECTOR, CHECK = "my_attack:Shuffled", "my_detector:Faint", "my_check:Unbalanced"
BROKEN = """
from flwr_freerider import Check, Detector, Rider
class Attack(Rider):
    def forge(self, view): return 1 / 0
class Defence(Detector):
    def inspect(self, updates): return 1 / 0
class Test(Check):
    def examine(self, round): return 1 / 0
class Unfinished(Rider): ...
"""
COUNTING = """
import numpy as np
from flwr_freerider import Rider
class Counting(Rider):
    def forge(self, view):
        view.memory["rounds"] = np.append(view.memory.get("rounds", []), view.round)
        return {key: 0 * array + len(view.memory["rounds"]) for key, array in view.sent.items()}
"""
EXHAUSTIVE = pytest.mark.exhaustive


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The modules are in the working folder alone."""
    monkeypatch.chdir(folder := shutil.copytree(EXAMPLES, tmp_path / "mine"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    (folder / "broken.py").write_text(BROKEN)
    yield folder
    for module in folder.glob("*.py"):
        sys.modules.pop(module.stem, None)


def check_run(out):
    summary = json.loads((out / "summary.json").read_text())
    assert set(summary["attacks"].values()) == {ATTACK, "echo"}
    assert [summary["attacks"][node] for node in summary["free_riders"]] == ["echo"]
    assert "suspicion" in (out / "ledger.jsonl").read_text()


def test_each_example_is_under_30_lines():
    assert max(len(file.read_text().splitlines()) for file in EXAMPLES.glob("*.py")) < 30


@pytest.mark.parametrize("name", [DETECTOR, pytest.param(CHECK, marks=EXHAUSTIVE)])
def test_an_example_keeps_the_contract(name, folder):
    sys.path.append(str(folder))
    assert check_contract(resolve_name(name)) is None


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=EXHAUSTIVE)])
def test_simulate_takes_them(folder, workers):
    flags = f"--attack {ATTACK},echo --free-riders 2 --detector {DETECTOR} --rounds 4 --out run"
    assert main(["simulate", *flags.split(), f"--workers={workers}"]) == 0
    check_run(folder / "run")


@EXHAUSTIVE
def test_flwr_run_takes_them(folder):
    options = {"attack": f"{ATTACK},echo", "free-riders": 2, "detector": DETECTOR, "rounds": 4}
    options["out"] = str(folder / "run")
    flwr_run(copy_as_in_image(folder.parent / "app"), 5, options, {"PYTHONPATH": str(folder)})
    check_run(folder / "run")


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=EXHAUSTIVE)])
def test_compare_takes_them(folder, workers):
    flags = f"--attack {ATTACK} echo --detector {DETECTOR} {CHECK} --dataset digits --rounds 3"
    assert main(["compare", *flags.split(), "--quick", "--out=out", f"--workers={workers}"]) == 0
    page = (folder / "out" / "tables.md").read_text()
    assert f"| Attack | {DETECTOR} | {CHECK} |" in page
    assert f"| {ATTACK} | 0 [" in page and "| echo | 100 [" in page


def test_a_check_joins_the_default_ones(folder):
    flags = f"--detector {CHECK} --require-work --rounds 3 --workers 0 --out run"
    assert main(["simulate", *flags.split()]) == 0
    summary = json.loads((folder / "run" / "summary.json").read_text())
    assert {"Unbalanced", "replay"} <= summary["checks"].keys() and summary["f1"] == 1


@pytest.mark.parametrize(
    ("edited", "is_new"),
    [("outer", True), ("my_attack", True), ("my_check", True), ("my_detector", False)],
)
def test_an_edit_to_a_module_or_to_what_it_imports_makes_a_new_trial(folder, edited, is_new):
    (folder / "outer.py").write_text(
        "from my_attack import Shuffled\ndef later():\n    import my_check\n"
    )
    before = Trial(RunConfig(attack="outer:Shuffled")).name
    with (folder / f"{edited}.py").open("a") as file:
        file.write("# edited\n")
    assert (Trial(RunConfig(attack="outer:Shuffled")).name != before) == is_new


def test_a_rider_keeps_its_own_memory_between_rounds_and_over_a_resume(folder):
    (folder / "counting.py").write_text(COUNTING)
    flags = "--attack counting:Counting --free-riders 2 --clients 2 --detector none --rounds 2"
    assert main(["simulate", *flags.split(), "--workers=0", "--out=run"]) == 0
    assert main(["simulate", "--resume=run", "--workers=0", "--rounds=3"]) == 0
    with np.load(folder / "run" / "model.npz") as model:
        assert {value for array in model.values() for value in array.flat} == {3}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("simulate --attack my_attack:Typo", "has no attribute 'Typo'"),
        (f"simulate --attack {DETECTOR}", "an instance of flwr_freerider.Rider"),
        (f"simulate --detector {ATTACK}", "flwr_freerider.Detector or flwr_freerider.Check"),
        ("simulate --attack broken:Unfinished", "abstract"),
        ("simulate --attack broken:Attack", "broken:Attack failed with ZeroDivisionError"),
        ("compare --attack broken:Attack --detector none", "failed with ZeroDivisionError"),
        ("compare --attack echo --detector broken:Defence", "failed with ZeroDivisionError"),
        ("compare --attack echo --detector broken:Test", "failed with ZeroDivisionError"),
    ],
)
def test_a_broken_one_stops_the_command_with_its_cause(command, message, capsys):
    assert main([*command.split(), "--dataset=digits", "--workers=0"]) == 2
    assert message in capsys.readouterr().err
