"""The strategy that the built-in task wraps."""

from collections.abc import Iterable, Mapping

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from flwr_freerider.config import RunConfig


class SeededFedAvg(FedAvg):
    """FedAvg whose sample depends only on the seed and the round, so that runs repeat."""

    def __init__(self, config: RunConfig, partitions: Mapping[int, int]) -> None:
        super().__init__(config.fraction, min_train_nodes=1, min_available_nodes=1)
        self._seed, self._partitions = config.seed, partitions
        # A slow site must not work through stale rounds before the current one.
        self._ttl = config.round_timeout if config.deployment else None

    def place(self, node_id: int) -> int:
        return self._partitions.get(node_id, node_id)

    def sample(self, server_round: int, node_ids: Iterable[int]) -> list[int]:
        nodes = sorted(node_ids, key=self.place)
        order = np.random.default_rng([self._seed, 9, server_round]).permutation(len(nodes))
        chosen = np.sort(order[: max(1, round(len(nodes) * self.fraction_train))])
        return [nodes[place] for place in chosen.tolist()]

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        content = RecordDict({self.arrayrecord_key: arrays, self.configrecord_key: config})
        nodes = self.sample(server_round, grid.get_node_ids())
        return [Message(content, node, MessageType.TRAIN, ttl=self._ttl) for node in nodes]
