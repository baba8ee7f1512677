"""Sending a round's model out in Flower's messages, and aggregating what comes back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from flwr.serverapp import Grid

from flwr_freerider.config import RunConfig
from flwr_freerider.detection.weights import Weights
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.server.detectors import ReadsReports
from flwr_freerider.server.sampling import SeededFedAvg
from flwr_freerider.strategies.guard import FreeRiderGuard
from flwr_freerider.strategies.records import to_record, to_weights
from flwr_freerider.strategies.visibility import GridWrapper
from flwr_freerider.task.orders import REPORT, Orders

Result = tuple[Weights, Mapping[str, object]]  # the next model, and the round's metrics


class Engine(Protocol):
    """Simulated clients that play a round in their own way, with no message for any of them."""

    def play(self, exchange: "Exchange", orders: Orders) -> Result: ...


@dataclass(frozen=True)
class Exchange:
    config: RunConfig
    guard: FreeRiderGuard
    strategy: SeededFedAvg
    wef: ReadsReports | None
    away: set[int]  # simulated riders that have not connected yet
    feigning: set[int]  # and those whose errors are their attack

    def by_messages(self, grid: Grid, orders: Orders) -> Result:
        arrays, timeout = to_record(orders.weights), self.config.round_timeout
        grid = _PartialGrid(grid, self.away) if self.away else grid
        messages = self.guard.configure_train(orders.round, arrays, orders.config(), grid)
        replies = sorted(
            grid.send_and_receive(messages, timeout=timeout) if messages else [],
            key=lambda reply: self.strategy.place(reply.metadata.src_node_id),
        )
        sound = {one.metadata.src_node_id: one.content for one in replies if one.has_content()}
        failed = {reply.metadata.src_node_id for reply in replies} - self.feigning
        if failed and not (sound or self.config.deployment):
            raise all_failed(orders, replies[0].error.reason)
        if self.wef:
            reports: dict[int, Any] = {node: content.pop(REPORT) for node, content in sound.items()}
            self.wef.reports = {
                node: np.frombuffer(one["counts"], np.float32) for node, one in reports.items()
            }
        mean, metrics = self.guard.aggregate_train(orders.round, replies)
        return orders.weights if mean is None else to_weights(mean), dict(metrics or {})


class _PartialGrid(GridWrapper):
    def __init__(self, grid: Grid, away: set[int]) -> None:
        super().__init__(grid)
        self._away = away

    def get_node_ids(self) -> list[int]:
        return [node for node in super().get_node_ids() if node not in self._away]


def all_failed(orders: Orders, reason: str | None) -> FreeRiderError:
    return FreeRiderError(f"every client failed in round {orders.round}: {reason}")
