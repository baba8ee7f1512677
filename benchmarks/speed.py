"""`freerider simulate` against `flwr run`, pfl-research and a plain MOON loop, in turn."""

import argparse
import sys
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path

from benchmarks import engines, plain_moon, trainers
from benchmarks.engines import Run
from benchmarks.machine import machine
from flwr_freerider.config import RunConfig
from flwr_freerider.experiments.tables import Table, publish

OURS = "freerider simulate"
MOON = {"model": "moon-cnn", "algorithm": "moon", "samples_per_client": 600}
MIXED = "constant,uniform,echo,linear,delta"
CASES = ["10", "1000", "10000", "moon", "trainers", "verdicts"]
METHOD = (
    "MNIST's 60,000 images, the 784-64-10 MLP, SGD at 0.02, batch 10, one epoch, IID, and every "
    "client in every round. MOON has moon-cnn and 600 images a client. The engines run one after "
    "the other, each on every core, and a time is the median round after the first. Our round "
    "also has the test accuracy and a checkpoint, and with no detector the guard still validates "
    "and records replies. The rivals have no guard and no riders. Memory is the peak over all our "
    "processes, in one more round that is not timed."
)

ours = cache(engines.ours)


def against_rivals(config: RunConfig, flower_rounds: int, pfl: Path | None) -> Iterator[list[str]]:
    """Riders do not train, so only the run without them does just the rivals' work."""
    case, plain = f"{config.clients:,} clients", config.replace(detector="none", free_riders=0)
    guarded, unguarded = ours(config), ours(plain)
    runs = {
        f"{OURS}, free-riders={config.free_riders}": guarded,
        f"{OURS}, detector=none": unguarded,
        "flwr run, a minimal app": engines.flower(plain.replace(rounds=flower_rounds)),
        **({"pfl-research": engines.pfl(plain, pfl)} if pfl else {}),
    }
    for name, run in runs.items():
        yield row(case, name, run, guarded, unguarded)


def against_fewer_clients(many: RunConfig, few: RunConfig) -> Iterator[list[str]]:
    case = f"{many.clients:,} clients"
    yield row(case, f"{OURS}, free-riders={many.free_riders}", ours(many), ours(many))
    yield row(case, f"Our round of {few.clients:,} clients", ours(few), ours(many))


def against_plain_moon(config: RunConfig) -> Iterator[list[str]]:
    case = f"MOON, {config.clients} clients"
    yield row(case, OURS, ours(config), ours(config))
    yield row(case, "A plain PyTorch loop", Run(plain_moon.round_seconds(config)), ours(config))


def row(case: str, name: str, run: Run, guarded: Run, unguarded: Run | None = None) -> list[str]:
    return [
        case,
        name,
        f"{run.seconds:.2f}",
        f"{run.seconds / guarded.seconds:.2f}",
        f"{run.seconds / unguarded.seconds:.2f}" if unguarded else "",
        f"{run.accuracy:.1%} in {len(run.round_seconds)} rounds" if run.accuracy else "",
        f"{run.peak_bytes / 1e9:.2f}" if run.peak_bytes else "",
    ]


def verdicts(config: RunConfig) -> list[object]:
    riders = {f"client-{index}" for index in config.riders()}
    named = engines.named_by_ours(config), engines.named_by_flower(config)
    counts = [f"{len(n & riders)} of {len(riders)} riders, {len(n - riders)} honest" for n in named]
    same = "yes" if named[0] == named[1] else "no"
    return [config.clients, config.attack, config.rounds, *counts, same]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, help="folder of IDX files; without it they download")
    parser.add_argument("--pfl-python", type=Path, help="an interpreter that has pfl and PyTorch")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--out", type=Path, default="runs/speed")
    return parser.parse_args()


def main() -> None:
    given = arguments()
    given.out.mkdir(parents=True, exist_ok=True)
    method = f"{METHOD} {machine()} Flower {version('flwr')} and PyTorch {version('torch')}."
    if given.pfl_python:
        method += f" {engines.pfl_versions(given.pfl_python)}, under torchrun."
    data_dir = str(given.mnist.resolve()) if given.mnist else ""
    small = RunConfig(dataset="mnist", data_dir=data_dir, rounds=6)
    large = small.replace(clients=1000, free_riders=10)
    huge = small.replace(clients=10_000, free_riders=100, rounds=4)
    moon = small.replace(**MOON, clients=20, free_riders=0, rounds=3)
    timings = {
        "10": against_rivals(small, small.rounds, given.pfl_python),
        "1000": against_rivals(large, 3, given.pfl_python),
        "10000": against_fewer_clients(huge, large),
        "moon": against_plain_moon(moon),
    }
    rows, tables = [], []
    for case in filter(given.cases.__contains__, timings):
        for cells in timings[case]:
            print(*filter(None, cells), sep="; ", file=sys.stderr)
            rows.append(cells)
    if rows:
        headings = ["Case", "Engine", "Seconds", "Times our guarded round"]
        headings += ["Times ours with no detector", "Test accuracy", "Peak memory, GB"]
        tables.append(Table("A round", headings, rows))
    if "trainers" in given.cases:
        tables.append(trainers.table(small.replace(clients=200, free_riders=2, rounds=4)))
    if "verdicts" in given.cases:
        configs = [small, small.replace(clients=200, free_riders=10, attack=MIXED)]
        headings = ["Clients", "Attacks", "Rounds", OURS, "flwr run .", "The same clients"]
        named = [verdicts(config) for config in configs]
        tables.append(Table("Who is named, with the same seed and options", headings, named))
    publish(given.out, "Speed", method, tables)


if __name__ == "__main__":
    main()
