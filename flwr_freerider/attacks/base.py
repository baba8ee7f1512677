"""What every free rider has: the models that it was sent, and its own randomness."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from flwr_freerider.detection.weights import Weights, is_trainable


@dataclass(frozen=True)
class View:
    """All that a rider knows in one round. `Rider.forge` is given it.

    Attributes:
        round: The round's number, from 1.
        sent: The trainable arrays of this round's model, by name.
        seen: The last few models that it was sent, oldest first, ending with this round's.
        first_change: The root mean square of the first change that it saw in the shared model, or
            0 until there is one.
        rng: Its source of random numbers.
        own: Its first real update, if it keeps that.
        memory: Its own notes, as JSON values and arrays. They are kept between rounds.

    Examples:
        >>> before, now = {"w": np.zeros(2)}, {"w": np.ones(2)}
        >>> view = View(2, now, [before, now], first_change=1.0, rng=np.random.default_rng(0))
        >>> view.plus(view.step())
        {'w': array([2., 2.])}
    """

    round: int
    sent: Weights
    seen: list[Weights]
    first_change: float
    rng: np.random.Generator
    own: Weights = field(default_factory=dict)
    memory: dict[str, Any] = field(default_factory=dict)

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
        """Standard normal noise in the shape of an array."""
        return self.rng.standard_normal(like.shape, dtype=np.float32)

    def plus(self, update: Weights) -> Weights:
        """This round's model with an update added."""
        return {key: value + update[key] for key, value in self.sent.items()}


class Rider(ABC):
    """An attack of your own, which forges a reply without training.

    Subclass it, write `forge`, and give an instance to `free_rider_mod`.

    Examples:
        >>> from flwr_freerider import Rider, free_rider_mod
        >>> class Shrunk(Rider):
        ...     def forge(self, view):
        ...         return {key: 0.99 * array for key, array in view.sent.items()}
        >>> mod = free_rider_mod(Shrunk(), partitions=[0])
    """

    @abstractmethod
    def forge(self, view: View) -> Weights | None:
        """The arrays to send back, or None to train in this round."""


def trainable(weights: Weights) -> Weights:
    return {key: value for key, value in weights.items() if is_trainable(key, value)}


def rms(*arrays: np.ndarray) -> float:
    squares = sum(float(np.square(array, dtype=np.float64).sum()) for array in arrays)
    return float(np.sqrt(squares / max(1, sum(array.size for array in arrays))))
