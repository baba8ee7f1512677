"""What the site's strict build cannot check. `make docs` checks the links between pages."""

import re

import flwr_freerider
from flwr_freerider.attacks import ATTACKS
from flwr_freerider.screening.options import Options
from tests.flower_run import ROOT

PUBLIC = {*flwr_freerider.__all__, "testing.check_contract"}


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def first_column(name, heading):
    section = page(name).split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return set(re.findall(r"`([\w-]+)`", " ".join(re.findall(r"(?m)^\|(.*?)\|", section))))


def test_every_public_name_is_in_the_api_reference():
    assert set(re.findall(r"(?m)^::: flwr_freerider\.(\S+)", page("api.md"))) >= PUBLIC


def test_every_public_name_is_promised_to_keep_working():
    promised = page("formats.md").split("## The public API")[1]
    assert not [name for name in PUBLIC if f"{name}`" not in promised]


def test_every_option_of_the_guard_is_explained():
    assert first_column("guard.md", "Options") >= set(Options.model_fields)


def test_every_attack_is_explained():
    assert first_column("options.md", "Attacks") == set(ATTACKS)


def test_the_pages_that_the_code_refers_to_exist():
    sources = [*ROOT.glob("flwr_freerider/**/*.py"), *ROOT.glob("*.toml"), *ROOT.glob("*.yml")]
    named = {
        name for path in sources for name in re.findall(r"docs/\S+\.md", path.read_text("utf-8"))
    }
    assert named and not [name for name in named if not (ROOT / name).exists()]
