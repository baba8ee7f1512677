"""What the earlier models take, in memory and in the saved state."""

import argparse
import gc
import logging
import tracemalloc
from pathlib import Path

from flwr.serverapp.strategy import FedAvg

from benchmarks.guard_cost import LARGE, SMALL
from benchmarks.synthetic import Rounds, population, random_model, saved_bytes
from flwr_freerider import FreeRiderGuard
from flwr_freerider.experiments.tables import Table, publish

CASES = [(SMALL, 10, (10, 100, 1000)), (LARGE, 4, (4, 16))]


def sizes(action: str, model: dict, clients: int, stops: tuple[int, ...]) -> list[tuple[int, int]]:
    tracemalloc.start()
    guard = FreeRiderGuard(FedAvg(), action=action, seed=0)
    rounds, found = Rounds(guard, model, population(clients)), []
    for stop in stops:
        while rounds.round < stop:
            rounds.play()
        gc.collect()
        found.append((tracemalloc.get_traced_memory()[0], saved_bytes(guard)))
    tracemalloc.stop()
    assert not guard.report.held
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="runs/withhold-memory")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    logging.getLogger("flwr").setLevel(logging.ERROR)
    rows = []
    for shapes, clients, stops in CASES:
        model = random_model(shapes)
        weights = sum(array.size for array in model.values())
        plain, held = (sizes(one, model, clients, stops) for one in ("exclude", "withhold"))
        for stop, before, after in zip(stops, plain, held, strict=True):
            added = [
                f"{(new - old) / (4 * weights):.1f}" for old, new in zip(before, after, strict=True)
            ]
            rows.append([f"{weights:,}", f"{stop:,}", stop.bit_length(), *added])
    headings = ["Weights", "Rounds", "Earlier models", "Memory", "Saved state"]
    method = "What withhold takes beyond exclude, in models, with synthetic honest clients."
    publish(out, "The cost of withholding", method, [Table("In models", headings, rows)])


if __name__ == "__main__":
    main()
