"""Taking the code out of a page of the manual."""

import re
import shlex
import tomllib

from tests.flower_run import ROOT

README = (ROOT / "README.md").read_text("utf-8")


def blocks(page, language):
    return list(re.finditer(rf"^```(?:{language})\n(.*?)^```", page, re.MULTILINE | re.DOTALL))


def command(page, *start):
    """The words of each shell command on the page that starts with these."""
    text = "".join(block[1] for block in blocks(page, "sh")).replace("\\\n", "")
    commands = (shlex.split(line, comments=True) for line in text.splitlines())
    return [words for words in commands if tuple(words[: len(start)]) == start]


def flwr_run_settings(page):
    """The number of nodes and the run's configuration, from the page's `flwr run`."""
    (words,) = command(page, "flwr", "run")
    settings = words[words.index("--run-config") + 1]
    config = tomllib.loads("\n".join(settings.split()))
    return int(re.search(r"num-supernodes=(\d+)", " ".join(words))[1]), config
