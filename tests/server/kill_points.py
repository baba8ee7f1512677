"""Run by a test: SIGKILL a run just before one of its file operations, and resume it.

It tries each operation in turn, or those given after the folder, as EVENT:FILE:OCCURRENCE.
Forking spares each attempt the seconds that importing PyTorch takes.
"""

import os
import signal
import sys
from itertools import count
from pathlib import Path

from flwr_freerider.cli import main

RUN = "--clients 4 --free-riders 2 --attack constant,linear --algorithm moon --rounds 4"
RUN += " --action withhold"


def simulate(*arguments):
    return main(["simulate", "--workers", "0", *map(str, arguments)])


def start(folder):
    return simulate(*RUN.split(), "--samples-per-client", 20, "--out", folder)


def killed_while_running(folder, point, kind=None):
    if child := os.fork():
        return os.WIFSIGNALED(os.waitpid(child, 0)[1])
    operations = count(1)

    def die(event, details):
        ours = event in ("open", "os.rename", "os.remove") and str(folder.parent) in str(details[0])
        wanted = kind in (None, f"{event}:{Path(str(details[0])).name}")
        if ours and wanted and next(operations) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(die)
    os._exit(start(folder))


def finish(folder):
    assert (simulate("--resume", folder) if folder.exists() else start(folder)) == 0


if __name__ == "__main__":
    root, chosen = Path(sys.argv[1]), sys.argv[2:]
    assert start(root / "unbroken") == 0
    for number, operation in enumerate(chosen):
        kind, _, point = operation.rpartition(":")
        assert killed_while_running(root / f"killed-{number}", int(point), kind), operation
        finish(root / f"killed-{number}")
    for point in [] if chosen else count(1):
        if not killed_while_running(root / f"killed-{point}", point):
            break
        finish(root / f"killed-{point}")
