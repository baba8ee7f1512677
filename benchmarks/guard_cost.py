"""The guard's time and memory in a round, beside stock FedAvg's on the same replies."""

import argparse
import logging
import tracemalloc
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from statistics import median

from flwr.serverapp.strategy import FedAvg

from benchmarks.machine import machine
from benchmarks.synthetic import Rounds, population, random_model, saved_bytes
from flwr_freerider import FreeRiderGuard
from flwr_freerider.experiments.tables import Table, publish

SMALL = [(64, 784), (10, 64)]
# The kernels of a ResNet-18
WIDTHS = [64] * 5 + [128] * 4 + [256] * 4 + [512] * 4
LARGE = [(b, a, 3, 3) for a, b in pairwise(WIDTHS)] + [(1000, 512)]
CASES = [(10, SMALL), (100, SMALL), (1000, SMALL), (20, LARGE)]
ROUNDS, DRILL_ROUNDS = 10, 3


def peak_bytes(work: Callable[[], object]) -> float:
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def row(clients: int, shapes: list[tuple[int, ...]]) -> list[object]:
    model, grid = random_model(shapes), population(clients)
    weights, guard = sum(array.size for array in model.values()), FreeRiderGuard(FedAvg())
    stock, guarded = Rounds(FedAvg(), model, grid), Rounds(guard, model, grid)
    times = [(stock.play(), guarded.play()) for _ in range(ROUNDS)]
    plain, screened = map(median, zip(*times[1:], strict=True))
    memory, saved = guarded.play(peak_bytes) / (4 * weights), saved_bytes(guard)
    assert all(entry.status == "kept" for entry in guard.report.entries())
    timings = [f"{1000 * plain:,.0f}", f"{1000 * screened:,.0f}", f"{screened / plain:.2f}"]
    return [f"{clients:,}", f"{weights:,}", *timings, f"{memory:.1f}", f"{saved / 1000:,.0f}"]


def drill_row(clients: int, shapes: list[tuple[int, ...]]) -> list[object]:
    """The first rounds are the dearest, since a decoy stops once it is caught."""
    model, grid = random_model(shapes), population(clients)
    guards = [FreeRiderGuard(FedAvg(), drill=drill, seed=0) for drill in (False, True)]
    without, drilled = (Rounds(guard, model, grid) for guard in guards)
    added = median(drilled.play() - without.play() for _ in range(DRILL_ROUNDS))
    saved = saved_bytes(guards[1]) - saved_bytes(guards[0])
    weights = sum(array.size for array in model.values())
    return [f"{clients:,}", f"{weights:,}", f"{added:.1f}", f"{saved / 1e6:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="runs/guard-cost")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    logging.getLogger("flwr").setLevel(logging.ERROR)
    headings = ["Replies", "Weights", "FedAvg, ms", "Guard and FedAvg, ms", "Ratio"]
    headings += ["Peak memory, models", "Saved state, kB"]
    method = (
        "The server's side of a round, sending and aggregating, with synthetic honest clients. "
        f"Stock FedAvg and the guard play in turn. A time is the median of {ROUNDS - 1} rounds "
        f"after the first. Memory is the peak beyond the replies, in one more round. {machine()}"
    )
    tables = [
        Table("A round", headings, [row(*case) for case in CASES]),
        Table(
            f"What the drill adds in its first {DRILL_ROUNDS} rounds",
            ["Replies", "Weights", "Seconds a round", "Saved state, MB"],
            [drill_row(*case) for case in CASES[1::2]],
        ),
    ]
    publish(out, "The guard's cost", method, tables)


if __name__ == "__main__":
    main()
