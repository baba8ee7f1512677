"""The server's loss on its examples, and on resamples of them, which give the intervals.

Every figure in this package is an array: the estimate first, and then one for each resample.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from flwr_freerider.detection.weights import Weights

RESAMPLES = 100
MOST_GROUPS = 2048  # more examples are resampled in groups, which bounds the memory
LARGEST = 1e20  # a larger loss counts as infinite, since its sums would overflow


class LossError(Exception):
    """The message completes "the loss function ..."."""


class ResampledLoss:
    """The user's function for one round, in which it must give as many losses each time."""

    def __init__(self, loss: Callable[[Weights], ArrayLike]) -> None:
        self._loss = loss
        self.length = 0

    def __call__(self, model: Weights) -> np.ndarray:
        try:
            found = self._loss(model)
            losses = np.ravel(found.tolist() if hasattr(found, "tolist") else found).astype(float)
        except Exception as error:  # the user's code must not cost the run
            raise LossError(f"failed with {type(error).__name__}: {error}") from error
        if not (losses.size and (abs(losses) < LARGEST).all()):
            raise LossError("gave NaN, infinity or no value")
        if self.length not in (0, losses.size):
            raise LossError("changed the number of its values")
        self.length = losses.size
        sums = np.bincount(np.arange(losses.size) % MOST_GROUPS, losses)
        return np.asarray(_weights(losses.size) @ sums)


def spread(figures: np.ndarray) -> np.ndarray:
    """The standard error of the estimate."""
    return np.asarray(figures[..., 1:].std(axis=-1, ddof=1))


@lru_cache(maxsize=2)
def _weights(examples: int) -> np.ndarray:
    """A Bayesian bootstrap. It is the same in every round, as the examples are."""
    sizes = np.bincount(np.arange(examples) % MOST_GROUPS)
    draws = np.random.default_rng(0).exponential(size=(RESAMPLES, len(sizes)))
    weights = np.vstack([np.ones(len(sizes)), draws])
    return np.asarray(weights / (weights @ sizes)[:, None])
