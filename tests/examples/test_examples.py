"""The example projects: in this process, and through `flwr run` on the oldest and newest Flower."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pkgutil import resolve_name

import pytest
from flwr.app import Context, RecordDict

from flwr_freerider import SimulationGrid
from tests.flower_run import ENVIRONMENTS, OFFLINE, ROOT, flwr_run

EXAMPLES = ["message-api", "legacy-api"]
WITNESS = """
import flwr_freerider
print(f"{__name__} imported {flwr_freerider.__file__}")
"""
# Flower 1.22 reads its nodes from the app, and needs no SuperLink.
OLD_FEDERATION = """
[tool.flwr.federations]
default = "local"
local.options = { num-supernodes = 5, backend.client-resources.num-cpus = 1 }
"""


def copy_of(name, tmp_path):
    app = shutil.copytree(ROOT / "examples" / name, tmp_path / name)
    for module in app.glob("*/*_app.py"):
        module.write_text(module.read_text() + WITNESS)
    return app


def importers(log, folder):
    """Which sides of the app took the guard from `folder`."""
    return {side for side, path in re.findall(r"(\w+)_app imported (\S+)", log) if folder in path}


def check(name, log):
    """Check what the example's README promises."""
    rider = re.search(r"Partition 2 is node (\d+)", log)[1]
    assert re.findall(r"Node (\d+) is a free rider", log) == [rider], log
    if name == "xgboost":
        shuffler = re.search(r"Partition 4 is node (\d+)", log)[1]
        paid = dict(re.findall(r"Node (\d+) is paid ([\d.]+)", log))
        assert float(paid[rider]) + float(paid[shuffler]) < 50
    if name != "legacy-api":
        assert float(re.search(r"Accuracy: ([\d.]+)", log)[1]) >= 0.9
        assert f"Free riders: [{rider}]" in log
    else:
        assert float(re.search(r"round 8: ([\d.]+)", log)[1]) < 0.15
        sampled = re.findall(r"configure_fit: strategy sampled (\d) clients", log)
        assert (sampled[0], sampled[-1]) == ("5", "4")


@pytest.mark.parametrize("name", [*EXAMPLES, "xgboost"])
def test_an_example_learns_and_names_its_rider(name, monkeypatch, capsys, caplog):
    folder = ROOT / "examples" / name
    monkeypatch.syspath_prepend(folder)
    caplog.set_level("INFO", "flwr")
    app = tomllib.loads((folder / "pyproject.toml").read_text())["tool"]["flwr"]["app"]
    server, client = (resolve_name(app["components"][key]) for key in ("serverapp", "clientapp"))
    with SimulationGrid(client, 5, workers=0) as grid:
        server(grid, Context(1, 1, {}, RecordDict(), app["config"]))
    check(name, caplog.text + capsys.readouterr().out)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "source"), [("message-api", "clone"), ("legacy-api", "git")])
def test_the_newest_flower_installs_the_guard_that_an_app_lists(name, source, tmp_path):
    app = copy_of(name, tmp_path)
    if source == "git":
        project, url = app / "pyproject.toml", f"git+{ROOT.as_uri()}#subdirectory=packaging/guard"
        project.write_text(re.sub(r'file://[^"]*', url, project.read_text()))
    cache = subprocess.check_output([sys.executable, "-m", "uv", "cache", "dir"], text=True)
    env = {
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "",
        "FREERIDER_CLONE": str(ROOT),
        "PATH": f"{ENVIRONMENTS / 'newest/bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": "",
        "UV_CACHE_DIR": cache.strip(),
        "UV_OFFLINE": "1",
    }
    log = flwr_run(app, nodes=5, env=env)
    check(name, log)
    assert importers(log, "runtime-envs") == {"server", "client"}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs_on_the_oldest_flower(name, tmp_path):
    app = copy_of(name, tmp_path)
    with (app / "pyproject.toml").open("a") as project:
        project.write(OLD_FEDERATION)
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}\n")
    path = f"{ENVIRONMENTS / 'oldest/bin'}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | OFFLINE | {"HOME": str(tmp_path), "PATH": path, "PYTHONPATH": str(ROOT)}
    log = subprocess.check_output(
        ["flwr", "run", app], env=env, stderr=subprocess.STDOUT, text=True, timeout=400
    )
    check(name, log)
    assert importers(log, str(ROOT)) == {"server", "client"}
