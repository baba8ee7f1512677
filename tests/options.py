"""`python -m tests.options` copies RunConfig's options to pyproject.toml and to the manual."""

import json
import re
from pathlib import Path

from flwr_freerider.config import UNSTATED, RunConfig

ROOT = Path(__file__).parents[1]
# Each file's block, from its first line to the next empty one
PROJECT = ROOT / "pyproject.toml", "[tool.flwr.app.config]"
MANUAL = ROOT / "docs" / "options.md", "| Option | Default | Meaning |"


def up_to_date() -> dict[Path, str]:
    """What each file should hold."""
    defaults = RunConfig().options() | {"clients": 0, "free-riders": UNSTATED}
    keys = [f"{key} = {json.dumps(value)}" for key, value in defaults.items()]
    rows = ["|---|---|---|", *map(_row, RunConfig.model_fields.values())]
    return dict([_with_block(*PROJECT, keys), _with_block(*MANUAL, rows)])


def _row(field):
    default = "" if field.default == "" else f"`{json.dumps(field.default)}`".replace('"', "")
    choices = ", ".join(f"`{choice}`" for choice in getattr(field.annotation, "__args__", ()))
    return f"| `{field.alias}` | {default} | {field.description}{f': {choices}' * bool(choices)} |"


def _with_block(path, first, lines):
    block = "\n".join([first, *lines, ""])
    text, count = re.subn(rf"{re.escape(first)}\n(.+\n)*", lambda _: block, path.read_text("utf-8"))
    assert count == 1, f"{path} needs one line {first}"
    return path, text


if __name__ == "__main__":
    for path, text in up_to_date().items():
        path.write_text(text, "utf-8")
