import tomllib

from flwr_freerider.config import RunConfig
from tests.options import ROOT, up_to_date


def test_flwr_run_has_the_same_keys_and_defaults_as_the_command_line():
    keys = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    assert keys == RunConfig().options() | {"clients": 0, "free-riders": "auto"}


def test_the_copies_of_the_options_are_up_to_date():
    stale = [path.name for path, text in up_to_date().items() if path.read_text("utf-8") != text]
    assert not stale, "run `python -m tests.options`"
