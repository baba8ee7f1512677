"""The guard's time and memory in a round, beside stock FedAvg's on the same replies."""

import logging
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg, Strategy

from flwr_freerider import FreeRiderGuard, SimulationGrid
from flwr_freerider.detection.weights import Weights
from flwr_freerider.experiments.tables import Table
from flwr_freerider.strategies.codec import to_record, to_weights

SMALL = [(64, 784), (10, 64)]
# The kernels of a ResNet-18
WIDTHS = [64] * 5 + [128] * 4 + [256] * 4 + [512] * 4
LARGE = [(b, a, 3, 3) for a, b in pairwise(WIDTHS)] + [(1000, 512)]
CASES = [(10, SMALL), (100, SMALL), (1000, SMALL), (20, LARGE)]
ROUNDS = 6
rng = np.random.default_rng(0)


def trained(sent: Weights) -> Weights:
    """An update of low rank, as training gives, in directions that all clients share."""
    reply = {}
    for key, array in sent.items():
        rows, columns = len(array), array[0].size
        shared = np.random.default_rng([rows, columns])
        left, right = (shared.standard_normal((8, n), np.float32) for n in (rows, columns))
        mix = 1e-4 * rng.standard_normal((8, 8), np.float32)
        reply[key] = array + (left.T @ mix @ right).reshape(array.shape)
    return reply


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def peak_bytes(work: Callable[[], object]) -> float:
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


class Rounds:
    """A strategy's server side, with the clients' work left out of what is measured."""

    def __init__(self, strategy: Strategy, model: Weights, clients: int) -> None:
        self._strategy, self._arrays, self._round = strategy, to_record(model), 0
        self._grid = SimulationGrid(ClientApp(), clients, workers=0)

    def play(self, measure: Callable[[Callable[[], object]], float]) -> float:
        self._round += 1
        sending = measure(self._send)
        self._replies = [self._reply(message) for message in self._messages]
        return sending + measure(self._aggregate)

    def _send(self) -> None:
        self._messages = list(
            self._strategy.configure_train(self._round, self._arrays, ConfigRecord(), self._grid)
        )

    def _aggregate(self) -> None:
        arrays, _ = self._strategy.aggregate_train(self._round, self._replies)
        assert arrays is not None
        self._arrays = arrays

    def _reply(self, message: Message) -> Message:
        arrays = to_record(trained(to_weights(message.content.array_records["arrays"])))
        content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 100})})
        return Message(content, reply_to=message)


def row(clients: int, shapes: list[tuple[int, ...]]) -> list[object]:
    model: Weights = {}
    for number, shape in enumerate(shapes):
        model[f"{number}.weight"] = 0.05 * rng.standard_normal(shape, np.float32)
        model[f"{number}.bias"] = 0.05 * rng.standard_normal(shape[0], np.float32)
    weights, guard = sum(array.size for array in model.values()), FreeRiderGuard(FedAvg())
    stock, guarded = Rounds(FedAvg(), model, clients), Rounds(guard, model, clients)
    times = [(stock.play(seconds), guarded.play(seconds)) for _ in range(ROUNDS)]
    plain, screened = map(median, zip(*times[1:], strict=True))
    memory = guarded.play(peak_bytes) / (4 * weights)
    assert all(entry.status == "kept" for entry in guard.report.entries())
    with tempfile.TemporaryDirectory() as folder:
        guard.save(Path(folder, "state"))
        saved = Path(folder, "state").stat().st_size
    timings = [f"{1000 * plain:,.0f}", f"{1000 * screened:,.0f}", f"{screened / plain:.2f}"]
    return [f"{clients:,}", f"{weights:,}", *timings, f"{memory:.1f}", f"{saved / 1000:,.0f}"]


def main() -> None:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    headings = ["Replies", "Weights", "FedAvg, ms", "Guard and FedAvg, ms", "Ratio"]
    headings += ["Peak memory, models", "Saved state, kB"]
    print(Table("The guard's cost", headings, [row(*case) for case in CASES]).markdown())


if __name__ == "__main__":
    main()
