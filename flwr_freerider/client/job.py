"""One client's honest training in one round, described so that any trainer can do it."""

from collections.abc import Callable, Iterator, Sequence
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

    @property
    def torch_seed(self) -> int:
        return int(np.random.SeedSequence(self.seed).generate_state(1)[0])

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


@dataclass(frozen=True)
class Outcomes:
    """Those of several jobs. Every array has a row for each."""

    weights: Weights
    losses: np.ndarray
    frequencies: Sequence[np.ndarray | None] = ()

    @classmethod
    def of(cls, each: Sequence[Outcome]) -> "Outcomes":
        weights = {key: np.stack([one.weights[key] for one in each]) for key in each[0].weights}
        return cls(weights, np.array([one.loss for one in each]), [one.frequencies for one in each])

    def __iter__(self) -> Iterator[Outcome]:
        return map(self.__getitem__, range(len(self.losses)))

    def __getitem__(self, row: int) -> Outcome:
        """With views of the arrays."""
        weights = {key: array[row, ...] for key, array in self.weights.items()}
        frequencies = self.frequencies[row] if self.frequencies else None
        return Outcome(weights, float(self.losses[row]), frequencies)


Trainer = Callable[[Sequence[Job]], Outcomes]


def largest_first(train: Trainer, jobs: Sequence[Job]) -> Outcomes:
    """Train in order of size, so that those still at work are always the first few."""
    order = sorted(range(len(jobs)), key=lambda index: -len(jobs[index].samples))
    trained = train([jobs[index] for index in order])
    return (
        trained if order == sorted(order) else Outcomes.of([trained[n] for n in np.argsort(order)])
    )
