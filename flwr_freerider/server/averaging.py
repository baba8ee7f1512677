"""The strategy that the built-in task wraps."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from flwr_freerider.config import RunConfig
from flwr_freerider.strategies.records import to_record


class SeededFedAvg(FedAvg):
    """FedAvg whose sample depends only on the seed and the round, so that runs repeat."""

    only_averages = True  # as `strategies/averages.py` asks

    def __init__(self, config: RunConfig, partitions: Mapping[int, int]) -> None:
        super().__init__(config.fraction, min_train_nodes=1, min_available_nodes=1)
        self._seed, self._partitions = config.seed, partitions
        self._deployment = config.deployment
        # A slow site must not work through stale rounds before the current one.
        self._ttl = config.round_timeout if config.deployment else None

    def place(self, node_id: int) -> int:
        return self._partitions.get(node_id, node_id)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        nodes = sorted(grid.get_node_ids(), key=self.place)
        order = np.random.default_rng([self._seed, 9, server_round]).permutation(len(nodes))
        chosen = sorted(order[: max(1, round(len(nodes) * self.fraction_train))])
        config["server-round"] = server_round
        content = RecordDict({self.arrayrecord_key: arrays, self.configrecord_key: config})
        return [Message(content, nodes[n], MessageType.TRAIN, ttl=self._ttl) for n in chosen]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """FedAvg's average, without re-checking simulated replies: that is a third of a round."""
        if self._deployment:
            return super().aggregate_train(server_round, replies)
        contents: list[Any] = [reply.content for reply in replies if not reply.has_error()]
        counts = [content["metrics"][self.weighted_by_key] for content in contents]
        total = sum(counts)
        arrays: dict[str, Any] = dict.fromkeys(contents[0]["arrays"], 0)
        metrics = {name: 0.0 for name in contents[0]["metrics"] if name != self.weighted_by_key}
        for content, count in zip(contents, counts, strict=True):
            for key, array in content["arrays"].items():
                arrays[key] += array.numpy() * (count / total)
            for name, value in content["metrics"].items():
                if name in metrics:
                    metrics[name] += value * (count / total)
        averages = {key: np.asarray(value) for key, value in arrays.items()}
        return to_record(averages), MetricRecord({**metrics})
