"""Whether the guard's time and memory grow over many rounds, and with a large population."""

import argparse
import gc
import logging
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from types import FunctionType, ModuleType

import numpy as np
from flwr.serverapp.strategy import FedAvg

from benchmarks.machine import machine
from benchmarks.synthetic import Rounds, population, random_model, saved_bytes
from flwr_freerider import FreeRiderGuard
from flwr_freerider.detection.checks.copied import UPDATES_KEPT
from flwr_freerider.experiments.tables import Table, publish

SHAPES = [(32, 24), (16, 32)]  # large enough for `noise`
SMALLER = [(16, 24), (10, 16)]  # `persistence` stands in for it, and keeps more on each client
FEW, SAMPLED, CROWDS = 10, 100, (50, 250)
POINTER = 8  # bytes
STRETCHES = 20  # the second is "early", since the guard's history is still filling in the first


def live_bytes(root: object) -> int:
    """The size of all the data that `root` keeps alive. Tracing would slow the timed rounds."""
    total, seen, waiting = 0, set(), [root]
    while waiting:
        one = waiting.pop()
        if id(one) not in seen and not isinstance(one, type | ModuleType | FunctionType):
            seen.add(id(one))
            held = [one.base] if isinstance(one, np.ndarray) else gc.get_referents(one)
            # An instance's pointers to its attributes are not part of its size.
            total += sys.getsizeof(one) + (POINTER * len(held) if type(one).__dictoffset__ else 0)
            waiting += held
    return total


def timings(stock: Rounds, guarded: Rounds, rounds: int) -> dict[str, str]:
    times = [(stock.play(), guarded.play()) for _ in range(rounds)]
    plain, screened = map(median, zip(*times, strict=True))
    return {
        "FedAvg, ms a round": f"{1000 * plain:.1f}",
        "Guard and FedAvg, ms a round": f"{1000 * screened:.1f}",
        "Ratio": f"{screened / plain:.2f}",
    }


def ledger_bytes(guard: FreeRiderGuard) -> int:
    return len(guard.screen.recorder.ledger.data)


def totals_of(guard: FreeRiderGuard) -> dict[str, int]:
    """The ledger has an entry for each reply, so it is counted apart."""
    return {
        "Live memory": live_bytes(guard) - live_bytes(guard.screen.recorder.ledger),
        "Saved state": saved_bytes(guard) - ledger_bytes(guard),
    }


def sizes(guard: FreeRiderGuard, *, per_client: bool) -> dict[str, str]:
    totals, seen = totals_of(guard), len(guard.report.standings)
    ledger, entries = ledger_bytes(guard), sum(1 for _ in guard.report.entries())
    shares = {f"{name} a client seen, kB": f"{n / seen / 1000:.2f}" for name, n in totals.items()}
    return {
        "Clients seen": f"{seen:,}",
        **{f"{name}, kB": f"{total / 1000:,.0f}" for name, total in totals.items()},
        **(shares if per_client else {}),
        "Ledger, kB": f"{ledger / 1000:,.0f}",
        "Ledger, bytes an entry": f"{ledger / entries:.0f}",
    }


def findings(guard: FreeRiderGuard) -> dict[str, str]:
    report = guard.report
    return {
        "Honest clients convicted": f"{len(report.free_riders):,}",
        "Honest replies flagged": f"{sum(entry.flagged for entry in report.entries()):,}",
        "Checks that never ran": ", ".join(n for n, c in report.checks.items() if not c.ran),
    }


def early_and_late(clients: int, sampled: int, rounds: int) -> Iterator[tuple[str, dict[str, str]]]:
    """Stock FedAvg keeps nothing, so it plays only the rounds that are timed."""
    model, grid, stretch = random_model(SHAPES), population(clients), rounds // STRETCHES
    sampling = {"fraction_train": sampled / clients, "min_train_nodes": sampled}
    guard = FreeRiderGuard(FedAvg(**sampling), seed=0)
    stock, guarded = Rounds(FedAvg(**sampling), model, grid), Rounds(guard, model, grid)
    for last in (2 * stretch, rounds):
        while guarded.round < last - stretch:
            guarded.play()
        figures = timings(stock, guarded, stretch) | sizes(guard, per_client=clients > FEW)
        yield f"Rounds {last - stretch + 1:,} to {last:,}", figures | findings(guard)


def table(clients: int, sampled: int, rounds: int) -> Table:
    columns = dict(early_and_late(clients, sampled, rounds))
    early, late = columns.values()
    rows = [[name, early[name], late[name]] for name in early]
    return Table(f"{clients:,} clients, {sampled} a round", ["", *columns], rows)


def client_at_most(shapes: list[tuple[int, ...]]) -> list[object]:
    """What one more client costs, once its checks have all that they keep."""
    model, totals = random_model(shapes), []
    for clients in CROWDS:
        guard = FreeRiderGuard(FedAvg(), seed=0)
        rounds = Rounds(guard, model, population(clients))
        while rounds.round <= UPDATES_KEPT:
            rounds.play()
        totals.append(list(totals_of(guard).values()))
    shares = np.diff(totals, axis=0)[0] / (CROWDS[1] - CROWDS[0]) / 1000
    return [f"{sum(array.size for array in model.values()):,}", *(f"{kb:.2f}" for kb in shares)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--population", type=int, default=100_000)
    parser.add_argument("--out", type=Path, default="runs/endurance")
    given = parser.parse_args()
    if given.rounds < STRETCHES or given.population < SAMPLED:
        parser.error(f"it needs at least {STRETCHES} rounds and a population of {SAMPLED}")
    given.out.mkdir(parents=True, exist_ok=True)
    logging.getLogger("flwr").setLevel(logging.ERROR)
    random.seed(0)  # Flower samples with it
    tables = [table(FEW, FEW, given.rounds), table(given.population, SAMPLED, given.rounds)]
    rows = [client_at_most(shapes) for shapes in (SHAPES, SMALLER)]
    headings = ["Weights", "Live memory, kB", "Saved state, kB"]
    tables.append(Table(f"A client that has sent over {UPDATES_KEPT} updates", headings, rows))
    weights = sum(array.size for array in random_model(SHAPES).values())
    method = (
        f"Synthetic honest clients, no riders, and a model of two layers and {weights:,} weights. "
        "A time is the median of the server's side of a round, sending and aggregating. Sizes are "
        "taken after a column's last round, and leave out the report's ledger, which grows by "
        f"design. Live memory is the size of every object that the guard holds. {machine()}"
    )
    publish(given.out, "Endurance", method, tables)


if __name__ == "__main__":
    main()
