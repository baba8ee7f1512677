"""Riders that do run backpropagation, but seldom, on little, or on nothing of worth."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from flwr_freerider.attacks.base import Rider, View
from flwr_freerider.detection.weights import Weights


class Shirker(Rider):
    """It trains. Each subclass says how it saves on that."""

    def forge(self, view: View) -> Weights | None:
        return None


class Repeat(Shirker):
    """Trains once, and then adds that update to every model."""

    def forge(self, view: View) -> Weights | None:
        return view.plus(view.own) if view.own else None


class Twin(Shirker):
    """Colluders who all submit the update of whichever of them is first."""


# Examples, and a label for each
Data = tuple[np.ndarray, np.ndarray]
# The slope of the sent model's loss at each of these inputs, given their labels
Slopes = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Means:
    """What a rider has for making data."""

    x: np.ndarray
    y: np.ndarray
    classes: int
    rng: np.random.Generator  # the same in every round
    slopes: Slopes


class OtherData(Shirker):
    """It changes the data that it trains on, or its count, so it needs our clients."""

    claims = 1  # times its true count

    def data(self, means: Means) -> Data:
        return means.x, means.y


class MadeUp(OtherData):
    """Trains on random inputs with random labels."""

    def data(self, means: Means) -> Data:
        x, rng = means.x, means.rng
        inputs = rng.uniform(float(x.min()), float(x.max()), x.shape).astype(x.dtype)
        return inputs, rng.integers(means.classes, size=len(x))


class Dreamt(MadeUp):
    """Bends random inputs until the model gives them random labels, and trains on those."""

    def data(self, means: Means) -> Data:
        inputs, labels = super().data(means)
        inputs = 0.1 * inputs
        for _ in range(5):
            slopes = means.slopes(inputs, labels)
            inputs -= 0.2 * slopes / (slopes.std() + 1e-12)
        return inputs, labels


class Unrelated(OtherData):
    """Trains on another task with inputs of the same shape: its own, with the features shuffled."""

    def data(self, means: Means) -> Data:
        flat = means.x.reshape(len(means.x), -1)
        return means.rng.permutation(flat, axis=1).reshape(means.x.shape), means.y


class Mislabelled(OtherData):
    """Gives each example the next class's label."""

    def data(self, means: Means) -> Data:
        return means.x, (means.y + 1) % means.classes


class Inflated(OtherData):
    """Trains honestly, and claims ten times its examples."""

    claims = 10


@dataclass(frozen=True)
class Lazy(OtherData):
    """Trains on a small part of its data, and claims all of it."""

    share: float = 0.01

    def data(self, means: Means) -> Data:
        rows = means.rng.permutation(len(means.y))[: max(1, round(self.share * len(means.y)))]
        return means.x[rows], means.y[rows]
