"""`freerider simulate` against a minimal Flower app and a plain MOON loop, one after the other."""

import argparse
import json
import re
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from subprocess import DEVNULL

import numpy as np
import psutil

from benchmarks import plain_moon
from flwr_freerider.config import RunConfig
from flwr_freerider.experiments.tables import Table
from flwr_freerider.task.datasets import load_dataset
from tests.flower_run import flwr_run


def flower(config: RunConfig) -> float:
    train = load_dataset(config.dataset, config.data_dir).train
    with tempfile.NamedTemporaryFile(suffix=".npz") as data:
        np.savez(data.name, x=train.inputs(), y=train.y)
        options = {"data": data.name, "clients": config.clients, "rounds": config.rounds}
        log = flwr_run(Path(__file__).parent / "baseline_app", config.clients, options, timeout=900)
    return median(json.loads(re.findall(r"Round seconds: (.*\])", log)[0])[1:])


def engine(config: RunConfig, watch_memory: bool = False) -> tuple[float, float]:
    """The median round after the first, and peak gigabytes. Watching memory slows the run."""
    options = config.model_dump(by_alias=True, exclude_defaults=True)
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "flwr_freerider", "simulate", "--out", out]
        process = psutil.Popen(command + [f"--{k}={v}" for k, v in options.items()], stdout=DEVNULL)
        peak = 0
        while watch_memory and process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(0.1)
        process.wait()
        summary = json.loads(Path(out, "summary.json").read_text())
    return median(summary["round_seconds"][1:]), peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", default="", help="folder of IDX files; empty downloads them")
    small = RunConfig(dataset="mnist", data_dir=parser.parse_args().mnist, rounds=6)
    large = small.replace(clients=1000, free_riders=10)
    huge = small.replace(clients=10_000, free_riders=100, rounds=4)
    moon = small.replace(
        model="moon-cnn", algorithm="moon", clients=20, samples_per_client=600, free_riders=0
    ).replace(rounds=3)
    rows = []

    def compare(case: str, config: RunConfig, rival: str, theirs: float) -> float:
        ours, _ = engine(config)
        _, memory = engine(config.replace(rounds=3), watch_memory=True)
        figures = [f"{value:.2f}" for value in (ours, theirs, theirs / ours, memory)]
        rows.append([case, rival, *figures])
        print(*rows[-1], sep=", ", file=sys.stderr)
        return ours

    compare("10 clients, 1 rider", small, "flwr run", flower(small))
    thousand = compare(
        "1,000 clients, 10 riders", large, "flwr run", flower(large.replace(rounds=3))
    )
    compare("10,000 clients, 100 riders", huge, "10 rounds of 1,000 clients", 10 * thousand)
    compare("MOON, 20 clients", moon, "plain loop", median(plain_moon.round_seconds(moon)[1:]))
    headings = ["Case", "Against", "Ours, s", "Theirs, s", "Times as fast", "Our peak memory, GB"]
    print(Table("Seconds a round", headings, rows).markdown())


if __name__ == "__main__":
    main()
