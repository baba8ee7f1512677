"""One run on each engine that speed.py compares, in processes of its own and on every core."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
from joblib import cpu_count

from flwr_freerider.config import RunConfig
from flwr_freerider.task.datasets import load_dataset
from tests.deploy.stack import copy_as_in_image
from tests.flower_run import flwr_run, free_port

HERE = Path(__file__).parent
PATIENCE = 900  # seconds


@dataclass(frozen=True)
class Run:
    round_seconds: list[float]
    accuracy: float | None = None
    peak_bytes: int | None = None

    @property
    def seconds(self) -> float:
        """The first round also starts workers and fills caches."""
        return median(self.round_seconds[1:])


def ours(config: RunConfig) -> Run:
    """Watching memory slows a run, so that is done in one more round, which is not timed."""
    summary, peak = _simulate(config.replace(rounds=config.rounds + 1))
    timed = summary["history"][:-1]
    return Run([row["seconds"] for row in timed], timed[-1]["accuracy"], peak)


def flower(config: RunConfig) -> Run:
    with _arrays(config) as data:
        options = {"data": str(data), "clients": config.clients, "rounds": config.rounds}
        log = _flwr_run(HERE / "baseline_app", config.clients, options)
    return Run(**json.loads(re.findall(r"Summary: (\{.*\})", log)[0]))


def pfl(config: RunConfig, python: Path) -> Run:
    """With a process on each core, pfl is faster than with one process and many threads."""
    torchrun = [python, "-m", "torch.distributed.run", f"--nproc-per-node={cpu_count()}"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    settings = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    with _arrays(config) as data:
        summary = data.with_name("summary.json")
        script = [HERE / "pfl_peer.py", data, summary, config.clients, config.rounds]
        command = [str(word) for word in torchrun + script]
        subprocess.run(command, env=os.environ | settings, check=True)
        return Run(**json.loads(summary.read_text()))


def pfl_versions(python: Path) -> str:
    code = "import importlib.metadata as m; print(m.version('pfl'), m.version('torch'))"
    return "pfl {} on PyTorch {}".format(
        *subprocess.check_output([python, "-c", code], text=True).split()
    )


def named_by_ours(config: RunConfig) -> set[str]:
    summary, _ = _simulate(config)
    return set(summary["free_rider_names"])


def named_by_flower(config: RunConfig) -> set[str]:
    """The riders that `flwr run .` names in this repository's own app."""
    with tempfile.TemporaryDirectory() as folder:
        app, out = copy_as_in_image(Path(folder, "app")), Path(folder, "run")
        _flwr_run(app, config.clients, config.replace(out=str(out)).options())
        return set(json.loads((out / "summary.json").read_text())["free_rider_names"])


def _flwr_run(app: Path, clients: int, options: dict[str, Any]) -> str:
    return flwr_run(app, clients, options, timeout=PATIENCE, cores=cpu_count())


def _simulate(config: RunConfig) -> tuple[dict[str, Any], int]:
    """The summary of `freerider simulate`, and its peak memory from the last round on."""
    options = config.model_dump(by_alias=True, exclude_defaults=True)
    with tempfile.TemporaryDirectory() as folder:
        out, log, peak = Path(folder, "run"), Path(folder, "log"), 0
        command = [sys.executable, "-m", "flwr_freerider", "simulate", f"--out={out}"]
        command += [f"--{name}={value}" for name, value in options.items()]
        with log.open("w") as output, psutil.Popen(command, stdout=output) as process:
            while process.poll() is None:
                if re.search(rb"Round +%d/" % (config.rounds - 1), log.read_bytes()):
                    peak = max(peak, _memory(process))
                time.sleep(0.1)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return json.loads((out / "summary.json").read_text()), peak


def _memory(process: psutil.Process) -> int:
    """Of the process and all that it started. Shared pages count once."""
    total = 0
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total


@contextmanager
def _arrays(config: RunConfig) -> Iterator[Path]:
    """The data set in a file, ready for the model, so that no rival spends time preparing it."""
    dataset = load_dataset(config.dataset, config.data_dir)
    train, test = dataset.train, dataset.test
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.npz")
        np.savez(path, x=train.inputs(), y=train.y, test_x=test.inputs(), test_y=test.y)
        yield path
