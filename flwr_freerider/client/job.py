"""One client's honest training in one round, described so that any trainer can do it."""

from dataclasses import dataclass

import numpy as np

from flwr_freerider.config import RunConfig
from flwr_freerider.detection.weights import Weights
from flwr_freerider.task.models import Architecture
from flwr_freerider.task.samples import Samples


@dataclass(frozen=True)
class Job:
    config: RunConfig
    architecture: Architecture
    weights: Weights
    samples: Samples
    previous: Weights | None  # MOON's previous local model
    client: int
    round: int
    counts_changes: bool = False  # epoch by epoch, for WEF-Defense

    @property
    def seed(self) -> tuple[int, ...]:
        return self.config.seed, 6, self.client, self.round

    def batches(self) -> np.ndarray:
        """A row of example numbers for each step; -1 pads an epoch's short last batch."""
        rng = np.random.default_rng(self.seed)
        count = len(self.samples)
        size = min(self.config.batch_size, count)
        order = np.full((self.config.epochs, -(-count // size) * size), -1)
        for epoch in order:
            epoch[:count] = rng.permutation(count)
        if self.config.drop_last and count > size:  # a client's only batch stays
            order = order[:, : count - count % size]
        return order.reshape(-1, size)


@dataclass(frozen=True)
class Outcome:
    weights: Weights
    loss: float  # mean cross-entropy over the steps
    frequencies: np.ndarray | None = None  # of the output layer's changes, if the job counts them
