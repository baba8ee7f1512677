"""What every free rider has: the models that it was sent, and its own randomness."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from flwr_freerider.detection.weights import Weights, is_trainable


@dataclass(frozen=True)
class View:
    """All that a rider knows in one round. It holds trainable arrays only."""

    round: int
    sent: Weights
    seen: list[Weights]  # oldest first, ending with this round's model
    first_change: float  # RMS of the first global change that it saw; 0 until there is one
    rng: np.random.Generator
    own: Weights = field(default_factory=dict)  # its first real update, if it keeps that
    memory: dict[str, Any] = field(default_factory=dict)  # its own JSON values and arrays, kept

    def with_seed(self, seed: int) -> "View":
        """Randomness that colluders can agree on."""
        return replace(self, rng=np.random.default_rng([seed, 11]))

    def step(self, ago: int = 0) -> Weights:
        """A change between consecutive models that it saw; zeros before there was one."""
        if len(self.seen) < ago + 2:
            return {key: np.zeros_like(value) for key, value in self.sent.items()}
        newer, older = self.seen[-1 - ago], self.seen[-2 - ago]
        return {key: newer[key] - older[key] for key in newer}

    @cached_property
    def sigma(self) -> float:
        """The paper's σ. Before any change is seen, a guess of 1% of the weights."""
        return self.first_change or 0.01 * rms(*self.sent.values())

    def step_sizes(self) -> dict[str, float]:
        """Each layer's RMS in the last step, or σ before there was one."""
        step = self.step()
        return {key: rms(step[key]) if self.first_change else self.sigma for key in step}

    def noise(self, like: np.ndarray) -> np.ndarray:
        return self.rng.standard_normal(like.shape, dtype=np.float32)

    def plus(self, update: Weights) -> Weights:
        return {key: value + update[key] for key, value in self.sent.items()}


class Rider(ABC):
    """An attack: it forges a model's trainable arrays without data."""

    @abstractmethod
    def forge(self, view: View) -> Weights | None:
        """The arrays to send back, or None to train in this round."""


def trainable(weights: Weights) -> Weights:
    return {key: value for key, value in weights.items() if is_trainable(key, value)}


def rms(*arrays: np.ndarray) -> float:
    squares = sum(float(np.square(array, dtype=np.float64).sum()) for array in arrays)
    return float(np.sqrt(squares / max(1, sum(array.size for array in arrays))))
