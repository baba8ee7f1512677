"""The package as others get it: installed, and run outside the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_main_job(source, tmp_path):
    if source == "wheel":
        python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this copy is not a git checkout")
    site = tmp_path / "site"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    python("-m", "pip", "install", *offline, "--target", site, package)

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    found = python("-c", "import flwr_freerider; print(flwr_freerider.__file__)", **outside)
    assert found.startswith(str(site))
    python(
        site / "bin" / "freerider",
        *["simulate", "--rounds", "3", "--workers", "0", "--out", "run"],
        **outside,
    )
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["f1"] == 1
