"""The example projects, on the built wheel, through real `flwr run`."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.flower_run import flwr_run

ROOT = Path(__file__).parents[2]
WITNESS = """
import flwr_freerider
print(f"{__name__} imported {flwr_freerider.__file__}")
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the wheel installed in it."""
    dist, site = tmp_path_factory.mktemp("dist"), tmp_path_factory.mktemp("site")
    python = [sys.executable, "-m"]
    subprocess.run([*python, "build", "--wheel", "--no-isolation", "-o", dist, ROOT], check=True)
    (wheel,) = dist.glob("*.whl")
    install = [*python, "pip", "install", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*install, "--target", site, wheel], check=True)
    return site


def run_example(name, site, tmp_path):
    """Check what both examples promise, and return the log."""
    app = shutil.copytree(ROOT / "examples" / name, tmp_path / name)
    for module in app.glob("*/*_app.py"):
        module.write_text(module.read_text() + WITNESS)
    log = flwr_run(app, nodes=5, env={"PYTHONPATH": str(site), "RAY_DEDUP_LOGS": "0"})

    imported = set(re.findall(r"(server|client)_app imported (\S+)", log))
    installed = str(site / "flwr_freerider" / "__init__.py")
    assert imported == {("server", installed), ("client", installed)}, log
    rider = re.search(r"Partition 2 is node (\d+)", log)[1]
    assert re.findall(r"Node (\d+) is a free rider", log) == [rider], log
    return log


def test_the_message_api_example_learns_and_names_its_rider(site, tmp_path):
    log = run_example("message-api", site, tmp_path)
    assert float(re.search(r"Accuracy: ([\d.]+)", log)[1]) > 0.9
    assert re.search(r"Free riders: \[\d+\]", log)


def test_the_legacy_example_learns_and_bans_its_rider(site, tmp_path):
    log = run_example("legacy-api", site, tmp_path)
    assert float(re.search(r"round 8: ([\d.]+)", log)[1]) < 0.15
    sampled = re.findall(r"configure_fit: strategy sampled (\d) clients", log)
    assert (sampled[0], sampled[-1]) == ("5", "4")
