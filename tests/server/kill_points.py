"""Run by a test: SIGKILL a run just before each of its file operations in turn, and resume it.

Forking spares each attempt the seconds that importing PyTorch takes.
"""

import os
import signal
import sys
from itertools import count
from pathlib import Path

from flwr_freerider.cli import main

RUN = "--clients 4 --free-riders 2 --attack delta,linear --algorithm moon --action ban --rounds 4"


def simulate(*arguments):
    return main(["simulate", "--workers", "0", *map(str, arguments)])


def start(folder):
    return simulate(*RUN.split(), "--samples-per-client", 20, "--out", folder)


def killed_while_running(folder, point):
    if child := os.fork():
        return os.WIFSIGNALED(os.waitpid(child, 0)[1])
    operations = count(1)

    def die(event, details):
        ours = event in ("open", "os.rename", "os.remove") and str(folder.parent) in str(details[0])
        if ours and next(operations) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(die)
    os._exit(start(folder))


if __name__ == "__main__":
    root = Path(sys.argv[1])
    assert start(root / "unbroken") == 0
    for point in count(1):
        folder = root / f"killed-{point}"
        if not killed_while_running(folder, point):
            break
        assert (simulate("--resume", folder) if folder.exists() else start(folder)) == 0
