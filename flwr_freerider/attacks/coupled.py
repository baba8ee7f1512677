"""Forgeries against evidence of work. Each ties its layers together, with no backward pass."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from flwr_freerider.attacks.base import Rider, View, rms
from flwr_freerider.attacks.informed import Mimic, Shaped
from flwr_freerider.detection.weights import Weights, as_matrix

NOVELTY = 0.2
LONGEST_SIDE = 4096  # a longer one uses its coefficients again


class Coupled(Rider):
    """Forges every layer from the same random coefficients, at the size of its last step."""

    @abstractmethod
    def matrix(self, step: np.ndarray, coefficients: np.ndarray, depth: int) -> np.ndarray: ...

    def forge(self, view: View) -> Weights:
        if not view.first_change:
            return Shaped().forge(view)
        coefficients, depth = view.rng.standard_normal(LONGEST_SIDE), 0
        update = {}
        for key, step in view.step().items():
            matrix = as_matrix(step).astype(float)
            forged = self.matrix(matrix, coefficients, depth)
            # With none of the step it is no replay, and with something new it is no remix.
            forged -= matrix * np.vdot(forged, matrix) / (np.vdot(matrix, matrix) or 1)
            novel = Shaped().low_rank(matrix, view.rng)
            forged += NOVELTY * novel * rms(forged) / rms(novel)
            update[key] = (forged * rms(step) / (rms(forged) or 1)).reshape(step.shape)
            depth += step.ndim > 1
        return view.plus(update)


class Spectral(Coupled):
    """The step's singular directions with random strengths: the n-th has the same in each layer."""

    def matrix(self, step: np.ndarray, coefficients: np.ndarray, depth: int) -> np.ndarray:
        left, strengths, right = np.linalg.svd(step, full_matrices=False)
        return np.asarray((left * strengths * np.resize(coefficients, len(strengths))) @ right)


class Rescaled(Coupled):
    """The step, with each hidden unit's way in and way out scaled by one random number."""

    def matrix(self, step: np.ndarray, coefficients: np.ndarray, depth: int) -> np.ndarray:
        axis = depth % 2
        return np.asarray(
            step * np.expand_dims(np.resize(coefficients, step.shape[axis]), 1 - axis)
        )


class Bent(Coupled):
    """A non-linear function of the step's leading directions."""

    def matrix(self, step: np.ndarray, coefficients: np.ndarray, depth: int) -> np.ndarray:
        left, strengths, right = np.linalg.svd(step, full_matrices=False)
        leading = (left * strengths)[:, :4] @ right[:4]
        return np.asarray(np.tanh(leading / (rms(leading) or 1) + 0.1 * coefficients[0]))


@dataclass(frozen=True)
class Ring(Rider):
    """Colluders who vouch for each other: each sends its own mix of a few shared `mimic`s."""

    shared: int = 3

    def forge(self, view: View) -> Weights:
        mix = view.rng.standard_normal(self.shared) / self.shared**0.5
        forgeries = [Mimic().forge(view.with_seed(seed)) for seed in range(self.shared)]
        return view.plus(
            {
                key: np.tensordot(mix, [forged[key] - value for forged in forgeries], 1)
                for key, value in view.sent.items()
            }
        )
