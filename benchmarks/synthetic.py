"""Honest clients that cost almost nothing, for measuring a strategy's server side."""

import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from flwr_freerider import FreeRiderGuard, SimulationGrid
from flwr_freerider.detection.weights import Weights
from flwr_freerider.strategies.records import to_record, to_weights

RANK = 8
rng = np.random.default_rng(0)


def random_model(shapes: Sequence[tuple[int, ...]]) -> Weights:
    model: Weights = {}
    for number, shape in enumerate(shapes):
        model[f"{number}.weight"] = 0.05 * rng.standard_normal(shape, np.float32)
        model[f"{number}.bias"] = 0.05 * rng.standard_normal(shape[0], np.float32)
    return model


def trained(sent: Weights) -> Weights:
    """An update of low rank, as training gives, in directions that all clients share.

    One mix of those directions makes every layer, so the guard finds evidence of work.
    """
    reply, mix = {}, 1e-4 * rng.standard_normal((RANK, RANK), np.float32)
    for key, array in sent.items():
        left, right = _directions(len(array), array[0].size)
        reply[key] = array + (left.T @ mix @ right).reshape(array.shape)
    return reply


@cache
def _directions(*sides: int) -> list[np.ndarray]:
    shared = np.random.default_rng(sides)
    return [shared.standard_normal((RANK, side), np.float32) for side in sides]


def population(clients: int) -> Grid:
    return SimulationGrid(ClientApp(), clients, workers=0)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def saved_bytes(guard: FreeRiderGuard) -> int:
    with tempfile.TemporaryDirectory() as folder:
        guard.save(Path(folder, "state"))
        return Path(folder, "state").stat().st_size


class Rounds:
    """A strategy's server side, with the clients' work left out of what is measured."""

    def __init__(self, strategy: Strategy, model: Weights, grid: Grid) -> None:
        self._strategy, self._arrays, self.round = strategy, to_record(model), 0
        self._grid = grid

    def play(self, measure: Callable[[Callable[[], object]], float] = seconds) -> float:
        self.round += 1
        sending = measure(self._send)
        self._replies = [self._reply(message) for message in self._messages]
        return sending + measure(self._aggregate)

    def _send(self) -> None:
        self._messages = list(
            self._strategy.configure_train(self.round, self._arrays, ConfigRecord(), self._grid)
        )

    def _aggregate(self) -> None:
        arrays, _ = self._strategy.aggregate_train(self.round, self._replies)
        assert arrays is not None
        self._arrays = arrays

    def _reply(self, message: Message) -> Message:
        arrays = to_record(trained(to_weights(message.content.array_records["arrays"])))
        content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 100})})
        return Message(content, reply_to=message)
