"""The built-in task's clients, which train together and reply in stacks."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from logging import getLogger

import numpy as np
import torch
from flwr.app import RecordDict

from flwr_freerider.client.node import BrokenAttackError, Node, Stack, Turn, answer
from flwr_freerider.client.trainers import training_for
from flwr_freerider.config import RunConfig
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.screening.announcer import MOST_LINES
from flwr_freerider.screening.codec import readable, serialised
from flwr_freerider.screening.sent import Request
from flwr_freerider.server.exchange import Exchange, Result, all_failed
from flwr_freerider.simulation import flower_internals
from flwr_freerider.simulation.pool import FIRST_NODE_ID, Clients, Pool
from flwr_freerider.simulation.stacks import screened_average
from flwr_freerider.storage import State
from flwr_freerider.task.datasets import dataset_of
from flwr_freerider.task.orders import Orders
from flwr_freerider.task.partitions import share_out
from flwr_freerider.task.saved import SavedTask
from flwr_freerider.text import printable

Call = tuple[int, Orders, RecordDict | None]  # a node, and its state if it has any


@dataclass(frozen=True)
class Answer:
    """Of one batch."""

    stacks: list[Stack] = field(default_factory=list)
    states: dict[int, RecordDict] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)
    fatal: str = ""  # why the run must stop


class BuiltInClients(Clients[Call, Answer]):
    """Its arrays reach Ray's workers through the object store, so they share one copy."""

    def __init__(self, config: RunConfig, saved: SavedTask | None = None) -> None:
        self.config, self._riders = config, config.riders()
        self._dataset = dataset_of(config, saved)
        shares = share_out(config, saved)
        self._rows = np.concatenate(shares)
        self._starts: list[int] = np.cumsum([0, *map(len, shares)]).tolist()
        self._limits = training_for(config, self._dataset)
        self.train = self._limits.train

    def batches(self, calls: Sequence[Call]) -> list[list[Call]]:
        """Largest first: clients of like size stack best, and the last batches are short."""
        sizes = np.diff(self._starts)[[node - FIRST_NODE_ID for node, _, _ in calls]]
        batches: list[list[Call]] = []
        room = 0
        for size, call in sorted(zip(sizes.tolist(), calls, strict=True), key=lambda p: -p[0]):
            if size > room or len(batches[-1]) == self._limits.most_clients:
                batches.append([])
                room = self._limits.most_examples
            batches[-1].append(call)
            room -= size
        return batches

    def run(self, calls: Sequence[Call]) -> list[Answer]:
        turns = {
            node: Turn(self._node(node), orders, deepcopy(state) or RecordDict())
            for node, orders, state in calls
        }
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # sums then round alike, in a worker or in this process
        try:
            stacks, errors = answer(turns, self.train)
        except BrokenAttackError as error:
            return [Answer(fatal=str(error))]
        except Exception as error:
            if len(calls) == 1:
                return [self.failed(calls[0], error)]
            # The others must not fail with the one. Their states are as they were.
            return [one for call in calls for one in self.run([call])]
        finally:
            torch.set_num_threads(threads)
        states = {node: turn.state for node, turn in turns.items() if turn.state}
        return [Answer(stacks, states, {node: str(error) for node, error in errors.items()})]

    def failed(self, call: Call, error: Exception) -> Answer:
        return Answer(errors={call[0]: f"{type(error).__name__}: {error}"})

    def _node(self, node_id: int) -> Node:
        index = node_id - FIRST_NODE_ID
        rows = self._rows[self._starts[index] : self._starts[index + 1]]
        return Node(self.config, index, self._dataset, rows, self._riders.get(index))


class BuiltInNodes(Pool[Call, Answer]):
    """The server's side of those clients: it knows the nodes, and keeps their states."""

    def __init__(
        self, clients: BuiltInClients, workers: int | None = 0, ray_address: str | None = None
    ) -> None:
        super().__init__(clients, workers, ray_address, gpu=clients.config.device == "cuda")
        self.partitions = {FIRST_NODE_ID + index: index for index in range(clients.config.clients)}
        self._states: dict[int, RecordDict] = {}

    def get_node_ids(self) -> list[int]:
        return list(self.partitions)

    def play(self, exchange: Exchange, orders: Orders) -> Result:
        screen = exchange.guard.screen
        connected = self.partitions.keys() - exchange.away - screen.access.banned()
        nodes = exchange.strategy.sample(orders.round, connected)
        model = serialised(orders.weights)
        requests = [Request(node, model) for node in nodes]
        swaps = screen.send("train", orders.round, model, requests, connected)
        current = replace(orders, weights=readable(model))  # read-only, as from a message
        own_orders = dict.fromkeys(nodes, current) | {
            request.node_id: replace(orders, weights=readable(swap.model))
            for request, swap in swaps.items()
        }
        stacks, errors = self.train(own_orders, exchange.config.round_timeout)
        if not stacks and errors.keys() - exchange.feigning:
            raise all_failed(orders, errors[min(errors)])
        for node in sorted(errors.keys() - exchange.feigning)[:MOST_LINES]:
            failure = (
                f"Round {orders.round}: {screen.recorder.who(node)} failed with {errors[node]}"
            )
            getLogger(__name__).warning(printable(failure))  # the command line silences Flower's
        if exchange.wef:
            exchange.wef.reports = {
                node: report
                for stack in stacks
                for node, report in zip(stack.nodes, stack.reports, strict=True)
            }
        weights, metrics = screened_average(screen, stacks, errors)
        return weights or orders.weights, metrics

    def train(
        self, orders: Mapping[int, Orders], timeout: float | None
    ) -> tuple[list[Stack], dict[int, str]]:
        """The replies, and the error of each node that failed."""
        calls = [(node, own, self._states.get(node)) for node, own in orders.items()]
        stacks, errors = [], dict[int, str]()
        for one in self.run(calls, timeout):
            if one.fatal:
                raise FreeRiderError(one.fatal)
            stacks += one.stacks
            errors |= one.errors
            self._states |= one.states
        return stacks, errors

    def state(self) -> State:
        return {str(node): flower_internals.pack(state) for node, state in self._states.items()}

    def restore(self, state: State) -> None:
        self._states = {int(node): flower_internals.unpack(data) for node, data in state.items()}
