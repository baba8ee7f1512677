"""Riders who have read the detector's source, but have neither its secret nor any data."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from flwr_freerider.attacks.base import Rider, View, rms
from flwr_freerider.detection.weights import Weights, as_matrix


@dataclass(frozen=True)
class Informed(Rider):
    """Forges each layer as a matrix, at the size of that layer's last step."""

    rank: int = 8

    @abstractmethod
    def matrix(self, step: np.ndarray, rng: np.random.Generator) -> np.ndarray: ...

    def forge(self, view: View) -> Weights:
        sizes, update = view.step_sizes(), {}
        for key, step in view.step().items():
            matrix = as_matrix(step).astype(np.float64)
            forged = (
                self.matrix(matrix, view.rng) if step.any() else self.low_rank(matrix, view.rng)
            )
            update[key] = (forged * sizes[key] / (rms(forged) or 1)).reshape(step.shape)
        return view.plus(update)

    def low_rank(self, like: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        left, right = (rng.standard_normal((side, self.rank)) for side in like.shape)
        return np.asarray(left @ right.T)


class Cleaned(Informed):
    """The step's leading singular directions, which no blend of steps gives."""

    def matrix(self, step: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        left, strengths, right = np.linalg.svd(step, full_matrices=False)
        return np.asarray((left * strengths)[:, : self.rank] @ right[: self.rank])


class Shaped(Informed):
    """A sum of random outer products: noise with a trained look."""

    def matrix(self, step: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.low_rank(step, rng)


@dataclass(frozen=True)
class Mimic(Informed):
    """Noise with the step's own row and column covariance, plus a little from outside it.

    Its sign is random, so it is no replay, yet it lies where real updates lie.
    """

    outside: float = 0.2

    def matrix(self, step: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        left, strengths, right = np.linalg.svd(step, full_matrices=False)
        mixing = rng.standard_normal((len(strengths),) * 2) * np.outer(strengths, strengths)
        inside, novel = left @ mixing @ right, self.low_rank(step, rng)
        return np.asarray(inside / rms(inside) + self.outside * novel / rms(novel))
