"""The built-in task's clients, trained together wherever the model allows it."""

from collections.abc import Sequence

import numpy as np
import torch
from flwr.app import Message

from flwr_freerider.client.node import Node, answer
from flwr_freerider.client.trainers import batch_limits, trainer_for
from flwr_freerider.config import RunConfig
from flwr_freerider.simulation.clients import Call, Clients
from flwr_freerider.simulation.flower_internals import quick_replies
from flwr_freerider.task.datasets import dataset_of
from flwr_freerider.task.partitions import share_out
from flwr_freerider.task.saved import SavedTask


class BuiltInClients(Clients):
    """Its arrays reach Ray's workers through the object store, so they share one copy."""

    def __init__(self, config: RunConfig, saved: SavedTask | None = None) -> None:
        self._config, self._riders = config, config.riders()
        self._dataset = dataset_of(config, saved)
        shares = share_out(config, saved)
        self._rows = np.concatenate(shares)
        self._starts = np.cumsum([0, *map(len, shares)])
        self.train = trainer_for(config)

    def batches(self, calls: Sequence[Call]) -> list[list[Call]]:
        """Largest first: clients of like size stack best, and the last batches are short."""
        clients, examples = batch_limits(self._config)
        sized = sorted(((len(self._node(call).rows), call) for call in calls), key=lambda p: -p[0])
        batches: list[list[Call]] = []
        room = 0
        for size, call in sized:
            if size > room or len(batches[-1]) == clients:
                batches.append([])
                room = examples
            batches[-1].append(call)
            room -= size
        return batches

    def answer(self, calls: Sequence[Call]) -> list[Message]:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # sums then round alike, in a worker or in this process
        try:
            return answer(
                [self._node(call) for call in calls],
                [message for message, _ in calls],
                [context.state for _, context in calls],
                self.train,
                quick_replies,
            )
        finally:
            torch.set_num_threads(threads)

    def _node(self, call: Call) -> Node:
        index = int(call[1].node_config["partition-id"])
        rows = self._rows[self._starts[index] : self._starts[index + 1]]
        return Node(self._config, index, self._dataset, rows, self._riders.get(index))
