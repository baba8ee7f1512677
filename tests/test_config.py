import tomllib
from pathlib import Path

from flwr_freerider.config import RunConfig

ROOT = Path(__file__).parents[1]


def test_flwr_run_has_the_same_keys_and_defaults_as_the_command_line():
    keys = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    assert keys == RunConfig().options() | {"clients": 0}


def test_the_manual_names_every_option():
    manual = (ROOT / "docs" / "simulation.md").read_text()
    assert [key for key in RunConfig().options() if f"`{key}`" not in manual] == []
