"""The two ways in which a round's model goes out and comes back. Both pass the same screen."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from flwr.serverapp import Grid

from flwr_freerider.config import RunConfig
from flwr_freerider.detection.baselines.wef import REPORT, WefDefense
from flwr_freerider.detection.weights import Weights
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.screening.codec import encode, readable
from flwr_freerider.screening.reasons import Problem, Remark, quoted
from flwr_freerider.screening.sent import Payload, Request
from flwr_freerider.screening.stacks import Stack, averager
from flwr_freerider.screening.stages import Received
from flwr_freerider.server.sampling import SeededFedAvg
from flwr_freerider.strategies.guard import FreeRiderGuard
from flwr_freerider.strategies.records import to_record, to_weights
from flwr_freerider.task.orders import COUNT, Orders

Result = tuple[Weights, Mapping[str, object]]  # the next model, and the round's metrics


class StackedNodes(Protocol):
    """Simulated clients that reply in stacks, with no Flower message for any of them."""

    def get_node_ids(self) -> Iterable[int]: ...

    def train(
        self, orders: Mapping[int, Orders], timeout: float | None
    ) -> tuple[list[Stack], dict[int, str]]:
        """The replies, and the error of each node that failed."""


@dataclass(frozen=True)
class Exchange:
    config: RunConfig
    guard: FreeRiderGuard
    strategy: SeededFedAvg
    wef: WefDefense | None  # it gets the clients' reports

    def by_messages(self, grid: Grid, orders: Orders) -> Result:
        arrays, timeout = to_record(orders.weights), self.config.round_timeout
        messages = self.guard.configure_train(orders.round, arrays, orders.config(), grid)
        replies = sorted(
            grid.send_and_receive(messages, timeout=timeout) if messages else [],
            key=lambda reply: self.strategy.place(reply.metadata.src_node_id),
        )
        sound = {one.metadata.src_node_id: one.content for one in replies if one.has_content()}
        if replies and not (sound or self.config.deployment):
            raise _all_failed(orders, replies[0].error.reason)
        if self.wef:
            reports: dict[int, Any] = {node: content.pop(REPORT) for node, content in sound.items()}
            self.wef.reports = {
                node: np.frombuffer(one["counts"], np.float32) for node, one in reports.items()
            }
        mean, metrics = self.guard.aggregate_train(orders.round, replies)
        return orders.weights if mean is None else to_weights(mean), dict(metrics or {})

    def by_stacks(self, nodes: StackedNodes, orders: Orders) -> Result:
        stacks, errors = nodes.train(self._addressed(nodes, orders), self.config.round_timeout)
        if errors and not stacks:
            raise _all_failed(orders, errors[min(errors)])
        if self.wef:
            self.wef.reports = {
                node: report
                for stack in stacks
                for node, report in zip(stack.nodes, stack.reports, strict=True)
            }
        replies = [reply for stack in stacks for reply in stack.received(COUNT)]
        replies += [
            Received(None, node, error=Remark(Problem.ERROR, detail=quoted(reason)))
            for node, reason in errors.items()
        ]
        replies.sort(key=lambda reply: reply.node_id)
        mean, counts = self.guard.screen.train(replies, averager())
        if not (mean and mean.weights):
            return orders.weights, counts
        return mean.weights, {k: v for k, v in mean.metrics.items() if k != COUNT} | counts

    def _addressed(self, nodes: StackedNodes, orders: Orders) -> dict[int, Orders]:
        """The sampled nodes' orders, with the guard's marks or its question in their model."""
        screen = self.guard.screen
        chosen = self.strategy.sample(orders.round, set(nodes.get_node_ids()) - screen.banned())
        payload = Payload({key: encode(array) for key, array in orders.weights.items()})
        swaps = screen.send("train", orders.round, [Request(node, payload) for node in chosen])
        distinct = {id(own): own for own in swaps}
        altered = {  # read-only, as from a message
            identity: replace(orders, weights=readable({**payload.model, **own}))
            for identity, own in distinct.items()
        }
        return {node: altered[id(own)] for node, own in zip(chosen, swaps, strict=True)}


def _all_failed(orders: Orders, reason: str | None) -> FreeRiderError:
    return FreeRiderError(f"every client failed in round {orders.round}: {reason}")
